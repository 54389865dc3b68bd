/* Stands in for interfaces, adapters, the firewall and control connections. Each of those stands at
 * once. */
#include "lib/ucx/worker.h"

#include <stdlib.h>

iris_status iris_network_find(const char *name, iris_network *out)
{
    (void)name;
    *out = (iris_network){.is_loopback = true};
    return IRIS_OK;
}

void iris_network_add_devices(iris_network *network, const iris_ports *ports)
{
    (void)network, (void)ports;
}

void iris_network_describe(const iris_own_ips *own, iris_ports *ports, const char *pci,
                           iris_host_facts *out)
{
    (void)own, (void)ports, (void)pci;
    *out = (iris_host_facts){0};
}

void iris_network_choose(const iris_own_ips *own, const iris_ports *ports,
                         const iris_host_facts *ranks, size_t count, iris_network *out)
{
    (void)own, (void)ports, (void)ranks, (void)count;
    *out = (iris_network){.is_loopback = true};
}

bool iris_list_has(const char *list, const char *name)
{
    (void)list, (void)name;
    return false;
}

iris_status iris_firewall_start(iris_firewall *firewall, iris_worker_maker *create, void *user)
{
    (void)firewall;
    return create(user, &(const void *){NULL}, &(size_t){0});
}

void iris_firewall_end(iris_firewall *firewall, bool are_ports_closed)
{
    (void)firewall, (void)are_ports_closed;
}

iris_status iris_controls_start(iris_contact *own, iris_firewall *firewall, int poller,
                                iris_controls **out)
{
    (void)firewall, (void)poller, (void)out;
    *own = (iris_contact){0};
    return IRIS_OK;
}

void iris_controls_end(iris_controls *controls)
{
    (void)controls;
}

bool iris_controls_progress(iris_controls *controls)
{
    (void)controls;
    return false;
}

iris_status iris_control_call(iris_controls *controls, const iris_contact *peer, iris_control **out)
{
    (void)controls, (void)peer;
    if (!(*out = malloc(sizeof **out)))
        return iris_fail_no_memory();
    **out = (iris_control){IRIS_CONTROL_OPEN, true};
    return IRIS_OK;
}

iris_control *iris_control_claim(iris_controls *controls, uint64_t peer_id)
{
    (void)controls, (void)peer_id;
    return NULL;
}

void iris_control_close(iris_controls *controls, iris_control *control)
{
    (void)controls;
    free(control);
}
