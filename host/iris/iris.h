/* The host API, in the order that a program uses it.
 *
 * Conventions of every call:
 * - It returns IRIS_OK or an error, which iris_last_error() explains. It never exits or aborts.
 * - Outputs come last and are written only on success. A call that copies names its destination
 *   first, as memcpy does, and a stream is the last input.
 * - A struct that starts with its size may grow in later releases. Start it from its _INIT macro.
 * - A collective call is made by all ranks, in the same order, by one thread of a rank at a time.
 *   It fails on every rank or on none, with the exceptions in <iris/host/collective.h>. Other calls
 *   are local and thread-safe.
 * - Every wait ends at the context's timeout, or soon after a peer dies, leaves or aborts. After
 *   that has hit a collective call, later ones of its kind, on the host or on streams, fail too,
 *   and only iris_finalize() remains.
 * - Nothing can stop a kernel from outside, so two waits for the program's own kernels have no
 *   deadline: for a CPU kernel that is launched without a stream, and for a non-blocking GPU stream
 *   that Iris did not create, in a call that completes all of the rank's work.
 * - A forked child cannot use its parent's contexts: calls that do any work fail there. */
#ifndef IRIS_IRIS_H
#define IRIS_IRIS_H

#include <iris/host/context.h>

#include <iris/host/stream.h>

#include <iris/host/memory.h>

#include <iris/host/launch.h>

#include <iris/host/collective.h>

#include <iris/host/message.h>

#include <iris/host/fused.h>

#include <iris/host/interrupt.h>

#endif
