/* Files as regions. */
#include "buffer.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define START 100 /* of the region in its file */

static int new_file(party *owner, size_t bytes, const char *name, void **address)
{
    const int fd = memfd_create("file", 0);
    CHECK(fd >= 0);
    OK(iris_agent_register_file(owner->agent, fd, START, bytes, name, address));
    return fd;
}

static iris_transfer *to_itself(party *who, iris_direction direction, const iris_descriptor *local,
                                size_t local_count, iris_descriptor remote)
{
    iris_transfer *transfer;
    OK(iris_transfer_create(who->agent, who->name, direction, local, local_count, &remote, 1,
                            &transfer));
    return transfer;
}

static iris_status run_once(iris_transfer *transfer)
{
    const iris_status status = outcome_of(transfer, NULL);
    CHECK(status != IRIS_OK || info_of(transfer).paths == IRIS_PATH_FILE);
    OK(iris_transfer_destroy(transfer));
    return status;
}

static void expect_in_file(int fd, size_t offset, const unsigned char *expected, size_t bytes)
{
    unsigned char *found = malloc(bytes);
    CHECK(found && pread(fd, found, bytes, (off_t)(START + offset)) == (ssize_t)bytes);
    CHECK(memcmp(found, expected, bytes) == 0);
    free(found);
}

static size_t size_of(int fd)
{
    struct stat facts;
    CHECK(fstat(fd, &facts) == 0);
    return (size_t)facts.st_size;
}

/* The large block takes both stages of GPU memory. The small ones exceed one system call. */
static void store_and_load(party *owner, origin source)
{
    const size_t large = 9 * MIB + 3, small = 1500, step = 7;
    buffer *memory = new_buffer(owner, source, large + small * step, "memory");
    void *address;
    const int fd = new_file(owner, 2 * memory->bytes, "file", &address);
    const iris_descriptor blocks[] = {{0, large, "memory"}, {large, 5, "memory", small, step}},
                          front = {0, large + 5 * small, "file"};
    OK(run_once(to_itself(owner, IRIS_WRITE, blocks, 2, front)));
    CHECK(size_of(fd) == START + front.bytes);
    expect_in_file(fd, 0, memory->expected, large);
    for (size_t i = 0; i < small; i++)
        expect_in_file(fd, large + 5 * i, memory->expected + large + step * i, 5);

    /* Back, with the small blocks from every other place, in front of the large one. */
    refill(memory);
    const iris_descriptor shifted = {2, 5 * small, "memory"},
                          sparse = {(uintptr_t)address, 5, NULL, small, 10};
    OK(run_once(to_itself(owner, IRIS_READ, &shifted, 1, sparse)));
    for (size_t i = 0; i < small; i++)
        CHECK(pread(fd, memory->expected + 2 + 5 * i, 5, (off_t)(START + 10 * i)) == 5);
    OK(run_once(to_itself(owner, IRIS_READ, &(iris_descriptor){step * small, large, "memory"}, 1,
                          (iris_descriptor){1, large, "file"})));
    CHECK(pread(fd, memory->expected + step * small, large, START + 1) == (ssize_t)large);
    verify(memory);
    OK(iris_agent_deregister(owner->agent, address, 2 * memory->bytes, "file"));
    close(fd);
    free_buffer(memory);
}

void host_and_gpu_memory_go_to_a_file_and_back(void)
{
    party *owner = start(HERE, "owner");
    store_and_load(owner, FROM_MALLOC);
    if (has_gpu())
        store_and_load(owner, AGENT_DEVICE);
}

void one_batch_reads_and_writes_several_files_and_memory(void)
{
    party *owner = start(HERE, "owner");
    buffer *memory = new_buffer(owner, AGENT_DEVICE, 500, "memory");
    void *address;
    const int first = new_file(owner, 100, "first", &address),
              second = new_file(owner, 200, "second", &address);
    CHECK(pwrite(second, "0123456789", 10, START) == 10);
    const iris_request requests[] = {{IRIS_WRITE, {0, 100, "memory"}, {0, 100, "first"}},
                                     {IRIS_WRITE, {100, 100, "memory"}, {100, 100, "second"}},
                                     {IRIS_WRITE, {0, 8, "memory"}, {99, 8, "first"}},
                                     {IRIS_READ, {200, 10, "memory"}, {0, 10, "second"}},
                                     {IRIS_READ, {300, 10, "memory"}, {400, 10, "memory"}}};
    iris_transfer *batch;
    OK(iris_transfer_create_batch(owner->agent, "owner", requests, COUNT_OF(requests), &batch));
    FAILS(outcome_of(batch, NULL), IRIS_ERR_NOT_FOUND, "request 2");
    expect_in_file(first, 0, memory->expected, 100);
    expect_in_file(second, 100, memory->expected + 100, 100);
    memcpy(memory->expected + 200, "0123456789", 10);
    memcpy(memory->expected + 300, memory->expected + 400, 10);
    verify(memory);
    OK(iris_transfer_destroy(batch));
    close(first);
    close(second);
}

