#include "scenario.h"

typedef struct keyboard {
    iris_context *ctx;
    int checks_left;
} keyboard;

static int press_at_last(void *user)
{
    keyboard *keys = user;
    if (--keys->checks_left > 0)
        return 0;
    iris_interrupt(keys->ctx);
    return 1;
}

void an_interrupt_ends_a_wait_for_a_peer(world *w)
{
    const iris_options options = small_heap();
    for (int in_kernel = 0; in_kernel < 2; in_kernel++) {
        keyboard keys = {NULL, 3};
        void *signal;
        OK(start_another(w, &options, &keys.ctx));
        OK(iris_alloc(keys.ctx, 8, &signal));
        if (w->rank == 0) {
            iris_set_interrupt_check(press_at_last, &keys);
            if (in_kernel)
                CHECK(iris_wait_signal(keys.ctx, signal, IRIS_CMP_EQ, 1, NULL) == IRIS_ERR_PEER);
            else
                FAILS(iris_barrier(keys.ctx), IRIS_ERR_TIMEOUT, "rank 1");
            iris_set_interrupt_check(NULL, NULL);
            CHECK(keys.checks_left == 0);
        }
        OK(iris_host_broadcast(w->ctx, NULL, 0, 0));
        CHECK(iris_finalize(keys.ctx) == (in_kernel ? IRIS_OK : IRIS_ERR_TIMEOUT));
    }
}

void ranks_leave_one_by_one_without_waiting(world *w)
{
    const iris_options options = small_heap();
    iris_context *ctx;
    void *block;
    OK(start_another(w, &options, &ctx));
    OK(iris_alloc(ctx, 8, &block));
    OK(iris_barrier(ctx));
    iris_status first = IRIS_OK;
    if (w->rank == 0) {
        const bool peer_maps_it = !w->threads && strcmp(own_info(w).backend, "cpu") != 0;
        first = iris_leave(ctx);
        CHECK(first == IRIS_OK || (first == IRIS_PENDING && peer_maps_it));
    }
    OK(iris_host_broadcast(w->ctx, NULL, 0, 0));
    if (w->rank == 1) {
        FAILS(iris_barrier(ctx), IRIS_ERR_PEER, "rank 0");
        OK(iris_leave(ctx));
    }
    OK(iris_host_broadcast(w->ctx, NULL, 0, 0));
    if (first == IRIS_PENDING)
        OK(iris_leave(ctx));
}
