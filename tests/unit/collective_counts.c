/* What a collective among eight GPUs waits for, as the emulator counts it. */
#include "shell.h"

TestSuite(collective_counts, .fini = remove_folder);

/* `condition` is Python, about each rank's launch `c`. */
static void expect_counts(const char *call, const char *condition)
{
    need("PTX among -Dnvidia_archs", "grep -q 'define NVIDIA' $BUILD/tests/emulator/targets");
    EXPECT_RUN(
        0, "all 8 hold",
        "$SOURCE/scripts/emulate --build $BUILD --processors 132 --counts counts "
        "$BUILD/tests/counted-collective %s && python3 -c 'import json, types\n"
        "launches = [types.SimpleNamespace(**json.loads(line)) for line in open(\"counts\")]\n"
        "print(next((c for c in launches if not (%s)), f\"all {len(launches)} hold\"))'",
        call, condition);
}

Test(collective_counts, a_small_call_takes_one_trip_one_way_and_no_fence)
{
    static const char *const calls[] = {"all_reduce 4", "all_reduce 16384 outside",
                                        "all_gather 16384", "all_to_all 1000 skewed",
                                        "broadcast 16384"};
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++)
        expect_counts(calls[i], "c.peer_trips == 0.5 and c.system_fences == 0");
}

Test(collective_counts, an_all_reduce_of_up_to_1_mib_takes_three_round_trips)
{
    expect_counts("all_reduce 32768", "c.peer_trips <= 3");
    expect_counts("all_reduce 200000", "c.peer_trips <= 3");
    expect_counts("all_reduce 1048576", "c.peer_trips <= 3");
}

Test(collective_counts, all_links_are_busy_at_once)
{
    expect_counts("all_gather 65536", "c.busiest_link <= 1.15");
    expect_counts("all_to_all 262144", "c.busiest_link <= 1.15");
    expect_counts("all_to_all 131072 outside", "c.busiest_link <= 1.15");
}

/* These are 13 chunks. Each has one fence, and its flags travel while the next is pushed. */
Test(collective_counts, staging_is_pipelined)
{
    expect_counts("all_gather 16384 chunked",
                  "c.fences_in_a_row <= 14 and c.peer_trips <= 8 and c.busiest_link <= 1.15");
}

Test(collective_counts, a_broadcast_leaves_its_root_at_most_twice)
{
    expect_counts("broadcast 1048576", "sum(d.loaded[0] for d in launches if d.gpu) <= 2 * 2**20");
    expect_counts("broadcast 1048576 outside", "sum(c.stored) - c.stored[c.gpu] <= 2 * 2**20");
}

Test(collective_counts, a_large_call_fills_the_links_with_48_blocks)
{
    expect_counts("all_reduce 4194304", "c.blocks <= 48 and c.bytes_in_flight >= 1.4e6");
    /* One warp in eight copies the rank's own piece. */
    expect_counts("all_gather 262144", "c.blocks <= 48 and c.bytes_in_flight >= 1.3e6");
}

Test(collective_counts, misaligned_operands_keep_all_loads_in_flight)
{
    expect_counts("all_reduce 32768 skewed", "c.bytes_in_flight >= 7 * 4 * c.threads");
}

/* `launches` has each rank's launches in order, and `least` the bytes that they had to send. */
static void expect_fused_counts(const char *call, const char *condition)
{
    need("PTX among -Dnvidia_archs", "grep -q 'define NVIDIA' $BUILD/tests/emulator/targets");
    EXPECT_RUN(
        0, "all hold",
        "$SOURCE/scripts/emulate --build $BUILD --processors 132 --counts counts "
        "$BUILD/tests/counted-fused %s >least && python3 -c 'import json, types\n"
        "every = [types.SimpleNamespace(**json.loads(line)) for line in open(\"counts\")]\n"
        "rows = sorted(list(map(int, line.split())) for line in open(\"least\"))\n"
        "for rank in range(8):\n"
        "    launches, least = [c for c in every if c.gpu == rank], rows and rows[rank][1:]\n"
        "    sent = [sum(c.stored + c.loaded) - c.stored[rank] - c.loaded[rank]\n"
        "            for c in launches]\n"
        "    assert %s, (launches, least)\n"
        "print(\"all hold\")'",
        call, condition);
}

Test(collective_counts, dispatch_and_combine_take_two_trips_and_send_little_more_than_the_least)
{
    expect_fused_counts("experts", "all(launches[i].peer_trips <= 2 and "
                                   "least[i] <= sent[i] <= 1.05 * least[i] for i in (0, 1))");
}

Test(collective_counts, the_norm_adds_no_trip_and_no_byte_to_the_all_reduce)
{
    static const char *const condition =
        "launches[1].peer_trips == launches[0].peer_trips and sent[1] == sent[0]";
    expect_fused_counts("norm 1", condition);
    expect_fused_counts("norm 16", condition);
}
