/* The library's constants, and the table through which Triton kernels reach a context. */
#include "context.h"

#include "heap/layout.h"

#include <iris/device/shared_state.h>

/* The table is an array of int64: these entries, then a base for every rank that a job can have,
 * and one more. That of a rank which is not mapped is odd, and faults. Kernels get a pointer to the
 * base of rank 0. */
enum table_entry {
    TABLE_STATUS_PAGE,
    TABLE_CONTROL,
    TABLE_TIMEOUT,
    TABLE_OWN_BASE,
    TABLE_HEAP_SIZE,
    TABLE_BLOCK_ROOM,
    TABLE_TRACE,
    TABLE_ROOT_CONTROL,
    TABLE_BASES
};

PyObject *iris_py_kernel_table(PyObject *self, PyObject *unused)
{
    (void)unused;
    const iris_py_context *context = (iris_py_context *)self;
    if (iris_py_check_usable(context) < 0)
        return NULL;
    const size_t count = TABLE_BASES + IRIS_MAX_RANKS + 1;
    PyObject *result = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)(count * sizeof(uint64_t)));
    if (!result)
        return NULL;
    uint64_t *table = (void *)PyByteArray_AS_STRING(result);
    const iris_device device = iris_get_device(context->ctx);
    table[TABLE_STATUS_PAGE] = (uintptr_t)device.status_page_;
    table[TABLE_CONTROL] = (uintptr_t)device.control_;
    table[TABLE_TIMEOUT] = device.timeout_;
    table[TABLE_OWN_BASE] = (uintptr_t)device.heap_;
    table[TABLE_HEAP_SIZE] = device.heap_size_;
    table[TABLE_BLOCK_ROOM] = (uintptr_t)device.block_room_;
    table[TABLE_TRACE] = (uintptr_t)device.trace_;
    table[TABLE_ROOT_CONTROL] = (uintptr_t)device.root_control_;
    const iris_status status =
        iris_get_heap_bases(context->ctx, table + TABLE_BASES, (size_t)context->size);
    const uint64_t guard_range =
        (uintptr_t)device.heap_ + (uint64_t)device.deltas_[IRIS_MAX_MAPPED];
    for (int rank = 0; status == IRIS_OK && rank <= IRIS_MAX_RANKS; rank++)
        if (rank >= context->size || table[TABLE_BASES + rank] == guard_range - 1)
            table[TABLE_BASES + rank] = guard_range;
    if (status == IRIS_OK)
        return result;
    Py_DECREF(result);
    return iris_py_raise(status);
}

#define CONSTANT(name) #name, name
#define IN_STATUS_PAGE(field) "status_page." #field, offsetof(iris_status_page_, field)
#define IN_CONTROL(field) "control." #field, offsetof(iris_control_, field)
#define IN_RING(field) "ring." #field, offsetof(iris_trace_ring_, field)
#define IN_RANGE(field) "range." #field, offsetof(iris_range_, field)

