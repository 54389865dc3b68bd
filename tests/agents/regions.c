/* Registering and deregistering. */
#include "buffer.h"

static iris_status write_at(const pair *p, size_t offset, size_t bytes)
{
    refill(p->near);
    const iris_status status = try_move((span){IRIS_WRITE, p->near, 0, p->far, offset, bytes});
    verify(p->far);
    return status;
}

static void overlap(const pair *p)
{
    OK(register_part(p->far, 1000, 2000, "view"));
    OK(register_part(p->far, 2000, 2000, NULL));
    introduce(p->initiator, p->target);
    OK(write_at(p, 1500, 1000));
    iris_transfer *through_view = new_transfer((span){IRIS_WRITE, p->near, 0, p->far, 1000, 500});

    withdraw(p->far);
    /* The metadata is stale, but another region covers these. */
    OK(outcome_of(through_view, NULL));
    expect_moved((span){IRIS_WRITE, p->near, 0, p->far, 1000, 500});
    OK(write_at(p, 2000, 2000));
    CHECK(write_at(p, 999, 2) == IRIS_ERR_NOT_FOUND);
    introduce(p->initiator, p->target);
    OK(write_at(p, 1000, 2000));
    CHECK(write_at(p, 1000, 3000) == IRIS_ERR_NOT_FOUND); /* in two regions, but not in one */

    offer(p->far);
    OK(deregister_part(p->far, 1000, 2000, "view"));
    OK(deregister_part(p->far, 2000, 2000, NULL));
    introduce(p->initiator, p->target);
    OK(write_at(p, 1000, 3000));
    OK(iris_transfer_destroy(through_view));
}

void a_tensor_and_its_views_are_registered_side_by_side(void)
{
    on_every_path(overlap, 5000);
}

static void repeat(const pair *p)
{
    offer(p->far);
    introduce(p->initiator, p->target);
    OK(write_at(p, 0, 5000));
    withdraw(p->far);
    OK(write_at(p, 0, 5000));
    withdraw(p->far);
    FAILS(write_at(p, 0, 5000), IRIS_ERR_NOT_FOUND, "block 0");
    CHECK(deregister_part(p->far, 0, 5000, "far") == IRIS_ERR_NOT_FOUND);
    offer(p->far);
    introduce(p->initiator, p->target);
    OK(write_at(p, 0, 5000));
}

void a_region_registered_twice_stays_until_deregistered_twice(void)
{
    on_every_path(repeat, 5000);
}

void empty_regions_and_blocks_are_harmless(void)
{
    const pair p = new_pair(FROM_MALLOC, FROM_MALLOC, 100);
    iris_agent *agent = p.initiator->agent;
    OK(iris_agent_register(agent, NULL, 0, NULL));
    OK(iris_agent_register(agent, NULL, 0, "null"));
    OK(register_part(p.far, 50, 0, "empty"));
    introduce(p.initiator, p.target);
    iris_region_info info;
    OK(iris_agent_find_region(agent, "target", "empty", &info));
    CHECK(info.bytes == 0 && info.address == (uintptr_t)p.far->at + 50);

    const iris_descriptor local[] = {{0, 0, "null"}, part(p.near, 0, 100), {1, 0}},
                          remote[] = {{0, 0, "empty"}, part(p.far, 0, 100), {UINT64_MAX, 0}};
    iris_transfer *transfer;
    OK(iris_transfer_create(agent, "target", IRIS_WRITE, local, 3, remote, 3, &transfer));
    OK(outcome_of(transfer, NULL));
    const iris_transfer_info moved = info_of(transfer);
    CHECK(moved.bytes == 100 && moved.blocks == 3 && moved.pieces == 1);
    expect_moved(whole_span(IRIS_WRITE, p.near, p.far));
    OK(iris_transfer_destroy(transfer));
    OK(deregister_part(p.far, 50, 0, "empty"));
    OK(iris_agent_deregister(agent, NULL, 0, NULL));
    OK(iris_agent_deregister(agent, NULL, 0, "null"));
    verify(p.far);
    exchange(p.near, p.far);

    void *block = &info;
    OK(iris_agent_alloc(agent, IRIS_MEMORY_HOST, -1, 0, NULL, &block));
    CHECK(block == NULL);
}

void a_name_belongs_to_one_region(void)
{
    party *owner = start(HERE, "owner");
    const buffer *memory = new_buffer(owner, FROM_MALLOC, 100, "taken");
    void *block;
    FAILS(register_part(memory, 0, 99, "taken"), IRIS_ERR_ARGUMENT, "taken");
    FAILS(iris_agent_alloc(owner->agent, IRIS_MEMORY_HOST, -1, 100, "taken", &block),
          IRIS_ERR_ARGUMENT, "taken");
    OK(register_part(memory, 0, 100, "alias"));
    /* Deregistering takes the very arguments of registering. */
    CHECK(deregister_part(memory, 0, 100, NULL) == IRIS_ERR_NOT_FOUND);
    CHECK(deregister_part(memory, 0, 99, "taken") == IRIS_ERR_NOT_FOUND);
    CHECK(deregister_part(memory, 1, 100, "taken") == IRIS_ERR_NOT_FOUND);
    withdraw(memory);
    iris_region_info info;
    FAILS(iris_agent_find_region(owner->agent, NULL, "taken", &info), IRIS_ERR_NOT_FOUND, "taken");

    char name[] = "taken";
    OK(iris_agent_register(owner->agent, memory->at + 7, 9, name));
    name[0] = 'w';
    OK(iris_agent_find_region(owner->agent, NULL, "taken", &info));
    CHECK(info.address == (uintptr_t)memory->at + 7 && info.bytes == 9);
}

