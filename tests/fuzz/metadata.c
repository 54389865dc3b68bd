/* Metadata: the input as it is, and its pieces as the bodies of documents that update one table. */
#include "agents.h"

#include <stdlib.h>
#include <string.h>

#define REGIONS 4 /* in the seeds */

static void *written(const iris_metadata *metadata, iris_format format, size_t *bytes)
{
    void *data;
    OK(iris_metadata_write(metadata, format, &data, bytes));
    return data;
}

static void check_round_trip(const iris_metadata *metadata)
{
    iris_metadata again;
    size_t text_bytes, bytes, bytes_again;
    void *text = written(metadata, IRIS_FORMAT_TEXT, &text_bytes);
    OK(iris_metadata_read(text, text_bytes, &again));
    void *binary = written(metadata, IRIS_FORMAT_BINARY, &bytes);
    void *binary_again = written(&again, IRIS_FORMAT_BINARY, &bytes_again);
    CHECK(bytes == bytes_again && memcmp(binary, binary_again, bytes) == 0);
    iris_metadata_free(&again);
    free(text);
    free(binary);
    free(binary_again);
}

static bool count_span(iris_interval *span, void *count)
{
    (void)span;
    ++*(size_t *)count;
    return false;
}

/* Its three indices must agree. */
static void check_table(const iris_regions *table)
{
    size_t in_slots = 0, in_spans = 0;
    for (uint32_t slot = 0; slot < table->slot_room; slot++) {
        const iris_region *region = table->slots[slot];
        if (!region)
            continue;
        const uint64_t start = region->span.start, end = region->span.end;
        CHECK(slot != 0 && region->slot == slot && region->generation != 0 && start <= end);
        CHECK(iris_regions_by_key(table, region->name, start, end) == region);
        CHECK(iris_regions_cover(table, start, end - start, NULL));
        in_slots++;
    }
    iris_intervals_find(table->spans, UINT64_MAX, 0, count_span, &in_spans);
    CHECK(in_slots == table->count && in_spans == table->count);
}

static void read_into(iris_regions *table, const void *data, size_t bytes)
{
    iris_metadata metadata;
    if (iris_metadata_read(data, bytes, &metadata) == IRIS_OK) {
        check_round_trip(&metadata);
        if (is_quick_to_merge(&metadata))
            OK(iris_metadata_merge(&metadata, table));
        check_table(table);
    }
    iris_metadata_free(&metadata);
}

void run_input(iris_reader in)
{
    iris_regions table = {0};
    read_into(&table, in.data, in.left);
    while (in.left && !in.failed) {
        size_t bytes;
        const iris_reader body = take_some(&in);
        void *data = make_document("IRSM", body,
                                   body.left % 2 ? IRIS_FORMAT_TEXT : IRIS_FORMAT_BINARY, &bytes);
        read_into(&table, data, bytes);
        free(data);
    }
    iris_regions_clear(&table);
}

void set_up(void)
{
    iris_region *regions[REGIONS] = {
        &(iris_region){{4096, 8192},
                       .generation = 1,
                       .slot = 1,
                       .gpu = -1,
                       .kind = IRIS_MEMORY_HOST,
                       .name = "a",
                       .label = "floats"},
        &(iris_region){
            {5000, 6000}, .generation = 2, .slot = 2, .kind = IRIS_MEMORY_DEVICE, .backing = 1},
        &(iris_region){
            {0, 0}, .generation = 3, .slot = 3, .kind = IRIS_MEMORY_VMM_HOST, .name = "a"},
        &(iris_region){{1, UINT64_MAX},
                       .generation = 4,
                       .slot = 2,
                       .kind = IRIS_MEMORY_HOST,
                       .read_only = true},
    };
    iris_writer series = {0};
    for (size_t i = 0; i + 1 < REGIONS; i++) {
        const iris_metadata metadata = {.id = {IRIS_PROTOCOL, "agent", .backend = "cpu"},
                                        .network_address = "address",
                                        .network_address_bytes = i,
                                        .partial = i == 1,
                                        .last_generation = i + 2,
                                        .regions = regions + i,
                                        .count = 2};
        iris_writer text = {0}, binary = {0};
        text.data = written(&metadata, IRIS_FORMAT_TEXT, &text.bytes);
        binary.data = written(&metadata, IRIS_FORMAT_BINARY, &binary.bytes);
        const iris_reader body = body_of(binary.data, binary.bytes);
        iris_put_bytes(&series, body.data, body.left);
        save_seed(&text);
        save_seed(&binary);
    }
    save_seed(&series);
}
