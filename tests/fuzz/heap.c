/* Messages to one rank from the ranks of other hosts: puts, gets, fills, replies, acks, and the
 * rounds of collective calls. Each rank is a host, and there are enough for a tree of two levels.
 */
#include "heap/proxy/state.h"
#include "mock_ucx.h"

#include <iris/device/proxy.h>

#include <stdlib.h>
#include <string.h>

#define RANKS (IRIS_TREE_RADIX + 2)
#define ROOM iris_bulk_room(RANKS, false)
#define LEAD 4096
#define HEAP_BYTES (IRIS_BOUNCE_BYTES + 8192)
#define MOST_EAGER_BYTES 65536

enum step {
    MESSAGE,
    REQUEST,
    ENTER_ROUND,
    HURRY,
    TOGGLE_STALL,
    BREAK,
    WAIT,
    STEPS
};

static const int own_ranks[] = {0, 1, IRIS_TREE_RADIX};
static iris_heap heap = {.size = HEAP_BYTES, .lead = LEAD};
static iris_tree_result *result;
static struct {
    iris_comm_slot slot;
    iris_inbox inboxes[2 * RANKS];
} own;

static struct run {
    iris_control_ control;
    iris_layout layout;
    iris_comm comm;
    iris_rendezvous rendezvous;
    iris_status_page_ status_page;
    iris_device device;
    uint64_t numbers[RANKS], tickets;
} run;

/* Both backends are mocks: their memory is the host's, and their work is done at once. */
void do_tasks(iris_progress *progress, double time) __asm__("__wrap_iris_progress_wake");
void do_tasks(iris_progress *progress, double time)
{
    iris_task_queue_ *queue = &((iris_proxy *)progress->owner)->fifo->tasks;
    (void)time;
    for (int slot; (slot = iris_claim_task_(&run.control.tasks_claimed, &queue->posted)) >= 0;)
        iris_do_task_(queue, slot, heap.base);
}

static iris_status with_device(iris_driver *driver, iris_status (*work)(void *), void *argument)
{
    (void)driver;
    return work(argument);
}

static iris_status create_stream(iris_driver *driver, void **out)
{
    (void)driver;
    *out = NULL;
    return IRIS_OK;
}

static iris_status sync_stream(iris_driver *driver, void *stream)
{
    (void)driver, (void)stream;
    return IRIS_OK;
}

/* Fresh megabytes for each input would take most of the time. */
static iris_status allocate_pinned(iris_driver *driver, size_t bytes, void **host, void **device)
{
    static char *blocks[2];
    char **block = &blocks[bytes == sizeof(iris_fifo_)];
    (void)driver;
    *block = *block ? *block : allocate_guarded(bytes);
    *host = *device = memset(*block, 0, offsetof(iris_fifo_, data));
    ((iris_fifo_ *)*host)->tasks.posted = ((iris_fifo_ *)*host)->tasks.offered = 0;
    return IRIS_OK;
}

static void release_pinned(iris_driver *driver, void *host)
{
    (void)driver, (void)host;
}

#define MOCK_BACKEND(its_name)                                                          \
    {                                                                                   \
        .name = (its_name), .with_device = with_device, .create_stream = create_stream, \
        .sync_stream = sync_stream, .allocate_pinned = allocate_pinned,                 \
        .release_pinned = release_pinned                                                \
    }
const iris_backend mock_cpu __asm__("__wrap_iris_cpu_backend") = MOCK_BACKEND("cpu");
static const iris_backend mock_gpu = MOCK_BACKEND("cuda");
static iris_driver drivers[] = {{&mock_cpu, .wait_policy = {10}}, {&mock_gpu, .wait_policy = {10}}};

/* The input takes the network's turns. */
static void *do_nothing(void *argument)
{
    return argument;
}

iris_status start_idle(const char *name, const cpu_set_t *cpus, void *(*body)(void *),
                       void *argument, pthread_t *out) __asm__("__wrap_iris_thread_start");
iris_status start_idle(const char *name, const cpu_set_t *cpus, void *(*body)(void *),
                       void *argument, pthread_t *out)
{
    (void)name, (void)cpus, (void)body;
    CHECK(pthread_create(out, NULL, do_nothing, argument) == 0);
    return IRIS_OK;
}

static int all_say_the_same(void *user, void *all, const void *mine, size_t bytes, double timeout)
{
    (void)user, (void)timeout;
    for (size_t rank = 0; rank < RANKS; rank++)
        memcpy((char *)all + rank * bytes, mine, bytes);
    return 0;
}

