/* Transfers between buffers, and what to expect of them. */
#include "buffer.h"

#include <stdio.h>

typedef struct errand {
    char peer[IRIS_NAME_BYTES];
    iris_direction direction;
    iris_descriptor local, remote;
    iris_status status;
    iris_transfer_info info;
} errand;

iris_descriptor part(const buffer *memory, size_t offset, size_t bytes)
{
    return (iris_descriptor){(uintptr_t)memory->at + offset, bytes};
}

iris_descriptor all_of(const buffer *memory)
{
    return part(memory, 0, memory->bytes);
}

span whole_span(iris_direction direction, buffer *local, buffer *remote)
{
    return (span){direction, local, 0, remote, 0, local->bytes};
}

void expect_moved(span moved)
{
    unsigned char *local = moved.local->expected + moved.local_offset,
                  *remote = moved.remote->expected + moved.remote_offset;
    if (moved.direction == IRIS_READ)
        memcpy(local, remote, moved.bytes);
    else
        memcpy(remote, local, moved.bytes);
}

static bool is_private(const buffer *local, const buffer *remote)
{
    return local->owner->pid != remote->owner->pid &&
           (remote->source == FROM_MALLOC || remote->source == FROM_WINDOW ||
            remote->source == DRIVER_UNSHAREABLE);
}

unsigned expected_path(const buffer *local, const buffer *remote)
{
    if (local->owner->is_abroad != remote->owner->is_abroad)
        return IRIS_PATH_NETWORK;
    if (over_network() && local->owner != remote->owner)
        return IRIS_PATH_NETWORK;
    if (is_private(local, remote))
        return IRIS_PATH_STAGED;
    return is_on_gpu(local) || is_on_gpu(remote) ? IRIS_PATH_GPU : IRIS_PATH_MAPPED;
}

iris_transfer *new_transfer(span wanted)
{
    const iris_descriptor local = part(wanted.local, wanted.local_offset, wanted.bytes),
                          remote = part(wanted.remote, wanted.remote_offset, wanted.bytes);
    iris_transfer *made;
    OK(iris_transfer_create(wanted.local->owner->agent, wanted.remote->owner->name,
                            wanted.direction, &local, 1, &remote, 1, &made));
    return made;
}

iris_transfer_info info_of(iris_transfer *transfer)
{
    iris_transfer_info info = IRIS_TRANSFER_INFO_INIT;
    OK(iris_transfer_get_info(transfer, &info));
    return info;
}

static iris_status try_post(iris_transfer *transfer, const char *notification)
{
    return iris_transfer_post(transfer, notification, notification ? strlen(notification) : 0);
}

void post(iris_transfer *transfer, const char *notification)
{
    OK(try_post(transfer, notification));
}

iris_status outcome_of(iris_transfer *transfer, const char *notification)
{
    const iris_status posted = try_post(transfer, notification);
    return posted == IRIS_OK ? iris_transfer_wait(transfer, PATIENCE) : posted;
}

static void run_errand(party *self, void *data)
{
    errand *job = data;
    iris_transfer *transfer;
    job->status = iris_transfer_create(self->agent, job->peer, job->direction, &job->local, 1,
                                       &job->remote, 1, &transfer);
    if (job->status != IRIS_OK)
        return;
    job->status = outcome_of(transfer, NULL);
    job->info = info_of(transfer);
    OK(iris_transfer_destroy(transfer));
}

iris_status try_move(span wanted)
{
    errand job = {.direction = wanted.direction,
                  .local = part(wanted.local, wanted.local_offset, wanted.bytes),
                  .remote = part(wanted.remote, wanted.remote_offset, wanted.bytes)};
    memcpy(job.peer, wanted.remote->owner->name, sizeof job.peer);
    ask(wanted.local->owner, run_errand, &job, sizeof job);
    if (job.status != IRIS_OK)
        return job.status;
    expect_moved(wanted);
    const unsigned path = wanted.bytes ? expected_path(wanted.local, wanted.remote) : 0;
    const bool falls_back = path == IRIS_PATH_STAGED && is_on_gpu(wanted.remote);
    if (job.info.paths != path || !job.info.fell_back == falls_back) {
        fprintf(stderr, "between origins %d and %d, the paths are %u, not %u; fell_back is %d\n",
                wanted.local->source, wanted.remote->source, job.info.paths, path,
                job.info.fell_back);
        fail_at(__FILE__, __LINE__, "the path is the expected one");
    }
    CHECK(job.info.bytes == wanted.bytes);
    return IRIS_OK;
}

void exchange(buffer *local, buffer *remote)
{
    const size_t half = (local->bytes < remote->bytes ? local->bytes : remote->bytes) / 2;
    refill(local);
    refill(remote);
    OK(try_move((span){IRIS_WRITE, local, 3, remote, half + 5, half - 16}));
    OK(try_move((span){IRIS_READ, local, half + 7, remote, 1, half - 16}));
    verify(local);
    verify(remote);
}

static void equip(pair *both, origin near, origin far, size_t bytes)
{
    both->near = new_buffer(both->initiator, near, bytes, "near");
    both->far = new_buffer(both->target, far, bytes, "far");
    introduce(both->initiator, both->target);
}

pair new_pair(origin near, origin far, size_t bytes)
{
    pair both = {.initiator = start(HERE, "initiator")};
    both.target = start(APART, "target");
    equip(&both, near, far, bytes);
    return both;
}

void on_every_path(void (*body)(const pair *), size_t bytes)
{
    static const origin on_cpu[2][2] = {{FROM_MALLOC, FROM_MALLOC}, {FROM_MALLOC, AGENT_HOST}},
                        on_gpu[2][2] = {{AGENT_DEVICE, FROM_MALLOC}, {AGENT_DEVICE, AGENT_DEVICE}};
    const origin(*ends)[2] = has_gpu() ? on_gpu : on_cpu;
    pair both = new_pair(ends[0][0], ends[0][1], bytes);
    body(&both);
    free_buffer(both.near);
    free_buffer(both.far);
    equip(&both, ends[1][0], ends[1][1], bytes);
    body(&both);
}
