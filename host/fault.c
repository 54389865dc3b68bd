/* Puts what kernels report into words. */
#include "host/collective/collective.h"
#include "host/fused/moe.h"
#include "lib/sanitizer.h"

#include <inttypes.h>

static iris_status explain_argument(const iris_context *ctx, const iris_fault_ *fault)
{
    const uint64_t address = (uintptr_t)ctx->shared->heap.base + fault->offset;
    iris_error_append("was given ");
    switch (fault->kind) {
    case IRIS_FAULT_PEER_:
        if (fault->peer >= 0 && fault->peer < ctx->size)
            iris_error_append("peer %d, which is not mapped, as ranks on other hosts are not; "
                              "reach it with the C API's atomics, puts, gets and signals",
                              fault->peer);
        else
            iris_error_append("peer %d, but the ranks are 0 to %d", fault->peer, ctx->size - 1);
        break;
    case IRIS_FAULT_RANGE_:
        if (fault->wanted)
            iris_error_append("%s at ", IRIS_SIZE(fault->wanted));
        iris_error_append("%#" PRIx64 ", outside the heap of %s at %p", address,
                          IRIS_SIZE(ctx->shared->heap.size), (void *)ctx->shared->heap.base);
        break;
    case IRIS_FAULT_BLOCK_:
        if (fault->seen)
            iris_error_append("%s at heap offset %" PRIu64 ", but its block ends after %s",
                              IRIS_SIZE(fault->wanted), fault->offset, IRIS_SIZE(fault->seen));
        else
            iris_error_append("heap offset %" PRIu64
                              ", which is past the end of a block or in a freed one",
                              fault->offset);
        break;
    case IRIS_FAULT_ALIGNMENT_:
        iris_error_append("%#" PRIx64 " (heap offset %" PRIu64 "), which is not aligned to %s",
                          address, fault->offset, IRIS_SIZE(fault->wanted));
        break;
    default:
        iris_error_append("%#x, which is not an %s", fault->detail,
                          fault->kind == IRIS_FAULT_GROUP_ ? "iris_group"
                          : fault->kind == IRIS_FAULT_CMP_ ? "iris_cmp"
                                                           : "iris_signal_op");
    }
    return IRIS_ERR_ARGUMENT;
}

static void name_gone_ranks(const iris_context *ctx)
{
    for (int rank = 0; rank < ctx->size; rank++) {
        const int presence = iris_comm_presence(&ctx->comm, rank);
        if (presence != IRIS_PRESENT)
            iris_error_append("; rank %d has %s", rank, iris_presence_text(presence));
    }
}

static bool is_about_messages(const iris_context *ctx, const iris_fault_ *fault)
{
    return fault->offset == iris_offset_of(ctx, ctx->messages.plan.state);
}

static void describe_side(uint64_t side)
{
    iris_error_append("%s %s", side & 1 ? "send" : "receive", IRIS_SIZE(side >> 8));
    iris_describe_element((int)(side / 2 % IRIS_ELEMENT_CODES));
}

static void describe_message(const iris_context *ctx, const iris_fault_ *fault, const char *verb)
{
    const int tag = (int)fault->detail;
    iris_error_set("rank %d %s to ", ctx->rank, verb);
    describe_side(fault->wanted);
    iris_error_append(" %s ", fault->wanted & 1 ? "to" : "from");
    if (fault->peer < 0)
        iris_error_append("any rank");
    else
        iris_error_append("rank %d", fault->peer);
    if (tag >= 0)
        iris_error_append(" with tag %d", tag);
    else
        iris_error_append(tag == IRIS_ANY_TAG ? " with any tag" : " in an uneven collective");
}

static iris_status explain_message(const iris_context *ctx, const iris_fault_ *fault)
{
    describe_message(ctx, fault, fault->kind == IRIS_FAULT_MESSAGE_ ? "meant" : "gave up waiting");
    if (fault->kind == IRIS_FAULT_MESSAGE_ && fault->seen == IRIS_CROWDED_OUT) {
        iris_error_append(
            ", but %u other messages are unclaimed, which is the most; receive some of them first",
            ctx->messages.plan.capacity);
        return IRIS_ERR_MEMORY;
    }
    if (fault->kind == IRIS_FAULT_MESSAGE_) {
        iris_error_append(", but that rank meant to ");
        describe_side(fault->seen);
        return IRIS_ERR_MISMATCH;
    }
    if (fault->kind == IRIS_FAULT_ABANDONED_) {
        name_gone_ranks(ctx);
        return IRIS_ERR_PEER;
    }
    iris_error_append("; check that the matching call is made, or raise IRIS_TIMEOUT from %g s",
                      ctx->settings.timeout);
    return IRIS_ERR_TIMEOUT;
}