void regions_are_listed_by_address_and_found_by_name(void)
{
    static const struct {
        size_t offset;
        const char *name;
    } views[] = {{300, "c"}, {100, "a"}, {400, NULL}, {200, "b"}};
    party *learner = start(HERE, "learner"), *owner = start(HERE, "owner");
    const buffer *memory = new_buffer(owner, AGENT_DEVICE, 1000, "all");
    for (size_t i = 0; i < COUNT_OF(views); i++)
        OK(register_part(memory, views[i].offset, views[i].offset / 10, views[i].name));
    introduce(learner, owner);
    for (int own = 0; own < 2; own++) {
        iris_agent *agent = (own ? owner : learner)->agent;
        const char *peer = own ? NULL : "owner";
        iris_region_info *regions, found;
        size_t count;
        OK(iris_agent_list_regions(agent, peer, &regions, &count));
        CHECK(count == 5 && strcmp(regions[0].name, "all") == 0 && !regions[4].name);
        for (size_t i = 0; i < count; i++) {
            CHECK(regions[i].address == (uintptr_t)memory->at + 100 * i);
            CHECK(regions[i].bytes == (i ? 10 * i : 1000) && !regions[i].read_only);
            CHECK(regions[i].kind == (has_gpu() ? IRIS_MEMORY_DEVICE : IRIS_MEMORY_HOST));
            CHECK(has_gpu() ? regions[i].gpu >= 0 : regions[i].gpu == -1);
        }
        const char *name = "b";
        OK(iris_agent_find_region(agent, peer, name, &found));
        CHECK(found.name == name && found.address == regions[2].address && found.bytes == 20);
        FAILS(iris_agent_find_region(agent, peer, "al", &found), IRIS_ERR_NOT_FOUND, "al");
        iris_release_result(regions);
    }
    /* Freeing a block takes its views along. */
    OK(iris_agent_free(owner->agent, memory->at));
    iris_region_info *regions;
    size_t count;
    OK(iris_agent_list_regions(owner->agent, NULL, &regions, &count));
    CHECK(count == 0);
    iris_release_result(regions);
}

static void overstep(const pair *p)
{
    withdraw(p->far);
    OK(register_part(p->far, 100, 1000, "inner"));
    /* First with metadata that promises more than there is. */
    for (int round = 0; round < 2; round++) {
        CHECK(write_at(p, 100, 1001) == IRIS_ERR_NOT_FOUND);
        CHECK(write_at(p, 99, 1) == IRIS_ERR_NOT_FOUND);
        CHECK(write_at(p, 1100, 1) == IRIS_ERR_NOT_FOUND);
        CHECK(try_move((span){IRIS_READ, p->near, 0, p->far, 101, 1000}) == IRIS_ERR_NOT_FOUND);
        verify(p->near);
        introduce(p->initiator, p->target);
    }
    OK(write_at(p, 100, 1000));
    OK(deregister_part(p->far, 100, 1000, "inner"));
    CHECK(write_at(p, 100, 1) == IRIS_ERR_NOT_FOUND);
    CHECK(try_move((span){IRIS_READ, p->near, 0, p->far, 100, 1}) == IRIS_ERR_NOT_FOUND);
    verify(p->near);
    offer(p->far);
}

void nothing_lands_past_a_region_or_after_deregistering(void)
{
    on_every_path(overstep, 2000);
}

static void lose_the_local_region(const pair *p)
{
    iris_transfer *transfer = new_transfer(whole_span(IRIS_READ, p->near, p->far));
    OK(outcome_of(transfer, NULL));
    withdraw(p->near);
    refill(p->near);
    FAILS(outcome_of(transfer, "never"), IRIS_ERR_NOT_FOUND, "block 0");
    verify(p->near);
    expect_no_event(p->target);
    OK(iris_transfer_destroy(transfer));
    offer(p->near);
}

void a_transfer_fails_once_its_local_memory_is_deregistered(void)
{
    on_every_path(lose_the_local_region, 2000);
}

static void reuse_address(party *initiator, buffer *near, party *target, origin source)
{
    buffer *far = try_buffer(target, source, -1, near->bytes, "far");
    for (int round = 0; far && round < 3; round++) {
        introduce(initiator, target);
        exchange(near, far);
        iris_transfer *old = new_transfer(whole_span(IRIS_READ, near, far));
        free_buffer(far);
        far = new_buffer(target, source, near->bytes, "far");
        /* It may find the new buffer, or none; never the old bytes. */
        const iris_status status = outcome_of(old, NULL);
        CHECK(status == IRIS_OK || status == IRIS_ERR_NOT_FOUND);
        if (status == IRIS_OK)
            expect_moved(whole_span(IRIS_READ, near, far));
        verify(near);
        OK(iris_transfer_destroy(old));
    }
    if (far)
        free_buffer(far);
}

void a_new_buffer_at_an_old_address_gives_new_bytes_or_an_error(void)
{
    party *initiator = start(HERE, "initiator"), *target = start(APART, "target");
    buffer *near = new_buffer(initiator, FROM_MALLOC, 64 * KIB, NULL);
    for (origin source = FROM_MALLOC; source <= DRIVER_UNSHAREABLE; source++)
        reuse_address(initiator, near, target, source);
}
