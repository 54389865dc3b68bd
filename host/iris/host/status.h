/* Errors and the library's version. */
#ifndef IRIS_HOST_STATUS_H
#define IRIS_HOST_STATUS_H

#include <iris/device/types.h>

#ifdef __cplusplus
#define IRIS_API extern "C" __attribute__((visibility("default")))
#else
#define IRIS_API __attribute__((visibility("default")))
#endif

/* This thread's last failure: the rank, the call, the offending value and the likely cure. The text
 * is empty before the first failure and stays until the next. */
IRIS_API const char *iris_last_error(void);

/* The constant's name, such as "IRIS_ERR_TIMEOUT". */
IRIS_API const char *iris_status_name(iris_status status);

/* The version of these headers. A program runs with any later library of the same soname. */
#define IRIS_VERSION_MAJOR 0
#define IRIS_VERSION_MINOR 1
#define IRIS_VERSION_PATCH 0

/* The version of the library in use, such as "0.1.0". */
IRIS_API const char *iris_version(void);

#endif
