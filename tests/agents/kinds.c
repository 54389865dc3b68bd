/* Each kind of memory, and the path that it takes. */
#include "buffer.h"
#include "vendor.h"

#include <stdlib.h>

#define ORIGINS (DRIVER_UNSHAREABLE + 1)

static void try_all_pairs(place where)
{
    party *initiator = start(HERE, "initiator"), *target = start(where, "target");
    buffer *near[ORIGINS], *far[ORIGINS];
    for (origin source = 0; source < ORIGINS; source++) {
        const bool wanted = source != FROM_WINDOW;
        near[source] = wanted ? try_buffer(initiator, source, -1, 9001, NULL) : NULL;
        far[source] = wanted ? try_buffer(target, source, -1, 9001, NULL) : NULL;
    }
    introduce(initiator, target);
    for (origin local = 0; local < ORIGINS; local++)
        for (origin remote = 0; remote < ORIGINS; remote++)
            if (near[local] && far[remote])
                exchange(near[local], far[remote]);
}

void every_pair_of_memory_kinds_takes_its_path_between_processes(void)
{
    try_all_pairs(APART);
}

void every_pair_of_memory_kinds_takes_its_path_within_a_process(void)
{
    try_all_pairs(HERE);
}

void peers_learn_the_kind_of_each_allocation(void)
{
    party *learner = start(HERE, "learner"), *owner = start(APART, "owner");
    for (origin source = AGENT_HOST; source <= AGENT_VMM_HOST; source++) {
        /* The first GPU, or the first NUMA node. */
        buffer *memory = try_buffer(owner, source, 0, 3001, "block");
        if (!memory)
            continue;
        iris_region_info info;
        introduce(learner, owner);
        OK(iris_agent_find_region(learner->agent, "owner", "block", &info));
        CHECK(info.address == (uintptr_t)memory->at && info.bytes == 3001);
        CHECK(info.kind == IRIS_MEMORY_HOST + (has_gpu() ? source - AGENT_HOST : 0));
        CHECK(source == AGENT_VMM_HOST || info.gpu == (is_on_gpu(memory) ? 0 : -1));
        free_buffer(memory);
    }
}

static void carve_tensors(party *initiator, buffer *near, party *target, origin source)
{
    static const struct {
        size_t offset;
        const char *name;
    } tensors[] = {{512, "keys"}, {70001, "values"}, {199000, "weights"}};
    buffer *block = try_buffer(target, source, -1, 200000, NULL);
    if (!block)
        return;
    withdraw(block);
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        OK(register_part(block, tensors[i].offset, 1000, tensors[i].name));
    introduce(initiator, target);
    for (size_t i = 0; i < COUNT_OF(tensors); i++) {
        refill(near);
        OK(try_move((span){IRIS_READ, near, 1000, block, tensors[i].offset, 1000}));
        OK(try_move((span){IRIS_WRITE, near, 0, block, tensors[i].offset, 1000}));
        verify(near);
        /* The others share its mapping, and must keep it. */
        OK(deregister_part(block, tensors[i].offset, 1000, tensors[i].name));
    }
    verify(block);
}

void tensors_inside_one_block_keep_their_offsets(void)
{
    party *initiator = start(HERE, "initiator"), *target = start(APART, "target");
    buffer *near = new_buffer(initiator, AGENT_DEVICE, 2000, NULL);
    for (origin source = FROM_HEAP; source <= DRIVER_UNSHAREABLE; source++)
        carve_tensors(initiator, near, target, source);
}

void heap_blocks_are_mapped_like_any_shared_memory(void)
{
    const pair p = new_pair(FROM_HEAP, FROM_HEAP, 5000);
    buffer *second = new_buffer(p.target, FROM_HEAP, 5000, NULL);
    introduce(p.initiator, p.target);
    exchange(p.near, second);
    exchange(p.near, p.far);
    verify(second);
    /* The heap's own calls see what the agent has read. */
    unsigned char found[5000];
    OK(iris_read(heap_context(), found, p.near->at, sizeof found, 0, NULL));
    CHECK(memcmp(found, p.near->expected, sizeof found) == 0);
}

void one_descriptor_spans_three_vmm_chunks(void)
{
    const pair p = new_pair(DRIVER_CHUNKS, DRIVER_CHUNKS, 6 * MIB);
    OK(try_move((span){IRIS_WRITE, p.near, 1, p.far, 2, 6 * MIB - 3}));
    verify(p.far);
    /* A region that starts in the second chunk. */
    withdraw(p.far);
    OK(register_part(p.far, 3 * MIB, 2 * MIB, NULL));
    introduce(p.initiator, p.target);
    OK(try_move((span){IRIS_READ, p.near, MIB, p.far, 3 * MIB, 2 * MIB}));
    verify(p.near);
}

void unshareable_gpu_memory_falls_back_with_a_warning(void)
{
    const pair p = new_pair(AGENT_DEVICE, AGENT_DEVICE, 3 * MIB);
    exchange(p.near, p.far);
    CHECK(!log_says("warning"));
    buffer *unshareable = new_buffer(p.target, DRIVER_UNSHAREABLE, 3 * MIB, NULL);
    introduce(p.initiator, p.target);
    exchange(p.near, unshareable);
    CHECK(log_says("warning"));
}

