/* Libraries that are opened at run time. None is ever closed, since most leave threads behind. */
#pragma once

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

/* A library of a package that pip has installed beside Iris's own, as the last of some names. The
 * loader takes $ORIGIN for the folder of the Python extension. */
#ifdef IRIS_IN_PYTHON_PACKAGE
#define IRIS_BESIDE_PACKAGE(path) ("$ORIGIN/../" path)
#define IRIS_OR_THE_EXTRA ", or pip install 'iris-shmem[network]'"
#else
#define IRIS_BESIDE_PACKAGE(path) NULL
#define IRIS_OR_THE_EXTRA ""
#endif

/* The first library that opens, or NULL. The list of names ends with NULL. */
static inline void *iris_dl_open(const char *const *names, int flags)
{
    void *library = NULL;
    while (*names && !library)
        library = dlopen(*names++, RTLD_NOW | RTLD_LOCAL | flags);
    return library;
}

/* Sets the function pointer at `field`, to NULL if the library lacks the symbol. */
static inline bool iris_dl_find(void *library, const char *name, void *field)
{
    void *symbol = dlsym(library, name);
    memcpy(field, &symbol, sizeof symbol);
    return symbol != NULL;
}
