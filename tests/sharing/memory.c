/* Locating memory of any origin, and mapping it elsewhere. */
#include "sharing.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#define MOST_CHUNKS 8
#define SENT 1
#define ANSWERED 2
#define CHUNK (2 * MIB)

typedef struct offer {
    enum iris_sharing sharing;
    size_t size, count;
    iris_handle handles[MOST_CHUNKS];
} offer;

static iris_allocation located(iris_driver *driver, const void *pointer)
{
    iris_allocation found;
    OK(backend->locate(driver, pointer, &found));
    return found;
}

static bool is_obstructed(iris_allocation found, int gpu, const char *text)
{
    return found.size && found.device == gpu && found.sharing == IRIS_SHARING_NONE &&
           found.obstacle && strstr(found.obstacle, text);
}

static offer export_range(iris_driver *driver, char *base, size_t size)
{
    offer made = {0};
    while (made.size < size) {
        const iris_allocation found = located(driver, base + made.size);
        CHECK(found.base == base + made.size && made.count < MOST_CHUNKS);
        OK(backend->export_allocation(driver, &found, &made.handles[made.count]));
        CHECK(made.handles[made.count++].size == found.size);
        made.sharing = found.sharing;
        made.size += found.size;
    }
    return made;
}

static void close_descriptors(const offer *made)
{
    for (size_t i = 0; i < made->count; i++)
        CHECK(made->handles[i].fd < 0 || close(made->handles[i].fd) == 0);
}

static char *map_offer(iris_driver *driver, const offer *made)
{
    char *base;
    if (made->sharing == IRIS_SHARING_IPC) {
        OK(backend->import_segment(driver, made->handles, &base));
        return base;
    }
    OK(backend->reserve_range(driver, made->size, &base));
    for (size_t i = 0, at = 0; i < made->count; at += made->handles[i++].size)
        OK(backend->map_chunk(driver, &made->handles[i], base + at));
    close_descriptors(made);
    return base;
}

static void unmap_offer(iris_driver *driver, const offer *made, char *base)
{
    if (made->sharing == IRIS_SHARING_IPC) {
        backend->close_import(driver, base, made->size);
        return;
    }
    for (size_t i = 0, at = 0; i < made->count; at += made->handles[i++].size)
        backend->unmap_chunk(driver, base + at, made->handles[i].size);
    backend->release_range(driver, base, made->size);
}

void import_and_answer(void)
{
    iris_driver *driver = driver_on(0);
    offer given;
    CHECK(read(STDIN_FILENO, &given, sizeof given) == sizeof given);
    char *base = map_offer(driver, &given);
    CHECK(holds_pattern(driver, base, given.size, SENT));
    write_pattern(driver, base, given.size, ANSWERED);
    if (given.sharing == IRIS_SHARING_IPC && getenv("STANDIN_GPUS"))
        CHECK(is_obstructed(located(driver, base + 1), 0, "imported"));
    unmap_offer(driver, &given, base);
}

/* Returns whether the memory travelled as a descriptor. */
static bool exchange_with_another_process(iris_driver *driver, char *base, size_t size)
{
    const offer made = export_range(driver, base, size);
    char *arguments[] = {"sharing-cases", "import_and_answer", NULL};
    int ends[2], how;
    pid_t child;
    write_pattern(driver, base, made.size, SENT);
    for (size_t i = 0; i < made.count && made.handles[i].fd >= 0; i++)
        CHECK(fcntl(made.handles[i].fd, F_GETFD) == FD_CLOEXEC &&
              fcntl(made.handles[i].fd, F_SETFD, 0) == 0);
    CHECK(pipe2(ends, O_CLOEXEC) == 0 && write(ends[1], &made, sizeof made) == sizeof made);
    CHECK(dup2(ends[0], STDIN_FILENO) == STDIN_FILENO && close(ends[0]) + close(ends[1]) == 0);
    CHECK(posix_spawn(&child, "/proc/self/exe", NULL, NULL, arguments, environ) == 0);
    CHECK(waitpid(child, &how, 0) == child && how == 0);
    CHECK(holds_pattern(driver, base, made.size, ANSWERED));
    close_descriptors(&made);
    return made.handles[0].fd >= 0;
}

