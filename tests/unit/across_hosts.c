/* The heap across hosts: the scenarios again over UCX on loopback, and in network namespaces. */
#include "heap/layout.h"
#include "shell.h"

#include <stdio.h>

#define HOSTS "$SOURCE/tests/hosts "
#define TWO_BY_TWO HOSTS "--host 10.77.0.1:2,10.77.0.2:2 -n 4 "
#define ON_HOSTS "$BUILD/tests/scenarios-on-hosts"

TestSuite(across_hosts, .fini = remove_folder);

static void need_hosts(void)
{
    need("MPI", "which mpirun && test -e " ON_HOSTS);
    /* Not need(): CI may lack this right too. */
    if (shell(HOSTS "--version").code != 0) {
        remove_folder();
        cr_skip_test("needs iproute2 and the right to create network namespaces");
    }
}

Test(across_hosts, two_hosts_with_two_ranks_each_pass_the_scenarios)
{
    need_hosts();
    EXPECT_RUN(0, "scenarios passed", TWO_BY_TWO ON_HOSTS);
}

Test(across_hosts, collectives_suit_uneven_hosts_with_interleaved_ranks)
{
    need_hosts();
    EXPECT_RUN(0, "scenarios passed",
               HOSTS
               "--host 10.77.0.1:2,10.77.0.2:3,10.77.0.3:2 -n 7 --map-by node " ON_HOSTS
               " collectives_move each_collective reductions in_a_kernel which_peers disagree");
}

Test(across_hosts, a_cut_link_is_an_error_on_every_rank)
{
    need_hosts();
    EXPECT_RUN(0, "survived-0 survived-1 survived-2 survived-3",
               TWO_BY_TWO ON_HOSTS " cut 'ip link set data-2 down' && echo survived-*");
}

Test(across_hosts, hosts_that_cannot_connect_fail_at_start_up)
{
    need_hosts();
    EXPECT_RUN(1, "set UCX_NET_DEVICES to an interface that connects the hosts",
               TWO_BY_TWO "--timeout 40 -x UCX_NET_DEVICES=lo $BUILD/bench/store_bench -z 1M");
}

Test(across_hosts, a_host_outside_the_job_gets_no_connection)
{
    need_hosts();
    EXPECT_RUN(0, "stayed out",
               HOSTS "--host 10.77.0.1,10.77.0.2,10.77.0.3 -n 3 " ON_HOSTS " stranger");
}

Test(across_hosts, data_crosses_the_network_once_a_host)
{
    need_hosts();
    EXPECT_RUN(0, "crossed once", TWO_BY_TWO ON_HOSTS " traffic");
}

Test(across_hosts, store_bench_marks_the_pairs_that_it_measures_with_puts)
{
    need_hosts();
    EXPECT_RUN(0,
               "GPU 01  -> N N N* N*\nGPU 02  -> N* N* N N\nGPU 03  -> N* N* N N\n"
               "* Not mapped, so measured with puts through the network.\n\nValidation successful",
               TWO_BY_TWO "$BUILD/bench/store_bench -d -n 1 -z 100002 | "
                          "sed -E '/->/s/ +[0-9]+\\.[0-9]{2}/ N/g'");
}

Test(across_hosts, programs_run_over_ucx_or_say_why_not)
{
    setenv("IRIS_TRANSPORT", "ucx", 1);
    EXPECT_RUN(0, "\"mapped\": false",
               "$BUILD/bench/store_bench -d -n 1 -z 1M -o m.json --baseline && cat m.json");
    EXPECT_RUN(0, "Validation successful", "$BUILD/bench/latency_bench -d -n 1 -w 0");
    EXPECT_RUN(0, "Validation successful", "$BUILD/bench/collective_bench -d -n 1 -w 0 -z 4K -r 3");
    EXPECT_RUN(0, "\n    4 ", "$BUILD/bench/network_bench start 4");
    EXPECT_RUN(2, "some ranks are not mapped", "$BUILD/bench/load_bench");
    EXPECT_RUN(0, "The result is right",
               "for example in message_passing jacobi gemm_all_scatter gemm_all_reduce "
               "mixture_of_experts bucket_sort; do $BUILD/examples/$example 3 || exit; done");
    EXPECT_RUN(0, "other hosts: through UCX 1.", "$BUILD/tools/iris_info");
}

Test(across_hosts, gpu_memory_is_staged_only_if_ucx_does_not_take_it)
{
    need("the CUDA backend", "test -e $BUILD/tests/standin/libcuda.so.1");
    EXPECT_RUN(0, "copied through pinned buffers",
               STAND_IN
               " IRIS_BACKEND=cuda IRIS_TRANSPORT=ucx $BUILD/bench/store_bench -d -n 1 -z 3M");
    EXPECT_RUN(0, "went to UCX directly", STAND_IN " $BUILD/tests/gpu_aware_ucx");
}

Test(across_hosts, one_host_never_loads_ucx)
{
    EXPECT_RUN(0, "0\n", "{ LD_DEBUG=files $BUILD/examples/hello 2>&1 | grep -c libuc; } || true");
}

Test(across_hosts, a_machine_without_ucx_is_told_what_to_install)
{
    EXPECT_RUN(1, "install UCX 1.13 or later",
               "touch libucp.so.0 && LD_LIBRARY_PATH=. IRIS_TRANSPORT=ucx $BUILD/examples/hello");
}

Test(across_hosts, a_host_with_far_flung_ranks_is_split)
{
    enum {
        RANKS = 200
    };
    static iris_identity identities[RANKS];
    static bool alone[RANKS] = {[4] = true};
    iris_layout layout;
    for (int rank = 0; rank < RANKS; rank++)
        identities[rank].network_namespace = (uint64_t)rank % 2;
    cr_assert_eq(iris_layout_create(identities, alone, RANKS, 75, &layout), IRIS_OK);
    cr_assert(layout.domains == 7 && layout.largest == 36 && layout.smallest == 1);
    cr_assert(layout.split_rank == 72 && layout.members[0] == 73 && layout.index == 1);
    cr_assert(iris_layout_maps(&layout, 143) && !iris_layout_maps(&layout, 145) &&
              !iris_layout_maps(&layout, 71) && !iris_layout_maps(&layout, 74));

    /* A team that puts ranks of one domain far apart splits that too. */
    int members[100] = {73, [99] = 75};
    iris_layout team;
    for (int i = 1; i < 99; i++)
        members[i] = 2 * i;
    cr_assert_eq(iris_layout_create_for_team(&layout, members, 100, 99, &team), IRIS_OK);
    cr_assert(team.split_rank == 99 && team.size == 1 && team.domain_of[1] == team.domain_of[3]);
    iris_layout_destroy(&team);
    iris_layout_destroy(&layout);
}
