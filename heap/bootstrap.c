#include "heap/bootstrap.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Raise it with any change to what ranks send each other or share in memory. */
#define PROTOCOL "5"

/* The first message. Its size never changes, so that any two releases can tell each other apart. */
typedef struct greeting {
    char version[24];
    int32_t rank, size;
} greeting;

static iris_status exchange(iris_bootstrap *bootstrap, void *all, const void *mine, size_t bytes)
{
    if (bootstrap->size == 1) {
        memcpy(all, mine, bytes);
        return IRIS_OK;
    }
    const iris_first_error before = iris_error_save();
    const int code = bootstrap->all_gather(bootstrap->user, all, mine, bytes, bootstrap->timeout);
    if (code == 0)
        return IRIS_OK;
    bootstrap->broken = true;
    /* An all-gather that is built on this library has left the real cause. */
    if (strcmp(before.text, iris_error_text()) != 0)
        iris_error_prefix("the all-gather of start-up failed: ");
    else
        iris_error_set("the all-gather of start-up failed with %d; check that every rank starts "
                       "Iris, within IRIS_TIMEOUT (%g s)",
                       code, bootstrap->timeout);
    return IRIS_ERR_SYSTEM;
}

static iris_status greet(iris_bootstrap *bootstrap)
{
    const greeting mine = {IRIS_VERSION " protocol " PROTOCOL, bootstrap->rank, bootstrap->size};
    const greeting *all = bootstrap->scratch;
    IRIS_TRY(exchange(bootstrap, bootstrap->scratch, &mine, sizeof mine));
    for (int rank = 0; rank < bootstrap->size; rank++) {
        if (all[rank].rank != rank || all[rank].size != bootstrap->size)
            return iris_fail(IRIS_ERR_MISMATCH,
                             "entry %d of %d in the all-gather came from rank %d of %d; check the "
                             "ranks given and the callback's order",
                             rank, bootstrap->size, all[rank].rank, all[rank].size);
        if (memcmp(all[rank].version, mine.version, sizeof mine.version) != 0)
            return iris_fail(
                IRIS_ERR_MISMATCH,
                "rank %d runs Iris %.24s and rank %d runs %s; install one version everywhere", rank,
                all[rank].version, mine.rank, mine.version);
    }
    return IRIS_OK;
}

iris_status iris_bootstrap_start(iris_bootstrap *bootstrap)
{
    bootstrap->scratch = calloc((size_t)bootstrap->size, IRIS_ERROR_BYTES);
    if (!bootstrap->scratch)
        return iris_fail_no_memory();
    IRIS_TRY(greet(bootstrap));
    iris_identity mine;
    return iris_bootstrap_gather(bootstrap, iris_identify(&mine), &mine, sizeof mine,
                                 (void **)&bootstrap->identities);
}

void iris_bootstrap_end(iris_bootstrap *bootstrap)
{
    free(bootstrap->identities);
    free(bootstrap->scratch);
}

iris_status iris_bootstrap_agree(iris_bootstrap *bootstrap, iris_status status)
{
    if (bootstrap->broken)
        return status != IRIS_OK ? status : IRIS_ERR_SYSTEM;
    iris_first_error own = {0};
    iris_error_keep(&own, status);

    const int32_t code = (int32_t)status;
    const int32_t *codes = bootstrap->scratch;
    IRIS_TRY(exchange(bootstrap, bootstrap->scratch, &code, sizeof code));
    int culprit = 0;
    while (culprit < bootstrap->size && codes[culprit] == IRIS_OK)
        culprit++;
    if (culprit == bootstrap->size)
        return status;

    const iris_status cause = (iris_status)codes[culprit];
    IRIS_TRY(exchange(bootstrap, bootstrap->scratch, own.text, sizeof own.text));
    if (status != IRIS_OK)
        return iris_error_restore(&own);
    return iris_fail(cause, "on rank %d: %.*s", culprit, IRIS_ERROR_BYTES - 1,
                     (const char *)bootstrap->scratch + (size_t)culprit * IRIS_ERROR_BYTES);
}

iris_status iris_bootstrap_gather(iris_bootstrap *bootstrap, iris_status status, const void *mine,
                                  size_t bytes, void **all)
{
    void *gathered = calloc((size_t)bootstrap->size, bytes);
    if (!gathered && status == IRIS_OK)
        status = iris_fail_no_memory();
    status = iris_bootstrap_agree(bootstrap, status);
    if (status == IRIS_OK && gathered)
        status = exchange(bootstrap, gathered, mine, bytes);
    if (status == IRIS_OK)
        *all = gathered;
    else
        free(gathered);
    return status;
}
