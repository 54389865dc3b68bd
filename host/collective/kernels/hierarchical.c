/* The library's kernels for a context with several domains. A collective opens in two levels:
 * members tell their leader what they were called with, the leaders tell each other, and each gives
 * its members the outcome. A small call's data travels along; a large one's follows in steps. */
#define IRIS_NO_ARGS_COPY_
#define IRIS_MOST_THREADS_ IRIS_COLLECTIVE_GPU_THREADS

#include "../../fused/norm.inl"
#include "hierarchical_data.inl"

#define A_COLLECTIVE IRIS_SITE_("a collective")
/* In place of a signature: the domain's own members differ, and a dispute came along. */
#define DISPUTED IRIS_KINDS
/* Or its leader gave up waiting for the rank in the root's place, with the status as the size. */
#define GAVE_UP(status, missing) IRIS_SIGNATURE(DISPUTED, 0, missing, status)

IRIS_FUNCTION iris_outcome *outcome_in(thread_place me)
{
    return &((iris_hierarchical_shared *)(void *)me.shared)->outcome;
}

IRIS_FUNCTION int is_disputed(const iris_dispute *dispute)
{
    return dispute->signatures[0] != dispute->signatures[1];
}

IRIS_FUNCTION void compare(iris_dispute *dispute, uint64_t signature, int rank)
{
    if (is_disputed(dispute) || signature == dispute->signatures[0])
        return;
    dispute->signatures[1] = signature;
    dispute->ranks[1] = rank;
}

