/* Every multi-rank scenario: SCENARIO(name, rank counts, traits). Each runs on every backend that
 * is present, as processes and as threads, unless its traits say otherwise. */

/* heap.c */
SCENARIO(blocks_are_zeroed_aligned_and_symmetric, ALL_COUNTS, 0)
SCENARIO(the_whole_heap_is_the_users, ALL_COUNTS, 0)
SCENARIO(unequal_sizes_fail_on_every_rank, SEVERAL, 0)
SCENARIO(a_block_is_reused_only_when_all_have_freed_it, SEVERAL, 0)
SCENARIO(a_quarter_of_the_heap_cycles_thousands_of_times, ON(1) | ON(2) | ON(3), 0)
SCENARIO(thousands_of_frees_are_reclaimed_at_once, ON(2), 0)
SCENARIO(free_does_not_wait_for_a_collective, ON(2), 0)
SCENARIO(zeroing_never_erases_an_early_write, SEVERAL, 0)
SCENARIO(reuse_waits_for_enqueued_work, ON(2), 0)
SCENARIO(bad_frees_are_named, ON(1), 0)
SCENARIO(a_shortage_of_memory_is_an_error_at_allocation, ON(2), CPU_ONLY)

/* transfer.c */
SCENARIO(writes_and_reads_reach_every_pair, ALL_COUNTS, 0)
SCENARIO(writes_leave_their_neighbours_alone, ON(2), 0)
SCENARIO(host_bytes_come_from_any_root, ALL_COUNTS, 0)
SCENARIO(overlapping_sides_are_refused_or_come_out_right, ON(2), PROCESSES_ONLY)
SCENARIO(heap_bases_translate_like_kernels, ON(3), MAPPED)
SCENARIO(bad_arguments_are_named, ON(2), 0)
SCENARIO(streams_keep_their_order_and_events_their_time, ON(2), 0)

/* access.c */
SCENARIO(every_type_is_stored_and_loaded, ALL_COUNTS, MAPPED)
SCENARIO(offsets_and_counts_pass_32_bits, ON(2), PROCESSES_ONLY | LARGE | MAPPED)

/* refusals.c */
SCENARIO(a_peer_that_does_not_exist_is_named, ON(2), 0)
SCENARIO(a_store_to_another_host_is_named_with_the_cure, ON(3), REMOTE)
SCENARIO(a_bare_translation_to_a_bad_peer_faults, ON(1), CPU_ONLY | LAUNCHES)

/* atomics.c */
SCENARIO(atomics_give_the_old_value_and_the_right_new_one, ON(1) | ON(2), 0)
SCENARIO(contended_atomics_lose_nothing, ALL_COUNTS, 0)
SCENARIO(the_host_makes_every_atomic_on_any_rank, ON(2), 0)
SCENARIO(a_release_publishes_earlier_stores, SEVERAL, MAPPED)

/* launch.c */
SCENARIO(every_thread_of_every_block_runs_once, ON(1), 0)
SCENARIO(barriers_order_shared_memory, ON(1), 0)
SCENARIO(resident_blocks_can_wait_for_each_other, ON(1), 0)
SCENARIO(several_cpu_threads_share_a_launch, ON(1), CPU_ONLY)
SCENARIO(mixed_barriers_are_an_error, ON(1), CPU_ONLY)
SCENARIO(bad_launches_are_named, ON(1), 0)

/* lifecycle.c */
SCENARIO(restarting_leaks_nothing, ON(1) | ON(3), 0)
SCENARIO(contexts_live_side_by_side, ON(8), 0)
SCENARIO(start_up_fails_on_every_rank_or_on_none, SEVERAL, 0)
SCENARIO(running_out_of_descriptors_fails_cleanly, ON(3), CPU_ONLY | PROCESSES_ONLY | MAPPED)
SCENARIO(the_largest_job_starts, ON(1), CPU_ONLY | LAUNCHES | LARGE)

/* failure.c */
SCENARIO(a_missing_rank_is_named_at_the_deadline, SEVERAL, 0)
SCENARIO(a_close_call_ends_alike_on_every_rank, ON(3), CPU_ONLY)
SCENARIO(different_collectives_are_a_mismatch, SEVERAL, 0)
SCENARIO(a_dead_rank_is_noticed, ON(3), LAUNCHES | PROCESSES_ONLY)
SCENARIO(a_rank_that_gives_up_frees_its_peers, ON(3), LAUNCHES)

/* copies.c */
SCENARIO(every_length_and_misalignment_is_copied_exactly, ON(2), 0)
SCENARIO(large_copies_tiles_and_third_party_copies_arrive, ON(1) | ON(3) | ON_HOSTS, 0)

