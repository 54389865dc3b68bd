/* The layouts that compiled programs rely on. A figure here changes only with the soname and, for
 * kernels, with IRIS_KERNEL_LAYOUT_. */
#include <iris/agent.h>
#include <iris/device/shared_state.h>
#include <iris/iris.h>

#include <criterion/criterion.h>

#define AT(type, field, offset) \
    cr_expect_eq(offsetof(type, field), offset, #type "." #field " moved")
#define SIZE(type, bytes) cr_expect_eq(sizeof(type), bytes, #type " has another size")

Test(abi, structs_that_may_grow_keep_their_fields_in_place)
{
    AT(iris_options, heap_size, 8);
    AT(iris_options, timeout, 16);
    AT(iris_options, backend, 24);
    AT(iris_options, gpu, 48);
    AT(iris_options, transport, 56);
    AT(iris_rank_info, backend, 8);
    AT(iris_rank_info, heap_size, 40);
    AT(iris_rank_info, gpu, 64);
    AT(iris_rank_info, mapped, 76);
    AT(iris_agent_options, timeout, 8);
    AT(iris_agent_options, gpu, 32);
    AT(iris_agent_options, listen_address, 40);
    AT(iris_agent_options, key, 56);
    AT(iris_agent_options, folder, 64);
    AT(iris_transfer_info, paths, 32);
    AT(iris_transfer_info, gpu_calls, 40);
    AT(iris_transfer_info, seconds, 64);
    AT(iris_transfer_info, transport, 72);
    AT(iris_agent_event, peer, 8);
    AT(iris_agent_event, bytes, 24);
}

Test(abi, structs_in_arrays_or_passed_by_value_keep_their_size)
{
    AT(iris_grid, threads, 4);
    SIZE(iris_grid, 12);
    AT(iris_descriptor, region, 16);
    AT(iris_descriptor, stride, 32);
    SIZE(iris_descriptor, 40);
    SIZE(iris_tokens, 32);
    SIZE(iris_routed, 32);
    AT(iris_request, remote, 48);
    SIZE(iris_request, 88);
    AT(iris_region_info, kind, 24);
    AT(iris_region_info, read_only, 32);
    SIZE(iris_region_info, 64);
}

Test(abi, what_kernels_share_with_the_library_stays_in_place)
{
    AT(iris_device, rank, 584);
    AT(iris_device, first_mapped_, 592);
    AT(iris_device, heap_, 600);
    AT(iris_device, control_, 616);
    AT(iris_device, status_page_, 624);
    AT(iris_device, timeout_, 632);
    AT(iris_device, fifo_, 648);
    AT(iris_device, mapped_span_, 664);
    AT(iris_device, team_bits_, 668);
    AT(iris_device, block_room_, 672);
    AT(iris_device, root_control_, 680);
    AT(iris_device, root_status_page_, 688);
    AT(iris_device, trace_, 696);
    AT(iris_kernel, run_on_cpu_, 16);
    AT(iris_kernel, hip_image_, 32);
    AT(iris_lane_, shared, 24);
    AT(iris_lane_, owner, 40);
    AT(iris_status_page_, fault, 8);
    AT(iris_status_page_, clock, 264);
    AT(iris_status_page_, transfer_failed, 280);
    AT(iris_status_page_, proxy_is_stuck, 284);
    AT(iris_status_page_, refused_address, 296);
    AT(iris_status_page_, refused_peer, 304);
    AT(iris_status_page_, failed_ticket, 320);
    AT(iris_status_page_, awaited, 332);
    AT(iris_trace_ring_, ranges, 64);
    AT(iris_range_, name, 32);
    SIZE(iris_range_, 64);
    AT(iris_control_, ranges, 4912);
    AT(iris_control_, barriers, 32);
    AT(iris_control_, arrived, 64);
    AT(iris_control_, tickets, 4672);
    AT(iris_control_, hosts_arrived, 4792);
    AT(iris_control_, settled, 4888);
    AT(iris_control_, tasks_claimed, 4896);
    AT(iris_work_request_, local, 40);
    AT(iris_work_request_, second_peer, 68);
    AT(iris_fifo_slot_, posted, 72);
    AT(iris_fifo_slot_, taken, 88);
    AT(iris_fifo_slot_, old, 96);
    SIZE(iris_fifo_slot_, 128);
    AT(iris_fifo_, requests, 128);
    AT(iris_fifo_, data, 16512);
    AT(iris_fifo_, tasks, 2113664);
    AT(iris_task_queue_, tasks, 64);
    AT(iris_task_, is_done, 32);
    SIZE(iris_task_, 64);
}