static void answer_greeting(const mock_packet *greeting)
{
    const iris_proxy_message ack = {.kind = IRIS_PROXY_ACK, .applied = 1};
    mock_ucx_arrive(mock_packet_create(greeting->to, &ack, sizeof ack, 0));
}

static iris_proxy *start(int rank, iris_driver *driver)
{
    static iris_identity identities[RANKS];
    static iris_comm_slot *slots[RANKS];
    static char scratch[RANKS * IRIS_ERROR_BYTES];
    static const iris_logger quiet = {IRIS_LOG_OFF};
    bool alone[RANKS];
    iris_proxy *proxy;
    memset(alone, true, sizeof alone);
    memset(slots, 0, sizeof slots);
    memset(result, 0, sizeof *result);
    memset(own.slot.contributions, 0, sizeof own.slot.contributions);
    own.slot.abort_reason = 0;
    slots[rank] = &own.slot;
    run = (struct run){.comm = {rank, RANKS, slots, .layout = &run.layout,
                                .status_page = &run.status_page, .room = ROOM, .result = result},
                       .rendezvous = {&run.comm, sizeof own.slot}};
    OK(iris_layout_create(identities, alone, RANKS, rank, &run.layout));
    iris_bootstrap bootstrap = {rank,
                                RANKS,
                                all_say_the_same,
                                .identities = identities,
                                .scratch = scratch,
                                .layout = &run.layout};
    mock_ucx.on_send = answer_greeting;
    OK(iris_proxy_start(&(iris_proxy_parts){driver, &heap, &run.comm, &run.status_page, &quiet,
                                            NULL, NULL, &run.rendezvous},
                        &bootstrap, IRIS_OK, &run.device, &proxy));
    mock_ucx.on_send = NULL;
    return proxy;
}

/* The number and the size are given as their difference from the likely ones. */
static void send_message(iris_reader *in)
{
    iris_proxy_message message = {.from = (int32_t)take_any(in)};
    message.kind = (uint8_t)take_any(in);
    const uint64_t options = take_any(in);
    uint64_t *number = &run.numbers[(uint32_t)message.from % RANKS];
    *number += message.kind < IRIS_PROXY_REPLY;
    message.number = *number ^ options / 8;
    message.urgent = options % 2;
    message.signal_op = (uint16_t)take_any(in);
    uint64_t *const fields[] = {&message.applied, &message.offset, &message.row_bytes,
                                &message.rows,    &message.stride, &message.signal,
                                &message.value};
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        *fields[i] = take_any(in);
    const bool is_rendezvous = options / 2 % 2;
    const iris_reader payload = take_some(in);
    const uint64_t likely =
        message.kind == IRIS_PROXY_PUT ? message.rows * message.row_bytes : payload.left;
    const size_t bytes =
        (likely ^ take_any(in)) % (is_rendezvous ? 2 * HEAP_BYTES : MOST_EAGER_BYTES);
    mock_packet *packet = mock_packet_create(0, &message, sizeof message - options / 4 % 2, bytes);
    memcpy(packet->data, payload.data, payload.left < bytes ? payload.left : bytes);
    packet->is_rendezvous = is_rendezvous;
    mock_ucx_arrive(packet);
}

/* What a kernel would ask for, so that replies and acks have something to answer. */
static void post_request(uint64_t which)
{
    const uint32_t get = IRIS_WORK_GET_, put = IRIS_WORK_PUT_, direct = IRIS_WORK_DIRECT_;
    const iris_work_request_ errands[] = {
        {.kind = get, .row_bytes = 8, .rows = 1},
        {.kind = get, .row_bytes = 8, .rows = 3, .remote_stride = 16},
        {.kind = get | direct, .row_bytes = HEAP_BYTES, .rows = 1},
        {.kind = put, .row_bytes = 8, .rows = 1, .signal_op = IRIS_SIGNAL_SET},
        {.kind = put | direct, .row_bytes = 2 * IRIS_EAGER_BYTES, .rows = 1},
        {.kind = get | put, .row_bytes = 8, .rows = 1, .second_peer = 3},
        {.kind = get | IRIS_WORK_ATOMIC_ | IRIS_WORK_RELEASE_, .row_bytes = 8, .rows = 1},
    };
    iris_fifo_slot_ *request = &run.device.fifo_->requests[run.tickets];
    request->work = errands[which % COUNT_OF(errands)];
    request->work.peer = 2 + (int32_t)(which / COUNT_OF(errands) % 2);
    request->posted = request->taken = ++run.tickets;
}

