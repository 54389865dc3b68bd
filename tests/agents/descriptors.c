/* The ways to say which bytes a transfer moves. */
#include "buffer.h"

#include <stdlib.h>

/* Runs a transfer whose bytes the caller has expected already, and destroys it. */
static iris_transfer_info conclude(const pair *p, iris_transfer *transfer)
{
    OK(outcome_of(transfer, NULL));
    const iris_transfer_info info = info_of(transfer);
    OK(iris_transfer_destroy(transfer));
    verify(p->near);
    verify(p->far);
    refill(p->near);
    return info;
}

static iris_status create(const pair *p, iris_direction direction, const iris_descriptor *local,
                          size_t local_count, const iris_descriptor *remote, size_t remote_count,
                          iris_transfer **out)
{
    return iris_transfer_create(p->initiator->agent, "target", direction, local, local_count,
                                remote, remote_count, out);
}

static iris_list *prepare(const pair *p, const char *peer, iris_descriptor run)
{
    iris_list *list;
    OK(iris_list_prepare(p->initiator->agent, peer, &run, 1, &list));
    return list;
}

static void use_names(const pair *p)
{
    OK(register_part(p->far, 600, 100, "view"));
    introduce(p->initiator, p->target);
    const iris_descriptor local[] = {{8, 8, "near"}, part(p->near, 100, 50), {990, 10, "near"}},
                          remote[] = {{0, 8, "far"}, {50, 50, "view"}, part(p->far, 20, 10)};
    iris_transfer *transfer;
    for (iris_direction direction = IRIS_READ; direction <= IRIS_WRITE; direction++) {
        OK(create(p, direction, local, 3, remote, 3, &transfer));
        expect_moved((span){direction, p->near, 8, p->far, 0, 8});
        expect_moved((span){direction, p->near, 100, p->far, 650, 50});
        expect_moved((span){direction, p->near, 990, p->far, 20, 10});
        conclude(p, transfer);
    }
    /* An offset stays within the region that it names, whatever lies around it. */
    const iris_descriptor bad[] = {{93, 8, "view"}, {UINT64_MAX - 3, 8, "view"}, {0, 8, "near"}};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        FAILS(create(p, IRIS_WRITE, local, 1, &bad[i], 1, &transfer), IRIS_ERR_NOT_FOUND,
              "descriptor 0");
    OK(deregister_part(p->far, 600, 100, "view"));
}

void blocks_go_by_address_or_by_name_and_offset(void)
{
    on_every_path(use_names, 1000);
}

static void use_runs(const pair *p)
{
    /* Ten blocks on each side, in runs that end at different places. */
    const iris_descriptor local[] = {{3, 30, "near", 7, 41}, {500, 30, "near", 3, 30}},
                          remote[] = {part(p->far, 0, 30),
                                      {(uintptr_t)p->far->at + 100, 30, NULL, 9, 100}};
    iris_transfer *transfer;
    for (iris_direction direction = IRIS_READ; direction <= IRIS_WRITE; direction++) {
        OK(create(p, direction, local, 2, remote, 2, &transfer));
        for (size_t i = 0; i < 10; i++)
            expect_moved((span){direction, p->near, i < 7 ? 3 + 41 * i : 500 + 30 * (i - 7), p->far,
                                100 * i, 30});
        const iris_transfer_info info = conclude(p, transfer);
        CHECK(info.blocks == 10 && info.bytes == 300);
    }
    /* A source may repeat. */
    const iris_descriptor repeated = {5, 30, "near", 10, 0};
    OK(create(p, IRIS_WRITE, &repeated, 1, remote, 2, &transfer));
    for (size_t i = 0; i < 10; i++)
        expect_moved((span){IRIS_WRITE, p->near, 5, p->far, 100 * i, 30});
    conclude(p, transfer);

    const iris_descriptor bad[] = {{71, 30, "far", 10, 100},
                                   {(uintptr_t)p->far->at + 71, 30, NULL, 10, 100},
                                   {0, 30, "far", 10, UINT64_MAX / 9 + 1},
                                   {(uintptr_t)p->far->at, 30, NULL, 10, UINT64_MAX / 9 + 1}};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        const iris_status status = create(p, IRIS_WRITE, local, 2, &bad[i], 1, &transfer);
        CHECK(status == IRIS_ERR_NOT_FOUND || status == IRIS_ERR_ARGUMENT);
        SAYS("descriptor 0");
    }
}

