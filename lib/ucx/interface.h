/* From what a user calls a network, or from where a job's hosts are, to the devices that UCX uses.
 */
#pragma once

#include "lib/os/ip.h"
#include "lib/ucx/adapters.h"

#define IRIS_DEVICES_BYTES 2048

/* The lists have commas between their names. */
typedef struct iris_network {
    char interfaces[IRIS_DEVICES_BYTES]; /* where peers are; empty: all */
    char devices[IRIS_DEVICES_BYTES];    /* for UCX_NET_DEVICES; empty: UCX chooses */
    int family;                          /* AF_INET, AF_INET6, or AF_UNSPEC if no address says */
    bool is_loopback;
    uint64_t fabric;   /* of the first RDMA port among the devices, or 0 if there is none */
    bool is_rdma_only; /* UCX's TCP is left off */
} iris_network;

bool iris_list_has(const char *list, const char *name);

/* `name` is an interface, an address of this host, or a host name that has one. NULL and the
 * wildcard addresses stand for every interface. It leaves the devices to the next call. */
iris_status iris_network_find(const char *name, iris_network *out);

/* The devices are those of the user's UCX_NET_DEVICES, except on loopback, or else the interfaces.
 * Each interface brings its RDMA ports. */
void iris_network_add_devices(iris_network *network, const iris_ports *ports);

/* What a rank tells the others, so that each can choose its interfaces. */
#define IRIS_MOST_HOST_IPS 24
typedef struct iris_host_facts {
    uint64_t fabric; /* of the RDMA ports that the rank would use, or 0 */
    uint64_t ip_count;
    iris_ip ips[IRIS_MOST_HOST_IPS];
} iris_host_facts;

/* Narrows the ports to the user's, or else to those nearest to the GPU at `pci`. */
void iris_network_describe(const iris_own_ips *own, iris_ports *ports, const char *pci,
                           iris_host_facts *out);

/* Takes the interfaces that lead to the other ranks, and those ports. Where every rank has a port
 * on one fabric, TCP is left off. */
void iris_network_choose(const iris_own_ips *own, const iris_ports *ports,
                         const iris_host_facts *ranks, size_t count, iris_network *out);
