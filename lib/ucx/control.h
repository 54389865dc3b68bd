/* Control connections: a TCP connection of Iris's own beside each of UCX's. It carries no data.
 *
 * Both sides first prove the called worker's secret, and then admit each other's host through their
 * firewalls for as long as it stands. After that it is silent. The kernel closes it when a process
 * ends and keeps it for one that is stopped, which RDMA cannot tell apart. */
#pragma once

#include "lib/proof.h"
#include "lib/ucx/firewall.h"

typedef struct iris_control_port {
    iris_ip ip;
    uint16_t port;
} iris_control_port;

/* How a worker is called. Only as many ports travel as there are. */
typedef struct iris_contact {
    iris_proof secret;
    uint64_t id, host;
    uint32_t ucx_address_bytes, port_count;
    iris_control_port ports[IRIS_MOST_INTERFACES];
} iris_contact;

enum iris_control_state {
    IRIS_CONTROL_CALLING, /* the challenge is awaited */
    IRIS_CONTROL_PROVING, /* and then the other side's greeting */
    IRIS_CONTROL_OPEN,
    IRIS_CONTROL_LINGERING, /* it is hung up, but the peer's last messages may be on their way */
    IRIS_CONTROL_HUNG_UP,
    IRIS_CONTROL_FAILED
};

typedef struct iris_control {
    enum iris_control_state state;
    bool is_claimed; /* an endpoint has it, and will close it */
    uint64_t peer_id;
    int error; /* an errno value, once it has failed */
} iris_control;

/* A worker's listeners and its connections. */
typedef struct iris_controls iris_controls;

/* Listens at the addresses in `own`, and fills in the rest of it. `poller` is an epoll set, which
 * then becomes readable whenever there is work. The firewall and `own` stay in place. */
iris_status iris_controls_start(iris_contact *own, iris_firewall *firewall, int poller,
                                iris_controls **out);
void iris_controls_end(iris_controls *controls);

/* Never blocks. Returns whether a connection has opened or ended. */
bool iris_controls_progress(iris_controls *controls);

/* The connection is claimed. */
iris_status iris_control_call(iris_controls *controls, const iris_contact *peer,
                              iris_control **out);

/* The newest open connection that the peer has made and nothing has claimed, or NULL. */
iris_control *iris_control_claim(iris_controls *controls, uint64_t peer_id);

/* NULL is accepted. */
void iris_control_close(iris_controls *controls, iris_control *control);
