#include "lib/settings.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define PREFIX "IRIS_"
#define WHITE_SPACE " \t\r\n"

/* Digits only: strtoull would also take signs and spaces. */
static bool read_digits(const char **text, uint64_t *value)
{
    const char *start = *text;
    for (*value = 0; isdigit((unsigned char)**text); ++*text)
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, **text - '0', value))
            return false;
    return *text != start;
}

static int parse_size(const iris_setting *setting, const char *text, void *field)
{
    static const char units[] = "KMGT";
    uint64_t bytes;
    (void)setting;
    if (!read_digits(&text, &bytes) || bytes == 0)
        return false;
    if (*text) {
        const char *unit = strchr(units, toupper((unsigned char)*text++));
        if (!unit || (*text && strcasecmp(text, "B") != 0 && strcasecmp(text, "iB") != 0) ||
            __builtin_mul_overflow(bytes, 1ULL << 10 * (unit - units + 1), &bytes))
            return false;
    }
    *(uint64_t *)field = bytes;
    return true;
}

/* Not strtod, whose decimal point depends on the program's locale. */
static int parse_seconds(const iris_setting *setting, const char *text, void *field)
{
    uint64_t whole = 0;
    (void)setting;
    if ((*text != '.' || !text[1]) && !read_digits(&text, &whole))
        return false;
    double seconds = (double)whole;
    if (*text == '.') {
        double place = 1;
        for (text++; isdigit((unsigned char)*text); text++) {
            place *= 10;
            seconds += (*text - '0') / place;
        }
    }
    if (*text || !(seconds <= 1e9))
        return false;
    *(double *)field = seconds;
    return true;
}

static int parse_choice(const iris_setting *setting, const char *text, void *field)
{
    const char *word = setting->accepts;
    for (int index = 0; *word; index++) {
        const size_t length = strcspn(word, "|");
        if (strlen(text) == length && strncasecmp(text, word, length) == 0) {
            *(int *)field = index;
            return true;
        }
        word += length + (word[length] == '|');
    }
    return false;
}

static bool parse_number_or_auto(const char *text, uint64_t least, int *field)
{
    uint64_t number;
    if (strcasecmp(text, "auto") == 0)
        *field = IRIS_SETTING_AUTO;
    else if (read_digits(&text, &number) && !*text && number >= least && number <= 1024)
        *field = (int)number;
    else
        return false;
    return true;
}

static int parse_ordinal(const iris_setting *setting, const char *text, void *field)
{
    (void)setting;
    return parse_number_or_auto(text, 0, field);
}

static int parse_count(const iris_setting *setting, const char *text, void *field)
{
    (void)setting;
    return parse_number_or_auto(text, 1, field);
}

static int parse_warp_size(const iris_setting *setting, const char *text, void *field)
{
    int index;
    if (!parse_choice(setting, text, &index))
        return false;
    *(int *)field = 32 << index;
    return true;
}

static int parse_text_or_none(const iris_setting *setting, const char *text, void *field)
{
    (void)setting;
    *(const char **)field = strcmp(text, "none") == 0 ? NULL : text;
    return true;
}

#define FIELD(name) offsetof(iris_settings, name)

const iris_setting iris_setting_table[IRIS_SETTING_COUNT] = {
    [IRIS_SETTING_BACKEND] = {"IRIS_BACKEND", "auto", "auto|cuda|hip|cpu",
                              "The backend; auto takes the first that works.", parse_choice,
                              FIELD(backend)},
    [IRIS_SETTING_HEAP_SIZE] = {"IRIS_HEAP_SIZE", "1G", "bytes above 0, or with K, M, G or T",
                                "Each rank's heap, all of it the program's.", parse_size,
                                FIELD(heap_size)},
    [IRIS_SETTING_TIMEOUT] = {"IRIS_TIMEOUT", "600", "seconds, such as 30 or 0.5",
                              "The deadline of every wait; 0 for none.", parse_seconds,
                              FIELD(timeout)},
    [IRIS_SETTING_WARN_AFTER] = {"IRIS_WARN_AFTER", "30", "seconds, such as 30 or 0.5",
                                 "When a wait says whom it waits for; 0 for never.", parse_seconds,
                                 FIELD(warn_after)},
    [IRIS_SETTING_TRACE] = {"IRIS_TRACE", "none", "a path",
                            "The file that gets a timeline, for Perfetto.", parse_text_or_none,
                            FIELD(trace)},
    [IRIS_SETTING_LOG] = {"IRIS_LOG", "warn", "off|warn|info|debug", "What goes to standard error.",
                          parse_choice, FIELD(log)},
    [IRIS_SETTING_GPU] = {"IRIS_GPU", "auto", "auto, or an ordinal from 0", "The rank's GPU.",
                          parse_ordinal, FIELD(gpu)},
    [IRIS_SETTING_PEER_ATOMICS] = {"IRIS_PEER_ATOMICS", "required", "required|optional",
                                   "Whether GPUs without atomics between them are refused.",
                                   parse_choice, FIELD(peer_atomics)},
    [IRIS_SETTING_CPU_THREADS] = {"IRIS_CPU_THREADS", "auto", "auto, or 1 to 1024",
                                  "Threads that run a rank's CPU kernels.", parse_count,
                                  FIELD(cpu_threads)},
    [IRIS_SETTING_CPU_WARP_SIZE] = {"IRIS_CPU_WARP_SIZE", "32", "32|64",
                                    "The warp size of CPU kernels.", parse_warp_size,
                                    FIELD(cpu_warp_size)},
    [IRIS_SETTING_TRANSPORT] = {"IRIS_TRANSPORT", "auto", "auto|ucx",
                                "With ucx, every peer counts as being on another host.",
                                parse_choice, FIELD(transport)},
    [IRIS_SETTING_CHECK] = {"IRIS_CHECK", "0", "0|1",
                            "Whether Triton kernels check their pointers.", parse_choice,
                            FIELD(check)},
    [IRIS_SETTING_FULL_TEAMS] = {"IRIS_FULL_TEAMS", "auto", "auto, or 0 to 1024",
                                 "Teams of a rank that get full-size buffers.", parse_ordinal,
                                 FIELD(full_teams)},
    [IRIS_SETTING_AGENT_NETWORK] = {"IRIS_AGENT_NETWORK", "none",
                                    "an interface, an address or a host name",
                                    "Where agents reach other hosts.", parse_text_or_none,
                                    FIELD(agent_network)},
    [IRIS_SETTING_AGENT_KEY_FILE] = {"IRIS_AGENT_KEY_FILE", "none", "a path",
                                     "The file with the key that agents share.", parse_text_or_none,
                                     FIELD(agent_key_file)},
    [IRIS_SETTING_AGENT_FOLDER] = {"IRIS_AGENT_FOLDER", "none", "a path",
                                   "Where agents in containers on one machine meet.",
                                   parse_text_or_none, FIELD(agent_folder)},
};

