#include "lib/ucx/interface.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct in_addr *as_ipv4(const struct sockaddr *address)
{
    return &((const struct sockaddr_in *)(const void *)address)->sin_addr;
}

static const struct in6_addr *as_ipv6(const struct sockaddr *address)
{
    return &((const struct sockaddr_in6 *)(const void *)address)->sin6_addr;
}

static bool is_wildcard(const struct sockaddr *address)
{
    return address->sa_family == AF_INET ? as_ipv4(address)->s_addr == INADDR_ANY
                                         : IN6_IS_ADDR_UNSPECIFIED(as_ipv6(address));
}

static bool has_address(const struct ifaddrs *interface, const struct sockaddr *address)
{
    const struct sockaddr *own = interface->ifa_addr;
    if (!own || own->sa_family != address->sa_family)
        return false;
    if (own->sa_family == AF_INET6)
        return IN6_ARE_ADDR_EQUAL(as_ipv6(own), as_ipv6(address));
    /* Loopback answers for its whole network. */
    const in_addr_t mask =
        interface->ifa_flags & IFF_LOOPBACK ? as_ipv4(interface->ifa_netmask)->s_addr : ~0U;
    return ((as_ipv4(own)->s_addr ^ as_ipv4(address)->s_addr) & mask) == 0;
}

static void describe(const struct ifaddrs *interface, iris_network *out)
{
    out->is_loopback = interface->ifa_flags & IFF_LOOPBACK;
    /* An alias such as eth0:1 is its interface. */
    snprintf(out->interfaces, IF_NAMESIZE, "%.*s", (int)strcspn(interface->ifa_name, ":"),
             interface->ifa_name);
}

static bool find_by_name(const struct ifaddrs *all, const char *name, iris_network *out)
{
    while (all && strcmp(all->ifa_name, name) != 0)
        all = all->ifa_next;
    if (all)
        describe(all, out);
    return all != NULL;
}

static bool find_by_address(const struct ifaddrs *all, const char *name, iris_network *out)
{
    struct addrinfo *addresses;
    if (getaddrinfo(name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses) != 0)
        return false;
    bool found = false;
    for (const struct addrinfo *each = addresses; each && !found; each = each->ai_next) {
        const struct ifaddrs *interface = all;
        while (interface && !has_address(interface, each->ai_addr))
            interface = interface->ifa_next;
        if (interface)
            describe(interface, out);
        found = interface || is_wildcard(each->ai_addr);
        out->family = each->ai_family;
    }
    freeaddrinfo(addresses);
    return found;
}

iris_status iris_network_find(const char *name, iris_network *out)
{
    struct ifaddrs *all;
    *out = (iris_network){.family = AF_UNSPEC};
    if (!name)
        return IRIS_OK;
    if (iris_has_control_characters(name))
        return iris_fail(IRIS_ERR_ARGUMENT, "'%.200s' has a control character", name);
    if (getifaddrs(&all) != 0)
        return iris_fail_errno(errno, "listing the network interfaces");
    const bool found = find_by_name(all, name, out) || find_by_address(all, name, out);
    freeifaddrs(all);
    return found ? IRIS_OK
                 : iris_fail(IRIS_ERR_ARGUMENT,
                             "'%.200s' is neither an interface nor an address of this host; "
                             "'ip address' lists them",
                             name);
}

bool iris_list_has(const char *list, const char *name)
{
    for (size_t length; *list; list += length + (list[length] == ',')) {
        length = strcspn(list, ",");
        if (length == strlen(name) && memcmp(list, name, length) == 0)
            return true;
    }
    return false;
}

static void add_to(char list[IRIS_DEVICES_BYTES], const char *name)
{
    const size_t used = strlen(list);
    if (!iris_list_has(list, name) && used + strlen(name) + 2 <= IRIS_DEVICES_BYTES)
        snprintf(list + used, IRIS_DEVICES_BYTES - used, "%s%s", used ? "," : "", name);
}

/* NULL unless the user has listed some. */
static const char *users_devices(void)
{
    const char *list = getenv("UCX_NET_DEVICES");
    return list && *list && strcmp(list, "all") != 0 ? list : NULL;
}

