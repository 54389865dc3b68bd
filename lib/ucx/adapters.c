#include "lib/ucx/adapters.h"

#include <ctype.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ADAPTERS "/sys/class/infiniband"
#define DEFAULT_SUBNET 0xfe80000000000000

typedef struct line {
    char text[PATH_MAX];
} line;

static IRIS_PRINTF(1) line path_of(const char *format, ...)
{
    line path;
    va_list values;
    va_start(values, format);
    vsnprintf(path.text, sizeof path.text, format, values);
    va_end(values);
    return path;
}

/* Empty if there is none. */
static line first_line(const char *folder, const char *file)
{
    line found = {""};
    FILE *stream = fopen(path_of("%s%s", folder, file).text, "re");
    if (stream && fgets(found.text, sizeof found.text, stream))
        found.text[strcspn(found.text, "\n")] = 0;
    if (stream)
        fclose(stream);
    return found;
}

static uint64_t fabric_of(const char *folder)
{
    if (strcmp(first_line(folder, "/link_layer").text, "InfiniBand") != 0)
        return IRIS_FABRIC_ROCE;
    const line gid = first_line(folder, "/gids/0");
    uint64_t prefix = 0;
    for (size_t group = 0; group < 4; group++)
        prefix = prefix << 16 | strtoul(gid.text + 5 * group, NULL, 16);
    return prefix > IRIS_FABRIC_ROCE ? prefix : DEFAULT_SUBNET;
}

void iris_ports_list(const char *root, iris_ports *out)
{
    glob_t found;
    *out = (iris_ports){root};
    if (glob(path_of("%s" ADAPTERS "/*/ports/*", root).text, 0, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc && out->count < IRIS_MOST_PORTS; i++) {
        const char *folder = found.gl_pathv[i], *adapter = folder + strlen(root) + sizeof ADAPTERS;
        if (!strstr(first_line(folder, "/state").text, "ACTIVE"))
            continue;
        iris_port *port = &out->each[out->count++];
        snprintf(port->name, sizeof port->name, "%.*s:%s", (int)strcspn(adapter, "/"), adapter,
                 strrchr(folder, '/') + 1);
        port->rate = (double)strtol(first_line(folder, "/rate").text, NULL, 10);
        port->fabric = fabric_of(folder);
    }
    globfree(&found);
}

static int adapter_length(const iris_port *port)
{
    return (int)(strrchr(port->name, ':') - port->name);
}

bool iris_port_carries(const iris_ports *ports, const iris_port *port, const char *interface)
{
    const int length = adapter_length(port);
    const char *number = port->name + length + 1;
    /* IP over InfiniBand is in no table of addresses, but shares the adapter's device. */
    const line link = path_of("%s/sys/class/net/%s", ports->root, interface);
    if (access(path_of("%s/device/infiniband/%.*s", link.text, length, port->name).text, F_OK) ==
            0 &&
        strtol(first_line(link.text, "/dev_port").text, NULL, 10) + 1 == strtol(number, NULL, 10))
        return true;
    glob_t found;
    bool carries = false;
    if (glob(path_of("%s" ADAPTERS "/%.*s/ports/%s/gid_attrs/ndevs/*", ports->root, length,
                     port->name, number)
                 .text,
             GLOB_NOSORT, NULL, &found) != 0)
        return false;
    for (size_t i = 0; i < found.gl_pathc && !carries; i++)
        carries = strcmp(first_line(found.gl_pathv[i], "").text, interface) == 0;
    globfree(&found);
    return carries;
}

/* Each bridge that two devices share is a folder that their paths share. Below different roots, it
 * still counts to be on one NUMA node. */
static double nearness(const iris_ports *ports, const iris_port *port, const char *pci)
{
    line gpu = path_of("%s/sys/bus/pci/devices/%s", ports->root, pci), places[2];
    for (char *at = strrchr(gpu.text, '/'); *at; at++)
        *at = (char)tolower((unsigned char)*at);
    if (!*pci || !realpath(gpu.text, places[0].text) ||
        !realpath(
            path_of("%s" ADAPTERS "/%.*s/device", ports->root, adapter_length(port), port->name)
                .text,
            places[1].text))
        return 0;
    double shared = 0;
    for (size_t at = 0; places[0].text[at] && places[0].text[at] == places[1].text[at]; at++)
        shared += places[0].text[at] == '/';
    return shared + 0.5 * (strcmp(first_line(places[0].text, "/numa_node").text,
                                  first_line(places[1].text, "/numa_node").text) == 0);
}

static void keep_highest(iris_ports *ports, const double *scores)
{
    double best = 0;
    size_t kept = 0;
    for (size_t i = 0; i < ports->count; i++)
        best = scores[i] > best ? scores[i] : best;
    for (size_t i = 0; i < ports->count; i++)
        if (scores[i] == best)
            ports->each[kept++] = ports->each[i];
    ports->count = kept;
}

void iris_ports_keep_best(iris_ports *ports, const char *pci)
{
    double scores[IRIS_MOST_PORTS] = {0};
    for (size_t i = 0; i < ports->count; i++)
        scores[i] = ports->each[i].rate + (ports->each[i].fabric == IRIS_FABRIC_ROCE ? 0 : 1e6);
    keep_highest(ports, scores);
    for (size_t i = 0; i < ports->count; i++)
        scores[i] = ports->each[i].fabric == ports->each[0].fabric;
    keep_highest(ports, scores);
    for (size_t i = 0; i < ports->count; i++)
        scores[i] = nearness(ports, &ports->each[i], pci);
    keep_highest(ports, scores);
}
