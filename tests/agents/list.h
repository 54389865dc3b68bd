/* Every scenario of transfer agents: SCENARIO(name, further processes, traits). Each runs on every
 * backend that is present. A GPU_SCENARIO uses GPU memory there, and runs on the stand-ins too. */

/* lifecycle.c */
SCENARIO(an_agent_has_a_name_a_backend_and_no_listener, 0, 0)
GPU_SCENARIO(agents_share_a_process, 0, 0)
GPU_SCENARIO(an_agent_is_its_own_peer, 0, 0)
SCENARIO(old_handles_fail_after_a_peer_restarts, 5, 0)
GPU_SCENARIO(lists_and_transfers_outlive_their_agent, 1, 0)
SCENARIO(an_idle_agent_uses_no_cpu, 2, 0)
SCENARIO(replacing_a_peer_that_still_runs_gives_a_warning, 1, ONE_HOST | READS_LOG)
GPU_SCENARIO(no_descriptor_of_an_agent_is_a_standard_one, 1, 0)

/* regions.c */
GPU_SCENARIO(a_tensor_and_its_views_are_registered_side_by_side, 1, 0)
GPU_SCENARIO(a_region_registered_twice_stays_until_deregistered_twice, 1, 0)
SCENARIO(empty_regions_and_blocks_are_harmless, 1, 0)
SCENARIO(a_name_belongs_to_one_region, 0, 0)
GPU_SCENARIO(regions_are_listed_by_address_and_found_by_name, 0, 0)
GPU_SCENARIO(nothing_lands_past_a_region_or_after_deregistering, 1, 0)
GPU_SCENARIO(a_transfer_fails_once_its_local_memory_is_deregistered, 1, 0)
GPU_SCENARIO(a_new_buffer_at_an_old_address_gives_new_bytes_or_an_error, 1, 0)

/* protection.c */
SCENARIO(read_only_memory_is_only_a_source, 1, 0)
GPU_SCENARIO(a_region_registered_as_read_only_refuses_writes, 1, 0)
SCENARIO(a_plain_copy_checks_its_ends, 0, 0)
SCENARIO(memory_that_is_not_there_is_refused, 0, 0)
SCENARIO(a_protected_page_is_found_in_the_middle_of_a_range, 0, 0)
GPU_SCENARIO(a_file_that_shrinks_fails_the_transfer_and_its_owner_lives, 1, 0)
SCENARIO(a_file_may_shrink_under_a_running_transfer, 1, 0)
SCENARIO(unmapped_memory_fails_the_transfer_and_its_owner_lives, 1, 0)

/* kinds.c */
GPU_SCENARIO(every_pair_of_memory_kinds_takes_its_path_between_processes, 1, 0)
GPU_SCENARIO(every_pair_of_memory_kinds_takes_its_path_within_a_process, 0, 0)
GPU_SCENARIO(peers_learn_the_kind_of_each_allocation, 1, 0)
GPU_SCENARIO(tensors_inside_one_block_keep_their_offsets, 1, 0)
GPU_SCENARIO(heap_blocks_are_mapped_like_any_shared_memory, 1, ONE_HOST)
GPU_SCENARIO(one_descriptor_spans_three_vmm_chunks, 1, GPU_ONLY)
GPU_SCENARIO(unshareable_gpu_memory_falls_back_with_a_warning, 1, ONE_HOST | GPU_ONLY | READS_LOG)
GPU_SCENARIO(memory_on_any_gpu_may_be_registered, 1, GPU_ONLY)
GPU_SCENARIO(many_small_pieces_take_few_gpu_calls, 1, ONE_HOST)
GPU_SCENARIO(a_long_list_is_copied_while_it_is_written, 1, ONE_HOST | GPU_ONLY)
GPU_SCENARIO(one_transfer_mixes_kinds_of_memory, 1, 0)

/* metadata.c */
SCENARIO(metadata_works_in_both_formats, 0, 0)
SCENARIO(partial_metadata_adds_regions_and_full_metadata_replaces_them, 0, 0)
SCENARIO(partial_metadata_moves_a_name_to_its_new_region, 0, 0)
GPU_SCENARIO(lists_and_transfers_survive_a_refresh, 1, 0)
SCENARIO(older_metadata_does_not_undo_newer, 1, 0)
SCENARIO(a_removed_peer_is_forgotten_and_may_be_added_again, 1, 0)
SCENARIO(a_peer_serves_agents_that_it_has_not_added, 1, 0)
SCENARIO(adding_a_peer_does_not_wait_for_it, 1, 0)
SCENARIO(labels_travel_with_their_regions, 0, 0)
SCENARIO(peers_are_listed_while_they_are_there, 1, 0)

