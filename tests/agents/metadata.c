/* Metadata, and the peers that come of it. */
#include "buffer.h"

#include <stdlib.h>

static size_t count_regions(party *learner, const char *peer)
{
    iris_region_info *regions;
    size_t count;
    OK(iris_agent_list_regions(learner->agent, peer, &regions, &count));
    iris_release_result(regions);
    return count;
}

static void learn(party *learner, party *subject, const iris_descriptor *only, size_t count,
                  iris_format format)
{
    void *data;
    size_t bytes;
    OK(iris_agent_get_metadata(subject->agent, only, count, format, &data, &bytes));
    OK(iris_agent_add_peer(learner->agent, data, bytes, NULL));
    iris_release_result(data);
}

void metadata_works_in_both_formats(void)
{
    party *learner = start(HERE, "learner"), *subject = start(HERE, "a \"subject\"");
    buffer *near = new_buffer(learner, FROM_MALLOC, 500, NULL),
           *far = new_buffer(subject, FROM_MALLOC, 500, "\\ \n\xff");
    for (iris_format format = IRIS_FORMAT_BINARY; format <= IRIS_FORMAT_TEXT; format++) {
        iris_region_info info;
        learn(learner, subject, NULL, 0, format);
        OK(iris_agent_find_region(learner->agent, subject->name, far->name, &info));
        exchange(near, far);
        forget(learner, subject);
    }
}

void partial_metadata_adds_regions_and_full_metadata_replaces_them(void)
{
    party *learner = start(HERE, "learner"), *subject = start(HERE, "subject");
    buffer *near = new_buffer(learner, FROM_MALLOC, 500, NULL),
           *first = new_buffer(subject, FROM_MALLOC, 500, "first"),
           *second = new_buffer(subject, AGENT_HOST, 500, "second"),
           *third = new_buffer(subject, FROM_MALLOC, 500, NULL);
    const iris_descriptor only[] = {part(first, 10, 1), {0, 8, "second", 4, 16}, part(first, 0, 9)};
    learn(learner, subject, only, 0, IRIS_FORMAT_BINARY);
    CHECK(count_regions(learner, "subject") == 0);
    learn(learner, subject, only, 1, IRIS_FORMAT_TEXT);
    exchange(near, first);
    CHECK(try_move(whole_span(IRIS_READ, near, second)) == IRIS_ERR_NOT_FOUND);
    learn(learner, subject, only + 1, 1, IRIS_FORMAT_BINARY);
    exchange(near, first);
    exchange(near, second);
    learn(learner, subject, only, 3, IRIS_FORMAT_BINARY);
    CHECK(count_regions(learner, "subject") == 2);

    withdraw(first);
    void *data;
    size_t bytes;
    FAILS(iris_agent_get_metadata(subject->agent, only + 1, 2, IRIS_FORMAT_BINARY, &data, &bytes),
          IRIS_ERR_NOT_FOUND, "descriptor 1");
    learn(learner, subject, NULL, 0, IRIS_FORMAT_BINARY);
    CHECK(count_regions(learner, "subject") == 2);
    FAILS(try_move(whole_span(IRIS_READ, near, first)), IRIS_ERR_NOT_FOUND, "descriptor 0");
    exchange(near, third);
}

void partial_metadata_moves_a_name_to_its_new_region(void)
{
    party *learner = start(HERE, "learner"), *subject = start(HERE, "subject");
    const buffer *memory = new_buffer(subject, FROM_MALLOC, 500, "cache");
    const iris_descriptor only = {0, 1, "cache"};
    introduce(learner, subject);
    withdraw(memory);
    OK(register_part(memory, 100, 50, "cache"));
    learn(learner, subject, &only, 1, IRIS_FORMAT_BINARY);
    iris_region_info info;
    OK(iris_agent_find_region(learner->agent, "subject", "cache", &info));
    CHECK(info.address == (uintptr_t)memory->at + 100 && info.bytes == 50);
}

static void refresh(const pair *p)
{
    buffer *passing = new_buffer(p->target, p->far->source, p->far->bytes, NULL);
    introduce(p->initiator, p->target);
    const iris_descriptor near = all_of(p->near), far[] = {all_of(passing), all_of(p->far)};
    iris_list *local, *remote;
    OK(iris_list_prepare(p->initiator->agent, NULL, &near, 1, &local));
    OK(iris_list_prepare(p->initiator->agent, "target", far, 2, &remote));
    iris_transfer *stays = new_transfer(whole_span(IRIS_READ, p->near, p->far)),
                  *goes = new_transfer(whole_span(IRIS_READ, p->near, passing)), *selected;
    OK(outcome_of(goes, NULL));
    free_buffer(passing);
    post(stays, NULL);
    introduce(p->initiator, p->target);
    OK(iris_transfer_wait(stays, PATIENCE));
    CHECK(outcome_of(goes, NULL) == IRIS_ERR_NOT_FOUND);
    refill(p->far);
    OK(iris_transfer_select(IRIS_READ, local, NULL, remote, (size_t[]){1}, 1, &selected));
    OK(outcome_of(selected, NULL));
    OK(outcome_of(stays, NULL));
    expect_moved(whole_span(IRIS_READ, p->near, p->far));
    verify(p->near);
    OK(iris_transfer_destroy(selected));
    OK(iris_transfer_destroy(stays));
    OK(iris_transfer_destroy(goes));
    iris_list_destroy(local);
    iris_list_destroy(remote);
}

void lists_and_transfers_survive_a_refresh(void)
{
    on_every_path(refresh, 100000);
}

