/* The host code that the examples share. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <iris/iris.h>

#include <stdio.h>

#define TRY(call)                                       \
    do {                                                \
        if ((call) != IRIS_OK) {                        \
            fprintf(stderr, "%s\n", iris_last_error()); \
            return 1;                                   \
        }                                               \
    } while (0)

#endif