void a_read_past_the_end_of_a_file_names_its_block(void)
{
    party *owner = start(HERE, "owner");
    buffer *memory = new_buffer(owner, AGENT_DEVICE, 100, "memory");
    void *address;
    const int fd = new_file(owner, 100, "file", &address);
    CHECK(ftruncate(fd, START + 25) == 0);
    const iris_descriptor scattered = {0, 10, "memory", 4, 20};
    iris_transfer *transfer =
        to_itself(owner, IRIS_READ, &scattered, 1, (iris_descriptor){0, 40, "file"});
    FAILS(outcome_of(transfer, NULL), IRIS_ERR_NOT_FOUND, "block 2: the file ends before byte 125");
    CHECK(ftruncate(fd, START + 40) == 0);
    OK(run_once(transfer));
    for (size_t i = 0; i < 4; i++)
        memset(memory->expected + 20 * i, 0, 10);
    verify(memory);
    close(fd);
}

void a_file_is_left_alone_after_cancelling_or_deregistering(void)
{
    const size_t block = 4 * MIB, blocks = 64;
    party *owner = start(HERE, "owner");
    new_buffer(owner, FROM_MALLOC, block, "memory");
    for (int deregisters = 0; deregisters < 2; deregisters++) {
        void *address;
        const int fd = new_file(owner, blocks * block, NULL, &address);
        iris_transfer *transfer =
            to_itself(owner, IRIS_WRITE, &(iris_descriptor){0, block, "memory", blocks, 0}, 1,
                      (iris_descriptor){(uintptr_t)address, blocks * block});
        post(transfer, NULL);
        for (const double end = now() + PATIENCE; size_of(fd) == 0; pause_for(1e-4))
            CHECK(now() < end);
        OK(deregisters ? iris_agent_deregister(owner->agent, address, blocks * block, NULL)
                       : iris_transfer_cancel(transfer));
        const size_t written = size_of(fd);
        const iris_status status = iris_transfer_wait(transfer, PATIENCE);
        CHECK(status == (deregisters ? IRIS_ERR_NOT_FOUND : IRIS_ERR_CANCELLED) ||
              written == START + blocks * block);
        pause_for(A_MOMENT);
        CHECK(size_of(fd) == written);
        OK(iris_transfer_destroy(transfer));
        close(fd);
    }
}

static bool is_same_file(int fd, void *other)
{
    struct stat one, two;
    return fd != *(int *)other && fstat(fd, &one) == 0 && fstat(*(int *)other, &two) == 0 &&
           one.st_ino == two.st_ino && one.st_dev == two.st_dev;
}

void a_file_serves_only_its_agent_and_only_as_the_remote_side(void)
{
    party *owner = start(HERE, "owner"), *other = start(HERE, "other");
    const iris_descriptor memory = all_of(new_buffer(owner, FROM_MALLOC, 8, NULL)),
                          file = {0, 8, "file"};
    void *address;
    iris_region_info info;
    int fd = new_file(owner, 8, "file", &address);
    OK(iris_agent_find_region(owner->agent, NULL, "file", &info));
    CHECK(info.kind == IRIS_MEMORY_FILE && info.address == (uintptr_t)address && !info.read_only);
    introduce(other, owner);
    CHECK(iris_agent_find_region(other->agent, "owner", "file", &info) == IRIS_ERR_NOT_FOUND);
    FAILS(run_once(to_itself(owner, IRIS_READ, &file, 1, memory)), IRIS_ERR_NOT_FOUND,
          "only be the remote side");
    CHECK(size_of(fd) == 0 && find_own_fd(is_same_file, &fd) >= 0);
    leave(owner);
    CHECK(find_own_fd(is_same_file, &fd) < 0);
    close(fd);
}

void files_that_cannot_be_regions_are_refused(void)
{
    party *owner = start(HERE, "owner");
    iris_agent *agent = owner->agent;
    const iris_descriptor memory = all_of(new_buffer(owner, FROM_MALLOC, 8, "memory"));
    int ends[2], fd = memfd_create("file", 0);
    void *address;
    CHECK(pipe(ends) == 0 && fd >= 0);
    FAILS(iris_agent_register_file(agent, -1, 0, 8, NULL, &address), IRIS_ERR_ARGUMENT,
          "not an open");
    FAILS(iris_agent_register_file(agent, ends[1], 0, 8, NULL, &address), IRIS_ERR_ARGUMENT,
          "regular");
    FAILS(iris_agent_register_file(agent, fd, 0, 8, "memory", &address), IRIS_ERR_ARGUMENT,
          "named");
    FAILS(iris_agent_register_file(agent, fd, INT64_MAX, 8, NULL, &address), IRIS_ERR_ARGUMENT,
          "offset");
    FAILS(iris_agent_register_file(agent, fd, 0, SIZE_MAX, NULL, &address), IRIS_ERR_ARGUMENT,
          "in parts");
    CHECK(fcntl(fd, F_SETFL, O_APPEND) == 0);
    FAILS(iris_agent_register_file(agent, fd, 0, 8, NULL, &address), IRIS_ERR_ARGUMENT, "O_APPEND");
    CHECK(find_own_fd(is_same_file, &fd) < 0);

    const int program = open("/proc/self/exe", O_RDONLY);
    iris_transfer *transfer;
    OK(iris_agent_register_file(agent, program, 0, IRIS_MAX_FILE_REGION_BYTES, "program",
                                &address));
    FAILS(iris_transfer_create(agent, "owner", IRIS_WRITE, &memory, 1,
                               &(iris_descriptor){0, 8, "program"}, 1, &transfer),
          IRIS_ERR_ARGUMENT, "read-only");
    close(program);
    close(fd);
    close(ends[0]);
    close(ends[1]);
}
