/* The GPUs and their links, and injected failures. */
#include "sim.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int started_in;
static int visible[SIM_MAX_GPUS], visible_count;
static atomic_bool enabled[SIM_MAX_GPUS][SIM_MAX_GPUS];
static atomic_int live_objects;
static _Thread_local int calls_until_failure;

void sim_violation(const char *where, const char *rule)
{
    fprintf(stderr, "stand-in driver: %s: broken rule: %s\n", where, rule);
    abort();
}

int sim_setting(const char *variable, int fallback)
{
    const char *text = getenv(variable);
    return text ? (int)strtol(text, NULL, 10) : fallback;
}

static void list_visible(const char *list)
{
    const int present = sim_setting("STANDIN_GPUS", 4);
    for (int gpu = 0; !list && gpu < present && gpu < SIM_MAX_GPUS; gpu++)
        visible[visible_count++] = gpu;
    while (list && *list >= '0' && *list < '0' + present && visible_count < SIM_MAX_GPUS) {
        visible[visible_count++] = *list - '0';
        list += list[1] == ',' ? 2 : 1;
    }
}

int sim_start(const char *visibility_variable)
{
    pthread_mutex_lock(&lock);
    if (!started_in) {
        list_visible(getenv(visibility_variable));
        started_in = getpid();
    }
    pthread_mutex_unlock(&lock);
    if (started_in != getpid())
        return SIM_NOT_INITIALIZED;
    return visible_count ? SIM_OK : SIM_NO_DEVICE;
}

int sim_gpu_count(void)
{
    RULE(started_in, "the driver must be initialised first");
    return visible_count;
}

int sim_gpu(int ordinal)
{
    RULE(ordinal >= 0 && ordinal < sim_gpu_count(), "the device must exist");
    return visible[ordinal];
}

int sim_ordinal(int gpu)
{
    for (int ordinal = 0; ordinal < sim_gpu_count(); ordinal++)
        if (visible[ordinal] == gpu)
            return ordinal;
    return -1;
}

static bool links_are(const char *kind)
{
    const char *links = getenv("STANDIN_LINKS");
    return links && strcmp(links, kind) == 0;
}

bool sim_has_access(int from, int to)
{
    return from == to || !links_are("none");
}

bool sim_has_atomics(int from, int to)
{
    return from == to || (!links_are("none") && !links_are("no-atomics"));
}

int sim_enable_peer(int from, int to)
{
    RULE(from != to, "a device is not its own peer");
    if (!sim_has_access(from, to))
        return SIM_PEER_UNSUPPORTED;
    return atomic_exchange(&enabled[from][to], true) ? SIM_PEER_ALREADY_ENABLED : SIM_OK;
}

bool sim_peer_is_enabled(int from, int to)
{
    return from == to || enabled[from][to];
}

int sim_name(char *name, int room)
{
    snprintf(name, (size_t)room, "stand-in GPU");
    return SIM_OK;
}

int sim_pci(char *text, int room, int gpu)
{
    RULE(room >= 13, "a PCI address takes 13 characters");
    snprintf(text, (size_t)room, "0000:%02x:00.0", 0xe0 + gpu);
    return SIM_OK;
}

int sim_link_query(int *answer, int from_ordinal, int to_ordinal, bool atomics)
{
    const int from = sim_gpu(from_ordinal), to = sim_gpu(to_ordinal);
    if (from == to && atomics)
        return SIM_INVALID_DEVICE;
    *answer = from != to && (atomics ? sim_has_atomics(from, to) : sim_has_access(from, to));
    return SIM_OK;
}

bool sim_call_fails(void)
{
    return calls_until_failure > 0 && --calls_until_failure == 0;
}

int standin_fail_call(int n)
{
    const int left = calls_until_failure;
    calls_until_failure = n;
    return left;
}

void sim_count_objects(int change)
{
    live_objects += change;
}

int standin_live_objects(void)
{
    return live_objects;
}

const char *sim_error_name(int code)
{
    return code == SIM_INJECTED ? "AN_INJECTED_FAILURE" : "A_STAND_IN_ERROR";
}
