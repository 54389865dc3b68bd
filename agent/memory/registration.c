#include "agent/memory/registration.h"

#include "agent/core/backing.h"
#include "agent/initiator/peer.h"
#include "agent/memory/allocation.h"
#include "agent/target/connection.h"
#include "lib/copy/copy.h"
#include "lib/cpu/memfd.h"
#include "lib/os/process.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* No memory lies in the upper half of the address space, so each file gets a range there. */
#define FIRST_FILE_ADDRESS (UINT64_C(1) << 63)
#define FILE_RANGE_BYTES (IRIS_MAX_FILE_REGION_BYTES + 1)
#define FILE_RANGES (FIRST_FILE_ADDRESS / FILE_RANGE_BYTES)
_Static_assert(IRIS_MAX_SLOTS <= FILE_RANGES, "while a slot is vacant, so is a range");

/* A region that is out of the table, but that peers may still be using. It is allocated with the
 * region, so that memory can be taken back in any shortage. */
typedef struct iris_deregistration {
    iris_region *region;
    iris_revocation revocation;
    char *shared_base; /* of its backing, if a peer's mapping keeps those pages alive */
    struct iris_deregistration *next;
} iris_deregistration;

iris_status iris_memory_start(iris_agent *agent)
{
    iris_own_memory *memory = &agent->memory;
    IRIS_TRY(iris_memfd_allocate(NULL, IRIS_GENERATIONS_BYTES, &memory->shared));
    memory->generations = (void *)memory->shared.base;
    memory->slot_count = 1;
    atomic_store(&memory->generations[0], 1);
    return IRIS_OK;
}

static void free_deregistration(iris_deregistration *pending)
{
    if (pending->region->kind == IRIS_MEMORY_FILE)
        close(pending->region->fd);
    free(pending->region);
    free(pending);
}

void iris_memory_end(iris_agent *agent)
{
    iris_own_memory *memory = &agent->memory;
    for (iris_deregistration *pending = memory->deregistrations, *next; pending; pending = next) {
        next = pending->next;
        free_deregistration(pending);
    }
    iris_regions_clear(&memory->regions);
    tdestroy(memory->backings, free);
    free(memory->vacant_slots);
    if (memory->shared.base)
        iris_memfd_release(NULL, &memory->shared);
}

/* Keeps room to list every slot as vacant, so that deregistering cannot fail for that. */
static iris_status make_slot_vacant(iris_own_memory *memory)
{
    if (memory->vacant_count)
        return IRIS_OK;
    if (memory->slot_count == IRIS_MAX_SLOTS)
        return iris_fail(IRIS_ERR_MEMORY, "an agent holds at most %u regions; register larger ones",
                         IRIS_MAX_SLOTS - 1);
    if (memory->slot_count > memory->slot_room) {
        const uint32_t room = 2 * memory->slot_count + 64;
        uint32_t *slots = realloc(memory->vacant_slots, room * sizeof *slots);
        if (!slots)
            return iris_fail_no_memory();
        memory->vacant_slots = slots;
        memory->slot_room = room;
    }
    memory->vacant_slots[memory->vacant_count++] = memory->slot_count++;
    return IRIS_OK;
}

/* Takes *backing, unless an equal one is known. */
static iris_status hold_backing(iris_own_memory *memory, iris_region *region,
                                iris_backing **backing)
{
    iris_backing **known = tsearch(*backing, &memory->backings, iris_backing_compare);
    if (!known)
        return iris_fail_no_memory();
    if (*known == *backing) {
        (*known)->number = ++memory->last_backing;
        *backing = NULL;
    }
    region->held = *known;
    region->held->regions++;
    region->backing = region->held->number;
    return IRIS_OK;
}

/* Returns whether the region was the last in its backing. */
static bool drop_backing(iris_own_memory *memory, iris_region *region)
{
    if (!region->held || --region->held->regions)
        return false;
    tdelete(region->held, &memory->backings, iris_backing_compare);
    free(region->held);
    return true;
}

static iris_status insert(iris_own_memory *memory, const iris_region *model, iris_backing **backing)
{
    IRIS_TRY(make_slot_vacant(memory));
    iris_region *region = iris_region_copy(model);
    if (!region || !(region->pending = malloc(sizeof *region->pending))) {
        free(region);
        return iris_fail_no_memory();
    }
    region->slot = memory->vacant_slots[memory->vacant_count - 1];
    region->generation = memory->last_generation + 1;
    region->registrations = 1;
    iris_status status = *backing ? hold_backing(memory, region, backing) : IRIS_OK;
    if (status == IRIS_OK)
        status = iris_regions_insert(&memory->regions, region);
    if (status != IRIS_OK) {
        drop_backing(memory, region);
        free(region->pending);
        free(region);
        return status;
    }
    memory->vacant_count--;
    atomic_store(&memory->generations[region->slot], ++memory->last_generation);
    return IRIS_OK;
}

