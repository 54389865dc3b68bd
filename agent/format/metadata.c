/* The fields behind the regions are optional, and readers ignore those that they do not know. So a
 * later release can add there without a new version. */
#include "agent/format/metadata.h"

#include "agent/format/protocol.h"
#include "lib/backend.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define LEAST_REGION_BYTES 9

static const iris_document_type document = {"IRSM", 1, "agent metadata"};

void iris_put_agent_id(iris_writer *out, const iris_agent_id *id)
{
    iris_put_number(out, id->protocol);
    iris_put_text(out, id->name);
    for (int i = 0; i < 2; i++)
        iris_put_number(out, id->incarnation[i]);
    iris_put_text(out, id->identity.host_name);
    iris_put_text(out, id->identity.boot_id);
    iris_put_number(out, id->identity.network_namespace);
    for (int i = 0; i < 3; i++)
        iris_put_number(out, id->identity.process[i]);
    iris_put_text(out, id->backend);
}

void iris_take_agent_id(iris_reader *in, iris_agent_id *id)
{
    memset(id, 0, sizeof *id);
    id->protocol = iris_take_number(in, UINT64_MAX);
    iris_take_text(in, id->name, sizeof id->name);
    for (int i = 0; i < 2; i++)
        id->incarnation[i] = iris_take_number(in, UINT64_MAX);
    iris_take_text(in, id->identity.host_name, sizeof id->identity.host_name);
    iris_take_text(in, id->identity.boot_id, sizeof id->identity.boot_id);
    id->identity.network_namespace = iris_take_number(in, UINT64_MAX);
    for (int i = 0; i < 3; i++)
        id->identity.process[i] = iris_take_number(in, UINT64_MAX);
    iris_take_text(in, id->backend, sizeof id->backend);
    in->failed |= !id->name[0];
}

iris_status iris_check_protocol(const iris_agent_id *id)
{
    if (id->protocol == IRIS_PROTOCOL)
        return IRIS_OK;
    return iris_fail(IRIS_ERR_MISMATCH,
                     "'%s' speaks protocol %" PRIu64 " and Iris " IRIS_VERSION
                     " speaks %d; use one release on both",
                     id->name, id->protocol, IRIS_PROTOCOL);
}

static void put_region(iris_writer *out, const iris_region *region)
{
    iris_put_number(out, region->slot);
    iris_put_number(out, region->generation);
    iris_put_number(out, region->span.start);
    iris_put_number(out, region->span.end - region->span.start);
    iris_put_number(out, region->backing);
    iris_put_number(out, region->kind - IRIS_MEMORY_HOST);
    iris_put_number(out, (uint64_t)(region->gpu + 1));
    iris_put_number(out, region->read_only);
    iris_put_text(out, region->name);
}

iris_status iris_metadata_write(const iris_metadata *metadata, iris_format format, void **data,
                                size_t *bytes)
{
    iris_writer out = iris_document_begin(&document);
    iris_put_agent_id(&out, &metadata->id);
    iris_put_bytes(&out, metadata->network_address, metadata->network_address_bytes);
    iris_put_number(&out, metadata->partial);
    iris_put_number(&out, metadata->last_generation);
    iris_put_number(&out, metadata->count);
    for (size_t i = 0; i < metadata->count; i++)
        put_region(&out, metadata->regions[i]);
    iris_put_number(&out, metadata->id.born_at);
    for (size_t i = 0; i < metadata->count; i++)
        iris_put_number(&out, metadata->regions[i]->is_file);
    for (size_t i = 0; i < metadata->count; i++)
        iris_put_text(&out, metadata->regions[i]->label);
    return iris_document_end(&out, format, data, bytes);
}

static iris_status take_region(iris_reader *in, uint64_t last_generation, iris_region **out)
{
    char name[IRIS_NAME_BYTES];
    iris_region region = {.slot = (uint32_t)iris_take_number(in, IRIS_MAX_SLOTS - 1)};
    region.generation = iris_take_number(in, last_generation);
    region.span.start = iris_take_number(in, UINT64_MAX);
    region.span.end = region.span.start + iris_take_number(in, UINT64_MAX - region.span.start);
    region.backing = iris_take_number(in, UINT64_MAX);
    region.kind = (iris_memory_kind)(IRIS_MEMORY_HOST +
                                     iris_take_number(in, IRIS_MEMORY_VMM_HOST - IRIS_MEMORY_HOST));
    region.gpu = (int)iris_take_number(in, IRIS_MAX_DEVICES) - 1;
    region.read_only = iris_take_number(in, 1);
    iris_take_text(in, name, sizeof name);
    region.name = name[0] ? name : NULL;
    if (in->failed || region.slot == 0 || region.generation == 0)
        return iris_fail_malformed(&document);
    return (*out = iris_region_copy(&region)) ? IRIS_OK : iris_fail_no_memory();
}