static const struct {
    const char *name;
    size_t value;
} constants[] = {
    {CONSTANT(IRIS_SUM)},
    {CONSTANT(IRIS_MIN)},
    {CONSTANT(IRIS_MAX)},
    {CONSTANT(IRIS_AVG)},
    {CONSTANT(IRIS_PRODUCT)},
    {CONSTANT(IRIS_BIT_AND)},
    {CONSTANT(IRIS_BIT_OR)},
    {CONSTANT(IRIS_BIT_XOR)},
    {CONSTANT(IRIS_SIGNAL_SET)},
    {CONSTANT(IRIS_SIGNAL_ADD)},
    {CONSTANT(IRIS_ATOMIC_LOAD)},
    {CONSTANT(IRIS_ATOMIC_XCHG)},
    {CONSTANT(IRIS_ATOMIC_CAS)},
    {CONSTANT(IRIS_ATOMIC_ADD)},
    {CONSTANT(IRIS_ATOMIC_AND)},
    {CONSTANT(IRIS_ATOMIC_OR)},
    {CONSTANT(IRIS_ATOMIC_XOR)},
    {CONSTANT(IRIS_ATOMIC_MIN)},
    {CONSTANT(IRIS_ATOMIC_MAX)},
    {CONSTANT(IRIS_CMP_EQ)},
    {CONSTANT(IRIS_CMP_NE)},
    {CONSTANT(IRIS_CMP_GT)},
    {CONSTANT(IRIS_CMP_GE)},
    {CONSTANT(IRIS_CMP_LT)},
    {CONSTANT(IRIS_CMP_LE)},
    {CONSTANT(IRIS_FAULT_TIMEOUT_)},
    {CONSTANT(IRIS_FAULT_ABANDONED_)},
    {CONSTANT(STREAM_BARRIER)},
    {CONSTANT(BROADCAST)},
    {CONSTANT(ALL_GATHER)},
    {CONSTANT(ALL_TO_ALL)},
    {CONSTANT(REDUCE_SCATTER)},
    {CONSTANT(ALL_REDUCE)},
    {CONSTANT(GATHER)},
    {CONSTANT(SCATTER)},
    {CONSTANT(REDUCE)},
    {CONSTANT(SCAN)},
    {CONSTANT(REFUSAL)},
    {CONSTANT(RECEIVE)},
    {CONSTANT(SEND)},
    {CONSTANT(SYNCHRONOUS_SEND)},
    {CONSTANT(DISPATCH)},
    {CONSTANT(DISPATCH_SEND)},
    {CONSTANT(DISPATCH_RECEIVE)},
    {CONSTANT(COMBINE)},
    {CONSTANT(COMBINE_SEND)},
    {CONSTANT(COMBINE_RECEIVE)},
    {CONSTANT(SEND_WEIGHTS)},
    {CONSTANT(IRIS_FLOAT32)},
    {CONSTANT(IRIS_FLOAT16)},
    {CONSTANT(IRIS_BFLOAT16)},
    {CONSTANT(IRIS_FP8_GROUP)},
    {CONSTANT(TABLE_STATUS_PAGE)},
    {CONSTANT(TABLE_CONTROL)},
    {CONSTANT(TABLE_TIMEOUT)},
    {CONSTANT(TABLE_OWN_BASE)},
    {CONSTANT(TABLE_HEAP_SIZE)},
    {CONSTANT(TABLE_BLOCK_ROOM)},
    {CONSTANT(TABLE_TRACE)},
    {CONSTANT(TABLE_ROOT_CONTROL)},
    {CONSTANT(TABLE_BASES)},
    {CONSTANT(IRIS_MAX_RANKS)},
    {CONSTANT(IRIS_GRANULE_)},
    {IN_STATUS_PAGE(refused_address)},
    {IN_STATUS_PAGE(refused_peer)},
    {IN_STATUS_PAGE(clock)},
    {IN_STATUS_PAGE(rank_is_gone)},
    {IN_STATUS_PAGE(stalled)},
    {IN_STATUS_PAGE(faults_read)},
    {IN_STATUS_PAGE(faults_written)},
    {IN_STATUS_PAGE(fault.kind)},
    {IN_STATUS_PAGE(fault.line)},
    {IN_STATUS_PAGE(fault.peer)},
    {IN_STATUS_PAGE(fault.detail)},
    {IN_STATUS_PAGE(fault.offset)},
    {IN_STATUS_PAGE(fault.wanted)},
    {IN_STATUS_PAGE(fault.seen)},
    {IN_STATUS_PAGE(patience)},
    {"status_page.awaits_any", offsetof(iris_status_page_, awaited[IRIS_AWAITED_ - 1])},
    {CONSTANT(IRIS_AWAITS_(-1))},
    {IN_CONTROL(faults_claimed)},
    {IN_CONTROL(ranges_reserved)},
    {IN_CONTROL(ranges)},
    {IN_RING(taken)},
    {IN_RING(has_overflowed)},
    {IN_RING(ranges)},
    {IN_RANGE(posted)},
    {IN_RANGE(begin)},
    {IN_RANGE(end)},
    {IN_RANGE(track)},
    {IN_RANGE(name)},
    {"range.size", sizeof(iris_range_)},
    {CONSTANT(IRIS_RANGES_)},
    {CONSTANT(IRIS_BLOCK_TRACK_)},
    {CONSTANT(IRIS_TRACKED_BLOCKS_)},
};

int iris_py_add_constants(PyObject *module)
{
    PyObject *by_name = PyDict_New();
    int code = by_name ? 0 : -1;
    for (size_t i = 0; code == 0 && i < sizeof constants / sizeof *constants; i++) {
        PyObject *value = PyLong_FromSize_t(constants[i].value);
        code = value ? PyDict_SetItemString(by_name, constants[i].name, value) : -1;
        Py_XDECREF(value);
    }
    if (code == 0)
        code = PyModule_AddObjectRef(module, "constants", by_name);
    Py_XDECREF(by_name);
    return code;
}
