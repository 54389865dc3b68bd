/* How a sender writes a long transfer into a ring.
 *
 * Between cores that share a cache, the ring is fastest when it stays there. Between chiplets or
 * sockets, handing its lines back and forth takes twice as long as writing them around the cache.
 * Threads move, and a virtual machine cannot see where its cores are, so both ways are timed. */
#ifndef IRIS_HOST_AGENT_STAGING_H
#define IRIS_HOST_AGENT_STAGING_H

#include <stdbool.h>
#include <stddef.h>

/* Starts as zeros. */
typedef struct iris_staging {
    bool streams;    /* the way in use is around the cache */
    bool is_trial;   /* and has yet to prove faster */
    double rates[2]; /* of each way's last stretch, in bytes a second */
    int patience;    /* stretches from one trial to the next */
    int stretches;   /* since the last */
    size_t settling; /* bytes to go until the whole ring has been written this way */
    size_t bytes;    /* of this stretch so far */
    double seconds, last_at;
} iris_staging;

/* Whether to stream a payload that is written `now`. `more` says that another follows at once. */
bool iris_staging_streams(iris_staging *staging, size_t bytes, bool more, double now);

#endif
