#include "lib/topology.h"

#include <ctype.h>
#include <errno.h>
#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#include <hwloc/linux.h>
#include <stdio.h>
#include <stdlib.h>

const char iris_topology_source[] = "hwloc";

struct iris_topology {
    hwloc_topology_t machine;
    hwloc_bitmap_t scratch;
};

iris_status iris_topology_load(iris_topology **out)
{
    /* These plug-ins would start GPU runtimes, call on an X server or, for pci, leak a table of
     * names. */
    static const char *const unwanted[] = {"cuda",      "nvml", "rsmi", "opencl",
                                           "levelzero", "gl",   "pci"};
    iris_topology *topology = calloc(1, sizeof *topology);
    if (!topology || hwloc_topology_init(&topology->machine) != 0) {
        free(topology);
        return iris_fail_no_memory();
    }
    for (size_t i = 0; i < sizeof unwanted / sizeof *unwanted; i++)
        hwloc_topology_set_components(topology->machine, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                      unwanted[i]);
    hwloc_topology_set_flags(topology->machine, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING);
    topology->scratch = hwloc_bitmap_alloc();
    if (!topology->scratch || hwloc_topology_load(topology->machine) != 0) {
        const iris_status status =
            iris_fail_errno(errno, "reading the machine's topology with hwloc");
        iris_topology_free(topology);
        return status;
    }
    *out = topology;
    return IRIS_OK;
}

void iris_topology_free(iris_topology *topology)
{
    if (!topology)
        return;
    hwloc_bitmap_free(topology->scratch);
    hwloc_topology_destroy(topology->machine);
    free(topology);
}

static hwloc_bitmap_t as_bitmap(const iris_topology *topology, const cpu_set_t *cpus)
{
    hwloc_cpuset_from_glibc_sched_affinity(topology->machine, topology->scratch, cpus,
                                           sizeof *cpus);
    return topology->scratch;
}

static void as_cpu_set(hwloc_const_bitmap_t bitmap, cpu_set_t *cpus)
{
    CPU_ZERO(cpus);
    for (int cpu = hwloc_bitmap_first(bitmap); cpu >= 0 && cpu < CPU_SETSIZE;
         cpu = hwloc_bitmap_next(bitmap, cpu))
        CPU_SET((size_t)cpu, cpus);
}

void iris_topology_binding(const iris_topology *topology, cpu_set_t *cpus)
{
    if (hwloc_get_cpubind(topology->machine, topology->scratch, HWLOC_CPUBIND_THREAD) == 0)
        as_cpu_set(topology->scratch, cpus);
    else
        as_cpu_set(hwloc_topology_get_allowed_cpuset(topology->machine), cpus);
}

/* hwloc would read the configuration of every PCI device to learn the same, which is slow. */
void iris_topology_near_pci(const iris_topology *topology, const char *pci, cpu_set_t *cpus)
{
    hwloc_const_bitmap_t all = hwloc_get_root_obj(topology->machine)->cpuset;
    char path[80];
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%.16s/local_cpus", pci);
    for (char *letter = path; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    if (hwloc_linux_read_path_as_cpumask(path, topology->scratch) != 0 ||
        hwloc_bitmap_iszero(topology->scratch))
        hwloc_bitmap_fill(topology->scratch);
    hwloc_bitmap_and(topology->scratch, topology->scratch, all);
    as_cpu_set(topology->scratch, cpus);
}

static bool touches(hwloc_obj_t core, hwloc_const_bitmap_t cpus)
{
    return hwloc_bitmap_intersects(core->cpuset, cpus);
}

static hwloc_obj_t first_core(const iris_topology *topology)
{
    return hwloc_get_obj_by_depth(
        topology->machine, hwloc_get_type_or_below_depth(topology->machine, HWLOC_OBJ_CORE), 0);
}

int iris_topology_cores(const iris_topology *topology, const cpu_set_t *cpus)
{
    hwloc_const_bitmap_t wanted = as_bitmap(topology, cpus);
    int cores = 0;
    for (hwloc_obj_t core = first_core(topology); core; core = core->next_cousin)
        cores += touches(core, wanted);
    return cores ? cores : 1;
}

void iris_topology_share(const iris_topology *topology, int part, int parts, cpu_set_t *cpus)
{
    /* hwloc orders cores by package, node and cache, so a run of them lies together. */
    const int cores = iris_topology_cores(topology, cpus);
    if (parts > cores)
        return;
    hwloc_bitmap_t share = as_bitmap(topology, cpus);
    int index = 0;
    for (hwloc_obj_t core = first_core(topology); core; core = core->next_cousin) {
        if (!touches(core, share))
            continue;
        if (index < cores * part / parts || index >= cores * (part + 1) / parts)
            hwloc_bitmap_andnot(share, share, core->cpuset);
        index++;
    }
    as_cpu_set(share, cpus);
}

int iris_topology_numa_node(const iris_topology *topology, const cpu_set_t *cpus)
{
    hwloc_const_bitmap_t wanted = as_bitmap(topology, cpus);
    int found = -1;
    for (hwloc_obj_t node = hwloc_get_obj_by_type(topology->machine, HWLOC_OBJ_NUMANODE, 0); node;
         node = node->next_cousin) {
        if (!touches(node, wanted))
            continue;
        if (found >= 0)
            return -1;
        found = (int)node->os_index;
    }
    return found;
}

void iris_topology_place(const iris_topology *topology, const cpu_set_t *cpus, void *memory,
                         size_t bytes)
{
    hwloc_membind_policy_t policy;
    if (hwloc_get_nbobjs_by_type(topology->machine, HWLOC_OBJ_NUMANODE) < 2 ||
        iris_topology_numa_node(topology, cpus) < 0)
        return;
    /* A memory policy from the launcher, such as numactl's, stands. */
    if (hwloc_get_membind(topology->machine, topology->scratch, &policy, HWLOC_MEMBIND_THREAD) ==
            0 &&
        policy != HWLOC_MEMBIND_FIRSTTOUCH && policy != HWLOC_MEMBIND_DEFAULT)
        return;
    hwloc_set_area_membind(topology->machine, memory, bytes, as_bitmap(topology, cpus),
                           HWLOC_MEMBIND_BIND, 0);
}
