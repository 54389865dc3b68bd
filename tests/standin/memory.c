/* Device memory is a memfd. Its device address is inaccessible, and it is really mapped a fixed
 * distance higher, so differences between device addresses hold for both. */
#include "sim.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define GRANULE ((size_t)2 << 20)
#define SLOTS 128
#define SLOT_BYTES (SIM_MEMORY + GRANULE)
#define ARENA_BYTES (SLOTS * SLOT_BYTES)
#define DIRTY_BYTES (3 * GRANULE)
#define MAX_IMPORTERS 72

/* Shared by all who map the memory; it follows the data. */
typedef struct ledger {
    uint64_t serial;
    atomic_int importers[MAX_IMPORTERS];
} ledger;

typedef struct handle {
    int process, fd, gpu;
    uint64_t serial, size;
} handle;

typedef struct slot {
    handle memory; /* size 0: vacant */
    int user;      /* the GPU that allocated or imported it */
    int opens;     /* 0: allocated here */
    int importer;  /* its place in the ledger */
} slot;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uintptr_t arena;
static slot slots[SLOTS];
static size_t next_slot, used[SIM_MAX_GPUS];
static uint64_t serials;

static uintptr_t address_of(const slot *entry)
{
    return arena + (size_t)(entry - slots) * SLOT_BYTES;
}

uintptr_t sim_alias(uintptr_t address)
{
    return address + ARENA_BYTES;
}

bool sim_is_device_address(uintptr_t address)
{
    return arena && address - arena < ARENA_BYTES;
}

static size_t ledger_offset(uint64_t size)
{
    return (size + 65535) / 65536 * 65536;
}

static ledger *ledger_of(const slot *entry)
{
    return (ledger *)(sim_alias(address_of(entry)) + ledger_offset(entry->memory.size));
}

static void *reserve(uintptr_t at, size_t bytes)
{
    void *memory = mmap((void *)at, bytes, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
    RULE(memory != MAP_FAILED, "the stand-in needs address space");
    return memory;
}

/* Slots rotate, so that ranks see different addresses and stale ones keep faulting. */
static slot *map(int fd, handle memory, int user)
{
    if (!arena) {
        arena = (uintptr_t)reserve(0, 2 * ARENA_BYTES);
        next_slot = (size_t)getpid();
    }
    for (int tries = 0; slots[++next_slot % SLOTS].memory.size; tries++)
        RULE(tries < SLOTS, "the stand-in holds a limited number of mappings");
    slot *entry = &slots[next_slot % SLOTS];
    *entry = (slot){memory, user, 0, 0};
    RULE(mmap((void *)sim_alias(address_of(entry)), ledger_offset(memory.size) + sizeof(ledger),
              PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) != MAP_FAILED,
         "the stand-in needs to map memory");
    sim_count_objects(1);
    return entry;
}

static void unmap(slot *entry)
{
    reserve(sim_alias(address_of(entry)), SLOT_BYTES);
    entry->memory.size = 0;
    sim_count_objects(-1);
}

static slot *slot_at_base(uintptr_t address)
{
    RULE(sim_is_device_address(address) && (address - arena) % SLOT_BYTES == 0,
         "the pointer must be the base of an allocation");
    slot *entry = &slots[(address - arena) / SLOT_BYTES];
    RULE(entry->memory.size, "the memory must not be freed or closed already");
    return entry;
}

int sim_allocate(int gpu, size_t bytes, uintptr_t *out)
{
    sim_unsafe_call(__func__);
    pthread_mutex_lock(&lock);
    const bool fits = bytes && bytes <= SIM_MEMORY - used[gpu];
    if (fits) {
        const int fd = memfd_create("stand-in", MFD_CLOEXEC);
        RULE(fd >= 0 && ftruncate(fd, (off_t)(ledger_offset(bytes) + sizeof(ledger))) == 0,
             "the stand-in needs a memfd");
        slot *entry = map(fd, (handle){getpid(), fd, gpu, ++serials, bytes}, gpu);
        ledger_of(entry)->serial = serials;
        used[gpu] += bytes;
        *out = address_of(entry);
        /* New device memory is not zero. */
        memset((void *)sim_alias(*out), 0xa5, bytes < DIRTY_BYTES ? bytes : DIRTY_BYTES);
    }
    pthread_mutex_unlock(&lock);
    return fits ? SIM_OK : SIM_OUT_OF_MEMORY;
}

static bool is_alive(int process)
{
    char path[64], target[8];
    snprintf(path, sizeof path, "/proc/%d/exe", process);
    return readlink(path, target, sizeof target) > 0;
}

/* A process that was just killed takes a moment to go. */
static bool stays_alive(int process)
{
    for (int i = 0; i < 20 && is_alive(process); i++)
        usleep(10000);
    return is_alive(process);
}

int sim_free(uintptr_t address)
{
    sim_unsafe_call(__func__);
    sim_device_sync(slot_at_base(address)->user); /* as both drivers do */
    pthread_mutex_lock(&lock);
    slot *entry = slot_at_base(address);
    RULE(!entry->opens, "imported memory is closed, not freed");
    for (int i = 0; i < MAX_IMPORTERS; i++) {
        const int importer = ledger_of(entry)->importers[i];
        RULE(!importer || !stays_alive(importer), "importers must close memory before it is freed");
    }
    used[entry->user] -= entry->memory.size;
    close(entry->memory.fd);
    unmap(entry);
    pthread_mutex_unlock(&lock);
    return SIM_OK;
}

int sim_memory_info(int gpu, size_t *available, size_t *total)
{
    pthread_mutex_lock(&lock);
    *available = SIM_MEMORY - used[gpu];
    pthread_mutex_unlock(&lock);
    *total = SIM_MEMORY;
    return SIM_OK;
}

int sim_export(uintptr_t address, void *out)
{
    pthread_mutex_lock(&lock);
    const slot *entry = slot_at_base(address);
    RULE(!entry->opens, "only the owner exports memory");
    RULE(entry->memory.size % GRANULE == 0, "exported memory is a multiple of 2 MiB");
    memcpy(out, &entry->memory, sizeof entry->memory);
    pthread_mutex_unlock(&lock);
    return SIM_OK;
}

static slot *open_handle(int gpu, handle memory)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", memory.process, memory.fd);
    const int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    slot *entry = map(fd, memory, gpu);
    close(fd);
    RULE(ledger_of(entry)->serial == memory.serial, "the memory of a handle must still exist");
    while (!atomic_compare_exchange_strong(&ledger_of(entry)->importers[entry->importer], &(int){0},
                                           getpid()))
        RULE(++entry->importer < MAX_IMPORTERS,
             "the stand-in tracks a limited number of importers");
    return entry;
}

