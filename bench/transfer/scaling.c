/* How registering and preparing grow with their number. */
#include "transfer.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#define REGION_BYTES 1024
#define MOST_REGIONS 100000
#define MOST_DESCRIPTORS 8000000

static size_t bytes_in_use(void)
{
    const struct mallinfo2 usage = mallinfo2();
    return usage.uordblks + usage.hblkhd;
}

static void print_row(const char *work, size_t count, double start, size_t bytes_before)
{
    const double seconds = transfer_now() - start;
    printf("%-34s %9zu %10.2f %9.0f %11.0f\n", work, count, seconds * 1e3,
           seconds * 1e9 / (double)count, (double)(bytes_in_use() - bytes_before) / (double)count);
}

static void measure_preparing(iris_agent *agent, const char *work, const char *memory,
                              size_t regions, size_t count)
{
    iris_descriptor *descriptors = transfer_allocate(count * sizeof *descriptors);
    size_t *order = transfer_shuffle(count, 1);
    iris_list *list;
    for (size_t i = 0; i < count; i++)
        descriptors[i] = (iris_descriptor){
            (uintptr_t)memory + order[i] % regions * REGION_BYTES + order[i] % 127 * 8, 8};
    const size_t before = bytes_in_use();
    const double start = transfer_now();
    transfer_must(iris_list_prepare(agent, NULL, descriptors, count, &list));
    print_row(work, count, start, before);
    iris_list_destroy(list);
    free(order);
    free(descriptors);
}

static void measure_registering(const char *memory, size_t count)
{
    iris_agent *agent = transfer_agent_create("scaling");
    size_t *order = transfer_shuffle(count, 1);
    const size_t before = bytes_in_use();
    const double start = transfer_now();
    for (size_t i = 0; i < count; i++)
        transfer_must(
            iris_agent_register(agent, memory + order[i] * REGION_BYTES, REGION_BYTES, NULL));
    print_row("registering regions", count, start, before);
    measure_preparing(agent, "preparing, shuffled over those", memory, count, 10 * count);
    transfer_must(iris_agent_destroy(agent));
    free(order);
}

void transfer_measure_scaling(iris_agent *agent)
{
    transfer_buffer buffer =
        transfer_buffer_create(agent, MEMORY_HOST, (size_t)MOST_REGIONS * REGION_BYTES);
    char *plain = transfer_allocate(buffer.bytes);
    printf("%-34s %9s %10s %9s %11s\n", "work", "count", "ms", "ns each", "bytes each");
    for (size_t count = MOST_REGIONS / 100; count <= MOST_REGIONS; count *= 10)
        measure_registering(plain, count);
    for (size_t count = MOST_DESCRIPTORS / 100; count <= MOST_DESCRIPTORS; count *= 10)
        measure_preparing(agent, "preparing, shuffled in one region", buffer.base, MOST_REGIONS,
                          count);
    free(plain);
    transfer_buffer_destroy(&buffer);
}
