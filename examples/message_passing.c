/* Each rank sends a long message to the next, in chunks. Every chunk has its own signal, so the
 * receiver works on early chunks while later ones are still on their way. */
#include <iris/kernel.h>

#define CHUNKS 16
#define CHUNK_WORDS 1000

typedef struct {
    uint32_t outbox[CHUNKS][CHUNK_WORDS], inbox[CHUNKS][CHUNK_WORDS], doubled[CHUNKS][CHUNK_WORDS];
    uint64_t arrived[CHUNKS];
} mail;

typedef struct {
    iris_device dev;
    mail *mail;
} mail_args;

IRIS_KERNEL(send_chunks, mail_args, args)
{
    const uint32_t chunk = iris_block_index(), rank = (uint32_t)args->dev.rank;
    uint32_t *words = args->mail->outbox[chunk];
    for (uint32_t i = iris_thread_index(); i < CHUNK_WORDS; i += iris_block_size())
        words[i] = rank << 24 | (chunk * CHUNK_WORDS + i);
    iris_put_signal(args->dev, args->mail->inbox[chunk], words, 4 * CHUNK_WORDS,
                    &args->mail->arrived[chunk], 1, IRIS_SIGNAL_SET,
                    (args->dev.rank + 1) % args->dev.num_ranks, IRIS_BLOCK);
}

IRIS_KERNEL(receive_chunks, mail_args, args)
{
    const uint32_t chunk = iris_block_index();
    /* If the wait gives up, the host's next call says so. */
    if (iris_thread_index() == 0)
        iris_wait_until(args->dev, &args->mail->arrived[chunk], IRIS_CMP_EQ, 1);
    iris_sync(IRIS_BLOCK);
    for (uint32_t i = iris_thread_index(); i < CHUNK_WORDS; i += iris_block_size())
        args->mail->doubled[chunk][i] = 2 * args->mail->inbox[chunk][i];
}

#if IRIS_TARGET_CPU
#include "example.h"

static int rank_main(iris_context *ctx, void *user)
{
    const iris_grid grid = {.blocks = CHUNKS, .threads = 64};
    const int rank = iris_rank(ctx),
              sender = (rank + iris_num_ranks(ctx) - 1) % iris_num_ranks(ctx);
    mail_args args = {iris_get_device(ctx), NULL};
    uint32_t found[CHUNKS * CHUNK_WORDS];
    (void)user;
    TRY(iris_kernel_load(ctx, &send_chunks));
    TRY(iris_alloc(ctx, sizeof(mail), (void **)&args.mail));
    TRY(iris_launch(ctx, &send_chunks, grid, &args, sizeof args, NULL));
    TRY(iris_launch(ctx, &receive_chunks, grid, &args, sizeof args, NULL));
    TRY(iris_read(ctx, found, args.mail->doubled, sizeof found, rank, NULL));

    size_t wrong = 0;
    for (uint32_t i = 0; i < CHUNKS * CHUNK_WORDS; i++)
        wrong += found[i] != 2 * ((uint32_t)sender << 24 | i);
    return example_verdict(ctx, wrong);
}

int main(int argc, char **argv)
{
    return example_main(argc, argv, rank_main);
}
#endif