static iris_status take_label(iris_reader *in, iris_region **region)
{
    char label[IRIS_LABEL_BYTES];
    iris_take_text(in, label, sizeof label);
    if (!label[0])
        return IRIS_OK;
    (*region)->label = label;
    iris_region *labeled = iris_region_copy(*region);
    (*region)->label = NULL;
    if (!labeled)
        return iris_fail_no_memory();
    free(*region);
    *region = labeled;
    return IRIS_OK;
}

static iris_status take_metadata(iris_reader *in, iris_metadata *out)
{
    iris_take_agent_id(in, &out->id);
    const iris_reader address = iris_take_bytes(in, IRIS_MAX_NETWORK_ADDRESS);
    out->partial = iris_take_number(in, 1);
    out->last_generation = iris_take_number(in, UINT64_MAX);
    const size_t count = iris_take_number(in, in->left / LEAST_REGION_BYTES);
    if (in->failed || count >= IRIS_MAX_SLOTS)
        return iris_fail_malformed(&document);
    if (address.left) {
        if (!(out->network_address = malloc(address.left)))
            return iris_fail_no_memory();
        memcpy(out->network_address, address.data, out->network_address_bytes = address.left);
    }
    if (!(out->regions = calloc(count + 1, sizeof(iris_region *))))
        return iris_fail_no_memory();
    for (; out->count < count; out->count++)
        IRIS_TRY(take_region(in, out->last_generation, &out->regions[out->count]));
    if (in->left)
        out->id.born_at = iris_take_number(in, UINT64_MAX);
    for (size_t i = 0; in->left && out->regions[i]; i++)
        out->regions[i]->is_file = iris_take_number(in, UINT64_MAX) & 1;
    for (size_t i = 0; in->left && out->regions[i]; i++)
        IRIS_TRY(take_label(in, &out->regions[i]));
    return in->failed ? iris_fail_malformed(&document) : IRIS_OK;
}

iris_status iris_metadata_read(const void *data, size_t bytes, iris_metadata *out)
{
    iris_reader body;
    void *decoded;
    *out = (iris_metadata){0};
    iris_status status = iris_document_open(&document, data, bytes, &body, &decoded);
    if (status == IRIS_OK)
        status = take_metadata(&body, out);
    free(decoded);
    return status;
}

void iris_metadata_free(iris_metadata *metadata)
{
    for (size_t i = 0; i < metadata->count; i++)
        free(metadata->regions[i]);
    free(metadata->regions);
    free(metadata->network_address);
}

static void forget(iris_regions *table, iris_region *region)
{
    iris_regions_remove(table, region);
    free(region);
}

static iris_status forget_unlisted(const iris_metadata *metadata, iris_regions *table)
{
    const uint32_t slots = table->slot_room;
    bool *listed = calloc((size_t)slots + 1, sizeof *listed);
    if (!listed)
        return iris_fail_no_memory();
    for (size_t i = 0; i < metadata->count; i++)
        if (metadata->regions[i]->slot < slots)
            listed[metadata->regions[i]->slot] = true;
    for (uint32_t slot = 0; slot < slots; slot++) {
        iris_region *known = table->slots[slot];
        if (known && !listed[slot] && known->generation <= metadata->last_generation)
            forget(table, known);
    }
    free(listed);
    return IRIS_OK;
}

/* Of two regions with one slot or one key, the earlier must have been deregistered. Returns whether
 * that is the known one, or there is none. */
static bool make_way(iris_regions *table, iris_region *known, const iris_region *region)
{
    if (known && known->generation >= region->generation)
        return false;
    if (known)
        forget(table, known);
    return true;
}

iris_status iris_metadata_merge(iris_metadata *metadata, iris_regions *table)
{
    const uint64_t complete_to = table->complete_to;
    if (!metadata->partial)
        IRIS_TRY(forget_unlisted(metadata, table));
    for (size_t i = 0; i < metadata->count; i++) {
        iris_region *region = metadata->regions[i];
        const iris_interval *span = &region->span;
        if (region->generation > complete_to &&
            make_way(table, iris_regions_at(table, region->slot), region) &&
            make_way(table, iris_regions_by_key(table, region->name, span->start, span->end),
                     region)) {
            IRIS_TRY(iris_regions_insert(table, region));
            metadata->regions[i] = NULL;
        }
    }
    if (!metadata->partial && metadata->last_generation > complete_to)
        table->complete_to = metadata->last_generation;
    return IRIS_OK;
}
