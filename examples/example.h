/* The host code that the examples share. */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <iris/iris.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TRY(call)                                       \
    do {                                                \
        if ((call) != IRIS_OK) {                        \
            fprintf(stderr, "%s\n", iris_last_error()); \
            return 1;                                   \
        }                                               \
    } while (0)

/* usage: EXAMPLE [RANKS [--threads]] */
static inline int example_main(int argc, char **argv, int (*rank_main)(iris_context *, void *))
{
    char *rest = NULL;
    const long ranks = argc > 1 ? strtol(argv[1], &rest, 10) : 2;
    const int threads = argc > 2 && strcmp(argv[2], "--threads") == 0;
    if ((rest && *rest) || ranks < 1 || ranks > 8 || argc > 2 + threads) {
        fprintf(stderr, "usage: %s [RANKS [--threads]], with 1 to 8 ranks\n", argv[0]);
        return 2;
    }
    iris_options options = IRIS_OPTIONS_INIT;
    options.heap_size = 64 << 20;
    TRY(iris_run((int)ranks, threads ? IRIS_RUN_THREADS : IRIS_RUN_PROCESSES, &options, rank_main,
                 NULL));
    return 0;
}

static inline int example_verdict(const iris_context *ctx, size_t wrong)
{
    if (wrong)
        fprintf(stderr, "rank %d: %zu values are wrong\n", iris_rank(ctx), wrong);
    else if (iris_rank(ctx) == 0)
        puts("The result is right.");
    return wrong != 0;
}

#endif
