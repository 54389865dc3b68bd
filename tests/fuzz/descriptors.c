/* Descriptors: the input as it is, and as the body of a document. */
#include "fuzz.h"

#include <stdlib.h>
#include <string.h>

static bool are_equal(const iris_descriptor *a, const iris_descriptor *b)
{
    return a->address == b->address && a->bytes == b->bytes && a->count == b->count &&
           a->stride == b->stride &&
           (a->region && b->region ? strcmp(a->region, b->region) == 0 : a->region == b->region);
}

static void check_round_trip(const iris_descriptor *descriptors, size_t count, iris_format format)
{
    void *data;
    iris_descriptor *again;
    size_t bytes, count_again;
    OK(iris_descriptors_serialize(descriptors, count, format, &data, &bytes));
    OK(iris_descriptors_deserialize(data, bytes, &again, &count_again));
    CHECK(count_again == count);
    for (size_t i = 0; i < count; i++)
        CHECK(are_equal(&descriptors[i], &again[i]));
    iris_release_result(data);
    iris_release_result(again);
}

static void read_descriptors(const void *data, size_t bytes)
{
    iris_descriptor *descriptors;
    size_t count;
    if (iris_descriptors_deserialize(data, bytes, &descriptors, &count) != IRIS_OK)
        return;
    check_round_trip(descriptors, count, IRIS_FORMAT_BINARY);
    check_round_trip(descriptors, count, IRIS_FORMAT_TEXT);
    iris_release_result(descriptors);
}

void run_input(iris_reader in)
{
    size_t bytes;
    void *data = make_document("IRSD", in, IRIS_FORMAT_BINARY, &bytes);
    read_descriptors(in.data, in.left);
    read_descriptors(data, bytes);
    free(data);
}

void set_up(void)
{
    char longest[IRIS_NAME_BYTES] = "";
    memset(longest, 'n', sizeof longest - 1);
    const iris_descriptor descriptors[] = {
        {4096, 64}, {0, 1, "name"}, {UINT64_MAX, 8, NULL, 3, 16}, {1, 2, longest, 3, 4}};
    /* A short search does not make a name one byte too long by itself. */
    iris_writer too_long = {0};
    PUT(&too_long, 1, 1, 0, 0);
    iris_put_bytes(&too_long, longest, sizeof longest);
    save_seed(&too_long);
    for (size_t count = 0; count <= COUNT_OF(descriptors); count++) {
        void *text, *binary;
        size_t text_bytes, bytes;
        iris_writer seed = {0};
        OK(iris_descriptors_serialize(descriptors, count, IRIS_FORMAT_TEXT, &text, &text_bytes));
        OK(iris_descriptors_serialize(descriptors, count, IRIS_FORMAT_BINARY, &binary, &bytes));
        iris_put_raw(&seed, body_of(binary, bytes).data, body_of(binary, bytes).left);
        save_seed(&seed);
        save_seed(&(iris_writer){text, text_bytes});
        save_seed(&(iris_writer){binary, bytes});
    }
}