static void take_step(iris_reader *in)
{
    const uint64_t step = take_any(in) % STEPS, round = result->decided + 1;
    if (step == MESSAGE) {
        send_message(in);
    } else if (step == REQUEST) {
        post_request(take_any(in));
    } else if (step == ENTER_ROUND) {
        own.slot.contributions[round % 2].round = round;
    } else if (step == HURRY) {
        result->aborting = round;
    } else if (step == TOGGLE_STALL) {
        mock_ucx.stalls = !mock_ucx.stalls;
    } else if (step == BREAK) {
        mock_ucx_break(take_any(in));
    } else {
        const uint64_t milliseconds = UINT64_C(1) << take_any(in) % 21;
        run.status_page.clock += milliseconds;
        mock_ucx.now += 1e-3 * (double)milliseconds;
    }
}

/* The ranks of a host trust it to have exactly one record for each rank. */
static void check_aggregate(void)
{
    const char *aggregate = iris_aggregate(&run.comm, result->decided);
    size_t at = 0;
    for (uint32_t ranks = 0; ranks < RANKS;) {
        const iris_record *record = (const iris_record *)(const void *)(aggregate + at);
        CHECK(record->ranks >= 1 && record->ranks <= RANKS - ranks);
        ranks += record->ranks;
        CHECK((at += iris_record_bytes(record)) <= iris_aggregate_room(RANKS, ROOM));
    }
}

void run_input(iris_reader in)
{
    const uint64_t place = take_any(&in);
    iris_proxy *proxy = start(own_ranks[place / 2 % COUNT_OF(own_ranks)], &drivers[place % 2]);
    for (int count = 0; count < 48 && in.left && !in.failed; count++) {
        take_step(&in);
        run.comm.serve(run.comm.server);
        run.comm.serve(run.comm.server);
        if (result->decided)
            check_aggregate();
    }
    iris_proxy_destroy(proxy);
    iris_layout_destroy(&run.layout);
    mock_ucx_reset();
}

static void put_records(iris_writer *seed, uint64_t from, uint64_t kind, uint32_t ranks)
{
    const iris_record records[] = {{.ranks = ranks, .bulk_bytes = sizeof(iris_record)}, {{0}}};
    PUT(seed, MESSAGE, from, kind, 0, 0, 0, 0, 0, 0, 0, 0, 1);
    iris_put_bytes(seed, records, sizeof records);
    PUT(seed, 0);
}

static void save_seeds(uint64_t place)
{
    iris_writer seed = {0};
    for (uint64_t kind = IRIS_PROXY_PUT; kind <= IRIS_PROXY_FILL; kind++) {
        PUT(&seed, place, MESSAGE, 2, kind, 1, IRIS_SIGNAL_ADD, 0, 64, 8, 3, 16, 8, 1, 0, 0);
        PUT(&seed, MESSAGE, 2, kind, 2, IRIS_SIGNAL_SET, 0, 0, 99999, 1, 0, 8, 1, 0, 0);
        save_seed(&seed);
    }
    PUT(&seed, place, MESSAGE, 2, IRIS_PROXY_GET, 0, 0, 0, 0, 0, UINT64_MAX, 0, 0, 0, 0, 0);
    save_seed(&seed);
    PUT(&seed, place, REQUEST, 0, MESSAGE, 2, IRIS_PROXY_REPLY, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 8);
    PUT(&seed, REQUEST, 2, MESSAGE, 2, IRIS_PROXY_REPLY, 2, 0, 2, 0, 0, 0, 0, 0,
        IRIS_CHUNKS_IN_FLIGHT, 0, place % 2 ? IRIS_BOUNCE_BYTES : HEAP_BYTES);
    save_seed(&seed);
    for (uint64_t op = IRIS_RMW_ADD_; op <= IRIS_RMW_FLOAT_MAX_; op += 5) {
        PUT(&seed, place, MESSAGE, 2, IRIS_PROXY_ATOMIC, 0, op, 0, 64, 8, 1, 7, 0, 0, 0, 0);
        save_seed(&seed);
    }
    PUT(&seed, place, ENTER_ROUND);
    put_records(&seed, RANKS - 1, IRIS_PROXY_REPORT, 1);
    put_records(&seed, IRIS_TREE_RADIX, IRIS_PROXY_REPORT, 2);
    put_records(&seed, 0, IRIS_PROXY_RESULT, RANKS);
    PUT(&seed, HURRY, WAIT, 10);
    save_seed(&seed);
}

void set_up(void)
{
    heap.base = allocate_guarded(LEAD + HEAP_BYTES) + LEAD;
    CHECK(result = aligned_alloc(128, iris_round_up(iris_tree_result_bytes(RANKS, ROOM), 128)));
    for (uint64_t place = 0; place < 2 * COUNT_OF(own_ranks); place++)
        save_seeds(place);
}
