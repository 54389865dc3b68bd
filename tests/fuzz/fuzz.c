#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LETTERS_AND_VERSION 5
#define QUICK_SLOTS 1024

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    set_up();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    run_input((iris_reader){data, bytes, false});
    return 0;
}

void give_up(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: %s does not hold; the last error: %s\n", file, line, condition,
            iris_error_text());
    abort();
}

void save_seed(iris_writer *seed)
{
    static int count;
    char path[4096];
    const char *folder = getenv("FUZZ_SEEDS");
    if (folder) {
        snprintf(path, sizeof path, "%s/seed-%d", folder, count++);
        FILE *file = fopen(path, "wb");
        CHECK(file && fwrite(seed->data, 1, seed->bytes, file) == seed->bytes && !fclose(file));
    }
    free(seed->data);
    *seed = (iris_writer){0};
}

void put_numbers(iris_writer *out, const uint64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        iris_put_number(out, numbers[i]);
}

uint64_t take_any(iris_reader *in)
{
    return iris_take_number(in, UINT64_MAX);
}

iris_reader take_some(iris_reader *in)
{
    const uint64_t wanted = take_any(in);
    const iris_reader some = {in->data, wanted < in->left ? wanted : in->left, false};
    in->data += some.left;
    in->left -= some.left;
    return some;
}

void *make_document(const char *letters, iris_reader body, iris_format format, size_t *bytes)
{
    iris_document_type type = {.version = 1};
    void *data;
    memcpy(type.letters, letters, sizeof type.letters);
    iris_writer out = iris_document_begin(&type);
    iris_put_raw(&out, body.data, body.left);
    OK(iris_document_end(&out, format, &data, bytes));
    void *exact = realloc(data, *bytes);
    CHECK(exact);
    return exact;
}

iris_reader body_of(const void *document, size_t bytes)
{
    return (iris_reader){(const unsigned char *)document + LETTERS_AND_VERSION,
                         bytes - LETTERS_AND_VERSION - sizeof(uint64_t), false};
}

bool is_quick_to_merge(const iris_metadata *metadata)
{
    for (size_t i = 0; i < metadata->count; i++)
        if (metadata->regions[i]->slot >= QUICK_SLOTS)
            return false;
    return true;
}