/* Shuts the region's gate, and adds it to a list. Holds the tables. */
static void retire(iris_own_memory *memory, iris_region *region, iris_deregistration **list)
{
    iris_regions_remove(&memory->regions, region);
    memory->vacant_slots[memory->vacant_count++] = region->slot;
    atomic_store(&memory->generations[region->slot], 0);
    const bool is_ipc = region->held && region->held->chunks[0].sharing == IRIS_SHARING_IPC;
    char *shared_base = region->held && !is_ipc ? region->held->chunks[0].base : NULL;
    const bool was_last = drop_backing(memory, region);
    const iris_revocation revocation = {atomic_fetch_add(&memory->generations[0], 1) + 1,
                                        region->backing, was_last, was_last && is_ipc};
    *region->pending = (iris_deregistration){region, revocation, shared_base, *list};
    *list = region->pending;
}

/* Whether a GPU batch from before the epoch is running. Holds the agent's lock. */
static bool gpu_is_copying(iris_agent *agent, uint64_t epoch)
{
    for (const iris_peer *peer = agent->peers; peer; peer = peer->next)
        if (atomic_load(&peer->gpu_epoch) - 1 < epoch - 1)
            return true;
    for (const iris_target_conn *conn = agent->targets; conn; conn = conn->next)
        if (atomic_load(&conn->gpu_epoch) - 1 < epoch - 1)
            return true;
    return false;
}

static iris_status await_revocation(iris_agent *agent, const iris_revocation *revocation,
                                    double deadline)
{
    iris_wait wait = {.wait_policy.crowded = true};
    for (const double start = iris_now();; iris_wait_more(&wait)) {
        const double now = iris_now();
        pthread_mutex_lock(&agent->lock);
        const iris_target_conn *holder = iris_exports_holder(agent, revocation, now - start > 1e-3);
        const bool is_being_sent = agent->zero_copy_epoch - 1 < revocation->epoch - 1;
        const bool held = holder || is_being_sent || gpu_is_copying(agent, revocation->epoch);
        if (is_being_sent)
            iris_agent_wake(agent, 0);
        if (held && now >= deadline)
            iris_error_set("%s%s%s still uses the memory after %g s",
                           holder          ? "peer '"
                           : is_being_sent ? "the network"
                                           : "a copy on the GPU or with a file",
                           holder ? holder->id.name : "", holder ? "'" : "",
                           agent->settings.timeout);
        pthread_mutex_unlock(&agent->lock);
        if (!held || now >= deadline)
            return held ? IRIS_ERR_TIMEOUT : IRIS_OK;
    }
}

/* Waits until nothing uses those regions. Those that time out are kept for a repeated call.
 */
static iris_status complete_deregistrations(iris_agent *agent, iris_deregistration *list)
{
    const double deadline = iris_agent_deadline(agent, iris_now());
    iris_status status = IRIS_OK;
    for (const iris_deregistration *pending = list; pending; pending = pending->next)
        if (pending->revocation.revokes)
            iris_exports_revoke(agent, pending->revocation.backing);
    for (iris_deregistration *pending = list, *next; pending; pending = next) {
        next = pending->next;
        if (await_revocation(agent, &pending->revocation, deadline) == IRIS_OK) {
            free_deregistration(pending);
            continue;
        }
        status = IRIS_ERR_TIMEOUT;
        pthread_rwlock_wrlock(&agent->tables);
        pending->next = agent->memory.deregistrations;
        agent->memory.deregistrations = pending;
        pthread_rwlock_unlock(&agent->tables);
    }
    return status;
}

static void resume_deregistrations(iris_own_memory *memory, uint64_t start, uint64_t last,
                                   iris_deregistration **list)
{
    for (iris_deregistration **place = &memory->deregistrations, *pending; (pending = *place);) {
        if (pending->region->span.start < start || pending->region->span.start > last) {
            place = &pending->next;
            continue;
        }
        *place = pending->next;
        pending->next = *list;
        *list = pending;
    }
}

/* GPU memory that was freed while registered leaves regions whose handles lead to the old bytes. */
static void retire_replaced(iris_agent *agent, const iris_region *model, iris_deregistration **list)
{
    const void *address = (const void *)(uintptr_t)model->span.start;
    for (iris_region *old;
         (old = iris_regions_cover(&agent->memory.regions, model->span.start, 1, NULL)) &&
         old->held && iris_backing_was_replaced(&agent->gpus, old->held, address);) {
        iris_agent_log(agent, IRIS_LOG_WARN,
                       "the memory at %p was freed while it was registered; deregister first",
                       address);
        retire(&agent->memory, old, list);
    }
}

