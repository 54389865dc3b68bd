#include "agent/transport/lease.h"

#include "lib/wait.h"

#define FIRST_LEASE 1.0
#define CLOCK_DRIFT 2e-4 /* more than two quartz clocks differ by */

static double lead_at(const iris_channel *channel, double time)
{
    return channel->clock_lead - CLOCK_DRIFT * (time - channel->clock_read_at);
}

static bool carries_clock(const iris_message *message)
{
    return message->type == IRIS_MESSAGE_WELCOME || message->type == IRIS_MESSAGE_REPLY;
}

void iris_lease_write_clock(iris_message *message)
{
    if (carries_clock(message))
        message->time = iris_now();
}

void iris_lease_read_clock(iris_channel *channel, const iris_message *message)
{
    if (!carries_clock(message))
        return;
    const double now = iris_now(), lead = message->time - now;
    if (channel->clock_read_at != 0 && lead < lead_at(channel, now))
        return;
    channel->clock_lead = lead;
    channel->clock_read_at = now;
}

static double lease_after(const iris_channel *channel, int renewals)
{
    const double lease = renewals < 30 ? FIRST_LEASE * (1 << renewals) : channel->longest_lease;
    return lease < channel->longest_lease ? lease : channel->longest_lease;
}

void iris_lease_stamp(iris_channel *channel, iris_message *request, iris_fencing *fencing)
{
    double expiry;
    fencing->ticket = request->ticket;
    if (request->type == IRIS_MESSAGE_NOTIFY) {
        /* One that was sent again could come after a later one, so it gets all the time. */
        expiry = fencing->notification_expires_at = iris_now() + channel->longest_lease;
    } else if (request->type == IRIS_MESSAGE_WRITE || request->flags & IRIS_FLAG_DIRECT) {
        /* The last quarter is for a GPU copy to end in, since nothing can stop one. */
        const double lease = lease_after(channel, fencing->renewals);
        expiry = (fencing->writes_expire_at = iris_now() + lease) - lease / 4;
    } else {
        return;
    }
    request->time = expiry + lead_at(channel, expiry);
}

/* A peer that seems dead may only be cut off, with writes still to do. */
bool iris_lease_is_fenced(iris_channel *channel, const iris_fencing *fencing, double now)
{
    const enum iris_close_reason reason = channel->ops->close_reason(channel, false);
    return (reason && reason != IRIS_CLOSED_DIED) ||
           (now >= fencing->writes_expire_at &&
            (!fencing->has_timed_out || now >= fencing->notification_expires_at));
}

bool iris_lease_renew(iris_channel *channel, iris_fencing *fencing)
{
    const bool grows = lease_after(channel, fencing->renewals) < channel->longest_lease;
    fencing->renewals += grows;
    return grows;
}

bool iris_lease_needs_round_trip(iris_channel *channel, double now)
{
    return CLOCK_DRIFT * (now - channel->clock_read_at) > lease_after(channel, 0) / 16;
}
