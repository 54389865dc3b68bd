/* What a test can ask of a stand-in driver, through dlsym. The stand-ins also read:
 *
 *   STANDIN_GPUS            how many GPUs there are (4)
 *   STANDIN_LINKS           full, no-atomics or none
 *   STANDIN_CUDA_VERSION    what cuDriverGetVersion gives (that of the headers)
 *   STANDIN_HIP_VERSION     the version of the HIP runtime (7.15); a lone 5, 6 or 7 means x.2
 *   STANDIN_FINE_GRAIN      0 for AMD GPUs without fine-grained memory
 *   STANDIN_AMD_ARCH        the architecture of those GPUs (gfx90a)
 *   STANDIN_FABRIC          1 for a machine that has fabric handles
 *   STANDIN_REUSE_ADDRESSES 1 to give a new allocation the address that was freed last
 *   STANDIN_EMULATE         1 to run kernels' PTX, and not their CPU builds. scripts/emulate sets
 *                           it, and STANDIN_SEED, STANDIN_COUNTS and STANDIN_PROCESSORS
 *
 * and the vendors' variables that hide GPUs, count hardware queues and choose how modules load. */
#pragma once

#include <stdatomic.h>

/* Makes this thread's n-th next call fail, counting only calls that acquire or do something.
 * Returns how many calls were left of the previous countdown. */
__attribute__((visibility("default"))) int standin_fail_call(int n);

/* The process's allocations, imports, ranges, chunks, mappings, streams, events, modules, graphs
 * and context references. */
__attribute__((visibility("default"))) int standin_live_objects(void);

/* Keeps a stream of a device busy, like a long kernel, until `*released` is set. NULL is the
 * default stream. The flag must outlive the wait. */
__attribute__((visibility("default"))) void standin_hold_stream(int device, void *stream,
                                                                atomic_int *released);

/* An address under which host code reaches device memory; any other address as it is. */
__attribute__((visibility("default"))) void *standin_host_view(const void *pointer);

/* How often adapters' writes to a GPU have been flushed. Only CUDA has it. */
__attribute__((visibility("default"))) int standin_flushes(void);