const char *iris_setting_from_environment(const iris_setting *setting)
{
    const char *text = getenv(setting->variable);
    return text && text[strspn(text, WHITE_SPACE)] ? text : NULL;
}

/* A file with CRLF line ends leaves a CR behind every value. Paths and names are kept as they are.
 */
static bool parse_trimmed(const iris_setting *setting, const char *text, void *field)
{
    char word[64];
    const char *start = text + strspn(text, WHITE_SPACE);
    size_t length = strlen(start);
    while (length && strchr(WHITE_SPACE, start[length - 1]))
        length--;
    if (length >= sizeof word)
        return setting->parse(setting, text, field);
    snprintf(word, sizeof word, "%.*s", (int)length, start);
    if (strcmp(word, setting->fallback) == 0)
        return setting->parse(setting, setting->fallback, field);
    return setting->parse(setting, setting->parse == parse_text_or_none ? text : word, field);
}

iris_status iris_settings_read(const char *const options[IRIS_SETTING_COUNT], iris_settings *out)
{
    iris_status status = IRIS_OK;
    out->overridden = 0;
    for (int id = 0; id < IRIS_SETTING_COUNT; id++) {
        const iris_setting *setting = &iris_setting_table[id];
        void *field = (char *)out + setting->offset;
        const char *option = options ? options[id] : NULL;
        const char *text = option ? option : iris_setting_from_environment(setting);
        out->overridden |= option ? 1U << id : 0;
        setting->parse(setting, setting->fallback, field);
        if (text && !parse_trimmed(setting, text, field) && status == IRIS_OK)
            status = iris_fail(IRIS_ERR_ARGUMENT, "%s is '%.100s'; expected %s", setting->variable,
                               text, setting->accepts);
    }
    if (status != IRIS_OK)
        iris_settings_name_options(out);
    return status;
}

/* An option's name is its variable's, in lower case and without the prefix. */
static void name_option(const char *variable)
{
    char option[32] = "";
    for (size_t i = 0; variable[strlen(PREFIX) + i]; i++)
        option[i] = (char)tolower((unsigned char)variable[strlen(PREFIX) + i]);
    for (const char *at; (at = strstr(iris_error_text(), variable));) {
        const char *rest = at + strlen(variable);
        iris_error_set("%.*sthe %s option%s%s", (int)(at - iris_error_text()), iris_error_text(),
                       option, *rest == '=' ? " to " : "", rest + (*rest == '='));
    }
}

void iris_settings_name_options(const iris_settings *settings)
{
    for (int id = 0; id < IRIS_SETTING_COUNT; id++)
        if (settings->overridden >> id & 1)
            name_option(iris_setting_table[id].variable);
}

#define LONGEST_NAME 32

static size_t edit_distance(const char *name, size_t length, const char *known)
{
    size_t row[LONGEST_NAME + 1];
    for (size_t i = 0; i <= length; i++)
        row[i] = i;
    for (; *known; known++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= length; i++) {
            const size_t replaced = diagonal + (toupper((unsigned char)name[i - 1]) != *known);
            const size_t shifted = (row[i] < row[i - 1] ? row[i] : row[i - 1]) + 1;
            diagonal = row[i];
            row[i] = replaced < shifted ? replaced : shifted;
        }
    }
    return row[length];
}

static void warn_if_unknown(const iris_logger *logger, const char *name, size_t length)
{
    const char *nearest = NULL;
    size_t least = 4;
    for (int id = 0; id < IRIS_SETTING_COUNT && length <= LONGEST_NAME; id++) {
        const char *known = iris_setting_table[id].variable;
        if (strlen(known) == length && memcmp(name, known, length) == 0)
            return;
        const size_t distance = edit_distance(name, length, known);
        if (distance < least) {
            least = distance;
            nearest = known;
        }
    }
    iris_log(logger, IRIS_LOG_WARN, "%.*s is not a setting; %s%s%s", (int)length, name,
             nearest ? "did you mean " : "iris_info lists them", nearest ? nearest : "",
             nearest ? "?" : "");
}

void iris_settings_warn_unknown(const iris_logger *logger)
{
    for (char **entry = environ; entry && *entry; entry++)
        if (strncmp(*entry, PREFIX, strlen(PREFIX)) == 0)
            warn_if_unknown(logger, *entry, strcspn(*entry, "="));
}
