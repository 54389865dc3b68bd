/* What holds only, or is hard only, when some peers are not mapped. */
#include <iris/kernel.h>

typedef struct remote_args {
    iris_device dev;
    char *to, *from;
    uint64_t *signal;
    size_t bytes;
    uint64_t value;
    int peer, witness, how;
} remote_args;

enum {
    BY_SIGNAL,
    BY_RELEASE,
    AFTER_PUTS_THAT_WAIT
};

/* The data goes to one rank, and the word to another. Some pieces pass through a slot, and the last
 * does not. */
IRIS_KERNEL(put_then_tell_another, remote_args, args)
{
    for (size_t at = 0, bytes; at < args->bytes; at += bytes) {
        bytes = args->how == AFTER_PUTS_THAT_WAIT || args->value % 3 || at < args->bytes / 2
                    ? 8192
                    : args->bytes - at;
        if (args->how == AFTER_PUTS_THAT_WAIT)
            iris_put(args->dev, args->to + at, args->from + at, bytes, args->peer, IRIS_BLOCK);
        else
            iris_put_nbi(args->dev, args->to + at, args->from + at, bytes, args->peer, IRIS_BLOCK);
    }
    if (iris_thread_index() != 0)
        return;
    if (args->how == BY_SIGNAL)
        iris_signal(args->dev, args->signal, args->value, IRIS_SIGNAL_SET, args->witness);
    else if (args->how == BY_RELEASE)
        iris_atomic_store(args->dev, args->signal, args->value, args->witness);
    else
        iris_atomic_store_explicit(args->dev, args->signal, args->value, args->witness,
                                   IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
}

/* Pieces of growing size go out, and come back behind them. The signal gets the last byte plus one,
 * as it is just after the quiet. */
IRIS_KERNEL(put_and_get_deferred, remote_args, args)
{
    char *back = args->from + args->bytes;
    for (int is_get = 0; is_get < 2; is_get++) {
        for (size_t at = 0, bytes = 1; at < args->bytes; at += bytes, bytes *= 2) {
            if (is_get)
                iris_get_nbi(args->dev, back + at, args->to + at, bytes, args->peer, IRIS_BLOCK);
            else
                iris_put_nbi(args->dev, args->to + at, args->from + at, bytes, args->peer,
                             IRIS_BLOCK);
        }
        if (iris_thread_index() == 0 && iris_quiet(args->dev) == IRIS_OK)
            *args->signal = (unsigned char)back[args->bytes - 1] + 1U;
        iris_sync(IRIS_BLOCK);
    }
}

IRIS_KERNEL(fail_then_put_with_signal, remote_args, args)
{
    iris_put(args->dev, args->to + args->value, args->from, args->bytes, args->peer, IRIS_BLOCK);
    iris_put_signal(args->dev, args->to, args->from, args->bytes, args->signal, 1, IRIS_SIGNAL_ADD,
                    args->witness, IRIS_BLOCK);
}

IRIS_KERNEL(put_with_signal, remote_args, args)
{
    iris_put_signal(args->dev, args->to, args->from, args->bytes, args->signal, args->value,
                    IRIS_SIGNAL_ADD, args->peer, IRIS_BLOCK);
}

#define SHARED_BYTES 49152

/* Rows that start 16 bytes apart in shared memory, and a signal with the last of them. */
IRIS_KERNEL(put_rows_from_shared, remote_args, args)
{
    char *shared = (char *)iris_shared_memory();
    const size_t last = args->value - 1;
    iris_get(args->dev, shared, args->from, SHARED_BYTES, args->dev.rank, IRIS_BLOCK);
    iris_put_2d(args->dev, args->to, args->bytes, shared, 16, args->bytes, last, args->peer,
                IRIS_BLOCK);
    iris_put_signal(args->dev, args->to + last * args->bytes, shared + 16 * last, args->bytes,
                    args->signal, 1, IRIS_SIGNAL_ADD, args->peer, IRIS_BLOCK);
}

/* Far more threads than the queue has slots each write a word, read it back, and count. */
IRIS_KERNEL(flood, remote_args, args)
{
    uint64_t *word = (uint64_t *)(void *)args->to + iris_global_index();
    uint64_t sent = args->value + iris_global_index(), found = 0;
    iris_put(args->dev, word, &sent, 8, args->peer, IRIS_THREAD);
    iris_get(args->dev, &found, word, 8, args->peer, IRIS_THREAD);
    iris_signal(args->dev, args->signal, found == sent, IRIS_SIGNAL_ADD, args->peer);
}

IRIS_KERNEL(get_bytes, remote_args, args)
{
    *args->signal = iris_get(args->dev, args->to, args->from, args->bytes, args->peer, IRIS_BLOCK);
}

IRIS_KERNEL(list_mapped, remote_args, args)
{
    for (int peer = -1; peer <= args->dev.num_ranks; peer++)
        args->to[peer + 1] = (char)iris_is_mapped(args->dev, peer);
}

#if IRIS_TARGET_CPU

#include "scenario.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static remote_args new_args(const world *w, const iris_kernel *kernel, size_t bytes)
{
    OK(iris_kernel_load(w->ctx, kernel));
    remote_args args = {w->dev, allocate(w, bytes), .bytes = bytes, .peer = w->next};
    args.from = allocate(w, bytes);
    args.signal = allocate(w, 16);
    return args;
}

void ranks_know_which_peers_are_mapped(world *w)
{
    const remote_args args = new_args(w, &list_mapped, 16);
    char in_kernel[16];
    LAUNCH(w, list_mapped, GRID(1, 1), args, NULL);
    OK(iris_read(w->ctx, in_kernel, args.to, sizeof in_kernel, w->rank, NULL));
    CHECK(!in_kernel[0] && !in_kernel[w->size + 1] && !maps_all(w));
    for (int peer = 0; peer < w->size; peer++) {
        iris_rank_info info = IRIS_RANK_INFO_INIT;
        OK(iris_get_rank_info(w->ctx, peer, &info));
        const bool together = leader_of(w, peer) == leader_of(w, w->rank);
        CHECK(info.mapped == together && in_kernel[peer + 1] == together);
    }
}

/* Rank 0 writes to a rank that it does not map, and tells each other rank in turn. */
static void tell_each_rank(const world *w, int how, size_t bytes)
{
    remote_args args = new_args(w, &put_then_tell_another, bytes);
    args.how = how;
    unsigned char *found = malloc(args.bytes);
    for (args.peer = 1; leader_of(w, args.peer) == 0;)
        args.peer++;
    for (int round = 1; round <= 4 * w->size; round++) {
        const size_t tail = args.bytes - 8;
        args.value = (uint64_t)round;
        args.witness = round % (w->size - 1) + 1;
        if (w->rank == 0) {
            write_data(w, args.from, args.bytes, 0, round);
            LAUNCH(w, put_then_tell_another, GRID(1, round % 2 ? 1 : 3), args, NULL);
        } else if (w->rank == args.witness) {
            OK(iris_wait_signal(w->ctx, args.signal, IRIS_CMP_EQ, args.value, NULL));
            OK(iris_read(w->ctx, found, args.to + tail, 8, args.peer, NULL));
            for (size_t i = 0; i < 8; i++)
                CHECK(found[i] == byte_for(tail + i, 0, round));
        }
        OK(iris_barrier(w->ctx));
    }
    free(found);
}

void a_signal_follows_puts_to_other_ranks(world *w)
{
    tell_each_rank(w, BY_SIGNAL, 768 * KIB);
}

/* A put that has returned needs no release, so the end of a kernel covers it too. */
void an_atomic_follows_puts_to_other_ranks(world *w)
{
    tell_each_rank(w, BY_RELEASE, 768 * KIB);
    tell_each_rank(w, AFTER_PUTS_THAT_WAIT, 128 * KIB);
}

void deferred_transfers_are_complete_after_a_quiet(world *w)
{
    remote_args args = new_args(w, &put_and_get_deferred, 512 * KIB);
    args.bytes = 256 * KIB - 1;
    write_data(w, args.from, args.bytes, w->rank, 0);
    LAUNCH(w, put_and_get_deferred, GRID(1, 3), args, NULL);
    CHECK(word_at(w, args.signal, w->rank) == byte_for(args.bytes - 1, w->rank, 0) + 1U);
    CHECK(holds_data(w, args.from + args.bytes, args.bytes, w->rank, 0));
    OK(iris_barrier(w->ctx));
    CHECK(holds_data(w, args.to, args.bytes, w->previous, 0));
}

/* An adapter does not go through the page tables, so it still reaches what any CPU faults on. The
 * first round registers the memory. */
void no_cpu_touches_a_run_over_rdma(world *w)
{
    const size_t page = (size_t)getpagesize(), sizes[] = {16 * KIB, 40 * KIB, 100 * KIB};
    if (!getenv("UCX_NET_DEVICES") || access("/dev/infiniband", F_OK) != 0)
        skip("it needs RDMA");
    char *block = allocate(w, 512 * KIB + page), *inbox = block + -(uintptr_t)block % page;
    char *outbox = inbox + 128 * KIB, *back = outbox + 128 * KIB;
    for (int round = 0; round < 2 * (int)COUNT_OF(sizes); round++) {
        const size_t bytes = sizes[round / 2];
        write_data(w, outbox, bytes, w->rank, round);
        CHECK(mprotect(inbox, 384 * KIB, round % 2 ? PROT_NONE : PROT_READ | PROT_WRITE) == 0);
        OK(iris_barrier(w->ctx));
        OK(iris_write(w->ctx, inbox, outbox, bytes, w->next, NULL));
        OK(iris_read(w->ctx, back, outbox, bytes, w->next, NULL));
        OK(iris_barrier(w->ctx));
        CHECK(mprotect(inbox, 384 * KIB, PROT_READ | PROT_WRITE) == 0);
        CHECK(holds_data(w, inbox, bytes, w->previous, round));
        CHECK(holds_data(w, back, bytes, w->next, round));
    }
}

/* The sizes lie on both sides of a slot, of a message that carries its data, and of a chunk. */
void data_of_any_size_precedes_its_signal(world *w)
{
    static const size_t sizes[] = {0,       1,           16383,       16384, 48 * KIB, 48 * KIB + 1,
                                   MIB + 1, 4 * MIB + 9, 17 * MIB + 3};
    remote_args args = new_args(w, &put_with_signal, 18 * MIB);
    args.value = 1;
    for (int round = 0; round < 2 * (int)COUNT_OF(sizes); round++) {
        args.bytes = sizes[round / 2];
        unsigned char *data = new_data(args.bytes, w->rank, round);
        if (round % 2) {
            OK(iris_write_signal(w->ctx, args.to, data, args.bytes, args.signal, 1, IRIS_SIGNAL_ADD,
                                 w->next, NULL));
        } else {
            OK(iris_write(w->ctx, args.from, data, args.bytes, w->rank, NULL));
            LAUNCH(w, put_with_signal, GRID(1, 3), args, NULL);
        }
        OK(iris_wait_signal(w->ctx, args.signal, IRIS_CMP_EQ, (uint64_t)round + 1, NULL));
        CHECK(holds_data(w, args.to, args.bytes, w->previous, round));
        memset(data, 0, args.bytes);
        OK(iris_read(w->ctx, data, args.to, args.bytes, w->next, NULL));
        for (size_t i = 0; i < args.bytes; i += 61)
            CHECK(data[i] == byte_for(i, w->rank, round));
        OK(iris_barrier(w->ctx));
        OK(iris_memset(w->ctx, args.to, 0, args.bytes, w->next, NULL));
        OK(iris_barrier(w->ctx));
        CHECK(holds_zeros(w, args.to, args.bytes));
        OK(iris_barrier(w->ctx));
        free(data);
    }
}

/* On a GPU, memory outside the heap passes through the queue's slots, which the warps share. */
void pieces_from_outside_the_heap_precede_one_signal(world *w)
{
    static const struct {
        size_t rows, bytes;
    } shapes[] = {{1, 40001}, {1, 32768}, {3, 40000}, {7, 16385}, {12, 5000}};
    remote_args args = new_args(w, &put_rows_from_shared, 128 * KIB);
    unsigned char *found = malloc(128 * KIB);
    for (int round = 0; round < (int)COUNT_OF(shapes); round++) {
        const iris_grid grid = {1, round % 2 ? 2 : 100, SHARED_BYTES};
        args.value = shapes[round].rows;
        args.bytes = shapes[round].bytes;
        write_data(w, args.from, SHARED_BYTES, w->rank, round);
        LAUNCH(w, put_rows_from_shared, grid, args, NULL);
        OK(iris_wait_signal(w->ctx, args.signal, IRIS_CMP_GT, (uint64_t)round, NULL));
        OK(iris_read(w->ctx, found, args.to, args.value * args.bytes, w->rank, NULL));
        for (size_t i = 0; i < args.value * args.bytes; i++)
            CHECK(found[i] == byte_for(i / args.bytes * 16 + i % args.bytes, w->previous, round));
        OK(iris_barrier(w->ctx));
        CHECK(word_at(w, args.signal, w->rank) == (uint64_t)round + 1);
        OK(iris_barrier(w->ctx));
    }
    free(found);
}

void more_threads_than_slots_share_the_queue(world *w)
{
    remote_args args = new_args(w, &flood, 8 * 600);
    args.value = (uint64_t)w->rank << 32;
    LAUNCH(w, flood, GRID(3, 200), args, NULL);
    OK(iris_barrier(w->ctx));
    CHECK(word_at(w, args.signal, w->rank) == 600 &&
          word_at(w, args.to + 8 * 599, w->rank) == ((uint64_t)w->previous << 32) + 599);
}

/* Rank 1 makes no call of the library until rank 0 has finished with its heap. */
void a_busy_target_serves_its_peers(world *w)
{
    const remote_args args = new_args(w, &put_with_signal, 3 * MIB);
    if (w->rank == 0) {
        write_data(w, args.to, args.bytes, 1, 0);
        CHECK(word_at(w, args.to, 1) != 0);
        OK(iris_write_signal(w->ctx, NULL, NULL, 0, args.signal, 1, IRIS_SIGNAL_SET, 1, NULL));
    } else if (w->rank == 1) {
        for (const double end = now() + 30; !__atomic_load_n(args.signal, __ATOMIC_ACQUIRE);)
            CHECK(now() < end);
        CHECK(holds_data(w, args.to, args.bytes, 0, 0));
    }
}

void a_put_outside_the_heap_fails_and_holds_back_its_signal(world *w)
{
    remote_args args = new_args(w, &put_then_tell_another, 8192);
    args.to += HEAP_BYTES - 8;
    args.value = 1;
    args.peer = 1;
    for (args.witness = 0; w->rank == 0 && args.witness < w->size; args.witness++) {
        FAILS(iris_launch(w->ctx, &put_then_tell_another, GRID(1, 1), &args, sizeof args, NULL),
              IRIS_ERR_ARGUMENT, "to rank 1 failed");
        SAYS("not within the heap");
    }
    OK(iris_barrier(w->ctx));
    CHECK(word_at(w, args.signal, w->next) == 0);
}

/* Signals that count are alike, so the receiver takes a later one for that which was held back. */
void the_data_of_a_held_back_signal_precedes_later_signals(world *w)
{
    remote_args args = new_args(w, &fail_then_put_with_signal, MIB);
    args.value = HEAP_BYTES;
    args.peer = 1;
    args.witness = 2;
    for (int round = 0; round < 2; round++) {
        args.bytes = round ? MIB : 100;
        if (w->rank == 0) {
            write_data(w, args.from, args.bytes, 0, round);
            FAILS(iris_launch(w->ctx, &fail_then_put_with_signal, GRID(1, 1), &args, sizeof args,
                              NULL),
                  IRIS_ERR_ARGUMENT, "to rank 1 failed");
            OK(iris_write_signal(w->ctx, NULL, NULL, 0, args.signal, 1, IRIS_SIGNAL_ADD, 2, NULL));
        } else if (w->rank == 2) {
            OK(iris_wait_signal(w->ctx, args.signal, IRIS_CMP_GT, (uint64_t)round, NULL));
            CHECK(holds_data(w, args.to, args.bytes, 0, round));
        }
        OK(iris_barrier(w->ctx));
    }
    CHECK(word_at(w, args.signal, 2) == 2);
}

/* The first gets leave their bytes in every slot of the queue. */
void a_get_that_fails_gives_no_bytes_of_another(world *w)
{
    remote_args args = new_args(w, &get_bytes, 64);
    args.peer = 1;
    write_data(w, args.from, args.bytes, w->rank, 0);
    OK(iris_barrier(w->ctx));
    for (int i = 0; w->rank == 0 && i < IRIS_FIFO_SLOTS_; i++)
        LAUNCH(w, get_bytes, GRID(1, 1), args, NULL);
    if (w->rank == 0) {
        CHECK(word_at(w, args.signal, 0) == IRIS_OK);
        OK(iris_memset(w->ctx, args.to, 0, args.bytes, 0, NULL));
        args.from += HEAP_BYTES;
        FAILS(iris_launch(w->ctx, &get_bytes, GRID(1, 1), &args, sizeof args, NULL),
              IRIS_ERR_ARGUMENT, "from rank 1 failed");
        CHECK(holds_zeros(w, args.to, args.bytes) && word_at(w, args.signal, 0) == IRIS_ERR_PEER);
    }
}

static int count_connections(iris_context *ctx, void *argument)
{
    const world w = world_of(ctx, false);
    char *block = allocate(&w, 8);
    const int before = count_holdings().descriptors;
    (void)argument;
    OK(iris_barrier(ctx));
    if (w.rank == 1)
        write_data(&w, block, 8, 2, 0);
    OK(iris_barrier(ctx));
    CHECK((count_holdings().descriptors > before) == (w.rank == 1 || w.rank == 2));
    return 0;
}

void connections_are_made_on_first_use(world *w)
{
    const iris_options options = small_heap();
    OK(iris_run(w->size + 1, IRIS_RUN_PROCESSES, &options, count_connections, NULL));
}

static int use_every_relay(iris_context *ctx, void *argument)
{
    const world w = world_of(ctx, false);
    int64_t *word = allocate(&w, 8), own = w.rank;
    int all[IRIS_MAX_MAPPED];
    void *block;
    (void)argument;
    OK(iris_host_all_gather(ctx, all, &w.rank, sizeof w.rank));
    for (int rank = 0; rank < w.size; rank++)
        CHECK(all[rank] == rank);
    FAILS(iris_alloc(ctx, w.rank == 17 ? 9 : 8, &block), IRIS_ERR_MISMATCH, "9 bytes");
    OK(iris_write(ctx, word, &own, 8, w.rank, NULL));
    OK(iris_all_reduce(ctx, word, word, 1, IRIS_INT64, IRIS_SUM, NULL));
    CHECK(word_at(&w, word, w.rank) == (uint64_t)(w.size * (w.size - 1) / 2));
    return 0;
}

/* More than sixteen hosts make the tree of trees two levels deep. */
void many_hosts_meet_through_a_tree(world *w)
{
    const iris_options options = small_heap();
    (void)w;
    OK(iris_run(19, IRIS_RUN_PROCESSES, &options, use_every_relay, NULL));
}

#endif
