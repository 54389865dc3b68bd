/* The host API, in the order that a program uses it.
 *
 * Conventions of every call:
 * - It returns IRIS_OK or an error, which iris_last_error() explains. It never exits or aborts.
 * - Outputs come last and are written only on success. A call that copies names its destination
 *   first, as memcpy does, and a stream is the last input.
 * - A struct that starts with its size may grow in later releases. Start it from its _INIT macro.
 * - A collective call is made by all ranks, in the same order, by one thread of a rank at a time.
 *   It fails on every rank or on none. Other calls are local and thread-safe.
 * - Every wait ends at the context's timeout, or soon after a peer dies. After either has hit a
 *   collective call, later ones fail too, and iris_finalize() is what remains to be done. */
#ifndef IRIS_IRIS_H
#define IRIS_IRIS_H

#include <iris/host/context.h>

#include <iris/host/stream.h>

#include <iris/host/memory.h>

#include <iris/host/launch.h>

#include <iris/host/collective.h>

#include <iris/host/interrupt.h>

#endif
