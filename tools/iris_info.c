/* Prints what Iris finds on this machine, and the likely cure for each problem. */
#include "lib/backend.h"
#include "lib/system.h"
#include "lib/topology.h"
#include "lib/ucx/version.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NO_ATOMICS_CURE \
    "set IRIS_PEER_ATOMICS=optional if the program needs no read-modify-write between GPUs"

typedef struct finding {
    const char *name;
    iris_driver *driver; /* NULL: refused */
    char problem[IRIS_ERROR_BYTES];
    int numa_nodes[IRIS_MAX_DEVICES];
    char adapters[IRIS_MAX_DEVICES][256]; /* the RDMA ports of a rank on that device */
    iris_link links[IRIS_MAX_DEVICES][IRIS_MAX_DEVICES];
} finding;

typedef struct survey {
    finding backends[IRIS_BACKEND_CPU];
    const char *chosen; /* NULL: start-up would fail */
    char problem[IRIS_ERROR_BYTES];
    const char *ucx_version; /* NULL: other hosts cannot be reached */
    char ucx_problem[IRIS_ERROR_BYTES];
    char adapters[256];
} survey;

static iris_status examine(finding *found, bool has_rdma)
{
    iris_driver *driver = found->driver;
    iris_topology *topology;
    IRIS_TRY(iris_topology_load(&topology));
    for (int device = 0; device < driver->device_count; device++) {
        cpu_set_t near;
        iris_topology_near_pci(topology, driver->devices[device].pci, &near);
        found->numa_nodes[device] = iris_topology_numa_node(topology, &near);
    }
    iris_topology_free(topology);
    for (int device = 0; has_rdma && device < driver->device_count; device++)
        IRIS_TRY(iris_ucx_adapters(driver->devices[device].pci, found->adapters[device],
                                   sizeof found->adapters[device]));
    for (int from = 0; from < driver->device_count; from++)
        for (int to = 0; to < driver->device_count; to++)
            IRIS_TRY(driver->backend->link(driver, from, driver->devices[to].id,
                                           &found->links[from][to]));
    return IRIS_OK;
}

static void take_survey(survey *all)
{
    iris_settings settings;
    const iris_logger logger = {IRIS_LOG_WARN, -1};
    iris_settings_warn_unknown(&logger);
    if (iris_settings_read(NULL, &settings) != IRIS_OK)
        snprintf(all->problem, sizeof all->problem, "%s", iris_error_text());
    if (iris_ucx_version(&all->ucx_version) != IRIS_OK ||
        iris_ucx_adapters("", all->adapters, sizeof all->adapters) != IRIS_OK) {
        snprintf(all->ucx_problem, sizeof all->ucx_problem, "%s", iris_error_text());
        all->ucx_version = NULL;
    }
    if (settings.transport == IRIS_TRANSPORT_UCX && !all->problem[0])
        memcpy(all->problem, all->ucx_problem, sizeof all->problem);

    for (enum iris_backend_choice choice = IRIS_BACKEND_CUDA; choice <= IRIS_BACKEND_CPU;
         choice++) {
        finding *found = &all->backends[choice - IRIS_BACKEND_CUDA];
        found->name = iris_backend_name(choice);
        if (iris_driver_load(choice, &logger, &found->driver) != IRIS_OK ||
            examine(found, all->adapters[0]) != IRIS_OK) {
            snprintf(found->problem, sizeof found->problem, "%s", iris_error_text());
            iris_driver_release(found->driver);
            found->driver = NULL;
        }
        const bool asked_for = settings.backend == (int)choice;
        if (all->chosen || all->problem[0] || (!asked_for && settings.backend != IRIS_BACKEND_AUTO))
            continue;
        if (found->driver)
            all->chosen = found->name;
        else if (asked_for)
            memcpy(all->problem, found->problem, sizeof all->problem);
    }
}

static const char *cure_for(iris_link link)
{
    if (link.access == IRIS_LINK_NO)
        return link.cure;
    return link.atomics == IRIS_LINK_NO ? NO_ATOMICS_CURE : NULL;
}

static void print_links(const finding *found)
{
    const int count = found->driver->device_count;
    const char *cure = NULL;
    printf("  links (A: access and atomics, a: access only, -: neither)\n     ");
    for (int to = 0; to < count; to++)
        printf("%3d", to);
    for (int from = 0; from < count; from++) {
        printf("\n  %3d", from);
        for (int to = 0; to < count; to++) {
            const iris_link link = found->links[from][to];
            printf("%3c", link.access == IRIS_LINK_NO    ? '-'
                          : link.atomics == IRIS_LINK_NO ? 'a'
                                                         : 'A');
            if (link.access == IRIS_LINK_NO || !cure)
                cure = cure_for(link);
        }
    }
    putchar('\n');
    if (cure)
        printf("  start-up refuses pairs without an A: %s\n", cure);
}