void host_memory_is_not_located(void)
{
    iris_driver *finder = driver_on(-1), *driver = driver_on(0);
    void *pinned, *on_device;
    OK(backend->allocate_pinned(driver, 4096, &pinned, &on_device));
    const void *pointers[] = {&pinned, finder, (char *)pinned + 100};
    for (size_t i = 0; i < 3; i++) {
        const iris_allocation found = located(finder, pointers[i]);
        CHECK(found.size == 0 && found.device == -1 && found.sharing == IRIS_SHARING_NONE);
    }
    backend->release_pinned(driver, pinned);
}

void an_interior_pointer_gives_its_allocation(void)
{
    const int gpu = vendor_gpu_count(backend_name) - 1;
    const size_t size = 3 * MIB + 512;
    iris_driver *finder = driver_on(-1);
    char *base = allocate(gpu, VENDOR_PLAIN, size);
    const iris_allocation first = located(finder, base), last = located(finder, base + size - 1);
    CHECK(last.base == base && last.size >= size && last.size <= 4 * MIB && last.id == first.id);
    CHECK(last.device == gpu && last.sharing == IRIS_SHARING_IPC && !last.in_host_memory);
    vendor_free(backend_name, base);
}

void plain_memory_reaches_another_process(void)
{
    char *base = allocate(0, VENDOR_PLAIN, 70 * KIB);
    CHECK(!exchange_with_another_process(driver_on(0), base, 70 * KIB));
    vendor_free(backend_name, base);
}

void chunks_are_walked_and_reach_another_process(void)
{
    char *base = allocate(0, VENDOR_CHUNKS, 3 * CHUNK);
    const iris_allocation middle = located(driver_on(-1), base + CHUNK + 77);
    CHECK(middle.base == base + CHUNK && middle.size == CHUNK && middle.device == 0);
    CHECK(middle.sharing == IRIS_SHARING_VMM && !middle.in_host_memory);
    CHECK(exchange_with_another_process(driver_on(0), base, 3 * CHUNK));
    vendor_free(backend_name, base);
}

static bool share_virtual_memory(void)
{
    iris_driver *driver = driver_on(0);
    iris_segment segment;
    const iris_status status = backend->allocate_virtual(driver, 3 * MIB, -1, &segment);
    if (status == IRIS_ERR_UNSUPPORTED && !getenv("STANDIN_GPUS"))
        skip(iris_error_text());
    OK(status);
    const iris_allocation found = located(driver_on(-1), segment.base + segment.size - 1);
    CHECK(segment.size >= 3 * MIB && found.base == segment.base && found.size == segment.size);
    CHECK(found.sharing == IRIS_SHARING_VMM && found.device == 0 && !found.in_host_memory);
    const bool as_descriptor = exchange_with_another_process(driver, segment.base, segment.size);
    backend->release_virtual(driver, &segment);
    return as_descriptor;
}

void allocated_virtual_memory_reaches_another_process(void)
{
    share_virtual_memory();
}

void fabric_handles_are_used_where_they_work(void)
{
    CHECK(share_virtual_memory() && !*iris_error_text());
    setenv("STANDIN_FABRIC", "1", 1);
    CHECK(!share_virtual_memory());
}

void managed_memory_names_its_obstacle(void)
{
    char *base = allocate(0, VENDOR_UNSHAREABLE, MIB);
    const iris_allocation found = located(driver_on(-1), base + 5);
    iris_driver *driver = driver_on(0);
    iris_handle handle;
    CHECK(is_obstructed(found, 0, "managed") && found.base == base);
    FAILS(backend->export_allocation(driver, &found, &handle), IRIS_ERR_UNSUPPORTED, "Malloc");
    vendor_free(backend_name, base);
}