void strided_runs_pair_up_block_by_block(void)
{
    on_every_path(use_runs, 1000);
}

static void cross_regions(const pair *p)
{
    withdraw(p->far);
    for (size_t i = 0; i < 4; i++)
        OK(register_part(p->far, 100 * i, 100, NULL));
    introduce(p->initiator, p->target);
    const iris_descriptor local = {0, 100, "near", 4, 100},
                          remote = {(uintptr_t)p->far->at, 100, NULL, 4, 100};
    iris_transfer *transfer, *broken;
    OK(create(p, IRIS_WRITE, &local, 1, &remote, 1, &transfer));
    OK(create(p, IRIS_WRITE, &local, 1, &remote, 1, &broken));
    expect_moved((span){IRIS_WRITE, p->near, 0, p->far, 0, 400});
    conclude(p, transfer);
    /* Merging must not hide that a region in the middle is gone. */
    OK(deregister_part(p->far, 200, 100, NULL));
    FAILS(outcome_of(broken, NULL), IRIS_ERR_NOT_FOUND, "block 2");
    verify(p->far);
    OK(iris_transfer_destroy(broken));
    for (size_t i = 0; i < 4; i++)
        CHECK(i == 2 || deregister_part(p->far, 100 * i, 100, NULL) == IRIS_OK);
    offer(p->far);
}

void a_run_may_pass_through_several_regions(void)
{
    on_every_path(cross_regions, 1000);
}

static void select_entries(const pair *p)
{
    iris_list *local = prepare(p, NULL, (iris_descriptor){0, 60, "near", 100, 64}), *remote;
    iris_descriptor far[51] = {{0, 60, "far", 50, 100}};
    for (size_t i = 50; i < 100; i++)
        far[i - 49] = part(p->far, 100 * i, 60);
    OK(iris_list_prepare(p->initiator->agent, "target", far, COUNT_OF(far), &remote));
    memset(far, 0, sizeof far);
    CHECK(iris_list_size(local) == 100 && iris_list_size(remote) == 100);

    size_t first[40], second[40];
    iris_transfer *transfer;
    for (unsigned form = 0; form < 8; form++) {
        const iris_direction direction = form & 4 ? IRIS_READ : IRIS_WRITE;
        for (size_t i = 0; i < 40; i++) {
            first[i] = form & 1 ? (99 + 37 * i) % 100 : i;
            second[i] = form & 2 ? (49 + 13 * i) % 100 : i;
            expect_moved((span){direction, p->near, 64 * first[i], p->far, 100 * second[i], 60});
        }
        OK(iris_transfer_select(direction, local, form & 1 ? first : NULL, remote,
                                form & 2 ? second : NULL, 40, &transfer));
        memset(first, 0xff, sizeof first);
        if (form == 7) {
            iris_list_destroy(local);
            iris_list_destroy(remote);
        }
        CHECK(conclude(p, transfer).blocks == 40);
    }
}

void prepared_lists_are_selected_by_index(void)
{
    on_every_path(select_entries, 10000);
}

