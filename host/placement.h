/* Shares out a host's GPUs and cores. Every rank works out the same plan from the same facts. */
#pragma once

#include "lib/backend.h"
#include "lib/topology.h"

/* What a rank can use, and what it wants. */
typedef struct iris_rank_request {
    uint64_t heap_size;
    cpu_set_t binding;
    uint64_t near_devices; /* a bit for each device close to the binding */
    int wanted_device;     /* or -1 */
    int device_count;
    int full_teams;
    char backend[8];
    bool maps_nobody;
    bool may_have_chosen_0;
    char device_ids[IRIS_MAX_DEVICES][sizeof((iris_device_facts *)0)->id];
} iris_rank_request;

iris_status iris_make_rank_request(const iris_driver *driver, const iris_settings *settings,
                                   const iris_topology *topology, iris_rank_request *out);

/* Plans for `rank` among the `count` ranks of one machine. A GPU that a rank asks for comes first.
 * Each other rank gets the least used GPU, and of those the nearest. GPUs are compared by id, since
 * ordinals differ with CUDA_VISIBLE_DEVICES. */
void iris_place(const iris_rank_request *requests, int count, int rank,
                const iris_settings *settings, const iris_topology *topology, iris_placement *out);
