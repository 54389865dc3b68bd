/* Posting a transfer, and learning of its end. A stopped target holds a staged transfer still. */
#include "buffer.h"

#include <stdio.h>

static void repost(const pair *p)
{
    const span all = whole_span(IRIS_WRITE, p->near, p->far);
    iris_transfer *transfer = new_transfer(all);
    for (int round = 0; round < 6; round++) {
        char text[32];
        snprintf(text, sizeof text, "round %d", round);
        refill(p->near);
        expect_moved(all);
        post(transfer, round % 3 == 1 ? NULL : text);
        text[0] = 'R'; /* the agent has a copy */
        OK(iris_transfer_wait(transfer, IRIS_NO_TIMEOUT));
        text[0] = 'r';
        if (round % 3 != 1)
            expect_notification(p->target, p->initiator, text);
        verify(p->far);
    }
    expect_no_event(p->target);
    OK(iris_transfer_destroy(transfer));
}

void a_transfer_is_posted_again_with_new_data_and_a_new_notification(void)
{
    on_every_path(repost, 70000);
}

static void report(const pair *p)
{
    iris_transfer *transfer = new_transfer(whole_span(IRIS_READ, p->near, p->far));
    iris_transfer_info info = info_of(transfer);
    CHECK(info.bytes == p->near->bytes && info.blocks == 1 && info.pieces == 1);
    CHECK(info.paths == 0 && info.seconds == 0);
    for (int round = 0; round < 3; round++) {
        const double before = now();
        post(transfer, NULL);
        const double posted = now();
        OK(iris_transfer_wait(transfer, PATIENCE));
        const double after = now(), rounding = 1e-6;
        const uint64_t earlier_calls = info.gpu_calls;
        info = info_of(transfer);
        CHECK(info.paths == expected_path(p->near, p->far) && !info.fell_back);
        CHECK((info.gpu_calls > 0) == has_gpu() && (!round || info.gpu_calls == earlier_calls));
        CHECK(info.posted_at > before - rounding && info.post_seconds > 0 && info.seconds > 0);
        CHECK(info.posted_at + info.post_seconds < posted + rounding);
        CHECK(info.posted_at + info.seconds < after + rounding);
    }
    OK(iris_transfer_destroy(transfer));
}

void a_transfer_reports_its_bytes_time_and_path(void)
{
    on_every_path(report, 5000);
}

void a_write_to_a_stopped_receiver_is_not_done(void)
{
    const pair p = new_pair(FROM_MALLOC, FROM_WINDOW, 100);
    const span all = whole_span(IRIS_WRITE, p.near, p.far);
    const iris_request request = {IRIS_WRITE, all_of(p.near), all_of(p.far)};
    iris_transfer *transfer = new_transfer(all), *batch;
    OK(iris_transfer_create_batch(p.initiator->agent, "target", &request, 1, &batch));
    OK(outcome_of(transfer, NULL));
    refill(p.near);
    stop(p.target);
    post(transfer, NULL);
    post(batch, NULL);
    CHECK(iris_transfer_test(transfer) == IRIS_PENDING);
    CHECK(iris_transfer_wait(transfer, 0) == IRIS_PENDING);
    const double before = now();
    CHECK(iris_transfer_wait(transfer, A_MOMENT) == IRIS_PENDING && now() >= before + A_MOMENT);
    CHECK(iris_transfer_test_request(batch, 0) == IRIS_PENDING);
    CHECK(iris_transfer_post(transfer, "busy", 4) == IRIS_ERR_BUSY);
    CHECK(info_of(transfer).seconds == 0);
    resume(p.target);
    OK(iris_transfer_wait(transfer, PATIENCE));
    expect_moved(all);
    verify(p.far);
    CHECK(info_of(transfer).seconds >= A_MOMENT);
    OK(iris_transfer_wait(batch, PATIENCE));
    expect_no_event(p.target);
    OK(iris_transfer_destroy(batch));
    OK(iris_transfer_destroy(transfer));
}

void a_transfers_descriptor_is_readable_between_posts(void)
{
    const pair p = new_pair(FROM_MALLOC, FROM_MALLOC, BULK);
    const span all = whole_span(IRIS_READ, p.near, p.far);
    iris_transfer *early = new_transfer(all), *late = new_transfer(all);
    int fd, again;
    OK(iris_transfer_get_fd(early, &fd));
    CHECK(!is_readable(fd, 0));
    for (int round = 0; round < 3; round++) {
        stop(p.target);
        post(early, NULL);
        CHECK(!is_readable(fd, 0));
        if (round == 1)
            OK(iris_transfer_cancel(early));
        resume(p.target);
        /* No call of the library drives it meanwhile. */
        CHECK(is_readable(fd, PATIENCE));
        CHECK(iris_transfer_test(early) == (round == 1 ? IRIS_ERR_CANCELLED : IRIS_OK));
        CHECK(is_readable(fd, 0));
    }
    expect_moved(all);
    verify(p.near);
    OK(iris_transfer_get_fd(early, &again));
    CHECK(again == fd);
    OK(outcome_of(late, NULL));
    OK(iris_transfer_get_fd(late, &fd));
    CHECK(is_readable(fd, 0));
    OK(iris_transfer_destroy(early));
    OK(iris_transfer_destroy(late));
}