void memory_on_any_gpu_may_be_registered(void)
{
    if (vendor_gpu_count(backend_name()) < 2)
        skip("it needs two GPUs");
    iris_agent_options second_gpu = IRIS_AGENT_OPTIONS_INIT;
    second_gpu.gpu = IRIS_GPU(1);
    party *initiator = start(HERE, "initiator"), *target = start_with(APART, "target", second_gpu);
    buffer *near[2], *far[] = {try_buffer(target, DRIVER_PLAIN, 0, 5000, "first"),
                               new_buffer(target, AGENT_DEVICE, 5000, "default")};
    introduce(initiator, target);
    for (int gpu = 0; gpu < 2; gpu++) {
        iris_region_info info;
        CHECK(far[gpu] && (near[gpu] = try_buffer(initiator, AGENT_DEVICE, gpu, 5000, NULL)));
        OK(iris_agent_find_region(initiator->agent, "target", far[gpu]->name, &info));
        CHECK(info.gpu == gpu);
        iris_transfer *transfer = new_transfer(whole_span(IRIS_READ, near[gpu], far[0]));
        CHECK(iris_transfer_gpu(transfer) == gpu);
        OK(iris_transfer_destroy(transfer));
    }
    for (int i = 0; i < 4; i++)
        exchange(near[i / 2], far[i % 2]);
}

static void gather_small_pieces(const pair *p)
{
    const size_t count = 2000;
    for (iris_direction direction = IRIS_READ; direction <= IRIS_WRITE; direction++) {
        iris_descriptor *local = calloc(2 * count, sizeof *local), *remote = local + count;
        CHECK(local);
        refill(p->near);
        for (size_t i = 0; i < count; i++) {
            const span piece = {direction, p->near, 100 * i + i % 3, p->far, i * 37 % count * 100,
                                1 + i % 90};
            local[i] = part(p->near, piece.local_offset, piece.bytes);
            remote[i] = part(p->far, piece.remote_offset, piece.bytes);
            expect_moved(piece);
        }
        iris_transfer *transfer;
        OK(iris_transfer_create(p->initiator->agent, "target", direction, local, count, remote,
                                count, &transfer));
        OK(outcome_of(transfer, NULL));
        const iris_transfer_info info = info_of(transfer);
        CHECK(info.pieces == count && info.gpu_calls <= (has_gpu() ? 8 : 0));
        CHECK(info.gpu_calls > 0 || !has_gpu());
        verify(p->near);
        verify(p->far);
        OK(iris_transfer_destroy(transfer));
        free(local);
    }
}

void many_small_pieces_take_few_gpu_calls(void)
{
    on_every_path(gather_small_pieces, 200000);
}

/* More pieces than a batch holds, with large ones among them, which take another way. */
void a_long_list_is_copied_while_it_is_written(void)
{
    const size_t count = small_run ? 20000 : 270000, large = 70000, every = count / 4;
    const pair p = new_pair(AGENT_DEVICE, AGENT_DEVICE, 4 * count + 4 * large);
    iris_descriptor *local = calloc(2 * count, sizeof *local), *remote = local + count;
    CHECK(local);
    for (size_t i = 0; i < count; i++) {
        const size_t beyond = 4 * count + i / every * large;
        const span piece = i % every == 7
                               ? (span){IRIS_WRITE, p.near, beyond, p.far, beyond, large}
                               : (span){IRIS_WRITE, p.near, 4 * i, p.far, i * 37 % count * 4, 3};
        local[i] = part(p.near, piece.local_offset, piece.bytes);
        remote[i] = part(p.far, piece.remote_offset, piece.bytes);
        expect_moved(piece);
    }
    iris_transfer *transfer;
    OK(iris_transfer_create(p.initiator->agent, "target", IRIS_WRITE, local, count, remote, count,
                            &transfer));
    OK(outcome_of(transfer, NULL));
    CHECK(info_of(transfer).gpu_calls > 2 && info_of(transfer).gpu_calls < count / 4000);
    verify(p.near);
    verify(p.far);
    OK(iris_transfer_destroy(transfer));
    free(local);
}

void one_transfer_mixes_kinds_of_memory(void)
{
    static const origin sources[] = {FROM_MALLOC, AGENT_HOST, AGENT_DEVICE};
    party *initiator = start(HERE, "initiator"), *target = start(APART, "target");
    buffer *near[3], *far[3];
    for (size_t i = 0; i < 3; i++) {
        near[i] = new_buffer(initiator, sources[i], 9000, NULL);
        far[i] = new_buffer(target, sources[i], 9000, NULL);
    }
    introduce(initiator, target);
    for (iris_direction direction = IRIS_READ; direction <= IRIS_WRITE; direction++) {
        iris_descriptor local[9], remote[9];
        unsigned paths = 0;
        for (size_t i = 0; i < 3; i++)
            refill(near[i]);
        for (size_t i = 0; i < 9; i++) {
            const span piece = {direction, near[i / 3], 1000 * i, far[i % 3], 1000 * i + 1, 900};
            local[i] = part(piece.local, piece.local_offset, piece.bytes);
            remote[i] = part(piece.remote, piece.remote_offset, piece.bytes);
            paths |= expected_path(piece.local, piece.remote);
            expect_moved(piece);
        }
        iris_transfer *transfer;
        OK(iris_transfer_create(initiator->agent, "target", direction, local, 9, remote, 9,
                                &transfer));
        OK(outcome_of(transfer, "all nine"));
        expect_notification(target, initiator, "all nine");
        CHECK(info_of(transfer).paths == paths);
        OK(iris_transfer_destroy(transfer));
        for (size_t i = 0; i < 6; i++)
            verify((i < 3 ? near : far)[i % 3]);
    }
}