void neighbours_are_merged_only_if_both_sides_adjoin(void)
{
    static const struct {
        uint64_t near_stride, far_stride, pieces;
    } cases[] = {{10, 10, 1}, {10, 11, 100}, {11, 10, 100}};
    const pair p = new_pair(FROM_MALLOC, FROM_MALLOC, 2000);
    iris_transfer *transfer;
    for (size_t c = 0; c < COUNT_OF(cases); c++) {
        iris_descriptor local[100], remote[100];
        for (size_t i = 0; i < 100; i++) {
            local[i] = part(p.near, i * cases[c].near_stride, 10);
            remote[i] = part(p.far, i * cases[c].far_stride, 10);
            expect_moved((span){IRIS_WRITE, p.near, i * cases[c].near_stride, p.far,
                                i * cases[c].far_stride, 10});
        }
        OK(create(&p, IRIS_WRITE, local, 100, remote, 100, &transfer));
        const iris_transfer_info info = conclude(&p, transfer);
        CHECK(info.blocks == 100 && info.pieces == cases[c].pieces);
    }
    iris_list *local = prepare(&p, NULL, (iris_descriptor){0, 10, "near", 100, 10}),
              *remote = prepare(&p, "target", (iris_descriptor){0, 10, "far", 100, 10});
    const size_t indices[] = {7, 8, 9, 50, 51, 3};
    OK(iris_transfer_select(IRIS_READ, local, NULL, remote, indices, 6, &transfer));
    for (size_t i = 0; i < 6; i++)
        expect_moved((span){IRIS_READ, p.near, 10 * i, p.far, 10 * indices[i], 10});
    CHECK(conclude(&p, transfer).pieces == 3);
    iris_list_destroy(local);
    iris_list_destroy(remote);
}

static void spoil_one(const pair *p)
{
    static iris_descriptor local[1000], remote[1000];
    buffer *passing = new_buffer(p->target, p->far->source, 100, NULL);
    introduce(p->initiator, p->target);
    for (size_t i = 0; i < 1000; i++) {
        local[i] = part(p->near, 10 * i, 10);
        remote[i] = part(p->far, 10 * i, 10);
    }
    iris_transfer *transfer = NULL;
    iris_list *list = NULL;
    remote[617] = (iris_descriptor){64, 10};
    FAILS(create(p, IRIS_WRITE, local, 1000, remote, 1000, &transfer), IRIS_ERR_NOT_FOUND,
          "descriptor 617");
    FAILS(iris_list_prepare(p->initiator->agent, "target", remote, 1000, &list), IRIS_ERR_NOT_FOUND,
          "descriptor 617");
    remote[617] = part(passing, 0, 9);
    FAILS(create(p, IRIS_WRITE, local, 1000, remote, 1000, &transfer), IRIS_ERR_ARGUMENT, "617");
    remote[617] = part(passing, 0, 10);
    local[999].address += p->near->bytes;
    FAILS(create(p, IRIS_READ, local, 1000, remote, 1000, &transfer), IRIS_ERR_NOT_FOUND,
          "descriptor 999");
    local[999].address -= p->near->bytes;
    CHECK(!transfer && !list);

    for (iris_direction direction = IRIS_READ; direction <= IRIS_WRITE; direction++) {
        OK(create(p, direction, local, 1000, remote, 1000, &transfer));
        withdraw(passing);
        FAILS(outcome_of(transfer, "never"), IRIS_ERR_NOT_FOUND, "block 617");
        FAILS(iris_transfer_test(transfer), IRIS_ERR_NOT_FOUND, "block 617");
        OK(iris_transfer_destroy(transfer));
        offer(passing);
        introduce(p->initiator, p->target);
    }
    verify(p->near);
    verify(p->far);
    verify(passing);
    expect_no_event(p->target);
}

void one_bad_entry_in_a_thousand_is_named_and_nothing_moves(void)
{
    on_every_path(spoil_one, 10000);
}

/* The stale block comes after more bytes than any ring holds, and on the other path. */
void a_stale_block_at_the_end_stops_the_blocks_before_it(void)
{
    const pair p = new_pair(FROM_MALLOC, FROM_MALLOC, BULK);
    buffer *mapped = new_buffer(p.target, AGENT_HOST, BULK, NULL);
    for (int round = 0; round < 2; round++) {
        buffer *good = round ? mapped : p.far,
               *stale = new_buffer(p.target, round ? FROM_MALLOC : AGENT_HOST, 100, NULL);
        introduce(p.initiator, p.target);
        const iris_descriptor local[] = {all_of(p.near), part(p.near, 0, 100)},
                              remote[] = {all_of(good), all_of(stale)};
        iris_transfer *transfer;
        OK(create(&p, IRIS_WRITE, local, 2, remote, 2, &transfer));
        free_buffer(stale);
        FAILS(outcome_of(transfer, NULL), IRIS_ERR_NOT_FOUND, "block 1");
        verify(good);
        OK(iris_transfer_destroy(transfer));
    }
}

