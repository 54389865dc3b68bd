/* For builds without hwloc: every CPU is a core, and everything is equally near. */
#include "lib/topology.h"

const char iris_topology_source[] = "none (built without hwloc)";

iris_status iris_topology_load(iris_topology **out)
{
    *out = NULL;
    return IRIS_OK;
}

void iris_topology_free(iris_topology *topology)
{
    (void)topology;
}

void iris_topology_binding(const iris_topology *topology, cpu_set_t *cpus)
{
    if (sched_getaffinity(0, sizeof *cpus, cpus) != 0)
        iris_topology_near_pci(topology, "", cpus);
}

void iris_topology_near_pci(const iris_topology *topology, const char *pci, cpu_set_t *cpus)
{
    (void)topology, (void)pci;
    CPU_ZERO(cpus);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        CPU_SET(cpu, cpus);
}

void iris_topology_share(const iris_topology *topology, int part, int parts, cpu_set_t *cpus)
{
    const int cores = iris_topology_cores(topology, cpus);
    int index = 0;
    for (size_t cpu = 0; cpu < CPU_SETSIZE && parts <= cores; cpu++) {
        if (!CPU_ISSET(cpu, cpus))
            continue;
        if (index < cores * part / parts || index >= cores * (part + 1) / parts)
            CPU_CLR(cpu, cpus);
        index++;
    }
}

int iris_topology_cores(const iris_topology *topology, const cpu_set_t *cpus)
{
    (void)topology;
    return CPU_COUNT(cpus);
}

int iris_topology_numa_node(const iris_topology *topology, const cpu_set_t *cpus)
{
    (void)topology, (void)cpus;
    return -1;
}

void iris_topology_place(const iris_topology *topology, const cpu_set_t *cpus, void *memory,
                         size_t bytes)
{
    (void)topology, (void)cpus, (void)memory, (void)bytes;
}
