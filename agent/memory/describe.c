#include "agent/memory/describe.h"

#include "agent/initiator/peer_table.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static iris_status mark_holders(const iris_regions *table, const iris_descriptor *only,
                                size_t count, bool *wanted)
{
    iris_region *region = NULL;
    for (size_t i = 0; i < count; i++) {
        if (iris_check_run(&only[i]) != IRIS_OK)
            return iris_fail(IRIS_ERR_ARGUMENT, "descriptor %zu: %s", i, iris_error_text());
        const uint64_t blocks = only[i].bytes && only[i].stride ? iris_block_count(&only[i]) : 1;
        for (uint64_t block = 0; block < blocks; block++) {
            const iris_status status =
                iris_regions_resolve(table, &only[i], block, &(uint64_t){0}, &region);
            if (status != IRIS_OK)
                return iris_fail(status, "descriptor %zu: %s", i, iris_error_text());
            if (!region && only[i].region)
                region = iris_regions_by_key(table, only[i].region, 0, 0);
            if (region)
                wanted[region->slot] = true;
        }
    }
    return IRIS_OK;
}

/* Holds the tables. */
static iris_status choose_regions(const iris_regions *table, const iris_descriptor *only,
                                  size_t count, iris_metadata *out)
{
    bool *wanted = calloc((size_t)table->slot_room + 1, sizeof *wanted);
    out->regions = calloc(table->count + 1, sizeof(iris_region *));
    iris_status status = wanted && out->regions ? IRIS_OK : iris_fail_no_memory();
    if (status == IRIS_OK && only)
        status = mark_holders(table, only, count, wanted);
    for (uint32_t slot = 0; status == IRIS_OK && slot < table->slot_room; slot++)
        if (table->slots[slot] && table->slots[slot]->kind != IRIS_MEMORY_FILE &&
            (!only || wanted[slot]))
            out->regions[out->count++] = table->slots[slot];
    free(wanted);
    return status;
}

iris_status iris_describe_agent(iris_agent *agent, const iris_descriptor *only, size_t count,
                                iris_format format, void **data, size_t *bytes)
{
    IRIS_NEED(agent);
    IRIS_NEED(data);
    IRIS_NEED(bytes);
    if (count)
        IRIS_NEED(only);
    iris_metadata metadata = {agent->id, (void *)agent->network_address.data,
                              agent->network_address.count, .partial = only != NULL};
    pthread_rwlock_rdlock(&agent->tables);
    metadata.last_generation = agent->memory.last_generation;
    iris_status status = choose_regions(&agent->memory.regions, only, count, &metadata);
    if (status == IRIS_OK)
        status = iris_metadata_write(&metadata, format, data, bytes);
    pthread_rwlock_unlock(&agent->tables);
    free(metadata.regions);
    return status;
}

iris_status iris_agent_get_metadata(iris_agent *agent, const iris_descriptor *only, size_t count,
                                    iris_format format, void **data, size_t *bytes)
{
    return iris_agent_report(agent, __func__,
                             iris_describe_agent(agent, only, count, format, data, bytes));
}

/* Runs `read` on a peer's table, or with a NULL name on the agent's own. */
static iris_status read_table(iris_agent *agent, const char *name,
                              iris_status (*read)(const iris_regions *, void *), void *user)
{
    iris_peer *peer = NULL;
    IRIS_NEED(agent);
    if (name)
        IRIS_TRY(iris_peer_find(agent, name, &peer));
    iris_status status = peer ? iris_peer_check(peer) : IRIS_OK;
    if (status == IRIS_OK) {
        pthread_rwlock_rdlock(&agent->tables);
        status = read(peer ? peer->regions : &agent->memory.regions, user);
        pthread_rwlock_unlock(&agent->tables);
    }
    /* A peer that has just ended has no regions, and that is the better explanation. */
    if (status == IRIS_ERR_NOT_FOUND && peer && peer->state >= IRIS_STATE_CLOSING)
        status = iris_peer_check(peer);
    iris_peer_unref(peer);
    return status;
}

