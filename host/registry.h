/* The streams or events that a context has created. Looking one up takes no lock, so a thread that
 * waits for a stream never holds up another. */
#pragma once

#include "lib/error.h"

#include <stdatomic.h>
#include <stdbool.h>

/* Entries are reused, and freed only with the registry. */
typedef struct iris_entry {
    _Atomic(void *) item; /* NULL: vacant */
    _Atomic(const void *) owner;
    atomic_int visitors;
    struct iris_entry *next;
} iris_entry;

/* All zero is an empty one. */
typedef struct iris_registry {
    _Atomic(iris_entry *) first;
} iris_registry;

iris_status iris_registry_add(iris_registry *registry, void *item, const void *owner);
bool iris_registry_has(iris_registry *registry, const void *item);

/* Whether the item was there. On return, no visit is using it. */
bool iris_registry_remove(iris_registry *registry, const void *item);

/* Visits every item, and returns the first failure. */
iris_status iris_registry_visit(iris_registry *registry,
                                iris_status (*visit)(void *user, void *item), void *user);

/* Removes an owner's items, and passes each to `release`. */
void iris_registry_release(iris_registry *registry, const void *owner,
                           iris_status (*release)(void *user, void *item), void *user);

void iris_registry_destroy(iris_registry *registry);
