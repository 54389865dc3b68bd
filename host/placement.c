#include "host/placement.h"

#include "heap/layout.h"

#include <stdio.h>
#include <string.h>

static bool overlap(const cpu_set_t *a, const cpu_set_t *b)
{
    cpu_set_t both;
    CPU_AND(&both, a, b);
    return CPU_COUNT(&both) != 0;
}

iris_status iris_make_rank_request(const iris_driver *driver, const iris_settings *settings,
                                   const iris_topology *topology, iris_rank_request *out)
{
    memset(out, 0, sizeof *out);
    snprintf(out->backend, sizeof out->backend, "%s", driver->backend->name);
    out->heap_size = settings->heap_size;
    out->full_teams = settings->full_teams;
    out->maps_nobody = settings->transport == IRIS_TRANSPORT_UCX;
    out->device_count = driver->device_count;
    out->wanted_device = driver->preferred_device;
    out->may_have_chosen_0 = driver->backend->starts_on_device_0;
    iris_topology_binding(topology, &out->binding);
    for (int device = 0; device < driver->device_count; device++) {
        cpu_set_t near;
        iris_topology_near_pci(topology, driver->devices[device].pci, &near);
        out->near_devices |= (uint64_t)overlap(&near, &out->binding) << device;
        memcpy(out->device_ids[device], driver->devices[device].id, sizeof out->device_ids[device]);
    }
    if (settings->gpu == IRIS_SETTING_AUTO || iris_is_cpu(driver))
        return IRIS_OK;
    out->wanted_device = settings->gpu;
    if (settings->gpu < driver->device_count)
        return IRIS_OK;
    return iris_fail(IRIS_ERR_ARGUMENT,
                     "GPU %d was asked for through IRIS_GPU, but this process sees GPUs 0 to %d",
                     settings->gpu, driver->device_count - 1);
}

static int users_of(const char *id, const iris_rank_request *requests, const int *chosen, int count)
{
    int users = 0;
    for (int rank = 0; rank < count; rank++)
        users += chosen[rank] >= 0 && strcmp(requests[rank].device_ids[chosen[rank]], id) == 0;
    return users;
}

static void choose_devices(const iris_rank_request *requests, int count, int *chosen)
{
    bool program_chooses = false;
    for (int rank = 0; rank < count; rank++)
        program_chooses |= requests[rank].wanted_device > 0;
    for (int rank = 0; rank < count; rank++) {
        const iris_rank_request *applicant = &requests[rank];
        chosen[rank] = applicant->wanted_device;
        if (chosen[rank] < 0 &&
            (applicant->device_count == 1 || (program_chooses && applicant->may_have_chosen_0)))
            chosen[rank] = 0;
    }
    for (int rank = 0; rank < count; rank++) {
        const iris_rank_request *applicant = &requests[rank];
        int best = 0, least = 2 * count + 2;
        for (int device = 0; chosen[rank] < 0 && device < applicant->device_count; device++) {
            const int cost = 2 * users_of(applicant->device_ids[device], requests, chosen, count) +
                             !(applicant->near_devices >> device & 1);
            if (cost < least) {
                least = cost;
                best = device;
            }
        }
        if (chosen[rank] < 0)
            chosen[rank] = best;
    }
}

static int rivals_for_cpus(const iris_rank_request *requests, int count, int rank)
{
    int rivals = 1;
    for (int other = 0; other < count; other++)
        rivals += other != rank && overlap(&requests[other].binding, &requests[rank].binding);
    return rivals;
}

void iris_place(const iris_rank_request *requests, int count, int rank,
                const iris_settings *settings, const iris_topology *topology, iris_placement *out)
{
    const iris_rank_request *own = &requests[rank];
    int chosen[IRIS_MAX_RANKS] = {0};
    choose_devices(requests, count, chosen);
    out->device = chosen[rank];
    out->device_sharers = users_of(own->device_ids[out->device], requests, chosen, count);
    out->cpu_warp_size = settings->cpu_warp_size;

    const int rivals = rivals_for_cpus(requests, count, rank), quota = iris_cpu_quota();
    out->crowded = rivals > CPU_COUNT(&own->binding) || (quota && count > quota);
    int threads = iris_topology_cores(topology, &own->binding) / rivals;
    if (quota && quota / count < threads)
        threads = quota / count;
    out->cpu_threads = settings->cpu_threads != IRIS_SETTING_AUTO ? settings->cpu_threads
                       : threads                                  ? threads
                                                                  : 1;

    /* Ranks with the same binding, often none at all, divide it among them. */
    int part = 0, parts = 0;
    for (int other = 0; other < count; other++) {
        const int same = CPU_EQUAL(&requests[other].binding, &own->binding);
        parts += same;
        part += same && other < rank;
    }
    out->cpus = own->binding;
    if (out->cpu_threads <= threads)
        iris_topology_share(topology, part, parts, &out->cpus);
}