int sim_import(int gpu, const void *opaque, bool counts_opens, uintptr_t *out)
{
    handle memory;
    memcpy(&memory, opaque, sizeof memory);
    sim_unsafe_call(__func__);
    RULE(memory.process != getpid(), "a process cannot open its own handle");
    if (!sim_has_access(gpu, memory.gpu))
        return SIM_PEER_UNSUPPORTED;
    pthread_mutex_lock(&lock);
    slot *entry = NULL;
    for (slot *each = slots; each < slots + SLOTS; each++)
        if (each->memory.size && each->memory.process == memory.process &&
            each->memory.serial == memory.serial && each->user == gpu)
            entry = each;
    RULE(!entry || counts_opens, "a handle is opened once in a process");
    if (entry || (entry = open_handle(gpu, memory))) {
        entry->opens++;
        *out = address_of(entry);
    }
    pthread_mutex_unlock(&lock);
    return entry ? SIM_OK : SIM_INVALID_VALUE;
}

int sim_close(uintptr_t address)
{
    pthread_mutex_lock(&lock);
    slot *entry = slot_at_base(address);
    RULE(entry->opens, "only imported memory is closed");
    if (--entry->opens == 0) {
        ledger_of(entry)->importers[entry->importer] = 0;
        unmap(entry);
    }
    pthread_mutex_unlock(&lock);
    return SIM_OK;
}

int sim_allocate_pinned(size_t bytes, void **out)
{
    sim_unsafe_call(__func__);
    if (posix_memalign(out, 4096, bytes) != 0)
        return SIM_OUT_OF_MEMORY;
    memset(*out, 0xa5, bytes);
    sim_count_objects(1);
    return SIM_OK;
}

int sim_free_pinned(void *memory)
{
    sim_unsafe_call(__func__);
    free(memory);
    sim_count_objects(-1);
    return SIM_OK;
}

void *sim_reach(int gpu, uintptr_t address, size_t bytes)
{
    if (!sim_is_device_address(address))
        return (void *)address;
    pthread_mutex_lock(&lock);
    const slot *entry = &slots[(address - arena) / SLOT_BYTES];
    RULE(address - address_of(entry) + bytes <= entry->memory.size,
         "the range must lie in live memory");
    RULE(entry->opens ? entry->user == gpu : sim_peer_is_enabled(gpu, entry->user),
         "peer access must be enabled first");
    pthread_mutex_unlock(&lock);
    return (void *)sim_alias(address);
}