static void run_batches(const pair *p)
{
    buffer *passing = new_buffer(p->target, p->far->source, 100, NULL);
    introduce(p->initiator, p->target);
    const iris_request requests[] = {
        {IRIS_WRITE, part(p->near, 0, 100), part(p->far, 1, 100)},
        {IRIS_WRITE, part(p->near, 100, 100), all_of(passing)},
        {IRIS_READ, {200, 10, "near", 3, 20}, {500, 10, "far", 3, 10}},
        {IRIS_READ, part(p->near, 300, 100), part(p->far, 901, 100)},
        {IRIS_WRITE, part(p->near, 400, 100), part(p->far, 200, 99)},
        {IRIS_READ, part(p->near, 700, 100), part(p->far, 700, 100)},
    };
    static const iris_status statuses[] = {
        IRIS_OK, IRIS_ERR_NOT_FOUND, IRIS_OK, IRIS_ERR_NOT_FOUND, IRIS_ERR_ARGUMENT, IRIS_OK};
    for (size_t count = 3; count <= 6; count += 3) {
        iris_transfer *batch;
        OK(iris_transfer_create_batch(p->initiator->agent, "target", requests, count, &batch));
        refill(p->near);
        expect_moved((span){IRIS_WRITE, p->near, 0, p->far, 1, 100});
        for (size_t i = 0; i < 3; i++)
            expect_moved((span){IRIS_READ, p->near, 200 + 20 * i, p->far, 500 + 10 * i, 10});
        if (count == 3) {
            expect_moved((span){IRIS_WRITE, p->near, 100, passing, 0, 100});
            OK(outcome_of(batch, "all done"));
            expect_notification(p->target, p->initiator, "all done");
        } else {
            expect_moved((span){IRIS_READ, p->near, 700, p->far, 700, 100});
            withdraw(passing);
            CHECK(outcome_of(batch, "never") == IRIS_ERR_NOT_FOUND);
            expect_no_event(p->target);
        }
        for (size_t i = 0; i < count; i++)
            CHECK(iris_transfer_test_request(batch, i) == (count == 3 ? IRIS_OK : statuses[i]));
        CHECK(iris_transfer_test_request(batch, count) == IRIS_ERR_ARGUMENT);
        verify(p->near);
        verify(p->far);
        verify(passing);
        OK(iris_transfer_destroy(batch));
    }
}

void each_request_of_a_batch_has_its_own_status(void)
{
    on_every_path(run_batches, 1000);
}

#define SLOT ((size_t)320)
#define LENGTHS ((size_t)258)

static void try_lengths(const pair *p)
{
    /* The lengths take turns at the pairs of misalignments, so that 256 rounds would give all. */
    const size_t step = small_run ? 85 : has_gpu() ? 17 : 1;
    for (size_t round = 0; round < 256; round += step) {
        for (iris_direction direction = IRIS_READ; direction <= IRIS_WRITE; direction++) {
            iris_descriptor local[LENGTHS], remote[LENGTHS];
            for (size_t length = 0; length < LENGTHS; length++) {
                const size_t turn = round + length * 7;
                const span piece = {direction,
                                    p->near,
                                    SLOT * length + turn % 16,
                                    p->far,
                                    SLOT * length + turn / 16 % 16,
                                    length};
                local[length] = part(p->near, piece.local_offset, length);
                remote[length] = part(p->far, piece.remote_offset, length);
                expect_moved(piece);
            }
            iris_transfer *transfer;
            OK(create(p, direction, local, LENGTHS, remote, LENGTHS, &transfer));
            conclude(p, transfer);
        }
    }
}

void every_short_length_arrives_at_every_misalignment(void)
{
    on_every_path(try_lengths, SLOT * LENGTHS);
}

static void try_sizes(const pair *p)
{
    for (size_t power = 4 * KIB; power < p->near->bytes; power *= small_run ? 256 : 16) {
        OK(try_move((span){IRIS_WRITE, p->near, 1, p->far, 35, power + 1}));
        OK(try_move((span){IRIS_READ, p->near, 64, p->far, 0, power - 1}));
        OK(try_move((span){IRIS_WRITE, p->near, 7, p->far, 0, power}));
        verify(p->near);
        verify(p->far);
    }
}

