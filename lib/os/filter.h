/* Keeps hosts away from a TCP listener that is not Iris's own.
 *
 * A second listener shares its port, and a filter tells the kernel which of the two gets each
 * caller. That one's queue is always full, so its callers get no answer. A filter on the listener
 * itself would be simpler, but current kernels allow that only with CAP_NET_ADMIN. */
#pragma once

#include "lib/os/ip.h"

/* Admits nobody, and drops whoever has connected already. The listener must not block. `sink` is
 * the second listener; it has to stay open as long as the first, even after a failure, unless it is
 * -1. */
iris_status iris_listener_shut_out(int listener, int *sink);

/* From now on, only these hosts can connect. They are sorted by memcmp(), and differ. Connections
 * that exist are not affected. */
iris_status iris_listener_admit(int listener, const iris_ip *hosts, size_t count);

/* Calls `visit` on each of the process's descriptors. */
iris_status iris_visit_descriptors(void (*visit)(int fd, void *user), void *user);
