/* The one table of settings, and the only place that reads IRIS_* variables. */
#pragma once

#include "lib/log.h"

enum iris_backend_choice {
    IRIS_BACKEND_AUTO,
    IRIS_BACKEND_CUDA,
    IRIS_BACKEND_HIP,
    IRIS_BACKEND_CPU
};
enum iris_atomics_choice {
    IRIS_ATOMICS_REQUIRED,
    IRIS_ATOMICS_OPTIONAL
};
enum iris_transport_choice {
    IRIS_TRANSPORT_AUTO,
    IRIS_TRANSPORT_UCX
};

#define IRIS_SETTING_AUTO (-1)

typedef struct iris_settings {
    uint64_t heap_size;
    double timeout; /* 0: none */
    int backend;
    int log;
    int peer_atomics;
    int gpu;
    int cpu_threads;
    int cpu_warp_size;
    int transport;
    int check;
    int full_teams;
    double warn_after;   /* 0: never */
    unsigned overridden; /* a bit for each iris_setting_id that an option has set */
    const char *agent_network, *agent_key_file; /* NULL: none; they point into the environment */
    const char *agent_folder, *trace;           /* likewise */
} iris_settings;

enum iris_setting_id {
    IRIS_SETTING_BACKEND,
    IRIS_SETTING_HEAP_SIZE,
    IRIS_SETTING_TIMEOUT,
    IRIS_SETTING_WARN_AFTER,
    IRIS_SETTING_LOG,
    IRIS_SETTING_TRACE,
    IRIS_SETTING_GPU,
    IRIS_SETTING_PEER_ATOMICS,
    IRIS_SETTING_CPU_THREADS,
    IRIS_SETTING_CPU_WARP_SIZE,
    IRIS_SETTING_TRANSPORT,
    IRIS_SETTING_CHECK,
    IRIS_SETTING_FULL_TEAMS,
    IRIS_SETTING_AGENT_NETWORK,
    IRIS_SETTING_AGENT_KEY_FILE,
    IRIS_SETTING_AGENT_FOLDER,
    IRIS_SETTING_COUNT
};

typedef struct iris_setting {
    const char *variable;
    const char *fallback;
    const char *accepts; /* for a choice: the words between bars, in the order of their enum */
    const char *help;
    /* Returns whether the text is well formed; `field` lies at `offset` in iris_settings. */
    int (*parse)(const struct iris_setting *setting, const char *text, void *field);
    size_t offset;
} iris_setting;

extern const iris_setting iris_setting_table[IRIS_SETTING_COUNT];

/* Takes each setting from `options` where that is not NULL, else from its variable, else from its
 * default. White space around a number or a word is ignored. A malformed one is an error, and `out`
 * then holds its default. */
iris_status iris_settings_read(const char *const options[IRIS_SETTING_COUNT], iris_settings *out);

/* Where the thread's error text names a variable that an option overrides, names that option
 * instead, so that following the advice has an effect. */
void iris_settings_name_options(const iris_settings *settings);

/* The variable's text, or NULL if it is unset or blank. */
const char *iris_setting_from_environment(const iris_setting *setting);

/* Warns of IRIS_* variables that mean nothing, with the nearest name that does. */
void iris_settings_warn_unknown(const iris_logger *logger);