/* formats.c */
SCENARIO(descriptors_survive_both_formats, 0, 0)
SCENARIO(version_1_of_both_formats_is_still_read, 0, 0)
SCENARIO(damaged_or_truncated_metadata_is_refused, 0, 0)
SCENARIO(damaged_or_truncated_descriptors_are_refused, 0, 0)

/* listener.c */
SCENARIO(metadata_is_fetched_sent_and_invalidated_at_a_listener, 1, 0)
SCENARIO(an_old_incarnation_cannot_invalidate_its_successor, 0, 0)
SCENARIO(a_port_in_use_is_an_error_and_a_freed_one_is_not, 0, 0)
SCENARIO(a_listener_may_be_on_ipv6, 0, 0)
SCENARIO(an_absent_or_silent_listener_is_an_error, 0, 0)
SCENARIO(garbage_from_a_server_is_an_error, 1, KEYLESS)
SCENARIO(broken_clients_at_the_listener_harm_nobody, 1, KEYLESS)
SCENARIO(broken_clients_at_the_agents_socket_harm_nobody, 1, ONE_HOST | KEYLESS)

/* descriptors.c */
GPU_SCENARIO(blocks_go_by_address_or_by_name_and_offset, 1, 0)
GPU_SCENARIO(strided_runs_pair_up_block_by_block, 1, 0)
GPU_SCENARIO(the_sides_may_be_cut_differently, 1, 0)
GPU_SCENARIO(a_run_may_pass_through_several_regions, 1, 0)
GPU_SCENARIO(prepared_lists_are_selected_by_index, 1, 0)
SCENARIO(long_runs_are_selected_by_index, 1, 0)
SCENARIO(neighbours_are_merged_only_if_both_sides_adjoin, 1, 0)
GPU_SCENARIO(one_bad_entry_in_a_thousand_is_named_and_nothing_moves, 1, 0)
SCENARIO(a_stale_block_at_the_end_stops_the_blocks_before_it, 1, 0)
GPU_SCENARIO(each_request_of_a_batch_has_its_own_status, 1, 0)
GPU_SCENARIO(every_short_length_arrives_at_every_misalignment, 1, 0)
GPU_SCENARIO(large_blocks_arrive_with_their_tails, 1, 0)

/* files.c */
GPU_SCENARIO(host_and_gpu_memory_go_to_a_file_and_back, 0, ONE_HOST)
GPU_SCENARIO(one_batch_reads_and_writes_several_files_and_memory, 0, 0)
GPU_SCENARIO(a_read_past_the_end_of_a_file_names_its_block, 0, ONE_HOST)
SCENARIO(a_file_is_left_alone_after_cancelling_or_deregistering, 0, ONE_HOST)
SCENARIO(a_file_serves_only_its_agent_and_only_as_the_remote_side, 0, 0)
SCENARIO(files_that_cannot_be_regions_are_refused, 0, ONE_HOST)

/* completion.c */
GPU_SCENARIO(a_transfer_is_posted_again_with_new_data_and_a_new_notification, 1, 0)
GPU_SCENARIO(a_transfer_reports_its_bytes_time_and_path, 1, 0)
SCENARIO(a_write_to_a_stopped_receiver_is_not_done, 1, 0)
SCENARIO(a_transfers_descriptor_is_readable_between_posts, 1, 0)
SCENARIO(a_cancelled_transfer_sends_no_notification_and_spares_the_others, 1, 0)
GPU_SCENARIO(nothing_lands_after_a_running_transfer_is_cancelled_or_destroyed, 1, 0)
GPU_SCENARIO(a_transfer_waits_for_the_stream_that_fills_its_source, 1, 0)

/* notifications.c */
SCENARIO(notifications_are_binary_and_of_any_size, 1, 0)
GPU_SCENARIO(notifications_keep_the_order_of_posting_across_paths, 1, 0)
GPU_SCENARIO(all_data_is_there_when_notified_though_the_sender_never_polls, 1, 0)
SCENARIO(a_flood_waits_for_room_and_loses_nothing, 1, 0)
SCENARIO(each_senders_notifications_stay_in_order_at_a_slow_receiver, 2, 0)
SCENARIO(a_notification_arrives_after_its_sender_has_exited, 3, 0)
SCENARIO(a_transfer_is_done_though_its_target_exits_on_the_notification, 4, 0)
SCENARIO(the_event_descriptor_is_readable_while_there_are_events, 1, 0)