static void print_backend(const finding *found)
{
    const iris_driver *driver = found->driver;
    if (!driver) {
        printf("\n%s: refused\n  %s\n", found->name, found->problem);
        return;
    }
    printf("\n%s: works%s%s\n", found->name, driver->version[0] ? ", version " : "",
           driver->version);
    for (int device = 0; device < driver->device_count; device++) {
        const iris_device_facts *facts = &driver->devices[device];
        printf("  %d: %s", device, facts->name);
        if (facts->pci[0])
            printf(", %s, PCI %s", facts->id, facts->pci);
        else
            printf(", %s available", IRIS_SIZE(iris_available_memory()));
        if (found->numa_nodes[device] >= 0)
            printf(", NUMA node %d", found->numa_nodes[device]);
        if (found->adapters[device][0])
            printf(", RDMA on %s", found->adapters[device]);
        putchar('\n');
    }
    if (driver->device_count > 1)
        print_links(found);
}

static void print_text(const survey *all)
{
    printf("Iris " IRIS_VERSION ", topology from %s\n", iris_topology_source);
    if (all->chosen)
        printf("Programs use the %s backend.\n", all->chosen);
    else
        printf("Programs cannot start: %s\n", all->problem);
    for (int i = 0; i < IRIS_BACKEND_CPU; i++)
        print_backend(&all->backends[i]);
    if (all->ucx_version)
        printf("\nother hosts: through UCX %s, over %s%s\n", all->ucx_version,
               all->adapters[0] ? "RDMA on " : "TCP", all->adapters);
    else
        printf("\nother hosts: out of reach\n  %s\n", all->ucx_problem);
    puts("\nsettings (*: from the environment)");
    for (const iris_setting *each = iris_setting_table;
         each < iris_setting_table + IRIS_SETTING_COUNT; each++) {
        const char *value = iris_setting_from_environment(each);
        printf(" %c%-20s %-9s %s\n", value ? '*' : ' ', each->variable,
               value ? value : each->fallback, each->help);
    }
}

/* Prints `before`, then the text as a JSON string, or null if there is none. */
static void print_string(const char *before, const char *text)
{
    if (!text || !*text) {
        printf("%snull", before);
        return;
    }
    printf("%s\"", before);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        if (*at < ' ' || *at > '~' || *at == '"' || *at == '\\')
            printf("\\u%04x", *at);
        else
            putchar(*at);
    putchar('"');
}

static void print_json_devices(const finding *found)
{
    const int count = found->driver ? found->driver->device_count : 0;
    printf(", \"devices\": [");
    for (int from = 0; from < count; from++) {
        const iris_device_facts *facts = &found->driver->devices[from];
        print_string(from ? ",\n      {\"name\": " : "\n      {\"name\": ", facts->name);
        print_string(", \"id\": ", facts->id);
        print_string(", \"pci\": ", facts->pci);
        print_string(", \"adapters\": ", found->adapters[from]);
        printf(", \"numa_node\": %d, \"links\": [", found->numa_nodes[from]);
        for (int to = 0; to < count; to++) {
            const iris_link link = found->links[from][to];
            printf("%s\n        {\"to\": %d, \"access\": %s, \"atomics\": %s", to ? "," : "", to,
                   link.access == IRIS_LINK_YES ? "true" : "false",
                   link.atomics == IRIS_LINK_YES ? "true" : "false");
            print_string(", \"cure\": ", cure_for(link));
            putchar('}');
        }
        printf("]}");
    }
    putchar(']');
}

static void print_json(const survey *all)
{
    print_string("{\n  \"version\": ", IRIS_VERSION);
    print_string(",\n  \"backend\": ", all->chosen);
    print_string(",\n  \"problem\": ", all->problem);
    printf(",\n  \"backends\": {");
    for (int i = 0; i < IRIS_BACKEND_CPU; i++) {
        const finding *found = &all->backends[i];
        print_string(i ? ",\n    " : "\n    ", found->name);
        printf(": {\"works\": %s", found->driver ? "true" : "false");
        print_string(", \"problem\": ", found->problem);
        print_string(", \"version\": ", found->driver ? found->driver->version : NULL);
        print_json_devices(found);
        putchar('}');
    }
    print_string("\n  },\n  \"ucx\": {\"version\": ", all->ucx_version);
    print_string(", \"transport\": ", !all->ucx_version ? NULL : all->adapters[0] ? "rdma" : "tcp");
    print_string(", \"adapters\": ", all->adapters);
    print_string(", \"problem\": ", all->ucx_problem);
    printf("},\n  \"settings\": {");
    for (int id = 0; id < IRIS_SETTING_COUNT; id++) {
        const char *value = iris_setting_from_environment(&iris_setting_table[id]);
        print_string(id ? ",\n    " : "\n    ", iris_setting_table[id].variable);
        print_string(": {\"value\": ", value ? value : iris_setting_table[id].fallback);
        print_string(", \"source\": ", value ? "environment" : "default");
        putchar('}');
    }
    puts("\n  }\n}");
}

int main(int argc, char **argv)
{
    static survey all;
    const bool json = argc == 2 && strcmp(argv[1], "--json") == 0;
    const bool help = argc == 2 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0);
    if (argc > 1 && !json) {
        if (!help)
            fprintf(stderr, "iris_info: '%s' is not understood\n", argv[argc - 1]);
        fputs("usage: iris_info [--json]\n"
              "Prints the backends, devices, links and settings. Exits with 1 if programs cannot "
              "start.\n",
              help ? stdout : stderr);
        return help ? EXIT_SUCCESS : 2;
    }
    take_survey(&all);
    if (json)
        print_json(&all);
    else
        print_text(&all);
    return all.chosen ? EXIT_SUCCESS : EXIT_FAILURE;
}
