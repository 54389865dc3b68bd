/* Where other agents connect. The Unix socket admits only this user. TCP cannot say who is calling,
 * so a listener without a key merely tells the caller of that socket. */
#pragma once

#include "agent/core/agent.h"

/* The progress thread's. */
typedef struct iris_listener {
    int unix_listener, folder_listener, tcp_listener, port;
    bool is_beyond_loopback;
    atomic_bool has_callers;
    struct iris_control_connection *conns; /* the newest first */
} iris_listener;

/* Sets the agent's listener, for free(), even if it fails later on. */
iris_status iris_listener_open(iris_agent *agent, const char *address, int port);

/* Listens in a folder that containers share, too. NULL or "" is none. */
iris_status iris_listener_join_folder(iris_agent *agent, const char *path);
void iris_listener_progress(iris_agent *agent, iris_step *step);

/* Accepts whoever has connected so far. */
void iris_listener_catch_up(iris_agent *agent);

/* It catches up first, since a caller that was never accepted would take this agent for dead. */
void iris_listener_close(iris_agent *agent);