void large_blocks_arrive_with_their_tails(void)
{
    on_every_path(try_sizes, (small_run ? 1 : 16) * MIB + 100);
}

/* Such lists keep their runs whole, and find a block only when it is selected. */
void long_runs_are_selected_by_index(void)
{
    const pair p = new_pair(FROM_MALLOC, AGENT_HOST, 60000);
    const iris_descriptor local = {(uintptr_t)p.near->at, 10, NULL, 3000, 20};
    iris_descriptor remote[] = {{(uintptr_t)p.far->at + 30000, 10, NULL, 1000, 30},
                                {(uintptr_t)p.far->at + 1, 10},
                                {(uintptr_t)p.far->at + 100, 10, NULL, 1999, 11}};
    const size_t from[] = {2999, 0, 7, 1500, 8}, to[] = {0, 999, 1000, 1001, 2999};
    const size_t offsets[] = {30000, 30000 + 999 * 30, 1, 100, 100 + 1998 * 11};
    iris_list *here, *there;
    iris_transfer *transfer;
    OK(iris_list_prepare(p.initiator->agent, NULL, &local, 1, &here));
    OK(iris_list_prepare(p.initiator->agent, "target", remote, 3, &there));
    CHECK(iris_list_size(here) == 3000 && iris_list_size(there) == 3000);
    FAILS(iris_transfer_select(IRIS_WRITE, here, from, there, &(size_t){3000}, 1, &transfer),
          IRIS_ERR_ARGUMENT, "index 3000");
    OK(iris_transfer_select(IRIS_WRITE, here, from, there, to, COUNT_OF(to), &transfer));
    OK(outcome_of(transfer, NULL));
    for (size_t i = 0; i < COUNT_OF(to); i++)
        expect_moved((span){IRIS_WRITE, p.near, 20 * from[i], p.far, offsets[i], 10});
    verify(p.far);
    OK(iris_transfer_destroy(transfer));
    iris_list_destroy(there);
    iris_list_destroy(here);

    remote[0].count++;
    FAILS(iris_list_prepare(p.initiator->agent, "target", remote, 3, &there), IRIS_ERR_NOT_FOUND,
          "descriptor 0: block 1000");
}

static void cut_differently(const pair *p)
{
    const iris_descriptor local[] = {{3, 70, "near"}, {0, 0}, {500, 10, "near", 5, 20}},
                          remote[] = {{0, 40, "far", 3, 100}},
                          swapped[] = {{0, 20, "far"}, {100, 100, "far"}};
    const size_t parts[][3] = {{3, 0, 40},     {43, 100, 30},  {500, 130, 10}, {520, 200, 10},
                               {540, 210, 10}, {560, 220, 10}, {580, 230, 10}};
    iris_transfer *transfer;
    for (iris_direction direction = IRIS_READ; direction <= IRIS_WRITE; direction++) {
        OK(create(p, direction, local, 3, remote, 1, &transfer));
        for (size_t i = 0; i < COUNT_OF(parts); i++)
            expect_moved((span){direction, p->near, parts[i][0], p->far, parts[i][1], parts[i][2]});
        CHECK(conclude(p, transfer).blocks == COUNT_OF(parts));
    }
    /* Equally many blocks, of other sizes. */
    OK(create(p, IRIS_WRITE, &(iris_descriptor){0, 60, "near", 2, 60}, 1, swapped, 2, &transfer));
    expect_moved((span){IRIS_WRITE, p->near, 0, p->far, 0, 20});
    expect_moved((span){IRIS_WRITE, p->near, 20, p->far, 100, 100});
    CHECK(conclude(p, transfer).pieces == 2);
    FAILS(create(p, IRIS_READ, local, 1, remote, 1, &transfer), IRIS_ERR_ARGUMENT,
          "70 bytes and 120 bytes in all");
}

void the_sides_may_be_cut_differently(void)
{
    on_every_path(cut_differently, 1000);
}
