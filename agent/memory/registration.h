/* Registering memory, and taking it back from peers. */
#pragma once

#include "agent/core/agent.h"

iris_status iris_memory_start(iris_agent *agent);
void iris_memory_end(iris_agent *agent);
iris_status iris_register(iris_agent *agent, const void *address, size_t bytes, const char *name,
                          const char *label, bool is_protected) IRIS_ADDRESS_IS_NOT_READ_;

/* Deregisters every region that starts in a range, however often it was registered, before the
 * agent's blocks there are freed. */
iris_status iris_deregister_within(iris_agent *agent, uint64_t start, uint64_t last);

/* For a file. It fills in the model's span, and on success takes over its descriptor. */
iris_status iris_register_at_new_address(iris_agent *agent, iris_region *model, size_t bytes);