void older_metadata_does_not_undo_newer(void)
{
    const pair p = new_pair(FROM_MALLOC, AGENT_HOST, 500);
    const blob older = metadata_of(p.target);
    buffer *later = new_buffer(p.target, AGENT_HOST, 500, "later");
    withdraw(p.far);
    introduce(p.initiator, p.target);
    OK(iris_agent_add_peer(p.initiator->agent, older.data, older.bytes, NULL));
    CHECK(count_regions(p.initiator, "target") == 1);
    CHECK(try_move(whole_span(IRIS_WRITE, p.near, p.far)) == IRIS_ERR_NOT_FOUND);
    verify(p.far);
    exchange(p.near, later);
    free(older.data);
}

void a_removed_peer_is_forgotten_and_may_be_added_again(void)
{
    const pair p = new_pair(FROM_MALLOC, AGENT_HOST, 500);
    iris_agent *agent = p.initiator->agent;
    for (int round = 0; round < 3; round++) {
        OK(iris_agent_check_peer(agent, "target"));
        exchange(p.near, p.far);
        iris_transfer *old = new_transfer(whole_span(IRIS_WRITE, p.near, p.far));
        OK(iris_agent_remove_peer(agent, "target"));
        FAILS(iris_agent_check_peer(agent, "target"), IRIS_ERR_NOT_FOUND, "target");
        FAILS(iris_agent_remove_peer(agent, "target"), IRIS_ERR_NOT_FOUND, "target");
        FAILS(iris_agent_notify(agent, "target", "", 0, PATIENCE), IRIS_ERR_NOT_FOUND, "target");
        FAILS(try_move(whole_span(IRIS_WRITE, p.near, p.far)), IRIS_ERR_NOT_FOUND, "target");
        const iris_status status = outcome_of(old, NULL);
        CHECK(status != IRIS_OK && status != IRIS_PENDING);
        OK(iris_transfer_destroy(old));
        verify(p.far);
        expect_event(p.target, IRIS_PEER_DETACHED, p.initiator);
        introduce(p.initiator, p.target);
    }
    expect_no_event(p.initiator);
}

void a_peer_serves_agents_that_it_has_not_added(void)
{
    const pair p = new_pair(FROM_MALLOC, FROM_MALLOC, 500);
    exchange(p.near, p.far);
    notify(p.initiator, p.target, "from a stranger");
    expect_notification(p.target, p.initiator, "from a stranger");
    CHECK(peer_status(p.target, p.initiator) == IRIS_ERR_NOT_FOUND);
    CHECK(try_move(whole_span(IRIS_WRITE, p.far, p.near)) == IRIS_ERR_NOT_FOUND);
}

void adding_a_peer_does_not_wait_for_it(void)
{
    party *initiator = start(HERE, "initiator"), *target = start(APART, "target");
    buffer *near = new_buffer(initiator, FROM_MALLOC, 500, NULL),
           *far = new_buffer(target, AGENT_HOST, 500, NULL);
    const blob metadata = metadata_of(target);
    stop(target);
    OK(iris_agent_add_peer(initiator->agent, metadata.data, metadata.bytes, NULL));
    iris_transfer *transfer = new_transfer(whole_span(IRIS_WRITE, near, far));
    post(transfer, "at last");
    resume(target);
    OK(iris_transfer_wait(transfer, PATIENCE));
    expect_notification(target, initiator, "at last");
    expect_moved(whole_span(IRIS_WRITE, near, far));
    verify(far);
    OK(iris_transfer_destroy(transfer));
    free(metadata.data);
}

void labels_travel_with_their_regions(void)
{
    static char memory[3][8];
    party *learner = start(HERE, "learner"), *owner = start(HERE, "owner");
    char longest[IRIS_LABEL_BYTES + 1] = "", label[IRIS_LABEL_BYTES];
    memset(longest, 'x', IRIS_LABEL_BYTES);
    FAILS(iris_agent_register_labeled(owner->agent, memory[0], 8, NULL, longest, 0),
          IRIS_ERR_ARGUMENT, "1023 bytes");
    const char *labels[] = {longest + 1, "", "two floats"};
    const iris_region_info keys[] = {{NULL, (uintptr_t)memory[0], 8}, {"plain"}, {"pair"}};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        OK(iris_agent_register_labeled(owner->agent, memory[i], 8, keys[i].name, labels[i], 0));
    FAILS(iris_agent_register_labeled(owner->agent, memory[2], 8, "pair", "a double", 0),
          IRIS_ERR_ARGUMENT, "two floats");
    introduce(learner, owner);
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        OK(iris_agent_get_label(learner->agent, "owner", &keys[i], label));
        CHECK(strcmp(label, labels[i]) == 0);
    }
    FAILS(iris_agent_get_label(learner->agent, NULL, &keys[2], label), IRIS_ERR_NOT_FOUND, "pair");
}

static void expect_peers(const party *who, const char *first, const char *second)
{
    const char **names;
    size_t count;
    OK(iris_agent_list_peers(who->agent, &names, &count));
    CHECK(count == (size_t)(first != NULL) + (second != NULL));
    CHECK((!first || strcmp(names[0], first) == 0) && (!second || strcmp(names[1], second) == 0));
    iris_release_result(names);
}

void peers_are_listed_while_they_are_there(void)
{
    party *agent = start(HERE, "agent"), *near = start(HERE, "near"), *far = start(APART, "far");
    OK(iris_agent_check_peer(agent->agent, "agent"));
    expect_peers(agent, NULL, NULL);
    introduce(agent, far);
    introduce(agent, near);
    expect_peers(agent, "far", "near");
    notify(agent, far, "connected");
    kill_party(far);
    expect_event(agent, IRIS_PEER_DIED, far);
    expect_peers(agent, "near", NULL);
    forget(agent, near);
    expect_peers(agent, NULL, NULL);
}