static iris_region_info info_of(const iris_region *region, const char *name)
{
    return (iris_region_info){
        name,         region->span.start, region->span.end - region->span.start,
        region->kind, region->gpu,        region->read_only};
}

typedef struct listing {
    iris_region_info *regions;
    size_t count;
    char *names;
} listing;

static bool add_to_listing(iris_interval *span, void *user)
{
    const iris_region *region = (const iris_region *)span;
    listing *out = user;
    out->regions[out->count++] = info_of(region, region->name ? out->names : NULL);
    if (region->name)
        out->names = stpcpy(out->names, region->name) + 1;
    return false;
}

static iris_status list_table(const iris_regions *table, void *user)
{
    listing *out = user;
    size_t name_bytes = 1;
    for (uint32_t slot = 0; slot < table->slot_room; slot++)
        if (table->slots[slot] && table->slots[slot]->name)
            name_bytes += strlen(table->slots[slot]->name) + 1;
    if (!(out->regions = malloc(table->count * sizeof *out->regions + name_bytes)))
        return iris_fail_no_memory();
    out->names = (char *)(out->regions + table->count);
    iris_intervals_find(table->spans, UINT64_MAX, 0, add_to_listing, out);
    return IRIS_OK;
}

static iris_status list_regions(iris_agent *agent, const char *peer, iris_region_info **regions,
                                size_t *count)
{
    listing out = {0};
    IRIS_NEED(regions);
    IRIS_NEED(count);
    IRIS_TRY(read_table(agent, peer, list_table, &out));
    *regions = out.regions;
    *count = out.count;
    return IRIS_OK;
}

iris_status iris_agent_list_regions(iris_agent *agent, const char *peer, iris_region_info **regions,
                                    size_t *count)
{
    return iris_agent_report(agent, __func__, list_regions(agent, peer, regions, count));
}

static iris_status find_in_table(const iris_regions *table, void *user)
{
    iris_region_info *info = user;
    const iris_region *region = iris_regions_by_key(table, info->name, 0, 0);
    if (!region)
        return iris_fail(IRIS_ERR_NOT_FOUND, "no region is named '%.255s'", info->name);
    *info = info_of(region, info->name);
    return IRIS_OK;
}

static iris_status find_region(iris_agent *agent, const char *peer, const char *name,
                               iris_region_info *info)
{
    iris_region_info found = {.name = name};
    IRIS_NEED(name);
    IRIS_NEED(info);
    IRIS_TRY(read_table(agent, peer, find_in_table, &found));
    *info = found;
    return IRIS_OK;
}

iris_status iris_agent_find_region(iris_agent *agent, const char *peer, const char *name,
                                   iris_region_info *info)
{
    return iris_agent_report(agent, __func__, find_region(agent, peer, name, info));
}

typedef struct label_query {
    const iris_region_info *region;
    char *label;
} label_query;

static iris_status copy_label(const iris_regions *table, void *user)
{
    const label_query *query = user;
    const iris_region_info *key = query->region;
    const iris_region *region =
        iris_regions_by_key(table, key->name, key->address, key->address + key->bytes);
    if (!region && key->name)
        return iris_fail(IRIS_ERR_NOT_FOUND, "no region is named '%.255s'", key->name);
    if (!region)
        return iris_fail(IRIS_ERR_NOT_FOUND, "no region without a name has %s at %#" PRIx64,
                         IRIS_SIZE(key->bytes), key->address);
    snprintf(query->label, IRIS_LABEL_BYTES, "%s", region->label ? region->label : "");
    return IRIS_OK;
}

static iris_status get_label(iris_agent *agent, const char *peer, const iris_region_info *region,
                             char *label)
{
    IRIS_NEED(region);
    IRIS_NEED(label);
    return read_table(agent, peer, copy_label, &(label_query){region, label});
}

iris_status iris_agent_get_label(iris_agent *agent, const char *peer,
                                 const iris_region_info *region, char label[IRIS_LABEL_BYTES])
{
    return iris_agent_report(agent, __func__, get_label(agent, peer, region, label));
}