static bool undoes_protection(iris_interval *span, void *model)
{
    const iris_region *a = (const iris_region *)span, *b = model;
    return span->start != span->end &&
           ((a->is_protected && !b->read_only) || (b->is_protected && !a->read_only));
}

/* A block counts as being in any region that holds it, so a writable one would let writes in. */
static iris_status check_protection(iris_own_memory *memory, const iris_region *model)
{
    memory->had_protected_region |= model->is_protected;
    if (!memory->had_protected_region)
        return IRIS_OK;
    const iris_region *other = (const iris_region *)iris_intervals_find(
        memory->regions.spans, model->span.end - 1, model->span.start + 1, undoes_protection,
        (void *)model);
    if (!other)
        return IRIS_OK;
    return iris_fail(
        IRIS_ERR_ARGUMENT, "the range overlaps the %s region of %s at %p; deregister that first",
        other->read_only ? "read-only" : "writable", IRIS_SIZE(other->span.end - other->span.start),
        (void *)(uintptr_t)other->span.start);
}

static iris_status fail_name_taken(const char *name)
{
    return iris_fail(IRIS_ERR_ARGUMENT, "another region is named '%s'; deregister it first",
                     name ? name : "");
}

static iris_status add_region(iris_agent *agent, const iris_region *model, iris_backing **backing,
                              iris_deregistration **replaced)
{
    const iris_interval *span = &model->span;
    if (span->start != span->end) {
        retire_replaced(agent, model, replaced);
        IRIS_TRY(check_protection(&agent->memory, model));
    }
    iris_region *twin =
        iris_regions_by_key(&agent->memory.regions, model->name, span->start, span->end);
    if (!twin)
        return insert(&agent->memory, model, backing);
    if (twin->span.start != span->start || twin->span.end != span->end)
        return fail_name_taken(model->name);
    if (model->name && model->label && strcmp(model->label, twin->label ? twin->label : "") != 0)
        return iris_fail(IRIS_ERR_ARGUMENT,
                         "'%s' is registered as '%.200s', not as '%.200s'; deregister it first",
                         model->name, twin->label ? twin->label : "", model->label);
    twin->registrations++;
    return IRIS_OK;
}

static iris_status classify(iris_agent *agent, const void *address, size_t bytes,
                            iris_region *model, iris_backing **backing)
{
    IRIS_NEED(address);
    IRIS_TRY(iris_backing_locate(&agent->gpus, address, bytes, backing));
    if (!*backing) {
        iris_memory_facts facts;
        IRIS_TRY(iris_probe_memory(address, bytes, &facts));
        model->read_only = facts.read_only;
        model->is_file = facts.is_file && iris_kernel_can_copy(address);
        if (facts.is_file && !model->is_file)
            iris_agent_log(agent, IRIS_LOG_WARN,
                           "process_vm_readv cannot copy the file that is mapped at %p, so this "
                           "process gets SIGBUS if that file shrinks or its disk is full",
                           address);
        return IRIS_OK;
    }
    const iris_allocation *first = (*backing)->chunks;
    if ((model->gpu = first->device) < 0)
        return IRIS_OK;
    model->kind = first->in_host_memory                ? IRIS_MEMORY_VMM_HOST
                  : first->sharing == IRIS_SHARING_VMM ? IRIS_MEMORY_VMM_DEVICE
                                                       : IRIS_MEMORY_DEVICE;
    return iris_gpus_open(&agent->gpus, model->gpu, &(iris_driver *){NULL});
}

static iris_status check_range(const iris_agent *agent, uintptr_t address, size_t bytes,
                               const char *name)
{
    IRIS_NEED(agent);
    if (name)
        IRIS_TRY(iris_check_name(name));
    if (bytes > UINTPTR_MAX - address)
        return iris_fail(IRIS_ERR_ARGUMENT, "%s at %p run past the end of the address space",
                         IRIS_SIZE(bytes), (void *)address);
    return IRIS_OK;
}

iris_status iris_register(iris_agent *agent, const void *address, size_t bytes, const char *name,
                          const char *label, bool is_protected)
{
    IRIS_TRY(check_range(agent, (uintptr_t)address, bytes, name));
    if (label && strnlen(label, IRIS_LABEL_BYTES) == IRIS_LABEL_BYTES)
        return iris_fail(IRIS_ERR_ARGUMENT, "the label '%.40s...' has more than %d bytes", label,
                         IRIS_LABEL_BYTES - 1);
    iris_region model = {.span = {(uintptr_t)address, (uintptr_t)address + bytes},
                         .gpu = -1,
                         .kind = IRIS_MEMORY_HOST,
                         .name = name,
                         .label = label && label[0] ? label : NULL,
                         .is_protected = is_protected};
    iris_backing *backing = NULL;
    iris_deregistration *replaced = NULL;
    iris_status status = bytes ? classify(agent, address, bytes, &model, &backing) : IRIS_OK;
    model.read_only |= is_protected;
    if (status == IRIS_OK) {
        pthread_rwlock_wrlock(&agent->tables);
        status = add_region(agent, &model, &backing, &replaced);
        pthread_rwlock_unlock(&agent->tables);
    }
    free(backing);
    /* That memory is gone already, so there is nothing to wait for. */
    for (iris_deregistration *pending = replaced, *next; pending; pending = next) {
        next = pending->next;
        if (pending->revocation.revokes)
            iris_exports_revoke(agent, pending->revocation.backing);
        free_deregistration(pending);
    }
    return status;
}

