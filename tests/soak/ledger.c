/* The linker sends the library's allocations here, to be refused on demand and to be counted. */
#include "soak.h"

#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define WRAPPED(result, name, ...)                            \
    result real_##name(__VA_ARGS__) __asm__("__real_" #name); \
    result own_##name(__VA_ARGS__) __asm__("__wrap_" #name);  \
    result own_##name(__VA_ARGS__)

typedef struct record {
    void *block, *caller;
} record;

static atomic_bool is_open;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *records;
static atomic_long mapped_pages;

static bool refuses(void)
{
    static _Thread_local dice d;
    if (!is_open || !own_seat->failing_percent || (int)roll(&d, 100) >= own_seat->failing_percent)
        return false;
    errno = ENOMEM;
    return true;
}

static int compare_records(const void *left, const void *right)
{
    const uintptr_t a = (uintptr_t)((const record *)left)->block;
    const uintptr_t b = (uintptr_t)((const record *)right)->block;
    return (a > b) - (a < b);
}

static void *enter(void *block, void *caller);
static void strike_out(void *block);

WRAPPED(void *, malloc, size_t bytes)
{
    return refuses() ? NULL : enter(real_malloc(bytes), __builtin_return_address(0));
}

WRAPPED(void *, calloc, size_t count, size_t bytes)
{
    return refuses() ? NULL : enter(real_calloc(count, bytes), __builtin_return_address(0));
}

WRAPPED(void *, aligned_alloc, size_t alignment, size_t bytes)
{
    return refuses() ? NULL
                     : enter(real_aligned_alloc(alignment, bytes), __builtin_return_address(0));
}

WRAPPED(void *, realloc, void *block, size_t bytes)
{
    if (refuses())
        return NULL;
    strike_out(block);
    return enter(real_realloc(block, bytes), __builtin_return_address(0));
}

WRAPPED(void, free, void *block)
{
    strike_out(block);
    real_free(block);
}

WRAPPED(void *, tsearch, const void *key, void **root, int (*compare)(const void *, const void *))
{
    return refuses() ? tfind(key, root, compare) : real_tsearch(key, root, compare);
}

static long pages_in(size_t bytes)
{
    return is_open ? ((long)bytes + getpagesize() - 1) / getpagesize() : 0;
}

WRAPPED(void *, mmap64, void *at, size_t bytes, int access, int flags, int fd, off_t offset)
{
    void *mapped = refuses() ? MAP_FAILED : real_mmap64(at, bytes, access, flags, fd, offset);
    if (mapped != MAP_FAILED && !(flags & MAP_FIXED))
        mapped_pages += pages_in(bytes);
    return mapped;
}

WRAPPED(int, munmap, void *at, size_t bytes)
{
    mapped_pages -= pages_in(bytes);
    return real_munmap(at, bytes);
}

/* In a real shortage, some blocks go unrecorded. */
static void *enter(void *block, void *caller)
{
    record *made = block && is_open ? real_malloc(sizeof *made) : NULL;
    if (!made)
        return block;
    *made = (record){block, caller};
    pthread_mutex_lock(&lock);
    record **listed = real_tsearch(made, &records, compare_records);
    if (!listed || *listed != made)
        real_free(made);
    pthread_mutex_unlock(&lock);
    return block;
}

static void strike_out(void *block)
{
    if (!block || !is_open)
        return;
    pthread_mutex_lock(&lock);
    record **listed = tfind(&(record){block}, &records, compare_records);
    record *found = listed ? *listed : NULL;
    if (found)
        tdelete(found, &records, compare_records);
    pthread_mutex_unlock(&lock);
    real_free(found);
}

void open_ledger(void)
{
    is_open = true;
}

void check_ledger(void)
{
    if (records) {
        backtrace_symbols_fd(&(*(record **)records)->caller, 1, STDERR_FILENO);
        complain("left behind: memory that was allocated at the address above");
    }
    if (mapped_pages)
        complain("left behind: %ld mapped pages", (long)mapped_pages);
}
