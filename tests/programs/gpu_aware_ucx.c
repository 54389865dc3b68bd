/* Runs scenarios on the CUDA stand-in as if it had GPUDirect. UCX's calls are wrapped: they
 * check that each buffer is labelled rightly and that a GPU is current, and pass on the stand-in's
 * view of the memory. */
#include "lib/ucx/load.h"
#include "tests/scenarios/scenario.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

static iris_ucx_calls real;
static atomic_int direct_sends, direct_receives;
static bool adapter_takes_gpu_memory;

static void find_in_driver(const char *name, void *function)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    CHECK(driver);
    memcpy(function, (void *[]){dlsym(driver, name)}, sizeof(void *));
}

static void *for_ucx(const void *buffer, const ucp_request_param_t *how, atomic_int *direct)
{
    void *(*host_view)(const void *);
    int (*current_device)(int *), device;
    find_in_driver("standin_host_view", &host_view);
    find_in_driver("cuCtxGetDevice", &current_device);
    void *view = host_view(buffer);
    CHECK((view != buffer) == (how->memory_type == UCS_MEMORY_TYPE_CUDA));
    if (view != buffer) {
        CHECK(current_device(&device) == 0);
        ++*direct;
    }
    return view;
}

static ucs_status_ptr_t send_message(ucp_ep_h endpoint, unsigned id, const void *header,
                                     size_t header_bytes, const void *buffer, size_t bytes,
                                     const ucp_request_param_t *how)
{
    ucp_request_param_t on_host = *how;
    on_host.memory_type = UCS_MEMORY_TYPE_HOST;
    return real.am_send_nbx(endpoint, id, header, header_bytes, for_ucx(buffer, how, &direct_sends),
                            bytes, &on_host);
}

static ucs_status_ptr_t receive_data(ucp_worker_h worker, void *offer, void *buffer, size_t bytes,
                                     const ucp_request_param_t *how)
{
    ucp_request_param_t on_host = *how;
    on_host.memory_type = UCS_MEMORY_TYPE_HOST;
    return real.am_recv_data_nbx(worker, offer, for_ucx(buffer, how, &direct_receives), bytes,
                                 &on_host);
}

static ucs_status_t claim_gpu_memory(ucp_context_h context, ucp_context_attr_t *facts)
{
    const ucs_status_t status = real.context_query(context, facts);
    facts->memory_types |= 1U << UCS_MEMORY_TYPE_CUDA;
    return status;
}

static void claim_an_adapter(ucp_context_h context, FILE *stream)
{
    real.context_print_info(context, stream);
    fputs("#      resource 9  :  md 9  dev 9  flags -- rc_mlx5/mlx5_0:1\n", stream);
}

static ucs_status_t map(ucp_context_h context, const ucp_mem_map_params_t *params, ucp_mem_h *out)
{
    CHECK(params->memory_type == UCS_MEMORY_TYPE_CUDA);
    *out = (void *)context;
    return UCS_OK;
}

static ucs_status_t unmap(ucp_context_h context, ucp_mem_h memory)
{
    CHECK((void *)memory == context);
    return UCS_OK;
}

static ucs_status_t pack_key(ucp_context_h context, ucp_mem_h memory, void **key, size_t *bytes)
{
    uint64_t *domains = *key = malloc(*bytes = sizeof *domains);
    CHECK((void *)memory == context && domains);
    *domains = adapter_takes_gpu_memory ? 1 << 9 : 1 << 8;
    return UCS_OK;
}

static int count_flushes(void)
{
    int (*flushes)(void);
    find_in_driver("standin_flushes", &flushes);
    return flushes();
}

/* A put that an adapter has written is flushed before its signal, and a get before it ends. */
static void expect_flushes(const world *w)
{
    char *block = allocate(w, 32 * KIB);
    uint64_t *signal = allocate(w, 8);
    for (int reads = 0; reads < 2; reads++) {
        const int before = count_flushes(), receives = direct_receives;
        OK(iris_barrier(w->ctx));
        if (w->rank == 0 && reads)
            OK(iris_read(w->ctx, block, block, 16 * KIB, 1, NULL));
        else if (w->rank == 0)
            OK(iris_wait_signal(w->ctx, signal, IRIS_CMP_EQ, 1, NULL));
        else if (!reads)
            OK(iris_write_signal(w->ctx, block, block, 16 * KIB, signal, 1, IRIS_SIGNAL_SET, 0,
                                 NULL));
        CHECK(w->rank == 1 || (count_flushes() == before + 1 && direct_receives == receives + 1));
        OK(iris_barrier(w->ctx));
    }
}

static int rank_main(iris_context *ctx, void *unused)
{
    world w = world_of(ctx, true);
    (void)unused;
    data_of_any_size_precedes_its_signal(&w);
    OK(iris_barrier(ctx));
    if (adapter_takes_gpu_memory)
        expect_flushes(&w);
    return 0;
}

int main(void)
{
    const iris_options options = {sizeof options, HEAP_BYTES, 60, "cuda", .transport = "ucx"};
    OK(iris_ucx_load());
    real = iris_ucx;
    iris_ucx.am_send_nbx = send_message;
    iris_ucx.am_recv_data_nbx = receive_data;
    iris_ucx.context_query = claim_gpu_memory;
    iris_ucx.context_print_info = claim_an_adapter;
    iris_ucx.mem_map = map;
    iris_ucx.mem_unmap = unmap;
    iris_ucx.rkey_pack = pack_key;
    iris_ucx.rkey_buffer_release = free;
    placement = NONE_MAPPED;
    OK(iris_run(2, IRIS_RUN_THREADS, &options, rank_main, NULL));
    CHECK(direct_sends == 0 && direct_receives == 0);
    adapter_takes_gpu_memory = true;
    OK(iris_run(2, IRIS_RUN_THREADS, &options, rank_main, NULL));
    CHECK(direct_sends > 0 && direct_receives > 0);
    puts("GPU memory went to UCX directly.");
    return 0;
}
