#include "host/registry.h"

#include "lib/wait.h"

#include <stdlib.h>

iris_status iris_registry_add(iris_registry *registry, void *item, const void *owner)
{
    for (iris_entry *entry = atomic_load(&registry->first); entry; entry = entry->next) {
        void *vacant = NULL;
        if (atomic_compare_exchange_strong(&entry->item, &vacant, item)) {
            atomic_store(&entry->owner, owner);
            return IRIS_OK;
        }
    }
    iris_entry *entry = calloc(1, sizeof *entry);
    if (!entry)
        return iris_fail_no_memory();
    atomic_init(&entry->item, item);
    atomic_init(&entry->owner, owner);
    while (!atomic_compare_exchange_weak(&registry->first, &entry->next, entry))
        continue;
    return IRIS_OK;
}

static iris_entry *find(iris_registry *registry, const void *item)
{
    iris_entry *entry = item ? atomic_load(&registry->first) : NULL;
    while (entry && atomic_load(&entry->item) != item)
        entry = entry->next;
    return entry;
}

bool iris_registry_has(iris_registry *registry, const void *item)
{
    return find(registry, item) != NULL;
}

bool iris_registry_remove(iris_registry *registry, const void *item)
{
    iris_entry *entry = find(registry, item);
    void *expected = (void *)item;
    if (entry)
        atomic_store(&entry->owner, NULL); /* before the entry can pass to another */
    if (!entry || !atomic_compare_exchange_strong(&entry->item, &expected, NULL))
        return false;
    /* A visit has a deadline of its own. */
    iris_wait wait = {.wait_policy.crowded = true};
    while (atomic_load(&entry->visitors))
        iris_wait_more(&wait);
    return true;
}

iris_status iris_registry_visit(iris_registry *registry,
                                iris_status (*visit)(void *user, void *item), void *user)
{
    iris_first_error first;
    first.status = IRIS_OK;
    for (iris_entry *entry = atomic_load(&registry->first); entry; entry = entry->next) {
        atomic_fetch_add(&entry->visitors, 1);
        void *item = atomic_load(&entry->item);
        if (item)
            iris_error_keep(&first, visit(user, item));
        atomic_fetch_sub(&entry->visitors, 1);
    }
    return iris_error_restore(&first);
}

void iris_registry_release(iris_registry *registry, const void *owner,
                           iris_status (*release)(void *user, void *item), void *user)
{
    for (iris_entry *entry = atomic_load(&registry->first); entry; entry = entry->next) {
        void *item = atomic_load(&entry->owner) == owner ? atomic_load(&entry->item) : NULL;
        if (item && iris_registry_remove(registry, item))
            release(user, item);
    }
}

void iris_registry_destroy(iris_registry *registry)
{
    for (iris_entry *entry = atomic_load(&registry->first), *next; entry; entry = next) {
        next = entry->next;
        free(entry);
    }
}