void a_cancelled_transfer_sends_no_notification_and_spares_the_others(void)
{
    const pair p = new_pair(FROM_MALLOC, FROM_WINDOW, 300);
    static const char *const texts[] = {"first", "second", "third"};
    iris_transfer *transfers[3];
    exchange(p.near, p.far);
    for (size_t victim = 0; victim < 3; victim++) {
        refill(p.near);
        stop(p.target);
        for (size_t i = 0; i < 3; i++) {
            const span third = {IRIS_WRITE, p.near, 100 * i, p.far, 100 * i, 100};
            post(transfers[i] = new_transfer(third), texts[i]);
            if (i != victim)
                expect_moved(third);
        }
        OK(iris_transfer_cancel(transfers[victim]));
        CHECK(iris_transfer_test(transfers[victim]) == IRIS_ERR_CANCELLED);
        resume(p.target);
        for (size_t i = 0; i < 3; i++) {
            CHECK(iris_transfer_wait(transfers[i], PATIENCE) ==
                  (i == victim ? IRIS_ERR_CANCELLED : IRIS_OK));
            if (i != victim)
                expect_notification(p.target, p.initiator, texts[i]);
        }
        verify(p.far);
        /* It may be posted again, and cancelling one that is done changes nothing. */
        OK(outcome_of(transfers[victim], "again"));
        OK(iris_transfer_cancel(transfers[victim]));
        OK(iris_transfer_test(transfers[victim]));
        expect_notification(p.target, p.initiator, "again");
        expect_moved(whole_span(IRIS_WRITE, p.near, p.far));
        for (size_t i = 0; i < 3; i++)
            OK(iris_transfer_destroy(transfers[i]));
    }
}

static void end_at_once(const pair *p)
{
    uint64_t seed = 11;
    for (int round = 0; round < (small_run ? 8 : 24); round++) {
        const iris_direction direction = round & 1 ? IRIS_READ : IRIS_WRITE;
        buffer *destination = direction == IRIS_READ ? p->near : p->far;
        iris_transfer *transfer = new_transfer(whole_span(direction, p->near, p->far));
        post(transfer, round & 2 ? "done" : NULL);
        if (round & 4)
            pause_for(1e-6 * (double)(next_random(&seed) % 500));
        iris_status status = IRIS_ERR_CANCELLED;
        if (round & 2) {
            OK(iris_transfer_cancel(transfer));
            status = iris_transfer_test(transfer);
            CHECK(status == IRIS_OK || status == IRIS_ERR_CANCELLED);
        }
        OK(iris_transfer_destroy(transfer));
        if (status == IRIS_OK) {
            expect_moved(whole_span(direction, p->near, p->far));
            verify(destination);
            expect_notification(p->target, p->initiator, "done");
        }
        refill(destination);
        notify(p->initiator, p->target, "after");
        expect_notification(p->target, p->initiator, "after");
        verify(destination);
    }
}

void nothing_lands_after_a_running_transfer_is_cancelled_or_destroyed(void)
{
    on_every_path(end_at_once, BULK);
}

static void follow_stream(const pair *p)
{
    iris_context *ctx = heap_context();
    buffer *source = new_buffer(p->initiator, FROM_HEAP, p->far->bytes, NULL),
           *newer = new_buffer(p->initiator, FROM_HEAP, p->far->bytes, NULL);
    uint64_t *gate;
    iris_stream slow, other;
    OK(iris_alloc(ctx, sizeof *gate, (void **)&gate));
    OK(iris_stream_create(ctx, &slow));
    OK(iris_stream_create(ctx, &other));
    iris_transfer *transfer = new_transfer(whole_span(IRIS_WRITE, source, p->far)),
                  *cancelled = new_transfer(whole_span(IRIS_READ, p->near, p->far));
    OK(outcome_of(transfer, NULL));
    expect_moved(whole_span(IRIS_WRITE, source, p->far));

    CHECK((iris_transfer_gpu(transfer) >= 0) == has_gpu());
    OK(iris_wait_signal(ctx, gate, IRIS_CMP_GE, 1, slow));
    OK(iris_write(ctx, source->at, newer->at, source->bytes, 0, slow));
    OK(iris_transfer_post_after(transfer, "filled", 6, slow));
    OK(iris_transfer_post_after(cancelled, "never", 5, slow));
    /* Work that joins the stream later is not waited for. */
    OK(iris_wait_signal(ctx, gate, IRIS_CMP_GE, 2, slow));
    CHECK(iris_transfer_wait(transfer, A_MOMENT) == IRIS_PENDING);
    CHECK(iris_transfer_post(transfer, NULL, 0) == IRIS_ERR_BUSY);
    OK(iris_transfer_cancel(cancelled));
    CHECK(iris_transfer_test(cancelled) == IRIS_ERR_CANCELLED);
    OK(iris_transfer_destroy(cancelled));

    OK(iris_write_signal(ctx, NULL, NULL, 0, gate, 1, IRIS_SIGNAL_SET, 0, other));
    expect_notification(p->target, p->initiator, "filled");
    OK(iris_write_signal(ctx, NULL, NULL, 0, gate, 2, IRIS_SIGNAL_SET, 0, other));
    OK(iris_transfer_wait(transfer, PATIENCE));
    OK(iris_stream_destroy(ctx, slow));
    OK(iris_stream_destroy(ctx, other));
    expect_moved(whole_span(IRIS_WRITE, newer, p->far));
    verify(p->far);
    verify(p->near);

    OK(iris_transfer_post_after(transfer, NULL, 0, NULL));
    OK(iris_transfer_wait(transfer, PATIENCE));
    OK(iris_transfer_destroy(transfer));
}

void a_transfer_waits_for_the_stream_that_fills_its_source(void)
{
    on_every_path(follow_stream, 50000);
}
