/* The module iris_shmem._core. */
#include "extension.h"

static int (*const topics[])(PyObject *module) = {
    iris_py_add_errors, iris_py_add_constants, iris_py_add_context,
    iris_py_add_spans,  iris_py_add_buffer,    iris_py_add_agents,
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "iris_shmem._core",
    .m_size = -1,
};

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (!module)
        return NULL;
    int code = PyModule_AddStringConstant(module, "version", iris_version());
    for (size_t i = 0; code == 0 && i < sizeof topics / sizeof *topics; i++)
        code = topics[i](module);
    if (code < 0)
        Py_CLEAR(module);
    return module;
}
