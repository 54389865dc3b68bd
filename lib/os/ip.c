#include "lib/os/ip.h"

#include "lib/system.h"

#include <errno.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define V4_AT 12
#define ANY_PORT 9

static const iris_ip no_v4 = {{[10] = 0xff, [11] = 0xff}};

iris_ip iris_ip_of(const struct sockaddr *address)
{
    iris_ip ip = no_v4;
    if (address->sa_family == AF_INET)
        memcpy(ip.bytes + V4_AT, (const char *)address + offsetof(struct sockaddr_in, sin_addr), 4);
    else
        memcpy(ip.bytes, (const char *)address + offsetof(struct sockaddr_in6, sin6_addr), 16);
    return ip;
}

bool iris_ip_is_v4(iris_ip ip)
{
    return memcmp(&ip, &no_v4, V4_AT) == 0;
}

bool iris_ip_is_loopback(iris_ip ip)
{
    return iris_ip_is_v4(ip) ? ip.bytes[V4_AT] == IN_LOOPBACKNET
                             : iris_same_ip(ip, (iris_ip){{[15] = 1}});
}

socklen_t iris_ip_with_port(iris_ip ip, uint16_t port, iris_socket_address *out)
{
    if (iris_ip_is_v4(ip)) {
        out->v4 = (struct sockaddr_in){AF_INET, htons(port)};
        memcpy(&out->v4.sin_addr, ip.bytes + V4_AT, 4);
        return sizeof out->v4;
    }
    out->v6 = (struct sockaddr_in6){AF_INET6, htons(port)};
    memcpy(&out->v6.sin6_addr, ip.bytes, 16);
    return sizeof out->v6;
}

static bool bound_to(int fd, iris_ip *ip, uint16_t *port)
{
    iris_socket_address address = {.v6 = {0}};
    if (getsockname(fd, &address.any, &(socklen_t){sizeof address}) != 0 ||
        (address.any.sa_family != AF_INET && address.any.sa_family != AF_INET6))
        return false;
    *ip = iris_ip_of(&address.any);
    *port = ntohs(address.v4.sin_port); /* it lies in the same place for both */
    return true;
}

bool iris_tcp_bound_to(int fd, iris_ip *ip, uint16_t *port)
{
    int type = 0;
    getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
    return type == SOCK_STREAM && bound_to(fd, ip, port);
}

bool iris_ip_source_for(iris_ip to, iris_ip *out)
{
    iris_socket_address address;
    const socklen_t length = iris_ip_with_port(to, ANY_PORT, &address);
    iris_reserve_standard_fds();
    const int fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    const bool found = connect(fd, &address.any, length) == 0 && bound_to(fd, out, &(uint16_t){0});
    close(fd);
    return found;
}

static bool is_usable(const struct ifaddrs *entry)
{
    const int family = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if (!(entry->ifa_flags & IFF_RUNNING) || (family != AF_INET && family != AF_INET6))
        return false;
    const iris_ip ip = iris_ip_of(entry->ifa_addr);
    return ip.bytes[0] != 0xfe || (ip.bytes[1] & 0xc0) != 0x80;
}

iris_status iris_own_ips_list(iris_own_ips *out)
{
    struct ifaddrs *all;
    size_t room = 1;
    iris_reserve_standard_fds();
    if (getifaddrs(&all) != 0)
        return iris_fail_errno(errno, "listing the network interfaces");
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next)
        room++;
    *out = (iris_own_ips){calloc(room, sizeof *out->each)};
    for (const struct ifaddrs *entry = all; entry && out->each; entry = entry->ifa_next) {
        if (!is_usable(entry))
            continue;
        iris_own_ip *own = &out->each[out->count++];
        *own = (iris_own_ip){iris_ip_of(entry->ifa_addr), iris_ip_of(entry->ifa_netmask)};
        if (iris_ip_is_v4(own->ip))
            memset(own->mask.bytes, 0xff, V4_AT);
        /* An alias such as eth0:1 is its interface. */
        snprintf(own->interface, sizeof own->interface, "%.*s", (int)strcspn(entry->ifa_name, ":"),
                 entry->ifa_name);
    }
    freeifaddrs(all);
    return out->each ? IRIS_OK : iris_fail_no_memory();
}

const iris_own_ip *iris_own_ips_find(const iris_own_ips *own, iris_ip ip)
{
    for (size_t i = 0; i < own->count; i++)
        if (iris_same_ip(own->each[i].ip, ip))
            return &own->each[i];
    return NULL;
}

const iris_own_ip *iris_own_ips_beside(const iris_own_ips *own, iris_ip ip)
{
    for (size_t i = 0; i < own->count; i++) {
        int differs = 0;
        for (size_t at = 0; at < sizeof ip; at++)
            differs |= (own->each[i].ip.bytes[at] ^ ip.bytes[at]) & own->each[i].mask.bytes[at];
        if (!differs)
            return &own->each[i];
    }
    return NULL;
}