void a_mark_follows_its_stream(void)
{
    const size_t size = 64 * MIB;
    iris_driver *driver = driver_on(0);
    char *memory = allocate(0, VENDOR_PLAIN, size);
    void *stream, *marks[2] = {0}, *last, *on_device;
    OK(backend->create_stream(driver, &stream));
    OK(backend->allocate_pinned(driver, 1, &last, &on_device));
    OK(backend->fill(driver, memory, 7, size, stream));
    OK(backend->copy(driver, last, memory + size - 1, 1, stream));
    OK(backend->mark_stream(driver, stream, &marks[0]));
    OK(backend->mark_stream(driver, NULL, &marks[1]));
    for (int i = 0; i < 2; i++) {
        iris_wait wait = iris_driver_wait(driver);
        iris_status status;
        while ((status = backend->test_event(driver, marks[i])) == IRIS_PENDING)
            CHECK(iris_wait_more(&wait));
        CHECK(status == IRIS_OK && *(char *)last == 7);
        OK(backend->destroy_event(driver, marks[i]));
    }
    OK(backend->destroy_stream(driver, stream));
    backend->release_pinned(driver, last);
    vendor_free(backend_name, memory);
}

/* The CUDA stand-in aborts any call that needs a context, because none is current. */
void locating_leaves_the_thread_alone(void)
{
    iris_driver *finder = driver_on(-1);
    char *memory[] = {allocate(2, VENDOR_PLAIN, 1), allocate(2, VENDOR_CHUNKS, 1)};
    const int objects = live_objects();
    int (*last_error)(void) = NULL, (*current)(int *) = NULL, device = -1;
    if (!is_cuda()) {
        find_call(NULL, "hipGetLastError", &last_error);
        find_call(NULL, "hipGetDevice", &current);
    }
    for (int uncollected = 0; uncollected < 2; uncollected++) {
        fail_call(uncollected && current);
        const int error = current ? current(&device) : 0;
        CHECK(located(finder, memory[0]).device == 2 && located(finder, memory[1]).device == 2);
        CHECK(located(finder, &device).size == 0 && live_objects() == objects);
        CHECK(!current || (last_error() == error && current(&device) == 0 && device == 0));
    }
    vendor_free(backend_name, memory[0]);
    vendor_free(backend_name, memory[1]);
}

void a_reused_address_has_a_new_id(void)
{
    iris_driver *driver = driver_on(0);
    iris_allocation found[2];
    setenv("STANDIN_REUSE_ADDRESSES", "1", 1);
    for (vendor_kind kind = VENDOR_PLAIN; kind <= VENDOR_UNSHAREABLE; kind++) {
        for (int i = 0; i < 2; i++) {
            found[i] = located(driver, allocate(0, kind, MIB));
            vendor_free(backend_name, found[i].base);
        }
        CHECK(found[0].base == found[1].base && found[0].id != found[1].id);
    }
    for (int i = 0; i < 2; i++) {
        iris_segment segment;
        OK(backend->allocate_virtual(driver, 1, -1, &segment));
        found[i] = located(driver, segment.base);
        backend->release_virtual(driver, &segment);
    }
    CHECK(found[0].base == found[1].base && found[0].id != found[1].id);
}

void chunks_map_on_another_gpu_of_the_process(void)
{
    iris_driver *owner = driver_on(1), *user = driver_on(0);
    char *base = allocate(1, VENDOR_CHUNKS, 3 * CHUNK);
    write_pattern(owner, base, 3 * CHUNK, SENT);
    OK(backend->sync_stream(user, NULL));
    const int objects = live_objects();
    const offer made = export_range(owner, base, 3 * CHUNK);
    char *view = map_offer(user, &made);
    CHECK(holds_pattern(user, view, 3 * CHUNK, SENT) && located(user, view).device == 0);
    CHECK(!is_cuda() || is_obstructed(located(user, view), 0, "imported"));
    unmap_offer(user, &made, view);

    const offer refused = export_range(owner, base, CHUNK);
    setenv("STANDIN_LINKS", "none", 1);
    OK(backend->reserve_range(user, CHUNK, &view));
    FAILS(backend->map_chunk(user, refused.handles, view), IRIS_ERR_DRIVER, "needs peer access");
    backend->release_range(user, view, CHUNK);
    close_descriptors(&refused);
    CHECK(live_objects() == objects);
    vendor_free(backend_name, base);
}

