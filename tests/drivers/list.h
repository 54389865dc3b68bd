/* DRIVER_CASE(name, ranks, whether they reach each other through UCX). */
DRIVER_CASE(a_call_without_a_stream_passes_waiting_streams, 1, false)
DRIVER_CASE(the_network_passes_waiting_streams, 2, true)
DRIVER_CASE(a_rank_may_go_on_while_another_finalizes, 2, false)
DRIVER_CASE(pageable_copies_return_before_their_stream_reaches_them, 1, false)
DRIVER_CASE(a_barrier_leaves_the_capture_of_another_context_whole, 1, false)
DRIVER_CASE(the_watchdog_outlives_a_reset_of_the_device, 1, false)
DRIVER_CASE(a_gpu_that_takes_no_data_is_named_at_the_deadline, 2, true)
DRIVER_CASE(the_network_moves_on_while_a_kernel_loads, 2, true)
