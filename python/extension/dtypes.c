/* Element types, as each protocol spells them. */
#include "dlpack.h"

static const iris_py_dtype dtypes[] = {
    {"uint8", "B", DLPACK_UINT, 8, 'u', IRIS_UINT8},
    {"float32", "f", DLPACK_FLOAT, 32, 'f', IRIS_FLOAT32},
    {"bfloat16", NULL, DLPACK_BFLOAT, 16, 0, IRIS_BFLOAT16},
    {"float16", "e", DLPACK_FLOAT, 16, 'f', IRIS_FLOAT16},
    {"float64", "d", DLPACK_FLOAT, 64, 'f', IRIS_FLOAT64},
    {"int8", "b", DLPACK_INT, 8, 'i', IRIS_INT8},
    {"int16", "h", DLPACK_INT, 16, 'i', IRIS_INT16},
    {"int32", "i", DLPACK_INT, 32, 'i', IRIS_INT32},
    {"int64", "l", DLPACK_INT, 64, 'i', IRIS_INT64},
    {"uint16", "H", DLPACK_UINT, 16, 'u', IRIS_UINT16},
    {"uint32", "I", DLPACK_UINT, 32, 'u', IRIS_UINT32},
    {"uint64", "L", DLPACK_UINT, 64, 'u', IRIS_UINT64},
    {"bool", "?", DLPACK_BOOL, 8, 'b', IRIS_BOOL},
    {"complex64", "Zf", DLPACK_COMPLEX, 64, 'c', 0},
    {"complex128", "Zd", DLPACK_COMPLEX, 128, 'c', 0},
    {"float8_e4m3fn", NULL, DLPACK_E4M3FN, 8, 0, IRIS_FLOAT8_E4M3},
    {"float8_e5m2", NULL, DLPACK_E5M2, 8, 0, IRIS_FLOAT8_E5M2},
    {NULL},
};

const iris_py_dtype *iris_py_dtype_named(const char *name)
{
    for (const iris_py_dtype *dtype = dtypes; dtype->name; dtype++)
        if (strcmp(dtype->name, name) == 0)
            return dtype;
    return NULL;
}

const iris_py_dtype *iris_py_dtype_of_dlpack(uint8_t code, uint8_t bits)
{
    for (const iris_py_dtype *dtype = dtypes; dtype->name; dtype++)
        if (dtype->code == code && dtype->bits == bits)
            return dtype;
    return NULL;
}

const iris_py_dtype *iris_py_dtype_of_kind(char kind, size_t item_bytes)
{
    for (const iris_py_dtype *dtype = dtypes; kind && dtype->name; dtype++)
        if (dtype->kind == kind && dtype->bits == 8 * item_bytes)
            return dtype;
    return NULL;
}

const iris_py_dtype *iris_py_dtype_of_format(const char *format, size_t item_bytes)
{
    format += *format && strchr("@=<", *format);
    if (*format && !format[1] && strchr("lqnLQN", *format)) /* their sizes vary */
        return iris_py_dtype_of_kind(*format >= 'a' ? 'i' : 'u', item_bytes);
    for (const iris_py_dtype *dtype = dtypes; dtype->name; dtype++)
        if (dtype->format && strcmp(dtype->format, format) == 0)
            return dtype;
    return NULL;
}
