#include "agent/target/serve.h"

#include "agent/transport/gate.h"
#include "lib/copy/copy.h"

#include <inttypes.h>
#include <string.h>

/* The reply's value is the part that is refused. Holds the tables. */
static iris_status check_parts(const iris_regions *table, const iris_message *request,
                               iris_message *reply, bool *on_gpu, bool *has_file)
{
    const double now = iris_now();
    const iris_part *parts = iris_parts_of(request);
    for (reply->value = 0; reply->value < request->parts; reply->value++) {
        const iris_part *part = &parts[reply->value];
        iris_region *region = iris_regions_at(table, part->slot);
        if (!region || region->generation != part->generation)
            return iris_fail(IRIS_ERR_NOT_FOUND, "the peer has deregistered its memory");
        if (!iris_region_holds(region, part->address, part->bytes))
            return iris_fail(IRIS_ERR_NOT_FOUND, "%s at %#" PRIx64 " are outside the peer's region",
                             IRIS_SIZE(part->bytes), part->address);
        if (region->read_only && request->type == IRIS_MESSAGE_WRITE)
            return iris_fail(IRIS_ERR_ARGUMENT, "the peer's memory is read-only");
        IRIS_TRY(iris_region_check_mapped(region, now));
        *has_file |= region->is_file;
        *on_gpu |= region->gpu >= 0;
    }
    reply->value = 0;
    return IRIS_OK;
}

static iris_status copy_parts(iris_target_conn *conn, const iris_message *request, char *staged,
                              bool streaming, const iris_guard *guard)
{
    const bool is_write = request->type == IRIS_MESSAGE_WRITE;
    const iris_part *parts = iris_parts_of(request);
    if (!iris_guard_allows(guard))
        return iris_fail_too_late();
    iris_block_copy blocks[IRIS_MAX_PARTS];
    size_t count = 0;
    for (uint32_t i = 0; i < request->parts; staged += parts[i++].bytes) {
        const int gpu = conn->agent->memory.regions.slots[parts[i].slot]->gpu;
        char *own = (char *)(uintptr_t)parts[i].address;
        const iris_block_copy block = {is_write ? own : staged, is_write ? staged : own,
                                       parts[i].bytes};
        if (gpu < 0)
            blocks[count++] = block;
        else
            IRIS_TRY(iris_copy_engine_add(&conn->engine, gpu, block.to, block.from, block.bytes,
                                          is_write ? IRIS_FROM_HOST : IRIS_TO_HOST));
    }
    if (!iris_guarded_copy_blocks(blocks, count, !is_write, streaming, guard))
        return iris_guard_allows(guard) ? iris_fail_missing_page() : iris_fail_too_late();
    /* Setting a GPU's batch up can take a while. */
    return conn->engine.in_use && !iris_guard_allows(guard) ? iris_fail_too_late() : IRIS_OK;
}

iris_status iris_count_request(const iris_message *request, size_t *bytes)
{
    *bytes = 0;
    for (uint32_t i = 0; i < request->parts; i++)
        *bytes += iris_parts_of(request)[i].bytes;
    if (*bytes > IRIS_MAX_PAYLOAD ||
        request->payload_bytes != (request->type == IRIS_MESSAGE_WRITE ? *bytes : 0))
        return iris_fail(IRIS_ERR_MISMATCH, "the sizes in its request do not add up");
    return IRIS_OK;
}

void iris_serve_check(iris_target_conn *conn, const iris_message *request, iris_message *reply)
{
    const _Atomic uint64_t *generations = conn->agent->memory.generations;
    const iris_part *parts = iris_parts_of(request);
    iris_part *gone = (iris_part *)iris_payload_of(reply);
    for (uint32_t i = 0; i < request->parts; i++) {
        if (parts[i].slot < IRIS_MAX_SLOTS &&
            atomic_load(&generations[parts[i].slot]) == parts[i].generation)
            continue;
        *gone++ = parts[i];
        reply->payload_bytes += sizeof *gone;
    }
}

