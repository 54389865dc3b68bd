/* Asks the other domains what their ranks are doing. One rank of each answers for all, and it is
 * the one that collectives connect this rank to anyway. */
#include "heap/comm/activity.h"
#include "heap/proxy/state.h"

#include <stdlib.h>

static void ask_domains(iris_proxy *proxy, const iris_tree *tree)
{
    const iris_layout *layout = tree->comm->layout;
    for (int domain = 0; domain < layout->domains; domain++) {
        const int first = layout->first[domain], size = layout->first[domain + 1] - first;
        if (domain == layout->domain)
            continue;
        iris_connection *conn = iris_connection_to(
            proxy, iris_root_rank(tree->comm, layout->order[first + layout->index % size]));
        if (iris_connection_works(conn))
            iris_connection_send(
                conn, (iris_proxy_message){.kind = IRIS_PROXY_QUESTION, .offset = tree->id}, NULL);
    }
}

void iris_inquiries_send(iris_proxy *proxy)
{
    for (int number = 0; number <= IRIS_MAX_TEAMS && !proxy->leaving; number++) {
        const iris_tree *tree = proxy->trees[number];
        if (tree && tree->comm->inquiry && atomic_exchange(&tree->comm->inquiry->is_due, false))
            ask_domains(proxy, tree);
    }
}

static iris_status answer(iris_connection *conn, const iris_tree *tree)
{
    const iris_layout *layout = tree->comm->layout;
    iris_activity *all = calloc((size_t)layout->size, sizeof *all);
    if (!all)
        return iris_fail_no_memory();
    for (int i = 0; i < layout->size; i++)
        all[i] = iris_activity_of(tree->comm, layout->members[i]);
    iris_connection_send(conn,
                         (iris_proxy_message){.kind = IRIS_PROXY_ANSWER,
                                              .offset = tree->id,
                                              .value = (uint64_t)layout->domain},
                         &(iris_payload){all, (size_t)layout->size * sizeof *all, .owned = all});
    return IRIS_OK;
}

iris_status iris_inquiry_receive(const iris_receive *receive)
{
    const iris_proxy_message *message = &receive->message;
    const iris_tree *tree = receive->conn->proxy->trees[message->offset % IRIS_TEAM_IDS];
    if (!tree || tree->id != message->offset || !tree->comm->inquiry)
        return IRIS_OK;
    if (message->kind == IRIS_PROXY_QUESTION)
        return answer(receive->conn, tree);
    const iris_layout *layout = tree->comm->layout;
    const size_t count = receive->bytes / sizeof(iris_activity), domain = message->value;
    if (domain >= (size_t)layout->domains ||
        count != (size_t)(layout->first[domain + 1] - layout->first[domain]))
        return iris_fail(IRIS_ERR_MISMATCH, "its answer about its host's ranks is malformed");
    for (size_t i = 0; i < count; i++)
        iris_activity_show(
            &tree->comm->inquiry->answers[layout->order[(size_t)layout->first[domain] + i]],
            (const iris_activity *)(const void *)receive->data + i);
    return IRIS_OK;
}
