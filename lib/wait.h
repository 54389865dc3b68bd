/* Waiting on the host: spin, then yield, then sleep, up to a deadline. */
#ifndef IRIS_LIB_WAIT_H
#define IRIS_LIB_WAIT_H

#include <stdbool.h>
#include <stdint.h>

typedef struct iris_patience {
    double timeout; /* seconds; 0: none */
    bool crowded;   /* ranks outnumber cores, so spinning only delays what is awaited */
} iris_patience;

/* Start one as {.patience = ...}. */
typedef struct iris_wait {
    iris_patience patience;
    unsigned polls;
    double start;
} iris_wait;

/* Seconds on the monotonic clock. */
double iris_now(void);

/* Call between two polls. Returns false once the deadline has passed. */
bool iris_wait_more(iris_wait *wait);

/* Whether the wait is past its spinning, so that slower checks cost nothing that matters. */
static inline bool iris_wait_is_long(const iris_wait *wait)
{
    return wait->start != 0;
}

/* For waits inside CPU kernels, which keep their own deadline. */
void iris_idle(uint64_t polls);

void iris_sleep(double seconds);

#endif