/* signals.c */
SCENARIO(every_comparison_tests_and_waits, ON(1), 0)
SCENARIO(data_precedes_its_signal_round_after_round, SEVERAL, 0)
SCENARIO(a_barrier_in_a_kernel_orders_all_ranks, ALL_COUNTS, 0)
SCENARIO(hosts_signal_and_wait_on_streams, ON(2) | ON(3) | ON_HOSTS, 0)
SCENARIO(a_reused_block_holds_no_old_signal, ON(2), 0)
SCENARIO(a_lost_signal_is_named_at_the_deadline, ON(2), 0)
SCENARIO(a_wait_gives_up_when_a_rank_dies, ON(3), LAUNCHES | PROCESSES_ONLY)
SCENARIO(constants_of_the_wrong_kind_are_refused, ON(1), 0)

/* collectives.c */
SCENARIO(collectives_move_the_right_bytes, ALL_COUNTS, 0)
SCENARIO(large_pieces_arrive_at_any_alignment, ON(2) | ON(3), CPU_ONLY | MAPPED)
SCENARIO(rooted_and_uneven_calls_move_the_right_bytes, ALL_COUNTS, 0)
SCENARIO(each_collective_path_runs_twice, ON(3) | ON_HOSTS, 0)
SCENARIO(a_small_call_never_takes_the_data_of_an_old_one, ON(2), MAPPED | PROCESSES_ONLY)
SCENARIO(collectives_use_several_cpu_threads, ON(3) | ON_HOSTS, CPU_ONLY)
SCENARIO(a_graph_replays_with_new_data, ON(2) | ON(3) | ON_HOSTS, 0)
SCENARIO(a_call_on_a_stream_pairs_with_one_without, ON(2), CPU_ONLY)
SCENARIO(collective_counts_pass_32_bits, ON(2), PROCESSES_ONLY | LARGE)

/* reductions.c */
SCENARIO(reductions_are_exact_for_every_type_and_op, ON(1) | ON(2) | ON(3) | ON_HOSTS, 0)
SCENARIO(reductions_give_the_same_bits_at_every_size, ON(2) | ON(3) | ON_HOSTS, 0)
SCENARIO(all_reduce_stays_exact_under_random_delays, SEVERAL, 0)

/* messages.c */
SCENARIO(messages_of_every_size_arrive, ON(1) | ON(3) | ON_HOSTS, 0)
SCENARIO(messages_match_in_any_order, ON(2) | ON(3) | ON_HOSTS, 0)
SCENARIO(a_receive_takes_any_sender_and_any_tag, ON(3) | ON_HOSTS, 0)
SCENARIO(a_started_message_moves_while_its_rank_does_other_things, ON(2), 0)
SCENARIO(messages_and_uneven_calls_replay_in_a_graph, ON(3) | ON_HOSTS, 0)
SCENARIO(bad_messages_are_named, ON(2), PROCESSES_ONLY)
SCENARIO(a_context_has_up_to_992_open_messages, ON(2), CPU_ONLY)
SCENARIO(a_receive_behind_too_many_messages_is_refused, ON(2), CPU_ONLY | PROCESSES_ONLY)
SCENARIO(a_message_that_is_given_up_stays_so, ON(2), PROCESSES_ONLY)

/* collective_errors.c */
SCENARIO(counts_that_do_not_fit_fail_every_rank, ON(3) | ON_HOSTS, PROCESSES_ONLY)
SCENARIO(ranks_that_disagree_get_an_error_and_no_sum, ON(2) | ON(3) | ON_HOSTS, 0)
SCENARIO(element_types_that_differ_are_a_mismatch, ON(2), PROCESSES_ONLY)
SCENARIO(one_ranks_bad_argument_fails_all, ON(2), 0)
SCENARIO(a_change_of_stream_keeps_collectives_in_order, ON(2), 0)
SCENARIO(a_rank_missing_from_a_collective_is_named, ON(3), 0)
SCENARIO(a_stalled_rank_neither_writes_late_nor_takes_late_bytes, ON(2),
         CPU_ONLY | PROCESSES_ONLY | MAPPED)

/* teams.c */
SCENARIO(a_team_renumbers_every_call, ON(3) | ON(8) | ON_HOSTS, 0)
SCENARIO(overlapping_teams_run_at_the_same_time, ON(3) | ON_HOSTS, 0)
SCENARIO(hundreds_of_teams_come_and_go, ON(3), PROCESSES_ONLY)
SCENARIO(a_rank_is_in_up_to_512_teams, ON(2), PROCESSES_ONLY)
SCENARIO(bad_teams_are_refused, ON(3), PROCESSES_ONLY)
SCENARIO(a_failure_stays_within_its_team, ON(3) | ON_HOSTS, PROCESSES_ONLY)
SCENARIO(a_teams_messages_are_its_own_and_end_with_it, ON(2), PROCESSES_ONLY)
SCENARIO(one_teams_capture_holds_up_no_other, ON(2), CPU_ONLY)
SCENARIO(a_team_outlives_a_rank_outside_it, ON(3), LAUNCHES | PROCESSES_ONLY)

