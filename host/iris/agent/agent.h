/* Starting and finishing an agent. A process may hold any number of them. Each has one thread,
 * which serves its peers and moves its transfers on, and sleeps when there is nothing to do. With
 * GPUs, helper threads make the driver calls that can wait for a kernel, and others read and
 * write files. */
#ifndef IRIS_AGENT_AGENT_H
#define IRIS_AGENT_AGENT_H

#include <iris/host/stream.h>

typedef struct iris_agent iris_agent;

/* The room for the name of an agent or a region, with its final zero. */
#define IRIS_NAME_BYTES 256

/* Start from IRIS_AGENT_OPTIONS_INIT. The fields up to `gpu` are as in iris_options. */
typedef struct iris_agent_options {
    size_t size;
    double timeout; /* a transfer fails after this long without progress */
    const char *backend;
    const char *log;
    int gpu; /* for iris_agent_alloc(); memory on any GPU may be registered */
    /* The listener, for iris_agent_fetch_metadata() and its kin. */
    int listen_port;            /* 0: any */
    const char *listen_address; /* such as "127.0.0.1", "::1" or "localhost"; NULL: no listener */
    /* The interface, address or host name through which other hosts are reached. If it is NULL,
     * IRIS_AGENT_NETWORK serves, and then a listen_address beyond loopback; else the network is
     * off. */
    const char *network;
    /* A secret of 16 to 1024 bytes that all the agents share. NULL: that in the file
     * IRIS_AGENT_KEY_FILE, which may be a pipe. White space around it and a byte order mark are
     * left out. A listener or a network beyond loopback needs one. docs/network.md says
     * what it protects. */
    const char *key;
    /* A folder that containers on this machine share, so that their agents reach each other as on
     * one host. It must exist. NULL: IRIS_AGENT_FOLDER; "": none. */
    const char *folder;
} iris_agent_options;

#define IRIS_AGENT_OPTIONS_INIT                                                 \
    {                                                                           \
        sizeof(iris_agent_options), 0, NULL, NULL, 0, 0, NULL, NULL, NULL, NULL \
    }

/* The name is not empty. A new agent is a new incarnation of its name: nothing that peers learnt
 * from an earlier one works with it. NULL options are the defaults. An agent does not survive
 * fork. */
IRIS_API iris_status iris_agent_create(const char *name, const iris_agent_options *options,
                                       iris_agent **out);

/* Cancels the agent's transfers, deregisters its memory, frees what it allocated and leaves its
 * peers. After IRIS_ERR_TIMEOUT, which is as in iris_agent_deregister(), keep the memory that you
 * registered and repeat the call. Otherwise only iris_agent_destroy() may follow. */
IRIS_API iris_status iris_agent_close(iris_agent *agent);

/* Closes the agent and frees it. The handle is gone even after IRIS_ERR_TIMEOUT: the agent then
 * finishes closing by itself, and the memory that you registered must be kept until the stalled
 * peer has ended. Lists and transfers may be destroyed before or after. NULL is accepted. */
IRIS_API iris_status iris_agent_destroy(iris_agent *agent);

/* Both live as long as the agent, and are NULL for NULL. The backend is "cpu", "cuda" or "hip". */
IRIS_API const char *iris_agent_name(const iris_agent *agent);
IRIS_API const char *iris_agent_backend(const iris_agent *agent);

/* The listener's port, or -1 if there is none. */
IRIS_API int iris_agent_port(const iris_agent *agent);

#endif
