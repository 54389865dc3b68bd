/* The lives of a rank's agent. */
#include "agent.h"

iris_agent *agent;
const char *const agent_names[MOST_RANKS] = {"0", "1", "2", "3", "4", "5", "6", "7"};
const char *const region_names[REGIONS] = {"a", "b", "c", "d"};

static bool create(void)
{
    iris_agent_options options = IRIS_AGENT_OPTIONS_INIT;
    options.timeout = scene->timeout;
    options.network = scene->placement == ALL_MAPPED ? NULL : "127.0.0.1";
    return CALL(CREATE, iris_agent_create(agent_names[own_rank], &options, &agent)) == IRIS_OK;
}

static void work(dice *d)
{
    while (scene->phase != CURTAIN && !(scene->phase == STORM && one_in(d, 1500))) {
        serve(d);
        initiate(d);
        own_seat->steps += one_in(d, 4);
        own_seat->has_settled = has_reached_all();
        if (scene->is_idling || own_seat->has_settled)
            pause_for(0.01);
    }
}

/* It times out if a peer that is stopped in the middle of a copy cannot be shut out. */
static bool destroy(void)
{
    const iris_status status = CALL(DESTROY, iris_agent_destroy(agent));
    if (status != IRIS_OK && status != IRIS_ERR_TIMEOUT)
        complain("wrong error: an agent could not be destroyed");
    if (status != IRIS_OK)
        is_excused = true;
    return status == IRIS_OK;
}

void play_agent(dice d)
{
    while (scene->phase != CURTAIN) {
        if (!create()) {
            pause_for(0.005);
            continue;
        }
        begin_serving();
        if (begin_initiating()) {
            own_seat->has_agent = true;
            work(&d);
        }
        own_seat->has_agent = false;
        await_owed_notifications();
        end_initiating(destroy());
        end_serving();
    }
}