/* experts.c */
SCENARIO(tokens_reach_their_experts_and_return, ALL_COUNTS, 0)
SCENARIO(tokens_travel_as_fp8, ON(3) | ON_HOSTS, PROCESSES_ONLY)
SCENARIO(experts_send_and_receive_apart, ON(3) | ON_HOSTS, 0)
SCENARIO(experts_replay_in_a_graph, ON(3) | ON_HOSTS, 0)
SCENARIO(each_team_has_its_own_experts, ON(3) | ON_HOSTS, 0)
SCENARIO(bad_routing_fails_every_rank_and_no_later_call, ON(3), PROCESSES_ONLY)
SCENARIO(a_rank_missing_from_a_dispatch_or_combine_is_named, ON(2), PROCESSES_ONLY)

/* norm.c */
SCENARIO(a_rows_norm_is_right_and_the_same_in_any_batch, ON(1) | ON(3) | ON_HOSTS, 0)
SCENARIO(a_norm_replays_in_a_graph_and_names_bad_operands, ON(2), 0)

/* order.c */
SCENARIO(a_host_call_against_a_collective_fails_all_soon, ON(3) | ON_HOSTS, PROCESSES_ONLY)
SCENARIO(a_slow_rank_is_not_taken_for_one_out_of_order, ON(2), PROCESSES_ONLY)
SCENARIO(an_abort_ends_the_peers_waits, ON(3), PROCESSES_ONLY)

/* process.c */
SCENARIO(closed_standard_descriptors_stay_unusable, ON(2), CPU_ONLY | LAUNCHES | PROCESSES_ONLY)
SCENARIO(a_forked_child_cannot_act_for_its_rank, ON(2), CPU_ONLY | PROCESSES_ONLY)
SCENARIO(reductions_ignore_a_ranks_float_mode, ON(2), CPU_ONLY)

/* interrupt.c */
SCENARIO(an_interrupt_ends_a_wait_for_a_peer, ON(2), 0)
SCENARIO(ranks_leave_one_by_one_without_waiting, ON(2), 0)

/* remote.c */
SCENARIO(ranks_know_which_peers_are_mapped, SEVERAL, REMOTE)
SCENARIO(a_signal_follows_puts_to_other_ranks, ON(3) | ON_HOSTS, REMOTE)
SCENARIO(an_atomic_follows_puts_to_other_ranks, ON(3) | ON_HOSTS, REMOTE)
SCENARIO(deferred_transfers_are_complete_after_a_quiet, ON(2) | ON(3), REMOTE)
SCENARIO(no_cpu_touches_a_run_over_rdma, ON(2), REMOTE | CPU_ONLY | PROCESSES_ONLY)
SCENARIO(data_of_any_size_precedes_its_signal, ON(3) | ON_HOSTS, REMOTE)
SCENARIO(pieces_from_outside_the_heap_precede_one_signal, ON(3), REMOTE)
SCENARIO(more_threads_than_slots_share_the_queue, ON(3) | ON_HOSTS, REMOTE)
SCENARIO(a_busy_target_serves_its_peers, ON(2), REMOTE | CPU_ONLY)
SCENARIO(a_put_outside_the_heap_fails_and_holds_back_its_signal, ON(3), REMOTE)
SCENARIO(the_data_of_a_held_back_signal_precedes_later_signals, ON(3), REMOTE)
SCENARIO(a_get_that_fails_gives_no_bytes_of_another, ON(3), REMOTE)
SCENARIO(connections_are_made_on_first_use, ON(3), REMOTE | CPU_ONLY | LAUNCHES | PROCESSES_ONLY)
SCENARIO(many_hosts_meet_through_a_tree, ON(2), REMOTE | CPU_ONLY | LAUNCHES | PROCESSES_ONLY)

/* outage.c */
SCENARIO(a_peer_killed_in_mid_transfer_is_an_error, ON(3), REMOTE | LAUNCHES | PROCESSES_ONLY)
SCENARIO(a_write_to_a_stopped_peer_is_never_done, ON(3), REMOTE | LAUNCHES | PROCESSES_ONLY)
SCENARIO(a_read_from_a_stopped_peer_lands_no_late_byte, ON(3), REMOTE | LAUNCHES | PROCESSES_ONLY)

/* checked.c */
SCENARIO(a_checked_kernel_names_the_call_the_place_and_the_value, ON(2), MAPPED)
SCENARIO(a_checked_kernel_keeps_to_its_blocks, ON(2), 0)

/* standin.c */
SCENARIO(each_failing_driver_call_fails_start_up_everywhere, ON(3), STAND_IN_ONLY)
SCENARIO(weak_links_are_refused_with_the_cure, ON(2), STAND_IN_ONLY | PROCESSES_ONLY | MAPPED)
SCENARIO(each_rank_may_see_other_gpus, ON(3), STAND_IN_ONLY | LAUNCHES | PROCESSES_ONLY | MAPPED)
SCENARIO(the_stand_in_enforces_its_rules, ON(1), STAND_IN_ONLY | LAUNCHES | PROCESSES_ONLY)
