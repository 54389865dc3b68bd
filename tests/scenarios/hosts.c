/* Runs under mpirun, on the hosts of tests/hosts. Its arguments are one of:
 *
 *   [WORD...]    the scenarios that suit, or those of them with one of the words in their name
 *   cut COMMAND  rank 0 runs the command, which cuts the link, while it transfers
 *   traffic      counts the bytes that collectives bring to the first host */
#include "table.h"

#include <iris/mpi.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define CUT_TIMEOUT 1.5

static world start(double timeout)
{
    const iris_options options = {sizeof options, HEAP_BYTES, timeout};
    iris_context *ctx;
    OK(iris_init_mpi(MPI_COMM_WORLD, &options, &ctx));
    return world_of(ctx, false);
}

static bool is_wanted(const scenario *each, char **words)
{
    bool named = !*words;
    for (; *words; words++)
        named |= strstr(each->name, *words) != NULL;
    return named && each->counts & ON_HOSTS && !(each->traits & MAPPED);
}

static void run_all(char **words)
{
    int passed = 0, rank = 0;
    for (const scenario *each = scenarios; each < scenarios + COUNT_OF(scenarios); each++) {
        if (!is_wanted(each, words))
            continue;
        world w = start(60);
        rank = w.rank;
        if (!(each->traits & CPU_ONLY) || own_info(&w).gpu < 0) {
            each->run(&w);
            passed++;
        }
        OK(iris_finalize(w.ctx));
    }
    CHECK(passed);
    if (rank == 0)
        printf("%d scenarios passed\n", passed);
}

typedef struct cut {
    const char *command;
    int transfers;
    double time;
} cut;

static void *cut_link(void *argument)
{
    cut *plan = argument;
    while (__atomic_load_n(&plan->transfers, __ATOMIC_SEQ_CST) < 2)
        pause_for(0.001);
    CHECK(system(plan->command) == 0);
    plan->time = now();
    return NULL;
}

/* Ranks 0 and 1 write to and read from the other host, whose ranks wait for a signal that never
 * comes. Each leaves a file if all went as it should. */
static void survive_a_cut(const char *command)
{
    const size_t bytes = 16 * MIB;
    const world w = start(CUT_TIMEOUT);
    char *blocks = allocate(&w, 2 * bytes);
    uint64_t *signal = allocate(&w, 8);
    unsigned char *buffer = new_data(bytes, 0, 0);
    cut plan = {command};
    pthread_t cutter;
    write_data(&w, blocks + bytes, bytes, w.rank, 0);
    OK(iris_barrier(w.ctx));
    if (w.rank == 0)
        CHECK(pthread_create(&cutter, NULL, cut_link, &plan) == 0);
    const iris_status status =
        w.rank < 2 ? transfer_until_it_fails(&w, blocks + (size_t)w.rank * bytes, buffer, bytes,
                                             w.rank == 1, w.rank + 2, &plan.transfers)
                   : iris_wait_signal(w.ctx, signal, IRIS_CMP_NE, 0, NULL);
    CHECK(status == IRIS_ERR_TIMEOUT || status == IRIS_ERR_PEER);
    if (w.rank == 0) {
        pthread_join(cutter, NULL);
        CHECK(now() - plan.time < CUT_TIMEOUT + 10);
        SAYS("rank 2");
    }
    CHECK(iris_barrier(w.ctx) != IRIS_OK && iris_finalize(w.ctx) != IRIS_OK);
    free(buffer);
    char name[32];
    snprintf(name, sizeof name, "survived-%d", w.rank);
    FILE *mark = fopen(name, "w");
    CHECK(mark && fclose(mark) == 0);
}

/* What the second host has sent into the switch, which the first one keeps. */
static size_t bytes_received(const world *w)
{
    char text[32] = "";
    OK(iris_barrier(w->ctx));
    if (w->rank == 0) {
        FILE *counter = fopen("/sys/class/net/data-2/statistics/rx_bytes", "r");
        CHECK(counter && fgets(text, sizeof text, counter) && fclose(counter) == 0);
    }
    OK(iris_barrier(w->ctx));
    return strtoull(text, NULL, 10);
}

/* With two ranks on each of two hosts, sending to every rank would take twice as much, or more. */
static void count_traffic(void)
{
    const size_t piece = 4 * MIB, pieces_needed[] = {1, 2, 4, 2, 1};
    const world w = start(60);
    char *src = allocate(&w, 4 * piece), *dst = allocate(&w, 4 * piece);
    for (size_t call = 0; call < COUNT_OF(pieces_needed); call++) {
        const size_t before = bytes_received(&w), needed = pieces_needed[call] * piece;
        if (call == 0)
            OK(iris_broadcast(w.ctx, dst, src, piece, 3, NULL));
        else if (call <= 2)
            OK((call == 1 ? iris_all_gather : iris_all_to_all)(w.ctx, dst, src, piece, NULL));
        else
            OK((call == 3 ? iris_reduce_scatter : iris_all_reduce)(w.ctx, dst, src, piece / 4,
                                                                   IRIS_FLOAT32, IRIS_SUM, NULL));
        const size_t received = bytes_received(&w) - before;
        if (w.rank == 0)
            printf("%zu bytes came where %zu were needed\n", received, needed);
        fflush(stdout);
        CHECK(w.rank != 0 || (received >= needed && received < needed * 3 / 2));
    }
    OK(iris_finalize(w.ctx));
    if (w.rank == 0)
        puts("The data crossed once.");
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    if (argc == 3 && strcmp(argv[1], "cut") == 0)
        survive_a_cut(argv[2]);
    else if (argc == 2 && strcmp(argv[1], "traffic") == 0)
        count_traffic();
    else
        run_all(argv + 1);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