void memory_of_a_numa_node_serves_cpu_and_gpu(void)
{
    iris_driver *driver = driver_on(1);
    iris_segment segment;
    OK(backend->allocate_virtual(driver, 1, 1, &segment));
    const iris_allocation found = located(driver, segment.base + 9);
    CHECK(found.in_host_memory && found.device == 1 && found.sharing == IRIS_SHARING_VMM);
    CHECK(segment.base[9] != 0);
    OK(backend->prepare(driver, &segment, 0, segment.size));
    CHECK(segment.base[9] == 0);
    exchange_with_another_process(driver, segment.base, segment.size);
    CHECK(holds(driver, segment.base, (unsigned char *)segment.base, segment.size));
    backend->release_virtual(driver, &segment);
    FAILS(backend->allocate_virtual(driver, 1, 63, &segment), IRIS_ERR_UNSUPPORTED, "NUMA node 63");
    FAILS(backend->allocate_virtual(driver, 5000 * MIB, -1, &segment), IRIS_ERR_MEMORY, "GPU 1");
}

enum {
    NO_HANDLE = 0,
    AS_DESCRIPTOR = 1,
    NOWHERE = 0,
    ON_GPU = 1,
    ON_NODE = 3
};

/* Maps one chunk as a program would, with access for one location. */
static void map_foreign(char *at, int handle_type, int place, int access_place, int access_id)
{
    int (*create)(void **, size_t, const int *, uint64_t), (*release)(void *);
    int (*map)(void *, size_t, size_t, void *, uint64_t), (*grant)(void *, size_t, int *, size_t);
    const int properties[8] = {1, handle_type, place, 0};
    void *chunk;
    find_call("cuMemCreate", "hipMemCreate", &create);
    find_call("cuMemRelease", "hipMemRelease", &release);
    find_call("cuMemMap", "hipMemMap", &map);
    find_call("cuMemSetAccess", "hipMemSetAccess", &grant);
    CHECK(!create(&chunk, CHUNK, properties, 0) && !map(at, CHUNK, 0, chunk, 0) && !release(chunk));
    CHECK(access_place == NOWHERE || !grant(at, CHUNK, (int[]){access_place, access_id, 3}, 1));
}

static char *from_a_pool(void)
{
    int (*allocate_async)(char **, size_t, void *), (*push)(void *), (*retain)(void **, int);
    int (*device_of)(int *, int), device;
    void *context;
    char *memory;
    if (is_cuda()) {
        find_call("cuDeviceGet", NULL, &device_of);
        find_call("cuDevicePrimaryCtxRetain", NULL, &retain);
        find_call("cuCtxPushCurrent_v2", NULL, &push);
        CHECK(!device_of(&device, 0) && !retain(&context, device) && !push(context));
    }
    find_call("cuMemAllocAsync", "hipMallocAsync", &allocate_async);
    CHECK(!allocate_async(&memory, MIB, NULL));
    return memory;
}

void foreign_chunks_and_pools_are_told_apart(void)
{
    iris_driver *driver = driver_on(0);
    iris_allocation found;
    char *at;
    OK(backend->reserve_range(driver, CHUNK, &at));
    if (is_cuda())
        FAILS(backend->locate(driver, at, &found), IRIS_ERR_ARGUMENT, "none is mapped");

    map_foreign(at, NO_HANDLE, ON_GPU, ON_GPU, 0);
    const iris_allocation first = located(driver, at);
    CHECK(is_obstructed(first, 0, "without an exportable handle type"));
    backend->unmap_chunk(driver, at, CHUNK);

    map_foreign(at, AS_DESCRIPTOR, ON_NODE, ON_GPU, 3);
    found = located(driver, at + 1);
    CHECK(found.in_host_memory && found.device == 3 && found.sharing == IRIS_SHARING_VMM);
    CHECK(found.id != first.id);
    backend->unmap_chunk(driver, at, CHUNK);

    map_foreign(at, AS_DESCRIPTOR, ON_NODE, ON_NODE, 0);
    found = located(driver, at);
    CHECK(found.size == 0 && found.device == -1);
    backend->unmap_chunk(driver, at, CHUNK);

    map_foreign(at, AS_DESCRIPTOR, ON_GPU, NOWHERE, 0);
    FAILS(backend->locate(driver, at, &found), IRIS_ERR_ARGUMENT, "MemSetAccess");
    backend->unmap_chunk(driver, at, CHUNK);
    backend->release_range(driver, at, CHUNK);

    CHECK(is_obstructed(located(driver, from_a_pool()), 0, "pool"));
}