/* The ranges take turns, so that a stale address gives an error and not the next file's bytes. */
static uint64_t next_file_address(iris_own_memory *memory)
{
    for (;;) {
        const uint64_t range = memory->file_ranges_taken++ % FILE_RANGES;
        const uint64_t address = FIRST_FILE_ADDRESS + range * FILE_RANGE_BYTES;
        if (!iris_regions_cover(&memory->regions, address, 0, NULL))
            return address;
    }
}

iris_status iris_register_at_new_address(iris_agent *agent, iris_region *model, size_t bytes)
{
    iris_own_memory *memory = &agent->memory;
    pthread_rwlock_wrlock(&agent->tables);
    iris_status status = make_slot_vacant(memory);
    if (status == IRIS_OK) {
        model->span.start = next_file_address(memory);
        model->span.end = model->span.start + bytes;
        status =
            iris_regions_by_key(&memory->regions, model->name, model->span.start, model->span.end)
                ? fail_name_taken(model->name)
                : insert(memory, model, &(iris_backing *){NULL});
    }
    pthread_rwlock_unlock(&agent->tables);
    return status;
}

iris_status iris_agent_register(iris_agent *agent, const void *address, size_t bytes,
                                const char *name)
{
    return iris_agent_report(agent, __func__,
                             iris_register(agent, address, bytes, name, NULL, false));
}

iris_status iris_agent_register_read_only(iris_agent *agent, const void *address, size_t bytes,
                                          const char *name)
{
    return iris_agent_report(agent, __func__,
                             iris_register(agent, address, bytes, name, NULL, true));
}

iris_status iris_agent_register_labeled(iris_agent *agent, const void *address, size_t bytes,
                                        const char *name, const char *label, int read_only)
{
    return iris_agent_report(agent, __func__,
                             iris_register(agent, address, bytes, name, label, read_only));
}

static iris_status drop_registration(iris_own_memory *memory, uint64_t start, size_t bytes,
                                     const char *name, iris_deregistration **list)
{
    iris_region *region = iris_regions_by_key(&memory->regions, name, start, start + bytes);
    resume_deregistrations(memory, start, start, list);
    if (region && region->span.start == start && region->span.end == start + bytes) {
        if (--region->registrations == 0)
            retire(memory, region, list);
        return IRIS_OK;
    }
    if (*list)
        return IRIS_OK;
    return iris_fail(IRIS_ERR_NOT_FOUND,
                     "%s at %p are not registered %s%s%s; pass what iris_agent_register was given",
                     IRIS_SIZE(bytes), (void *)(uintptr_t)start, name ? "as '" : "without a name",
                     name ? name : "", name ? "'" : "");
}

static iris_status deregister(iris_agent *agent, uintptr_t address, size_t bytes, const char *name)
{
    iris_deregistration *list = NULL;
    IRIS_TRY(check_range(agent, address, bytes, name));
    pthread_rwlock_wrlock(&agent->tables);
    const iris_status status = drop_registration(&agent->memory, address, bytes, name, &list);
    pthread_rwlock_unlock(&agent->tables);
    IRIS_TRY(complete_deregistrations(agent, list));
    return status;
}

iris_status iris_agent_deregister(iris_agent *agent, const void *address, size_t bytes,
                                  const char *name)
{
    return iris_agent_report(
        agent, __func__, iris_advise_repeating(deregister(agent, (uintptr_t)address, bytes, name)));
}

static bool starts_from(iris_interval *span, void *start)
{
    return span->start >= *(const uint64_t *)start;
}

iris_status iris_deregister_within(iris_agent *agent, uint64_t start, uint64_t last)
{
    iris_own_memory *memory = &agent->memory;
    iris_deregistration *list = NULL;
    pthread_rwlock_wrlock(&agent->tables);
    resume_deregistrations(memory, start, last, &list);
    for (iris_interval *span;
         (span = iris_intervals_find(memory->regions.spans, last, start, starts_from, &start));)
        retire(memory, (iris_region *)span, &list);
    pthread_rwlock_unlock(&agent->tables);
    for (iris_deregistration *pending = list; pending; pending = pending->next)
        pending->revocation.orphans_pages = iris_is_own_block(agent, pending->shared_base);
    return complete_deregistrations(agent, list);
}
