/* This host's RDMA ports, as /sys shows them. */
#pragma once

#include "lib/error.h"

#define IRIS_MOST_PORTS 32

/* No subnet of InfiniBand has this prefix. */
#define IRIS_FABRIC_ROCE 1

typedef struct iris_port {
    char name[72]; /* as UCX has it, such as mlx5_0:1 */
    double rate;   /* in Gb/s */
    /* Ports can reach each other only if this is the same: the subnet's prefix, or RoCE. */
    uint64_t fabric;
} iris_port;

typedef struct iris_ports {
    const char *root; /* in front of /sys */
    size_t count;
    iris_port each[IRIS_MOST_PORTS];
} iris_ports;

/* Those that are up. */
void iris_ports_list(const char *root, iris_ports *out);

/* Whether the port carries the interface. That may be a bond or a VLAN on top of it. */
bool iris_port_carries(const iris_ports *ports, const iris_port *port, const char *interface);

/* Keeps the fastest ports of one fabric, InfiniBand if there is any, and of those the ones nearest
 * to a PCI device such as "0000:3b:00.0". That may be empty. */
void iris_ports_keep_best(iris_ports *ports, const char *pci);