void old_runtimes_refuse_with_the_cure(void)
{
    char *chunks = allocate(0, VENDOR_CHUNKS, 1), *plain = allocate(0, VENDOR_PLAIN, MIB);
    iris_segment segment;
    if (is_cuda()) {
        setenv("STANDIN_CUDA_VERSION", "12000", 1);
        FAILS(backend->allocate_virtual(driver_on(0), 1, 0, &segment), IRIS_ERR_UNSUPPORTED,
              "use plain host memory");
        return;
    }
    char *pooled = from_a_pool();
    static const char *const versions[] = {"7.13", "7.1", "7.0", "6.2"};
    for (size_t i = 0; i < sizeof versions / sizeof *versions; i++) {
        setenv("STANDIN_HIP_VERSION", versions[i], 1);
        iris_driver *driver = driver_on(0);
        CHECK(is_obstructed(located(driver, chunks), 0, "7.14"));
        CHECK(versions[i][0] == '6' || is_obstructed(located(driver, pooled), 0, "pool"));
        CHECK(located(driver, plain).sharing == IRIS_SHARING_IPC);
        FAILS(backend->allocate_virtual(driver, 1, 0, &segment), IRIS_ERR_UNSUPPORTED, "7.15");
        CHECK(share_virtual_memory());
    }
    setenv("STANDIN_HIP_VERSION", "5", 1);
    iris_driver *driver = driver_on(0);
    CHECK(located(driver, plain).sharing == IRIS_SHARING_IPC && !located(driver, &segment).size);
    FAILS(backend->allocate_virtual(driver, 1, -1, &segment), IRIS_ERR_UNSUPPORTED, "6.2");
}

/* Releasing has to make the device current, and can only give up if that fails. */
#define WITHOUT_FAILURES(call)               \
    do {                                     \
        const int calls_left = fail_call(0); \
        call;                                \
        fail_call(calls_left);               \
    } while (0)

static iris_status use_virtual_memory(iris_driver *driver, const char *foreign)
{
    iris_allocation found;
    iris_segment segment;
    iris_handle handle;
    char *view;
    IRIS_TRY(backend->allocate_virtual(driver, 1, -1, &segment));
    WITHOUT_FAILURES(backend->release_virtual(driver, &segment));
    IRIS_TRY(backend->locate(driver, foreign, &found));
    IRIS_TRY(backend->export_allocation(driver, &found, &handle));
    iris_status status = backend->reserve_range(driver, found.size, &view);
    if (status == IRIS_OK) {
        if ((status = backend->map_chunk(driver, &handle, view)) == IRIS_OK)
            WITHOUT_FAILURES(backend->unmap_chunk(driver, view, found.size));
        WITHOUT_FAILURES(backend->release_range(driver, view, found.size));
    }
    close(handle.fd);
    return status;
}

void failing_calls_leak_no_virtual_memory(void)
{
    iris_driver *driver = driver_on(0);
    vendor_free(backend_name, allocate(0, VENDOR_PLAIN, 1));
    const int objects = live_objects();
    int failures = 0;
    for (int n = 1, unreached = 0; !unreached; n++) {
        char *foreign = allocate(0, VENDOR_CHUNKS, 1);
        fail_call(n);
        failures += use_virtual_memory(driver, foreign) != IRIS_OK;
        unreached = fail_call(0);
        vendor_free(backend_name, foreign);
        CHECK(live_objects() == objects);
    }
    CHECK(failures > 15);
}