/* departures.c */
GPU_SCENARIO(the_initiator_learns_once_that_its_target_died_or_left, 4, 0)
GPU_SCENARIO(the_target_learns_that_a_writer_was_killed, 2, 0)
SCENARIO(the_target_learns_that_a_stranger_detached_left_or_died, 1, 0)
SCENARIO(a_peer_that_was_added_but_never_used_is_missed_too, 2, 0)
SCENARIO(a_detached_peer_can_still_be_reached, 1, 0)
SCENARIO(running_transfers_fail_when_their_target_dies_or_is_removed, 2, 0)
SCENARIO(a_death_is_noticed_though_a_forked_child_holds_the_descriptors, 1, ONE_HOST)
SCENARIO(such_a_death_is_noticed_from_another_container_too, 1, ONE_HOST | CPU_ONLY)
SCENARIO(leaving_is_noticed_though_a_forked_child_holds_the_descriptors, 1, ONE_HOST)
SCENARIO(a_cut_link_is_restored_by_adding_the_peer_again, 1, ONE_HOST)

/* stalls.c */
GPU_SCENARIO(a_stopped_writer_lands_nothing_in_memory_that_was_reused, 1, 0)
GPU_SCENARIO(a_stopped_reader_sees_nothing_of_memory_that_was_reused, 1, 0)
GPU_SCENARIO(freeing_succeeds_once_a_stopped_writer_is_killed, 3, ONE_HOST)
SCENARIO(nothing_lands_after_cancelling_on_a_stopped_target, 1, 0)
SCENARIO(a_transfer_times_out_at_a_stopped_target_and_lands_nothing_later, 1, 0)
SCENARIO(writes_to_a_target_that_was_stopped_for_long_still_arrive, 1, 0)
SCENARIO(a_stopped_or_dead_peer_does_not_stall_the_others, 2, 0)
GPU_SCENARIO(mapped_memory_needs_nothing_of_a_stopped_target, 1, ONE_HOST)
SCENARIO(an_agent_is_destroyed_while_its_peer_is_stopped, 1, ONE_HOST)
GPU_SCENARIO(a_block_is_freed_at_once_under_a_stopped_writer, 1, ONE_HOST)
GPU_SCENARIO(an_agent_that_a_stopped_peer_holds_up_closes_later, 2, ONE_HOST | GPU_ONLY)
GPU_SCENARIO(mapping_behind_a_long_kernel_holds_up_no_other_peer, 2, ONE_HOST | GPU_ONLY)
GPU_SCENARIO(a_copy_that_a_gpu_puts_off_holds_up_no_other_peer, 2, GPU_ONLY)
GPU_SCENARIO(a_transfer_does_not_fail_while_a_gpu_may_yet_copy, 1, ONE_HOST | GPU_ONLY)

/* hosts.c */
SCENARIO(hosts_are_reached_by_interface_address_or_name, 1, OWN_HOSTS)
SCENARIO(the_environment_names_the_network_and_the_key_unless_options_do, 1, OWN_HOSTS)
SCENARIO(a_listener_with_a_key_serves_other_hosts, 1, OWN_HOSTS)
SCENARIO(hosts_on_different_versions_of_ip_are_told_so, 1, OWN_HOSTS | READS_LOG)
SCENARIO(peers_on_the_same_host_stay_off_the_network, 3, OWN_HOSTS)
SCENARIO(the_network_is_off_until_it_is_named, 2, OWN_HOSTS)
SCENARIO(nothing_goes_beyond_loopback_without_a_key, 0, OWN_HOSTS)
SCENARIO(a_host_with_a_wrong_key_or_none_is_refused, 1, OWN_HOSTS)
SCENARIO(another_user_of_this_host_is_reached_through_the_network, 1, NETWORK)

/* direct.c */
SCENARIO(no_cpu_touches_scattered_blocks_over_rdma, 1, CPU_ONLY)
SCENARIO(deregistering_and_failing_take_memory_from_the_adapter, 1, CPU_ONLY)
SCENARIO(memory_that_cannot_be_pinned_is_copied, 1, CPU_ONLY)

