/* Starting, steering and ending the processes and agents of a scenario. */
#include "buffer.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define MOST_PARTIES 16

typedef struct order {
    task *what;
    size_t bytes, bytes_back;
} order;

typedef struct founding {
    char name[IRIS_NAME_BYTES];
    iris_agent_options options;
} founding;

static party locals[MOST_PARTIES], processes[MOST_PARTIES];
static int local_count, process_count, processes_in_use;
bool small_run;

const char *backend_name(void)
{
    const char *name = getenv("IRIS_BACKEND");
    return name ? name : "cpu";
}

bool has_gpu(void)
{
    return strcmp(backend_name(), "cpu") != 0;
}

bool over_network(void)
{
    const char *transport = getenv("IRIS_TRANSPORT");
    return transport && strcmp(transport, "ucx") == 0;
}

iris_status create_agent(const char *name, const iris_agent_options *options, iris_agent **out)
{
    return iris_agent_create(name, options, out);
}

iris_agent_options with_timeout(double seconds)
{
    iris_agent_options options = IRIS_AGENT_OPTIONS_INIT;
    options.timeout = seconds;
    return options;
}

iris_agent_options with_listener(void)
{
    iris_agent_options options = IRIS_AGENT_OPTIONS_INIT;
    options.listen_address = "127.0.0.1";
    return options;
}

static void send_all(int channel, const void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        const ssize_t sent = send(channel, (const char *)data + done, bytes - done, MSG_NOSIGNAL);
        CHECK(sent > 0);
        done += (size_t)sent;
    }
}

static bool receive_all(int channel, void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        const ssize_t received = recv(channel, (char *)data + done, bytes - done, 0);
        if (received <= 0)
            return false;
        done += (size_t)received;
    }
    return true;
}

static _Noreturn void serve(int channel)
{
    party *self = &locals[local_count++];
    self->channel = channel;
    for (order next; receive_all(channel, &next, sizeof next);) {
        void *data = malloc(next.bytes + 1);
        CHECK(data && receive_all(channel, data, next.bytes));
        next.what(self, data);
        send_all(channel, "", 1);
        send_all(channel, data, next.bytes_back);
        free(data);
    }
    end_parties();
    exit(EXIT_SUCCESS);
}

void fork_processes(int count)
{
    CHECK(count <= MOST_PARTIES);
    while (process_count < count) {
        int ends[2];
        CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
        const pid_t pid = fork();
        CHECK(pid >= 0);
        if (pid == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            close(ends[0]);
            while (process_count)
                close(processes[--process_count].channel);
            serve(ends[1]);
        }
        close(ends[1]);
        processes[process_count++] = (party){.pid = pid, .channel = ends[0]};
    }
}

void await_exit(party *who)
{
    int how;
    CHECK(waitpid(who->pid, &how, 0) == who->pid && WIFEXITED(how) && WEXITSTATUS(how) == 0);
    who->ended = true;
}

void end_parties(void)
{
    for (int i = 0; i < process_count; i++)
        close(processes[i].channel);
    for (int i = 0; i < process_count; i++)
        if (!processes[i].ended)
            await_exit(&processes[i]);
    for (int i = 0; i < local_count; i++)
        leave(&locals[i]);
    release_buffers();
}

static void send_order(party *who, order next, const void *data)
{
    send_all(who->channel, &next, sizeof next);
    send_all(who->channel, data, next.bytes);
}

void begin(party *who, task *what, void *data, size_t bytes)
{
    if (who->pid)
        send_order(who, (order){what, bytes, bytes}, data);
    else
        what(who, data);
}

void finish(party *who, void *data, size_t bytes)
{
    char done;
    if (!who->pid ||
        (receive_all(who->channel, &done, 1) && receive_all(who->channel, data, bytes)))
        return;
    int how;
    CHECK(waitpid(who->pid, &how, 0) == who->pid);
    fprintf(stderr, "the process of '%s' ended in a task: %s\n", who->name,
            WIFSIGNALED(how) ? strsignal(WTERMSIG(how)) : "see above");
    _exit(EXIT_FAILURE);
}

void ask(party *who, task *what, void *data, size_t bytes)
{
    begin(who, what, data, bytes);
    finish(who, data, bytes);
}

void tell(party *who, task *what, void *data, size_t bytes)
{
    if (who->pid)
        send_order(who, (order){what, bytes, 0}, data);
    else
        what(who, data);
    finish(who, NULL, 0);
}

static void found(party *self, void *data)
{
    const founding *plan = data;
    memcpy(self->name, plan->name, sizeof self->name);
    OK(create_agent(plan->name, &plan->options, &self->agent));
}

void start_agent(party *who, const char *name, iris_agent_options options)
{
    founding plan = {.options = options};
    snprintf(plan.name, sizeof plan.name, "%s", name);
    memcpy(who->name, plan.name, sizeof who->name);
    tell(who, found, &plan, sizeof plan);
}

party *vacancy(place where)
{
    CHECK(where == HERE ? local_count < MOST_PARTIES : processes_in_use < process_count);
    return where == HERE ? &locals[local_count++] : &processes[processes_in_use++];
}

party *start_with(place where, const char *name, iris_agent_options options)
{
    party *who = vacancy(where);
    start_agent(who, name, options);
    return who;
}

party *start(place where, const char *name)
{
    return start_with(where, name, (iris_agent_options)IRIS_AGENT_OPTIONS_INIT);
}

static void destroy_agent(party *self, void *data)
{
    (void)data;
    OK(iris_agent_destroy(self->agent));
    self->agent = NULL;
}

void leave(party *who)
{
    tell(who, destroy_agent, NULL, 0);
}

void come_back(party *who)
{
    start_agent(who, who->name, (iris_agent_options)IRIS_AGENT_OPTIONS_INIT);
}

void stop(party *who)
{
    int how;
    CHECK(who->pid && kill(who->pid, SIGSTOP) == 0);
    CHECK(waitpid(who->pid, &how, WUNTRACED) == who->pid && WIFSTOPPED(how));
}

void resume(party *who)
{
    CHECK(who->pid && kill(who->pid, SIGCONT) == 0);
}

void kill_party(party *who)
{
    int how;
    CHECK(who->pid && kill(who->pid, SIGKILL) == 0);
    CHECK(waitpid(who->pid, &how, 0) == who->pid && WIFSIGNALED(how) && WTERMSIG(how) == SIGKILL);
    who->ended = true;
}
