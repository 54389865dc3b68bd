/* Applies the peers' atomics, with the instructions that the rank's own kernels use. An adapter's
 * atomics would not be atomic against those. */
#include "heap/proxy/state.h"
#include "lib/sanitizer.h"

#include <iris/device/atomic_typed.h>

/* Tasks only add and compare, which keeps waiting kernels small. The rest is a loop over that. */
static iris_status apply_on_gpu(iris_proxy *proxy, void *word, size_t bytes, enum iris_rmw_ op,
                                uint64_t value, uint64_t expected, uint64_t *old)
{
    *old = op == IRIS_RMW_CAS_ ? expected : 0;
    if (op == IRIS_RMW_ADD_ || op == IRIS_RMW_LOAD_ || op == IRIS_RMW_CAS_)
        return iris_task_on_word(proxy, op == IRIS_RMW_CAS_ ? IRIS_TASK_CAS_ : IRIS_TASK_ADD_, word,
                                 bytes, op == IRIS_RMW_LOAD_ ? 0 : value, old);
    do {
        uint64_t next = expected = *old;
        iris_apply_atomic_(&next, bytes, op, value, 0);
        IRIS_TRY(iris_task_on_word(proxy, IRIS_TASK_CAS_, word, bytes, next, old));
    } while (*old != expected);
    return IRIS_OK;
}

iris_status iris_word_apply(iris_proxy *proxy, void *word, size_t bytes, unsigned op,
                            uint64_t value, uint64_t expected, uint64_t *old)
{
    if (op > IRIS_RMW_FLOAT_MAX_ || op == IRIS_RMW_SUB_ || (bytes != 4 && bytes != 8) ||
        (uintptr_t)word % bytes)
        return iris_fail(IRIS_ERR_MISMATCH, "its atomic is malformed");
    if (proxy->on_gpu)
        return apply_on_gpu(proxy, word, bytes, (enum iris_rmw_)op, value, expected, old);
    iris_race_release(word);
    *old = iris_apply_atomic_(word, bytes, (enum iris_rmw_)op, value, expected);
    iris_race_acquire(word);
    return IRIS_OK;
}