/* Newer releases of UCX take a list of exceptions, and an adapter without its port. */
static bool selects(const char *list, const iris_ports *ports, const iris_port *port)
{
    const bool excludes = *list == '^';
    list += excludes;
    for (size_t length; *list; list += length + (list[length] == ',')) {
        char name[sizeof port->name];
        length = strcspn(list, ",");
        snprintf(name, sizeof name, "%.*s", (int)length, list);
        if ((strncmp(port->name, name, length) == 0 && strchr(":", port->name[length])) ||
            (!excludes && iris_port_carries(ports, port, name)))
            return !excludes;
    }
    return excludes;
}

static void add_port(iris_network *network, const iris_port *port)
{
    network->fabric = network->fabric ? network->fabric : port->fabric;
    if (network->devices[0] && network->devices[0] != '^')
        add_to(network->devices, port->name);
}

void iris_network_add_devices(iris_network *network, const iris_ports *ports)
{
    const char *list =
        users_devices() && !network->is_loopback ? users_devices() : network->interfaces;
    memcpy(network->devices, list, strnlen(list, sizeof network->devices - 1));
    for (size_t i = 0; i < ports->count && !network->is_loopback; i++)
        if (!*list || selects(list, ports, &ports->each[i]))
            add_port(network, &ports->each[i]);
}

void iris_network_describe(const iris_own_ips *own, iris_ports *ports, const char *pci,
                           iris_host_facts *out)
{
    if (users_devices()) {
        size_t kept = 0;
        for (size_t i = 0; i < ports->count; i++)
            if (selects(users_devices(), ports, &ports->each[i]))
                ports->each[kept++] = ports->each[i];
        ports->count = kept;
    } else {
        iris_ports_keep_best(ports, pci);
    }
    *out = (iris_host_facts){ports->count ? ports->each[0].fabric : 0};
    for (size_t i = 0; i < own->count && out->ip_count < IRIS_MOST_HOST_IPS; i++)
        if (!iris_ip_is_loopback(own->each[i].ip))
            out->ips[out->ip_count++] = own->each[i].ip;
}

/* The interfaces on a network with that host, or else those that route to it. An address that both
 * have, such as that of Docker's bridge, leads nowhere. */
static void add_interfaces_to(const iris_own_ips *own, const iris_host_facts *host, char *list)
{
    bool is_beside = false;
    for (int by_route = 0; by_route < 2 && !is_beside; by_route++)
        for (const iris_ip *ip = host->ips; ip < host->ips + host->ip_count; ip++) {
            iris_ip source;
            const iris_own_ip *way = iris_own_ips_find(own, *ip) ? NULL
                                     : !by_route                 ? iris_own_ips_beside(own, *ip)
                                     : iris_ip_source_for(*ip, &source)
                                         ? iris_own_ips_find(own, source)
                                         : NULL;
            if (way)
                add_to(list, way->interface);
            is_beside |= way != NULL;
        }
}

void iris_network_choose(const iris_own_ips *own, const iris_ports *ports,
                         const iris_host_facts *ranks, size_t count, iris_network *out)
{
    *out = (iris_network){.family = AF_UNSPEC, .is_rdma_only = ranks[0].fabric != 0};
    for (size_t rank = 0; rank < count; rank++) {
        out->is_rdma_only &= ranks[rank].fabric == ranks[0].fabric;
        if (rank == 0 || memcmp(&ranks[rank], &ranks[rank - 1], sizeof *ranks) != 0)
            add_interfaces_to(own, &ranks[rank], out->interfaces);
    }
    if (!users_devices()) {
        memcpy(out->devices, out->interfaces, sizeof out->devices);
    } else {
        char named[IRIS_DEVICES_BYTES] = "";
        snprintf(out->devices, sizeof out->devices, "%s", users_devices());
        for (size_t i = 0; i < own->count; i++)
            if (out->devices[0] != '^' && iris_list_has(out->devices, own->each[i].interface))
                add_to(named, own->each[i].interface);
        if (named[0])
            memcpy(out->interfaces, named, sizeof named);
    }
    for (size_t i = 0; i < ports->count; i++)
        add_port(out, &ports->each[i]);
}
