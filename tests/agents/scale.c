/* Many regions, many descriptors and many bytes. Work that grew with the square of any of them
 * would miss the runner's deadline. */
#include "buffer.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static size_t region_count(void)
{
    return small_run ? 3000 : 100000;
}

/* Sixteen bytes apart, in an order that is neither rising nor falling. */
static void change_regions(party *self, const unsigned char *base,
                           iris_status (*change)(iris_agent *, const void *, size_t, const char *))
{
    for (size_t i = 0; i < region_count(); i++) {
        const size_t index = i * 7919 % region_count();
        char name[32];
        snprintf(name, sizeof name, "layer %zu", index);
        OK(change(self->agent, base + 16 * index, 12, name));
    }
}

static void register_many(party *self, void *data)
{
    change_regions(self, *(unsigned char **)data, iris_agent_register);
}

static void deregister_many(party *self, void *data)
{
    change_regions(self, *(unsigned char **)data, iris_agent_deregister);
}

static void use_many_regions(const pair *p)
{
    const size_t count = region_count();
    withdraw(p->far);
    tell(p->target, register_many, &p->far->at, sizeof p->far->at);
    introduce(p->initiator, p->target);
    iris_region_info *regions;
    size_t listed;
    OK(iris_agent_list_regions(p->initiator->agent, "target", &regions, &listed));
    iris_descriptor *remote = calloc(count, sizeof *remote);
    CHECK(remote && listed == count);
    for (size_t i = 0; i < count; i++) {
        CHECK(regions[i].address == (uintptr_t)p->far->at + 16 * i);
        remote[count - 1 - i] =
            i % 2 ? (iris_descriptor){1, 10, regions[i].name} : part(p->far, 16 * i + 1, 10);
        expect_moved((span){IRIS_WRITE, p->near, 10 * (count - 1 - i), p->far, 16 * i + 1, 10});
    }
    const iris_descriptor local = {0, 10, "near", count, 10};
    iris_transfer *transfer;
    OK(iris_transfer_create(p->initiator->agent, "target", IRIS_WRITE, &local, 1, remote, count,
                            &transfer));
    OK(outcome_of(transfer, NULL));
    verify(p->far);
    tell(p->target, deregister_many, &p->far->at, sizeof p->far->at);
    CHECK(outcome_of(transfer, NULL) == IRIS_ERR_NOT_FOUND);
    OK(iris_transfer_destroy(transfer));
    iris_release_result(regions);
    free(remote);
    offer(p->far);
}

void a_hundred_thousand_regions_work(void)
{
    on_every_path(use_many_regions, 16 * region_count());
}

void eight_million_descriptors_are_prepared_and_selected(void)
{
    const size_t count = 8000000, selected = 100000;
    const pair p = new_pair(FROM_MALLOC, AGENT_HOST, count);
    iris_descriptor *each = malloc(count * sizeof *each);
    size_t *indices = malloc(selected * sizeof *indices);
    CHECK(each && indices);
    for (size_t i = 0; i < count; i++)
        each[i] = part(p.far, i * 1000003 % count, 1);
    const iris_descriptor run = {0, 1, "near", count, 1};
    iris_list *local, *remote;
    OK(iris_list_prepare(p.initiator->agent, NULL, &run, 1, &local));
    OK(iris_list_prepare(p.initiator->agent, "target", each, count, &remote));
    free(each);
    CHECK(iris_list_size(local) == count && iris_list_size(remote) == count);
    for (size_t i = 0; i < selected; i++) {
        indices[i] = count - 1 - 79 * i;
        expect_moved((span){IRIS_READ, p.near, indices[i], p.far, indices[i] * 1000003 % count, 1});
    }
    iris_transfer *transfer;
    OK(iris_transfer_select(IRIS_READ, local, indices, remote, indices, selected, &transfer));
    OK(outcome_of(transfer, NULL));
    verify(p.near);
    OK(iris_transfer_destroy(transfer));
    iris_list_destroy(local);
    iris_list_destroy(remote);
    free(indices);
}

#define VAST (4 * GIB + 4 * MIB)

/* Four GiB that take four MiB: one file, mapped again and again. */
static void register_vast(party *self, void *data)
{
    const size_t period = 4 * MIB;
    (void)data;
    const int fd = memfd_create("vast", 0);
    unsigned char *base = mmap(NULL, VAST, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(fd >= 0 && base != MAP_FAILED && ftruncate(fd, (off_t)(2 * period)) == 0);
    /* Only the part past 2^32 has memory of its own. */
    for (size_t at = 0; at < VAST; at += period)
        CHECK(mmap(base + at, period, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE,
                   fd, at < 4 * GIB ? 0 : (off_t)period) != MAP_FAILED);
    close(fd);
    OK(iris_agent_register(self->agent, base, VAST, "vast"));
}

static void move_named(party *initiator, const char *peer, iris_direction direction,
                       iris_descriptor local, iris_descriptor remote)
{
    iris_transfer *transfer;
    OK(iris_transfer_create(initiator->agent, peer, direction, &local, 1, &remote, 1, &transfer));
    OK(outcome_of(transfer, NULL));
    CHECK(info_of(transfer).bytes == local.bytes * (local.count ? local.count : 1));
    OK(iris_transfer_destroy(transfer));
}

static void pass_32_bits(party *initiator, buffer *near, party *target)
{
    const char *self = initiator->name, *peer = target->name;
    const iris_descriptor out = {0, 1000, "near", 2, 1000}, in = {2000, 1000, "near", 2, 1000},
                          ends = {7, 1000, "vast", 2, 4 * GIB}, all = {0, 4 * GIB + 2000, "vast"};
    tell(target, register_vast, NULL, 0);
    introduce(initiator, target);
    for (int whole = 0; whole < 2; whole++) {
        refill(near);
        move_named(initiator, whole ? self : peer, IRIS_WRITE, out, ends);
        if (whole)
            move_named(initiator, peer, IRIS_WRITE, all, all);
        move_named(initiator, peer, IRIS_READ, in, ends);
        expect_moved((span){IRIS_WRITE, near, 0, near, 2000, 2000});
        verify(near);
    }
}

void offsets_and_sizes_pass_32_bits(void)
{
    party *initiator = start(HERE, "initiator");
    buffer *near = new_buffer(initiator, FROM_MALLOC, 4000, "near");
    tell(initiator, register_vast, NULL, 0);
    pass_32_bits(initiator, near, start(HERE, "mapped"));
    pass_32_bits(initiator, near, start(APART, "staged"));
}
