/* What can be learnt about processes and their memory without the right to trace them. */
#ifndef IRIS_LIB_PROCESS_H
#define IRIS_LIB_PROCESS_H

#include "lib/error.h"

#include <stdbool.h>
#include <sys/types.h>

/* Whether each of its threads was seen stopped during the call. False if that cannot be told. */
bool iris_process_is_stopped(pid_t process);

/* A descriptor that becomes readable when the process ends, or -1 with errno set. */
int iris_process_watch(pid_t process);

/* Fails unless the CPU can read this process's range. It is read-only if any page is. Before
 * Linux 5.14, the permissions of its end pages, and of a range up to 256 KiB, go unchecked. */
iris_status iris_probe_memory(const void *address, size_t bytes, bool *read_only);

#endif
