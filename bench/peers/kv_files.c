/* Stores a KV cache in a file and loads it again, for scripts/compare: by an agent's transfer, and
 * by a loop of pwrite() or pread(), in turns. The blocks are shuffled in memory and in the file.
 * Each pass has new data and a new order, and every byte is checked.
 *
 * usage: kv_files FOLDER */
#include <iris/agent.h>

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CACHE_BYTES ((size_t)256 << 20)
#define SMALLEST_BLOCK ((size_t)4 << 10)
#define MOST_BLOCKS (CACHE_BYTES / SMALLEST_BLOCK)
#define PASSES 5
#define WRONG_DATA 3 /* the exit status */

typedef struct work {
    iris_agent *agent;
    int fd;
    uint64_t *cache;
    size_t block_bytes, blocks;
    iris_list *memory, *file;
    size_t in_memory[MOST_BLOCKS], in_file[MOST_BLOCKS];
} work;

static void require(bool holds, const char *what)
{
    if (holds)
        return;
    perror(what);
    exit(1);
}

static void check(iris_status status)
{
    if (status == IRIS_OK)
        return;
    fprintf(stderr, "%s\n", iris_last_error());
    exit(1);
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void shuffle(size_t *order, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const size_t other = (size_t)random() % (i + 1);
        order[i] = order[other];
        order[other] = i;
    }
}

static uint64_t *block_at(const work *self, size_t index)
{
    return self->cache + index * self->block_bytes / sizeof *self->cache;
}

/* The time runs from choosing the blocks until the program knows that they have moved. */
static double move(work *self, bool by_agent, iris_direction direction)
{
    const double start = now();
    if (by_agent) {
        iris_transfer *transfer;
        check(iris_transfer_select(direction, self->memory, self->in_memory, self->file,
                                   self->in_file, self->blocks, &transfer));
        check(iris_transfer_post(transfer, NULL, 0));
        check(iris_transfer_wait(transfer, IRIS_NO_TIMEOUT));
        check(iris_transfer_destroy(transfer));
    }
    for (size_t i = 0; !by_agent && i < self->blocks; i++) {
        uint64_t *block = block_at(self, self->in_memory[i]);
        const off_t offset = (off_t)(self->in_file[i] * self->block_bytes);
        const ssize_t moved = direction == IRIS_WRITE
                                  ? pwrite(self->fd, block, self->block_bytes, offset)
                                  : pread(self->fd, block, self->block_bytes, offset);
        require(moved == (ssize_t)self->block_bytes, "moving a block");
    }
    return now() - start;
}

/* Fills each block of memory with what belongs at its place in the file, or checks that. */
static void visit(const work *self, uint64_t seed, bool fills)
{
    const size_t words = self->block_bytes / sizeof *self->cache;
    uint64_t wrong = 0;
    for (size_t i = 0; i < self->blocks; i++) {
        uint64_t *block = block_at(self, self->in_memory[i]);
        const uint64_t first = (seed << 32) + self->in_file[i] * words;
        for (size_t word = 0; fills && word < words; word++)
            block[word] = first + word;
        for (size_t word = 0; !fills && word < words; word++)
            wrong |= block[word] ^ (first + word);
    }
    if (!wrong)
        return;
    fprintf(stderr, "the file gave wrong bytes\n");
    exit(WRONG_DATA);
}

static void reorder(work *self)
{
    shuffle(self->in_memory, self->blocks);
    shuffle(self->in_file, self->blocks);
}

static int compare_times(const void *left, const void *right)
{
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static void report(const work *self, bool by_agent, bool reads, double seconds[PASSES])
{
    qsort(seconds, PASSES, sizeof *seconds, compare_times);
    printf("{\"work\": \"%s, blocks of %zu KiB\", \"contender\": \"%s\", \"value\": %g, "
           "\"unit\": \"GiB/s\"}\n",
           reads ? "Read" : "Write", self->block_bytes >> 10, by_agent ? "Iris" : "plain calls",
           (double)CACHE_BYTES / (1 << 30) / seconds[PASSES / 2]);
}

/* Each contender reads what the other wrote. */
static void measure(work *self, const char *folder, size_t block_bytes)
{
    static uint64_t seed;
    void *address;
    double seconds[2][2][PASSES];
    self->block_bytes = block_bytes;
    self->blocks = CACHE_BYTES / block_bytes;
    /* A file's pages in the cache are as large as the writes that made them. */
    require((self->fd = open(folder, O_TMPFILE | O_RDWR, 0600)) >= 0, folder);
    for (size_t i = 0; i < self->blocks; i++)
        require(write(self->fd, self->cache, block_bytes) == (ssize_t)block_bytes,
                "filling a file");
    check(iris_agent_register_file(self->agent, self->fd, 0, CACHE_BYTES, "file", &address));
    iris_descriptor pages = {0, block_bytes, "cache", self->blocks, block_bytes};
    check(iris_list_prepare(self->agent, NULL, &pages, 1, &self->memory));
    pages.region = "file";
    check(iris_list_prepare(self->agent, "store", &pages, 1, &self->file));
    for (int turn = 0; turn < 2 * PASSES; turn++) {
        const bool agent_writes = turn % 2;
        reorder(self);
        visit(self, ++seed, true);
        seconds[agent_writes][0][turn / 2] = move(self, agent_writes, IRIS_WRITE);
        reorder(self);
        seconds[!agent_writes][1][turn / 2] = move(self, !agent_writes, IRIS_READ);
        visit(self, seed, false);
    }
    for (int row = 0; row < 4; row++)
        report(self, row % 2, row / 2, seconds[row % 2][row / 2]);
    iris_list_destroy(self->memory);
    iris_list_destroy(self->file);
    check(iris_agent_deregister(self->agent, address, CACHE_BYTES, "file"));
    close(self->fd);
}

int main(int argc, char **argv)
{
    static work self;
    if (argc != 2) {
        fprintf(stderr, "usage: kv_files FOLDER\n");
        return 2;
    }
    require((self.cache = aligned_alloc(SMALLEST_BLOCK, CACHE_BYTES)), "allocating the cache");
    memset(self.cache, 0, CACHE_BYTES);
    check(iris_agent_create("store", NULL, &self.agent));
    check(iris_agent_register(self.agent, self.cache, CACHE_BYTES, "cache"));
    for (size_t bytes = SMALLEST_BLOCK; bytes <= 256 * SMALLEST_BLOCK; bytes *= 16)
        measure(&self, argv[1], bytes);
    check(iris_agent_destroy(self.agent));
    free(self.cache);
    return 0;
}