/* A rank whose earlier puts were lost must not let the others go on as if they had come. */
IRIS_FUNCTION void post_envelope(const span_args *args, thread_place me, int withdrawing)
{
    iris_envelope *box =
        (iris_envelope *)(void *)on_member(args, &args->state->envelopes[args->index], 0);
    const int sound = !withdrawing && iris_fifo_sync_(&args->call.dev);
    iris_store64_(&box->signature, sound ? args->call.signature & ~IRIS_SENSE_BIT : IRIS_REFUSAL,
                  IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
    iris_store64_(&box->call, me.shared->call, IRIS_RELEASE, IRIS_SCOPE_SYSTEM);
}

IRIS_FUNCTION int await_for_outcome(const span_args *args, iris_outcome *outcome,
                                    const uint64_t *word, iris_cmp cmp, uint64_t value, int rank)
{
    outcome->missing = rank;
    outcome->quitter = args->call.dev.rank;
    outcome->failure = iris_await_(&args->call.dev, A_COLLECTIVE, word, 1, cmp, value, NULL, rank);
    return outcome->failure == IRIS_OK;
}

IRIS_FUNCTION void hear_members(const span_args *args, thread_place me)
{
    iris_outcome *outcome = outcome_in(me);
    for (int index = 0; index < (int)size_of(args, args->domain); index++) {
        const iris_envelope *box = &args->state->envelopes[index];
        const int rank = member_of(args, args->domain, index);
        if (!await_for_outcome(args, outcome, &box->call, IRIS_CMP_GE, me.shared->call, rank))
            return;
        const uint64_t theirs = iris_load64_(&box->signature, IRIS_RELAXED, IRIS_SCOPE_SYSTEM);
        if (index == 0) {
            outcome->dispute.signatures[0] = outcome->dispute.signatures[1] = theirs;
            outcome->dispute.ranks[0] = outcome->dispute.ranks[1] = rank;
        }
        compare(&outcome->dispute, theirs, rank);
    }
    args->state->own_dispute = outcome->dispute;
}

IRIS_FUNCTION void hear_domains(const span_args *args, thread_place me)
{
    iris_outcome *outcome = outcome_in(me);
    const uint64_t parity = me.shared->call % 2;
    for (int domain = 0; domain < args->domain_count; domain++) {
        const iris_domain_flags *flags = &args->domains[domain];
        const int leader = member_of(args, domain, 0);
        if (domain == args->domain)
            continue;
        if (!await_for_outcome(args, outcome, &flags->signatures[parity],
                               IRIS_SENSE_OF(me.shared->call) ? IRIS_CMP_GE : IRIS_CMP_LT,
                               IRIS_SENSE_BIT, leader))
            return;
        const uint64_t theirs =
            iris_load64_(&flags->signatures[parity], IRIS_RELAXED, IRIS_SCOPE_SYSTEM) &
            ~IRIS_SENSE_BIT;
        if (IRIS_SIGNATURE_KIND(theirs) == DISPUTED && theirs != DISPUTED) {
            outcome->failure = (uint32_t)IRIS_SIGNATURE_BYTES(theirs);
            outcome->missing = IRIS_SIGNATURE_ROOT(theirs);
            outcome->quitter = leader;
            return;
        }
        for (int side = 0; side < 2; side++)
            compare(&outcome->dispute,
                    theirs == DISPUTED ? flags->disputes[parity].signatures[side] : theirs,
                    theirs == DISPUTED ? flags->disputes[parity].ranks[side] : leader);
    }
}

/* After a failure this withdraws the domain's offer, so that one that comes late fails too. */
IRIS_FUNCTION void tell_domains(const span_args *args, thread_place me, stage at)
{
    const iris_outcome *outcome = outcome_in(me);
    iris_domain_flags *flags = &args->domains[args->domain];
    const uint64_t parity = me.shared->call % 2;
    const int disputed = !outcome->failure && is_disputed(&outcome->dispute);
    const uint64_t word = outcome->failure ? GAVE_UP(outcome->failure, outcome->missing)
                          : disputed       ? DISPUTED
                                           : outcome->dispute.signatures[0];
    const int with_data = args->call.small && word == (args->call.signature & ~IRIS_SENSE_BIT) &&
                          args->call.piece_bytes != 0;
    const shipment dispute = {0, 0, disputed ? sizeof(iris_dispute) : 0};
    if (with_data) {
        reduce_members(args, me, at);
        keep_own_shipment(args, me, at.in, at);
    }
    ship(args, me,
         with_data  ? at.in
         : disputed ? (char *)&flags->disputes[parity]
                    : NULL,
         with_data ? at.out : (char *)&args->state->own_dispute, 0, dispute,
         &flags->signatures[parity], word | IRIS_SENSE_OF(me.shared->call));
    sync_block(me);
}

IRIS_FUNCTION void lead(const span_args *args, thread_place me, stage at)
{
    iris_outcome *outcome = outcome_in(me);
    if (me.lane == 0)
        hear_members(args, me);
    sync_block(me);
    IRIS_NO_UNROLL_
    for (int told = 0; told < 2; told++) {
        const int had_failed = outcome->failure != IRIS_OK;
        tell_domains(args, me, at);
        if (me.lane == 0 && !had_failed)
            hear_domains(args, me);
        sync_block(me);
        if (had_failed || !outcome->failure)
            break;
    }
    for (uint32_t index = me.lane; index < size_of(args, args->domain); index += me.lanes) {
        iris_outcome *theirs =
            (iris_outcome *)(void *)on_member(args, &args->state->outcome, (int)index);
        theirs->dispute = outcome->dispute;
        theirs->failure = outcome->failure;
        theirs->missing = outcome->missing;
        theirs->quitter = outcome->quitter;
        iris_store64_(&theirs->call, me.shared->call, IRIS_RELEASE, IRIS_SCOPE_SYSTEM);
    }
}

/* By one thread of each block. */
IRIS_FUNCTION uint32_t read_outcome(const span_args *args, thread_place me)
{
    const iris_device *dev = &args->call.dev;
    const iris_outcome *outcome = &args->state->outcome;
    const uint64_t own = args->call.signature & ~IRIS_SENSE_BIT;
    const int leader = member_of(args, args->domain, 0);
    const iris_status waited = iris_await_(dev, A_COLLECTIVE, &outcome->call, 1, IRIS_CMP_GE,
                                           me.shared->call, NULL, leader);
    if (waited != IRIS_OK) {
        post_envelope(args, me, 1);
        return finding_of(waited);
    }
    const int reports = me.block == 0 && kind_of(&args->call) != IRIS_KIND_REFUSED;
    if (outcome->failure && outcome->missing != dev->rank) {
        if (reports && outcome->quitter != dev->rank)
            iris_report_(
                dev, A_COLLECTIVE,
                outcome->failure == IRIS_ERR_PEER ? IRIS_FAULT_ABANDONED_ : IRIS_FAULT_TIMEOUT_,
                outcome, outcome->missing, IRIS_CMP_GE, me.shared->call, me.shared->call - 1);
        return finding_of((iris_status)outcome->failure);
    }
    const int side = outcome->dispute.signatures[0] == own;
    const uint64_t theirs = outcome->failure ? IRIS_REFUSAL : outcome->dispute.signatures[side];
    if (theirs == own && !outcome->failure)
        return 0;
    if (reports)
        iris_report_(dev, iris_site_at_("", "", 0), IRIS_FAULT_MISMATCH_, outcome,
                     outcome->failure ? outcome->quitter : outcome->dispute.ranks[side], 0, own,
                     theirs);
    return FOUND_MISMATCH;
}

/* Gives every thread what the first has found. */
IRIS_FUNCTION uint32_t from_first_thread(thread_place me, uint32_t found)
{
    sync_block(me);
    if (me.lane == 0)
        me.shared->failure = found;
    sync_block(me);
    return me.shared->failure;
}

IRIS_FUNCTION uint32_t open_call(const span_args *args, thread_place me, stage at)
{
    if (me.block == 0) {
        if (args->call.small)
            contribute(args, me, at);
        sync_block(me);
        if (me.lane == 0)
            post_envelope(args, me, 0);
        if (args->index == 0)
            lead(args, me, at);
    }
    return from_first_thread(me, me.lane == 0 ? read_outcome(args, me) : 0);
}

IRIS_FUNCTION uint32_t await_gateways(const span_args *args, thread_place me, uint64_t step)
{
    iris_status status = IRIS_OK;
    for (int domain = 0; me.lane == 0 && domain < args->domain_count && status == IRIS_OK; domain++)
        if (domain != args->domain)
            status =
                iris_await_(&args->call.dev, A_COLLECTIVE, &args->domains[domain].steps[me.block],
                            1, IRIS_CMP_GE, step, NULL, member_of(args, domain, args->index));
    return from_first_thread(me, finding_of(status));
}

/* Every gateway signals every other in each shot, with data or without. So none can be two steps
 * ahead, and overwrite a region that is still being read. */
IRIS_FUNCTION uint32_t cross(const span_args *args, thread_place me, stage at, uint64_t step)
{
    const iris_device *dev = &args->call.dev;
    const uint64_t slice = args->slice_bytes;
    const shipment as_planned = {0, 0, 0};
    char *first_stop = slice && reduces_on_the_way(args) ? at.slices : at.in;
    uint32_t found = 0;
    reduce_members(args, me, at);
    IRIS_NO_UNROLL_
    for (int shot = 0; shot < (slice ? 2 : 1) && !found; shot++) {
        if (shot && reduces_on_the_way(args))
            reduce_rows(me, at.in + (uint64_t)args->domain * slice, at.slices, slice,
                        (uint64_t)args->domain_count, slice, args->later_reducer);
        ship(args, me, shot ? at.in : first_stop, shot ? at.in : at.out, shot, as_planned,
             &args->domains[args->domain].steps[me.block], step + (uint64_t)shot);
        if (!shot)
            keep_own_shipment(args, me, first_stop, at);
        found = await_gateways(args, me, step + (uint64_t)shot);
    }
    if (args->sends_from_staging && !found && me.lane == 0)
        iris_await_requests_(
            dev, iris_load64_(&dev->root_control_->tickets, IRIS_RELAXED, IRIS_SCOPE_DEVICE));
    return found;
}

IRIS_KERNEL(iris_hierarchical_kernel, iris_hierarchical_args, args)
{
    const call_args *call = &args->call;
    const thread_place me = place_of_thread(call);
    /* These two only sum their checksums here. Their pieces follow as messages. */
    const int checks = me.block == 0 && me.lane == 0 &&
                       (kind_of(call) == IRIS_KIND_ALL_GATHER_UNEVEN ||
                        kind_of(call) == IRIS_KIND_ALL_TO_ALL_UNEVEN);
    if (checks)
        args->state->checksum = call->checksum;
    if (!begin_call(call, me)) {
        if (checks)
            args->state->checksum = 1;
        return;
    }
    uint64_t step = me.shared->step;
    stage at = stage_for(args, me, me.shared->call, 0);
    uint32_t found = open_call(args, me, at);
    IRIS_NO_UNROLL_
    for (uint64_t turn = 0; turn < args->steps && !found; turn++) {
        if (!call->small) {
            at = stage_for(args, me, turn,
                           (turn * me.blocks + me.block) * args->gateways * call->span_bytes);
            contribute(args, me, at);
            found = finish_step(call, me, ++step);
            if (!found && (uint32_t)args->index < args->gateways)
                found = cross(args, me, at, step);
            if (found || (found = finish_step(call, me, ++step)) != 0)
                break;
        }
        deliver(args, me, at);
    }
    if (call->norm.rows && !found)
        found = norm_rows(call, me);
    sync_block(me);
    if (checks && found)
        args->state->checksum = 1;
    else if (checks && args->state->checksum)
        iris_report_(&call->dev, iris_site_at_("", "", 0), IRIS_FAULT_COUNTS_, args->state, -1,
                     (uint32_t)kind_of(call), 0, 0);
    if (me.lane == 0)
        count_call(call, me, found, step);
}

/* A host's read, write or fill, at its place in a stream. */
IRIS_KERNEL(iris_work_kernel, iris_work_args, args)
{
    const uint64_t ticket = iris_take_slot_(&args->dev, &args->work);
    if (ticket != IRIS_NO_TICKET_)
        iris_fifo_push_(&args->dev, args->work.kind, ticket);
}
