/* What can be asked about the network in any build. The rest of this folder needs IRIS_HAVE_UCX. */
#pragma once

#include "lib/error.h"

#ifdef IRIS_HAVE_UCX

/* Loads UCX and gives its version, or fails with what to install. */
iris_status iris_ucx_version(const char **version);

/* The RDMA ports that a rank would use, with commas between them. `pci` is its GPU's, or empty. */
iris_status iris_ucx_adapters(const char *pci, char *names, size_t room);

#else

#define iris_fail_without_ucx()                                                                 \
    iris_fail(IRIS_ERR_UNSUPPORTED,                                                             \
              "this build of Iris has no UCX; install UCX 1.13 or later (libucx-dev on Debian " \
              "and Ubuntu) and rebuild Iris with -Ducx=enabled")
#define iris_ucx_version(version) ((void)(version), iris_fail_without_ucx())
#define iris_ucx_adapters(pci, names, room) ((void)(pci), iris_fail_without_ucx())

#endif
