/* A treap whose priorities are hashes of the items' own addresses. */
#include "lib/intervals.h"

#include <stddef.h>

static uint64_t priority(const iris_interval *item)
{
    uint64_t mixed = (uintptr_t)item;
    for (int round = 0; round < 2; round++)
        mixed = (mixed ^ mixed >> 31) * UINT64_C(0x9e3779b97f4a7c15);
    return mixed ^ mixed >> 29;
}

static int side_for(const iris_interval *item, const iris_interval *node)
{
    return item->start != node->start ? item->start > node->start
                                      : (uintptr_t)item > (uintptr_t)node;
}

static void summarise(iris_interval *node)
{
    node->furthest_end = node->end;
    for (int side = 0; side < 2; side++)
        if (node->sides[side] && node->sides[side]->furthest_end > node->furthest_end)
            node->furthest_end = node->sides[side]->furthest_end;
}

static void lift_child(iris_interval **place, int side)
{
    iris_interval *parent = *place, *child = parent->sides[side];
    parent->sides[side] = child->sides[!side];
    child->sides[!side] = parent;
    summarise(parent);
    summarise(child);
    *place = child;
}

void iris_intervals_insert(iris_interval **set, iris_interval *item)
{
    iris_interval *node = *set;
    if (!node) {
        *item = (iris_interval){item->start, item->end, item->end, {NULL, NULL}};
        *set = item;
        return;
    }
    const int side = side_for(item, node);
    iris_intervals_insert(&node->sides[side], item);
    if (priority(node->sides[side]) > priority(node))
        lift_child(set, side);
    else
        summarise(node);
}

void iris_intervals_remove(iris_interval **set, iris_interval *item)
{
    if (!*set)
        return;
    if (*set == item) {
        if (!item->sides[0] || !item->sides[1]) {
            *set = item->sides[!item->sides[0]];
            return;
        }
        lift_child(set, priority(item->sides[1]) > priority(item->sides[0]));
    }
    iris_intervals_remove(&(*set)->sides[side_for(item, *set)], item);
    summarise(*set);
}

iris_interval *iris_intervals_find(iris_interval *set, uint64_t latest_start, uint64_t earliest_end,
                                   iris_interval_test *test, void *user)
{
    for (; set && set->furthest_end >= earliest_end; set = set->sides[1]) {
        iris_interval *found =
            iris_intervals_find(set->sides[0], latest_start, earliest_end, test, user);
        if (found || set->start > latest_start)
            return found;
        if (set->end >= earliest_end && (!test || test(set, user)))
            return set;
    }
    return NULL;
}
