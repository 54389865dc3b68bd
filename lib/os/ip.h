/* IP addresses, and which of them this host has. */
#pragma once

#include "lib/error.h"

#include <net/if.h>
#include <netinet/in.h>
#include <string.h>

/* An IPv4 address is held as ::ffff:a.b.c.d. */
typedef struct iris_ip {
    unsigned char bytes[16];
} iris_ip;

typedef union iris_socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} iris_socket_address;

iris_ip iris_ip_of(const struct sockaddr *address);
socklen_t iris_ip_with_port(iris_ip ip, uint16_t port, iris_socket_address *out);
bool iris_ip_is_v4(iris_ip ip);
bool iris_ip_is_loopback(iris_ip ip);

static inline bool iris_same_ip(iris_ip a, iris_ip b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

/* Where a socket is bound. False if it is no TCP socket. */
bool iris_tcp_bound_to(int fd, iris_ip *ip, uint16_t *port);

/* The address that this host would call `to` from. It sends nothing. False without a route. */
bool iris_ip_source_for(iris_ip to, iris_ip *out);

typedef struct iris_own_ip {
    iris_ip ip, mask;
    char interface[IF_NAMESIZE];
} iris_own_ip;

/* The addresses of the interfaces that are running, but for IPv6's link-local ones. */
typedef struct iris_own_ips {
    iris_own_ip *each; /* for free() */
    size_t count;
} iris_own_ips;

iris_status iris_own_ips_list(iris_own_ips *out);

/* The entry that has the address, or else NULL. */
const iris_own_ip *iris_own_ips_find(const iris_own_ips *own, iris_ip ip);

/* The first entry whose network holds the address, or else NULL. */
const iris_own_ip *iris_own_ips_beside(const iris_own_ips *own, iris_ip ip);
