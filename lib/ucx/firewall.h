/* UCX's TCP ports copy to whatever address a caller names, and check nothing. So each has a filter,
 * which admits only the hosts that have proved the worker's secret. */
#pragma once

#include "lib/os/ip.h"

#define IRIS_MOST_INTERFACES 64

/* All zero is one that covers no port. */
typedef struct iris_firewall {
    int listeners[IRIS_MOST_INTERFACES];
    int sinks[IRIS_MOST_INTERFACES]; /* -1 on loopback, which no other host reaches */
    size_t listener_count;
    iris_ip *hosts; /* sorted */
    size_t *admissions, host_count;
} iris_firewall;

/* Calls `create`, which makes a worker and gives its address, and shuts everybody out of the ports
 * that it has opened. Even after a failure, the caller destroys that worker. */
typedef iris_status iris_worker_maker(void *user, const void **address, size_t *bytes);
iris_status iris_firewall_start(iris_firewall *firewall, iris_worker_maker *create, void *user);

/* A host is admitted until it has been dismissed as often. A failure admits none of them. */
iris_status iris_firewall_admit(iris_firewall *firewall, const iris_ip *hosts, size_t count);
void iris_firewall_dismiss(iris_firewall *firewall, const iris_ip *hosts, size_t count);

/* After the worker is destroyed. If that has to be left behind, its ports stay shut. */
void iris_firewall_end(iris_firewall *firewall, bool are_ports_closed);