static iris_status explain_counts(const iris_context *ctx, const iris_fault_ *fault)
{
    iris_error_set("the ranks' counts for %s do not fit each other",
                   iris_call_name(IRIS_OPCODE_STREAM + fault->detail));
    if (fault->peer >= 0)
        iris_error_append(": rank %d expects %s from rank %d, which sends it %s", ctx->rank,
                          IRIS_SIZE(fault->wanted), fault->peer, IRIS_SIZE(fault->seen));
    return IRIS_ERR_MISMATCH;
}

static iris_status explain_routing(const iris_fault_ *fault)
{
    iris_error_set("a %s failed: ", fault->detail % 2 == IRIS_DISPATCH ? "dispatch" : "combine");
    switch (fault->detail / 2) {
    case IRIS_MOE_BAD_ID:
        iris_error_append("token %u of rank %d has the expert id %" PRId64
                          "; expected 0 to %u, or -1 for none",
                          (uint32_t)fault->wanted, fault->peer, (int64_t)fault->seen,
                          (uint32_t)(fault->wanted >> 32) - 1);
        return IRIS_ERR_ARGUMENT;
    case IRIS_MOE_BAD_HANDLE:
        iris_error_append("the handle of rank %d is not from a dispatch of these experts that "
                          "succeeded, with that number of tokens",
                          fault->peer);
        return IRIS_ERR_ARGUMENT;
    case IRIS_MOE_OTHER_HANDLE:
        iris_error_append("the handle of rank %d is from another dispatch than some other rank's",
                          fault->peer);
        return IRIS_ERR_MISMATCH;
    case IRIS_MOE_OTHER_FORM:
        iris_error_append("only one of rank %d and this rank sent FP8", fault->peer);
        return IRIS_ERR_MISMATCH;
    default:
        iris_describe_collective(fault->peer, IRIS_REFUSAL);
        return IRIS_ERR_MISMATCH;
    }
}

static iris_status explain_wait(const iris_context *ctx, const iris_fault_ *fault)
{
    static const char *const comparisons[] = {"==", "!=", ">", ">=", "<", "<="};
    const bool in_barrier =
        fault->offset - iris_offset_of(ctx, ctx->device.control_) < sizeof(iris_control_);
    iris_error_append("on rank %d gave up waiting for ", ctx->rank);
    if (fault->peer < 0)
        iris_error_append("the signal at %#" PRIx64 " (heap offset %" PRIu64 ")",
                          (uintptr_t)ctx->shared->heap.base + fault->offset, fault->offset);
    else
        iris_error_append("rank %d in %s", fault->peer,
                          in_barrier ? "iris_sync_ranks" : "a collective");
    if (fault->peer < 0)
        iris_error_append(" to be %s %" PRIu64 "; it last saw %" PRIu64,
                          comparisons[(fault->detail - IRIS_CMP_EQ) % 6], fault->wanted,
                          fault->seen);
    else if (iris_spans_domains(ctx))
        iris_error_append(", or for a rank that it waits for in turn");
    if (fault->kind == IRIS_FAULT_ABANDONED_) {
        name_gone_ranks(ctx);
        return IRIS_ERR_PEER;
    }
    iris_error_append("; check that %s, or raise IRIS_TIMEOUT from %g s",
                      fault->peer < 0 ? "some rank sends that signal" : "every rank makes the call",
                      ctx->settings.timeout);
    return IRIS_ERR_TIMEOUT;
}

static iris_status explain_mismatch(const iris_context *ctx, const iris_fault_ *fault)
{
    iris_error_set("%s", "");
    iris_describe_collective(ctx->rank, fault->wanted);
    iris_error_append(", but ");
    iris_describe_collective(fault->peer, fault->seen);
    return IRIS_ERR_MISMATCH;
}

static iris_status explain(const iris_context *ctx, const iris_fault_ *fault)
{
    if (fault->line)
        iris_error_set("%.*s at %.*s:%d ", (int)sizeof fault->call, fault->call,
                       (int)sizeof fault->file, fault->file, fault->line);
    else
        iris_error_set("a kernel ");
    switch (fault->kind) {
    case IRIS_FAULT_TIMEOUT_:
    case IRIS_FAULT_ABANDONED_:
        return is_about_messages(ctx, fault) ? explain_message(ctx, fault)
                                             : explain_wait(ctx, fault);
    case IRIS_FAULT_MESSAGE_:
        return explain_message(ctx, fault);
    case IRIS_FAULT_ROUTING_:
        return explain_routing(fault);
    case IRIS_FAULT_COUNTS_:
        return explain_counts(ctx, fault);
    case IRIS_FAULT_MISMATCH_:
        return explain_mismatch(ctx, fault);
    case IRIS_FAULT_BROKEN_:
        iris_error_set("an earlier %s gave up waiting, which leaves the ranks out of step for good",
                       is_about_messages(ctx, fault) ? "send or receive" : "barrier or collective");
        name_gone_ranks(ctx);
        return fault->detail == IRIS_ERR_PEER ? IRIS_ERR_PEER : IRIS_ERR_TIMEOUT;
    default:
        return explain_argument(ctx, fault);
    }
}

