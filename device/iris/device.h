/* Calls for kernels: C11 or C++ on a CPU, C++ under nvcc and hipcc.
 *
 * Conventions of every call:
 * - `dev` is the iris_device from iris_get_device().
 * - `ptr` points into this rank's heap, aligned for its type. The call acts on the same offset in
 *   the heap of `peer`, which may be the rank itself. Loads and stores need a mapped
 *   peer: see iris_is_mapped().
 * - Arguments are evaluated once. A type that a call does not support is a compile error.
 * - Names that end in an underscore are private and may change.
 *
 * docs/memory-model.md says when one rank sees what another wrote. */
#ifndef IRIS_DEVICE_H
#define IRIS_DEVICE_H

#include <iris/device/access.h>
#include <iris/device/atomic.h>
#include <iris/device/copy.h>
#include <iris/device/group.h>
#include <iris/device/half.h>
#include <iris/device/signal.h>
#include <iris/device/trace.h>
#include <iris/device/translate.h>
#include <iris/device/wait.h>

#endif