/* strangers.c */
SCENARIO(only_a_host_that_has_proved_the_key_reaches_ucx, 2, OWN_HOSTS)
SCENARIO(silent_callers_keep_no_peer_out, 2, OWN_HOSTS)

/* containers.c */
GPU_SCENARIO(containers_that_share_a_folder_map_each_others_memory, 2, CONTAINERS | ONE_HOST)
SCENARIO(a_container_that_lacks_the_folder_is_named, 1, OWN_HOSTS | READS_LOG)

/* outages.c */
SCENARIO(transfers_fail_at_a_cut_link_and_work_once_it_is_back, 1, OWN_HOSTS | LARGE)
SCENARIO(agents_that_added_each_other_both_recover_from_a_cut_link, 1, OWN_HOSTS)
SCENARIO(memory_is_given_back_during_an_outage, 1, OWN_HOSTS)
SCENARIO(a_post_during_an_outage_fails_and_a_later_one_works, 1, OWN_HOSTS | LARGE)
SCENARIO(nothing_lands_when_a_stopped_host_goes_on, 1, OWN_HOSTS)
SCENARIO(transfers_fail_when_their_host_is_killed, 2, OWN_HOSTS)

/* keys.c */
SCENARIO(a_key_of_the_wrong_size_or_an_unreadable_file_is_refused, 0, KEYS)
SCENARIO(a_key_may_come_from_an_editor_or_a_slow_pipe, 0, KEYS)
SCENARIO(a_listener_tells_a_caller_with_a_wrong_key_nothing, 2, KEYS)
SCENARIO(the_key_is_in_no_log_error_metadata_or_call, 2, NETWORK | READS_LOG)
SCENARIO(a_replayed_call_is_refused_by_either_side, 1, KEYS)
SCENARIO(a_call_with_any_byte_altered_is_refused, 1, KEYS)
SCENARIO(garbage_and_silence_at_a_listener_with_a_key_harm_nobody, 2, KEYS)

/* threads.c */
GPU_SCENARIO(threads_share_an_agent_while_regions_come_and_go, 1, 0)
GPU_SCENARIO(peers_and_regions_are_removed_under_running_threads, 1, 0)
SCENARIO(each_event_goes_to_one_of_the_waiting_threads, 0, 0)
SCENARIO(all_threads_that_wait_for_a_transfer_wake, 1, 0)

/* resources.c */
GPU_SCENARIO(nothing_grows_over_100000_transfers, 1, 0)
GPU_SCENARIO(nothing_grows_as_peers_come_and_go, 1, 0)
GPU_SCENARIO(nothing_grows_as_agents_come_and_go, 1, 0)
GPU_SCENARIO(nothing_grows_as_a_peers_blocks_come_and_go, 1, 0)
GPU_SCENARIO(a_departed_peers_memory_is_unmapped, 3, ONE_HOST)
SCENARIO(running_out_of_descriptors_is_an_error_that_leaks_nothing, 1, ONE_HOST | CPU_ONLY)
SCENARIO(an_agent_reaches_itself_again_after_a_shortage, 0, ONE_HOST | CPU_ONLY)
SCENARIO(a_target_without_descriptors_serves_its_peers_and_recovers, 1, ONE_HOST | CPU_ONLY)

/* scale.c */
GPU_SCENARIO(a_hundred_thousand_regions_work, 1, 0)
SCENARIO(eight_million_descriptors_are_prepared_and_selected, 1, CPU_ONLY | LARGE)
SCENARIO(offsets_and_sizes_pass_32_bits, 1, CPU_ONLY | LARGE)

/* model.c */
GPU_SCENARIO(random_operations_agree_with_a_model, 1, 0)

/* arguments.c */
SCENARIO(bad_options_of_an_agent_are_refused, 0, 0)
SCENARIO(null_handles_are_refused_or_ignored, 0, 0)
GPU_SCENARIO(bad_arguments_about_memory_are_refused, 0, 0)
SCENARIO(bad_arguments_about_metadata_and_events_are_refused, 0, 0)
SCENARIO(bad_arguments_about_transfers_are_refused, 1, 0)
SCENARIO(runs_that_could_be_misread_are_refused, 1, 0)
SCENARIO(overlapping_sides_are_refused, 0, 0)
SCENARIO(a_control_character_is_named_in_the_error, 0, 0)