static bool has_fault(const iris_status_page_ *status_page, uint32_t *read)
{
    *read = __atomic_load_n(&status_page->faults_read, __ATOMIC_ACQUIRE);
    return __atomic_load_n(&status_page->faults_written, __ATOMIC_ACQUIRE) == *read + 1;
}

bool iris_has_fault_other_than_mismatch(const iris_context *ctx)
{
    uint32_t read;
    if (iris_transfer_has_failed(ctx) || iris_has_refusal(ctx))
        return true;
    if (!has_fault(ctx->status_page, &read))
        return false;
    const uint32_t kind = ctx->status_page->fault.kind;
    return kind != IRIS_FAULT_MISMATCH_ && kind != IRIS_FAULT_COUNTS_ &&
           kind != IRIS_FAULT_MESSAGE_ && kind != IRIS_FAULT_ROUTING_;
}

static iris_status read_kernel_fault(iris_context *ctx)
{
    iris_status_page_ *status_page = ctx->status_page;
    uint32_t read;
    if (!has_fault(status_page, &read))
        return IRIS_OK;
    iris_race_acquire(&status_page->faults_written);
    const iris_fault_ fault = status_page->fault;
    const bool stalled = __atomic_load_n(&status_page->stalled, __ATOMIC_RELAXED);
    __atomic_store_n(&status_page->stalled, 0, __ATOMIC_RELAXED);
    iris_race_release(&status_page->faults_read);
    /* Of several threads, one reports it. */
    if (!__atomic_compare_exchange_n(&status_page->faults_read, &read, read + 1, false,
                                     __ATOMIC_RELEASE, __ATOMIC_RELAXED))
        return IRIS_OK;
    const iris_status status = explain(ctx, &fault);
    if (!stalled || status == IRIS_ERR_TIMEOUT || status == IRIS_ERR_PEER)
        return status;
    iris_error_append("; after that, a wait reached its deadline");
    return IRIS_ERR_TIMEOUT;
}

static iris_status read_refusal(iris_context *ctx)
{
    const int peer =
        __atomic_exchange_n(&ctx->status_page->refused_peer, ctx->rank, __ATOMIC_RELAXED);
    const uint64_t address =
        __atomic_exchange_n(&ctx->status_page->refused_address, 0, __ATOMIC_RELAXED);
    iris_fault_ fault = {IRIS_FAULT_PEER_, .peer = peer};
    if (address) {
        fault.offset = ~address - (uintptr_t)ctx->shared->heap.base;
        fault.kind = fault.offset < ctx->shared->heap.size ? IRIS_FAULT_BLOCK_ : IRIS_FAULT_RANGE_;
    }
    return address || peer != ctx->rank ? explain(ctx, &fault) : IRIS_OK;
}

/* A refused access or a failed transfer is the cause of whatever a kernel then ran into. */
iris_status iris_read_fault(iris_context *ctx)
{
    iris_status status = read_kernel_fault(ctx);
    const iris_status refusal = read_refusal(ctx);
    if (refusal != IRIS_OK && status != IRIS_OK)
        iris_error_append("; the rank's kernels then failed in another way too");
    if (refusal != IRIS_OK && status != IRIS_ERR_TIMEOUT && status != IRIS_ERR_PEER)
        status = refusal;
    if (__atomic_load_n(&ctx->shared->pages->page.proxy_is_stuck, __ATOMIC_ACQUIRE))
        return iris_fail(
            IRIS_ERR_TIMEOUT,
            "the GPU took no data from the network for over %g s, so this rank reaches other "
            "hosts no more; a kernel that does not wait in a call of Iris has filled the GPU, or "
            "has held up the loading of another, which CUDA_MODULE_LOADING=EAGER avoids",
            ctx->settings.timeout);
    if (!iris_transfer_has_failed(ctx))
        return status;
    const iris_status cause = iris_proxy_failure(ctx->proxy, ctx->team.number, true);
    return cause != IRIS_OK ? cause : status;
}

iris_status iris_peek_at_fault(const iris_context *ctx)
{
    uint32_t read;
    if (iris_transfer_has_failed(ctx))
        IRIS_TRY(iris_proxy_failure(ctx->proxy, ctx->team.number, false));
    if (has_fault(ctx->status_page, &read)) {
        iris_race_acquire(&ctx->status_page->faults_written);
        const iris_fault_ fault = ctx->status_page->fault;
        return explain(ctx, &fault);
    }
    return iris_has_refusal(ctx) ? iris_fail(IRIS_ERR_ARGUMENT, "a kernel was refused an access")
                                 : IRIS_OK;
}
