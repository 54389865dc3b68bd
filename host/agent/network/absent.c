/* In a build without UCX no uplink starts, so nothing reaches the calls after the first. */
#include "host/agent/uplink.h"
#include "lib/network/network.h"

iris_status iris_uplink_start(iris_agent *agent, const char *network)
{
    (void)agent, (void)network;
    return iris_fail_without_ucx();
}

void iris_uplink_end(iris_agent *agent)
{
    (void)agent;
}

iris_bytes iris_uplink_address(const iris_agent *agent)
{
    (void)agent;
    return (iris_bytes){0};
}

iris_status iris_uplink_connect(iris_peer *peer, const iris_metadata *metadata)
{
    (void)peer, (void)metadata;
    return iris_fail_without_ucx();
}

void iris_uplink_receive(iris_agent *agent, iris_turn *round)
{
    (void)agent, (void)round;
}

void iris_uplink_send(iris_agent *agent, iris_turn *round)
{
    (void)agent, (void)round;
}

int iris_uplink_descriptor(const iris_agent *agent)
{
    (void)agent;
    return -1;
}
