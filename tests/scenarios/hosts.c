/* Runs under mpirun, on the hosts of tests/hosts. Its arguments are one of:
 *
 *   [WORD...]    the scenarios that suit, or those of them with one of the words in their name
 *   cut COMMAND  rank 0 runs the command, which cuts the link, while it transfers
 *   stranger     the last rank stays out of the context, and calls the others' ports
 *   traffic      counts the bytes that collectives bring to the first host */
#include "table.h"

#include <iris/mpi.h>

#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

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

#define MOST_PORTS 16

typedef struct ports {
    size_t count;
    struct sockaddr_in each[MOST_PORTS];
} ports;

static bool has_port(const ports *list, const struct sockaddr_in *port)
{
    for (size_t i = 0; i < list->count; i++)
        if (memcmp(&list->each[i], port, sizeof *port) == 0)
            return true;
    return false;
}

static ports listeners_besides(const ports *known)
{
    ports found = {0};
    for (int fd = 0; fd < 1024; fd++) {
        struct sockaddr_in port = {0};
        int listens = 0;
        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens});
        getsockname(fd, (struct sockaddr *)&port, &(socklen_t){sizeof port});
        if (listens && port.sin_family == AF_INET && !has_port(known, &port) &&
            !has_port(&found, &port)) {
            CHECK(found.count < MOST_PORTS);
            found.each[found.count++] = port;
        }
    }
    return found;
}

/* Only the ports for control connections speak first. Returns how many of the others answer. */
static size_t count_open_ports(const ports *list, size_t *controls)
{
    size_t open = 0;
    for (size_t i = 0; i < list->count; i++) {
        struct pollfd call = {socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), POLLOUT, 0};
        (void)!connect(call.fd, (const struct sockaddr *)&list->each[i], sizeof list->each[i]);
        if (poll(&call, 1, 100) == 1 && call.revents == POLLOUT) {
            call.events = POLLIN;
            ++*(poll(&call, 1, 10000) == 1 ? controls : &open);
        }
        close(call.fd);
    }
    return open;
}

/* With default settings, on hosts that have two networks and loopback. */
static void keep_a_stranger_out(void)
{
    int rank, size;
    MPI_Comm members;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_split(MPI_COMM_WORLD, rank == size - 1, rank, &members);
    unsetenv("UCX_NET_DEVICES");
    const iris_options options = {sizeof options, HEAP_BYTES, 60};
    const ports of_mpi = listeners_besides(&(ports){0});
    iris_context *ctx = NULL;
    if (rank < size - 1)
        OK(iris_init_mpi(members, &options, &ctx));
    ports found = listeners_besides(&of_mpi);
    MPI_Bcast(&found, sizeof found, MPI_BYTE, 0, MPI_COMM_WORLD);
    size_t controls = 0;
    CHECK(ctx || (found.count == 4 && count_open_ports(&found, &controls) == 0 && controls == 2));
    MPI_Barrier(MPI_COMM_WORLD);
    if (!ctx) {
        puts("The stranger stayed out.");
        return;
    }
    world w = world_of(ctx, false);
    writes_and_reads_reach_every_pair(&w);
    OK(iris_finalize(ctx));
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    if (argc == 3 && strcmp(argv[1], "cut") == 0)
        survive_a_cut(argv[2]);
    else if (argc == 2 && strcmp(argv[1], "traffic") == 0)
        count_traffic();
    else if (argc == 2 && strcmp(argv[1], "stranger") == 0)
        keep_a_stranger_out();
    else
        run_all(argv + 1);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
