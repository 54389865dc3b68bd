/* Learning how a transfer went. */
#include "agent/initiator/caller_progress.h"
#include "lib/options.h"

#include <errno.h>
#include <sys/eventfd.h>

static iris_status outcome_of(iris_transfer *transfer)
{
    const iris_status result = transfer->result;
    if (result == IRIS_OK || result == IRIS_PENDING)
        return result;
    iris_peer_lock(transfer->peer);
    const iris_status status = iris_transfer_outcome(transfer, false);
    pthread_mutex_unlock(&transfer->peer->lock);
    return status;
}

static iris_status wait_for(iris_transfer *transfer, double timeout)
{
    double deadline;
    IRIS_NEED(transfer);
    if (timeout == 0) {
        iris_caller_poll(transfer);
    } else {
        IRIS_TRY(iris_deadline_after(timeout, &deadline));
        iris_caller_await(transfer, deadline);
    }
    return outcome_of(transfer);
}

iris_status iris_transfer_test(iris_transfer *transfer)
{
    return iris_transfer_report(transfer, __func__, wait_for(transfer, 0));
}

iris_status iris_transfer_wait(iris_transfer *transfer, double timeout)
{
    return iris_transfer_report(transfer, __func__, wait_for(transfer, timeout));
}

static iris_status test_request(iris_transfer *batch, size_t index)
{
    IRIS_NEED(batch);
    if (index >= batch->request_count)
        return iris_fail(IRIS_ERR_ARGUMENT, "there is no request %zu in a batch of %zu", index,
                         batch->request_count);
    iris_caller_poll(batch);
    iris_peer_lock(batch->peer);
    iris_status status = iris_status_restore(&batch->requests[index]);
    if (status == IRIS_OK)
        status = iris_transfer_outcome(batch, true);
    pthread_mutex_unlock(&batch->peer->lock);
    return status;
}

iris_status iris_transfer_test_request(iris_transfer *batch, size_t index)
{
    return iris_transfer_report(batch, __func__, test_request(batch, index));
}

static iris_status get_fd(iris_transfer *transfer, int *fd)
{
    IRIS_NEED(transfer);
    IRIS_NEED(fd);
    iris_reserve_standard_fds();
    iris_peer_lock(transfer->peer);
    const bool has_ended = transfer->post.posted_at != 0 && transfer->result != IRIS_PENDING;
    if (transfer->fd < 0)
        transfer->fd = eventfd(has_ended, EFD_CLOEXEC | EFD_NONBLOCK);
    const int own = transfer->fd, code = errno;
    pthread_mutex_unlock(&transfer->peer->lock);
    if (own < 0)
        return iris_fail_errno(code, "creating the transfer's descriptor");
    *fd = own;
    return IRIS_OK;
}

iris_status iris_transfer_get_fd(iris_transfer *transfer, int *fd)
{
    return iris_transfer_report(transfer, __func__, get_fd(transfer, fd));
}

static iris_status get_info(iris_transfer *transfer, iris_transfer_info *info)
{
    IRIS_NEED(transfer);
    IRIS_NEED(info);
    iris_peer_lock(transfer->peer);
    const iris_post *last = &transfer->post;
    iris_transfer_info known = {.bytes = transfer->bytes,
                                .blocks = transfer->block_count,
                                .pieces = transfer->piece_count,
                                .paths = last->paths,
                                .fell_back = last->fell_back,
                                .gpu_calls = last->gpu_calls,
                                .posted_at = last->posted_at,
                                .post_seconds = last->post_seconds,
                                .seconds = last->seconds,
                                .direct_bytes = last->direct_bytes};
    memcpy(known.transport, transfer->peer->transport, sizeof known.transport);
    pthread_mutex_unlock(&transfer->peer->lock);
    return iris_info_copy(info, "IRIS_TRANSFER_INFO_INIT", &known, sizeof known);
}

iris_status iris_transfer_get_info(iris_transfer *transfer, iris_transfer_info *info)
{
    return iris_transfer_report(transfer, __func__, get_info(transfer, info));
}
