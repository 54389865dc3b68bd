/* Allocating, filling and checking memory, in whichever process owns it. */
#include "buffer.h"
#include "vendor.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define MOST_BUFFERS 128

typedef struct registration {
    const void *at;
    size_t bytes;
    const char *name;
    iris_status status;
} registration;

/* The scenario's copies, and the memory that this process owns. */
static buffer *copies[MOST_BUFFERS];
static struct {
    origin source;
    void *at;
} owned[MOST_BUFFERS];

static unsigned char *window;
static iris_context *heap;
/* An agent of its own moves bytes to and from the GPU, so that the parties' regions, timeouts and
 * stalled transfers play no part in that. */
static iris_agent *inspector;

void map_window(void)
{
    window = mmap(NULL, WINDOW_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(window != MAP_FAILED);
}

iris_context *heap_context(void)
{
    iris_options options = IRIS_OPTIONS_INIT;
    options.heap_size = 16 * MIB;
    if (!heap)
        OK(iris_init(0, 1, NULL, NULL, &options, &heap));
    return heap;
}

static bool is_from_agent(origin source)
{
    return source >= AGENT_HOST && source <= AGENT_VMM_HOST;
}

bool is_on_gpu(const buffer *memory)
{
    const origin source = memory->source;
    return has_gpu() && source != FROM_MALLOC && source != FROM_WINDOW && source != AGENT_HOST;
}

static void *allocate_from(party *self, const buffer *wanted)
{
    void *at = NULL;
    if (is_from_agent(wanted->source)) {
        const iris_memory_kind kind = IRIS_MEMORY_HOST + (wanted->source - AGENT_HOST);
        const iris_status status =
            iris_agent_alloc(self->agent, kind, wanted->gpu, wanted->bytes, wanted->name, &at);
        CHECK(status == IRIS_OK ||
              (status == IRIS_ERR_UNSUPPORTED && has_gpu() && kind >= IRIS_MEMORY_VMM_DEVICE));
    } else if (wanted->source == FROM_MALLOC) {
        CHECK(at = malloc(wanted->bytes));
    } else if (wanted->source == FROM_WINDOW) {
        CHECK(wanted->bytes <= WINDOW_BYTES);
        at = window;
    } else if (wanted->source == FROM_HEAP) {
        OK(iris_alloc(heap_context(), wanted->bytes, &at));
    } else if (has_gpu()) {
        at = vendor_allocate(backend_name(), wanted->gpu < 0 ? 0 : wanted->gpu,
                             (vendor_kind)(wanted->source - DRIVER_PLAIN), wanted->bytes);
    }
    return at;
}

static size_t slot_of(const void *at)
{
    size_t slot = 0;
    while (owned[slot].at != at)
        CHECK(++slot < MOST_BUFFERS);
    return slot;
}

static void acquire(party *self, void *data)
{
    buffer *wanted = data;
    wanted->at = allocate_from(self, wanted);
    if (!wanted->at || is_from_agent(wanted->source))
        return;
    const size_t slot = slot_of(NULL);
    owned[slot].source = wanted->source;
    owned[slot].at = wanted->at;
    OK(iris_agent_register(self->agent, wanted->at, wanted->bytes, wanted->name));
}

static void release_slot(size_t slot)
{
    if (owned[slot].source == FROM_MALLOC)
        free(owned[slot].at);
    else if (owned[slot].source == FROM_HEAP)
        OK(iris_free(heap, owned[slot].at));
    else if (owned[slot].source != FROM_WINDOW)
        vendor_free(backend_name(), owned[slot].at);
    owned[slot].at = NULL;
}

static void release(party *self, void *data)
{
    const buffer *gone = data;
    if (is_from_agent(gone->source)) {
        OK(iris_agent_free(self->agent, gone->at));
    } else {
        OK(iris_agent_deregister(self->agent, gone->at, gone->bytes, gone->name));
        release_slot(slot_of(gone->at));
    }
}

static buffer **copy_slot_of(const buffer *copy)
{
    size_t slot = 0;
    while (copies[slot] != copy)
        CHECK(++slot < MOST_BUFFERS);
    return &copies[slot];
}

buffer *try_buffer(party *owner, origin source, int gpu, size_t bytes, const char *name)
{
    buffer wanted = {owner, source, NULL, bytes, name, gpu};
    ask(owner, acquire, &wanted, sizeof wanted);
    if (!wanted.at)
        return NULL;
    buffer *made = calloc(1, sizeof *made + bytes + sizeof(uint64_t));
    CHECK(made);
    *made = wanted;
    *copy_slot_of(NULL) = made;
    if (is_from_agent(source))
        verify(made); /* it is zeroed */
    refill(made);
    return made;
}

buffer *new_buffer(party *owner, origin source, size_t bytes, const char *name)
{
    buffer *made = try_buffer(owner, source, -1, bytes, name);
    if (!made)
        skip("the backend has no such memory");
    return made;
}

void free_buffer(buffer *gone)
{
    tell(gone->owner, release, gone, sizeof *gone);
    *copy_slot_of(gone) = NULL;
    free(gone);
}

void release_buffers(void)
{
    OK(iris_agent_destroy(inspector));
    for (size_t slot = 0; slot < MOST_BUFFERS; slot++) {
        free(copies[slot]);
        if (owned[slot].at)
            release_slot(slot);
    }
    OK(iris_finalize(heap));
}

static void register_range(party *self, void *data)
{
    registration *range = data;
    range->status = iris_agent_register(self->agent, range->at, range->bytes, range->name);
}

static void deregister_range(party *self, void *data)
{
    registration *range = data;
    range->status = iris_agent_deregister(self->agent, range->at, range->bytes, range->name);
}

iris_status register_part(const buffer *whole, size_t offset, size_t bytes, const char *name)
{
    registration range = {whole->at + offset, bytes, name, IRIS_OK};
    ask(whole->owner, register_range, &range, sizeof range);
    return range.status;
}

iris_status deregister_part(const buffer *whole, size_t offset, size_t bytes, const char *name)
{
    registration range = {whole->at + offset, bytes, name, IRIS_OK};
    ask(whole->owner, deregister_range, &range, sizeof range);
    return range.status;
}

void withdraw(const buffer *whole)
{
    OK(deregister_part(whole, 0, whole->bytes, whole->name));
}

void offer(const buffer *whole)
{
    OK(register_part(whole, 0, whole->bytes, whole->name));
}

static void copy_for(const buffer *memory, void *to, const void *from)
{
    if (!is_on_gpu(memory) || memory->source == AGENT_VMM_HOST) {
        memcpy(to, from, memory->bytes);
        return;
    }
    iris_agent_options quiet = IRIS_AGENT_OPTIONS_INIT;
    quiet.log = "off";
    if (!inspector)
        OK(create_agent("inspector", &quiet, &inspector));
    OK(iris_agent_copy(inspector, to, from, memory->bytes));
}

static void store(party *self, void *data)
{
    buffer *memory = data;
    (void)self;
    copy_for(memory, memory->at, memory->expected);
}

static void load(party *self, void *data)
{
    buffer *memory = data;
    (void)self;
    copy_for(memory, memory->expected, memory->at);
}

static void compare(party *self, void *data)
{
    const buffer *memory = data;
    unsigned char *found = is_on_gpu(memory) ? malloc(memory->bytes) : memory->at;
    CHECK(found);
    if (found != memory->at)
        copy_for(memory, found, memory->at);
    if (memcmp(found, memory->expected, memory->bytes) != 0) {
        size_t first = 0;
        while (found[first] == memory->expected[first])
            first++;
        fprintf(stderr, "byte %zu of %zu in '%s' of '%s' (origin %d) is %#x, not %#x\n", first,
                memory->bytes, memory->name ? memory->name : "", self->name, memory->source,
                found[first], memory->expected[first]);
        fail_at(__FILE__, __LINE__, "the buffer holds what it should");
    }
    if (found != memory->at)
        free(found);
}

static void at_owner(buffer *memory, task *what)
{
    if (memory->source == FROM_WINDOW)
        what(memory->owner, memory);
    else
        (what == load ? ask : tell)(memory->owner, what, memory, sizeof *memory + memory->bytes);
}

void refill(buffer *memory)
{
    /* Whole words, since a sanitizer makes each store dear. The copy has room for the last. */
    static uint64_t fills;
    const uint64_t stamp = ++fills << 40;
    for (size_t i = 0; i < memory->bytes; i += sizeof stamp) {
        uint64_t word = (stamp + i) * UINT64_C(0x9e3779b97f4a7c15);
        word = (word ^ word >> 32) * UINT64_C(0xd6e8feb86659fd93);
        word ^= word >> 32;
        memcpy(memory->expected + i, &word, sizeof word);
    }
    at_owner(memory, store);
}

void verify(buffer *memory)
{
    at_owner(memory, compare);
}

void accept_contents(buffer *memory)
{
    at_owner(memory, load);
}