/* Leaves a batch to be started if there are parts on GPUs. Holds the tables. */
static iris_status begin_copy(iris_target_conn *conn, const iris_message *request, size_t bytes,
                              iris_message *reply)
{
    iris_channel *channel = conn->channel;
    const bool is_write = request->type == IRIS_MESSAGE_WRITE;
    iris_guard guard = {iris_gate_word(channel, request->ticket % IRIS_WINDOW), request->ticket,
                        request->time};
    bool on_gpu = false;
    IRIS_TRY(check_parts(&conn->agent->memory.regions, request, reply, &on_gpu, &guard.by_kernel));
    if (!is_write && !on_gpu && !guard.by_kernel &&
        iris_may_zero_copy(channel, request->parts, bytes)) {
        const iris_part *first = iris_parts_of(request);
        channel->ops->attach(channel, (iris_zero_copy){(const void *)(uintptr_t)first->address,
                                                       first->slot, first->generation});
        return IRIS_OK;
    }
    char *staged = iris_payload_of(is_write ? request : reply);
    if (on_gpu && !is_write) {
        IRIS_TRY(iris_copy_engine_stage(&conn->engine));
        staged = conn->engine.staged;
    }
    const bool streaming = is_write ? request->flags & IRIS_FLAG_STREAMING
                                    : !on_gpu && iris_channel_streams(channel, request, bytes);
    iris_access_begin(channel, iris_gate_word(channel, IRIS_WINDOW), !on_gpu);
    iris_race_look_away(true);
    const iris_status status = copy_parts(conn, request, staged, streaming, &guard);
    iris_race_look_away(false);
    conn->awaits_gpu = on_gpu && status == IRIS_OK;
    if (conn->awaits_gpu) {
        atomic_store(&conn->gpu_epoch, atomic_load(&conn->agent->memory.generations[0]));
    } else {
        iris_copy_engine_clear(&conn->engine);
        iris_access_end(channel);
    }
    return status;
}

iris_status iris_serve_settle(iris_target_conn *conn)
{
    const iris_status status = iris_copy_engine_test(&conn->engine);
    if (status != IRIS_PENDING) {
        iris_access_end(conn->channel);
        atomic_store(&conn->gpu_epoch, 0);
    }
    return status;
}

iris_status iris_serve_copy(iris_target_conn *conn, const iris_message *request,
                            iris_message *reply)
{
    const bool is_write = request->type == IRIS_MESSAGE_WRITE;
    iris_status status = IRIS_OK;
    size_t bytes;
    IRIS_TRY(iris_count_request(request, &bytes));
    if (!conn->awaits_gpu) {
        pthread_rwlock_rdlock(&conn->agent->tables);
        status = begin_copy(conn, request, bytes, reply);
        pthread_rwlock_unlock(&conn->agent->tables);
        if (conn->awaits_gpu)
            iris_copy_engine_run(&conn->engine);
    }
    if (conn->awaits_gpu) {
        if ((status = iris_serve_settle(conn)) == IRIS_PENDING)
            return status;
        conn->awaits_gpu = false;
        if (status == IRIS_OK && !is_write)
            memcpy(iris_payload_of(reply), conn->engine.staged, bytes);
    }
    reply->payload_bytes = is_write ? 0 : (uint32_t)bytes;
    if (status != IRIS_OK)
        iris_message_refuse(reply, status);
    return IRIS_OK;
}

static bool is_sound_direct(const iris_channel *channel, const iris_message *request)
{
    const size_t address_bytes = request->parts * sizeof(uint64_t);
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < request->parts; i++)
        bytes += iris_parts_of(request)[i].bytes;
    return channel->ops->start_move && request->parts && bytes <= IRIS_MOST_DIRECT_BYTES &&
           (request->type == IRIS_MESSAGE_WRITE || request->type == IRIS_MESSAGE_READ) &&
           request->payload_bytes > address_bytes &&
           request->payload_bytes - address_bytes <= IRIS_MOST_KEY_BYTES;
}

iris_status iris_serve_direct(iris_target_conn *conn, const iris_message *request,
                              iris_message *reply)
{
    iris_channel *channel = conn->channel;
    iris_status status = IRIS_OK;
    if (!conn->awaits_move) {
        if (!is_sound_direct(channel, request))
            return iris_fail_senseless();
        pthread_rwlock_rdlock(&conn->agent->tables);
        status = check_parts(&conn->agent->memory.regions, request, reply, &(bool){false},
                             &(bool){false});
        uint64_t refused_part = reply->value;
        if (status == IRIS_OK)
            status = channel->ops->start_move(channel, request, &refused_part);
        reply->value = refused_part;
        pthread_rwlock_unlock(&conn->agent->tables);
    }
    if (status == IRIS_OK)
        status = channel->ops->test_move(channel);
    if ((conn->awaits_move = status == IRIS_PENDING))
        return status;
    reply->flags = IRIS_FLAG_DIRECT | IRIS_FLAG_AT_ONCE;
    if (status != IRIS_OK)
        iris_message_refuse(reply, status);
    return IRIS_OK;
}
