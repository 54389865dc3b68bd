/* Making hosts, and the link between them. */
#include "site.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#define SWITCH 0
#define HOSTS_FILE "127.0.0.1 localhost\n" IPV4_OF(1) " host1\n" IPV4_OF(2) " host2\n"

static int namespaces[3];

static void need(bool is_possible)
{
    if (!is_possible)
        skip("it needs the right to make network namespaces, and the program ip");
}

static bool write_text(int fd, const char *text)
{
    return fd >= 0 && write(fd, text, strlen(text)) == (ssize_t)strlen(text);
}

static void write_file(const char *path, const char *text)
{
    const int fd = open(path, O_WRONLY);
    need(write_text(fd, text));
    close(fd);
}

static void become_root(void)
{
    char user[32], group[32];
    snprintf(user, sizeof user, "0 %u 1", geteuid());
    snprintf(group, sizeof group, "0 %u 1", getegid());
    need(unshare(CLONE_NEWUSER) == 0);
    write_file("/proc/self/setgroups", "deny");
    write_file("/proc/self/uid_map", user);
    write_file("/proc/self/gid_map", group);
}

/* Runs commands of ip in a namespace, from host 1. */
static bool configure(int where, const char *commands)
{
    char program[] = "ip", option[] = "-batch", path[32];
    const int script = memfd_create("commands", 0);
    pid_t child;
    int how;
    snprintf(path, sizeof path, "/proc/self/fd/%d", script);
    CHECK(write_text(script, commands) && setns(namespaces[where], CLONE_NEWNET) == 0);
    const int failure =
        posix_spawnp(&child, program, NULL, NULL, (char *[]){program, option, path, NULL}, environ);
    CHECK(setns(namespaces[1], CLONE_NEWNET) == 0);
    close(script);
    return !failure && waitpid(child, &how, 0) == child && how == 0;
}

/* UCX reads about interfaces in /sys, which shows the namespace that mounted it. EBUSY says
 * that it shows this one already. */
static bool enter(int host)
{
    return setns(namespaces[host], CLONE_NEWNET) == 0 && unshare(CLONE_NEWNS) == 0 &&
           mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL) == 0 &&
           (mount("sysfs", "/sys", "sysfs", 0, NULL) == 0 || errno == EBUSY);
}

static void name_hosts(void)
{
    char path[] = "/tmp/iris-hosts-XXXXXX";
    const int fd = mkstemp(path);
    const bool is_mounted =
        write_text(fd, HOSTS_FILE) && mount(path, "/etc/hosts", "none", MS_BIND, NULL) == 0;
    unlink(path);
    close(fd);
    need(is_mounted);
}

/* Neighbours are fixed, so that no scenario depends on when the kernel asks for them again. */
static void connect_host(int host)
{
    char commands[1024];
    const int other = 3 - host;
    snprintf(commands, sizeof commands,
             "link add port%d type veth peer name " INTERFACE " netns /proc/self/fd/%d\n"
             "link set port%d master switch up\n",
             host, namespaces[host], host);
    need(configure(SWITCH, commands));
    snprintf(
        commands, sizeof commands,
        "link set lo up\n"
        "link set " INTERFACE " address 02:00:00:00:00:0%d addrgenmode none\n"
        "link set " INTERFACE " up\n"
        "address add " IPV4_OF() "%d/24 dev " INTERFACE "\n"
                                 "address add " IPV6_OF() "%d/64 dev " INTERFACE " nodad\n"
                                                          "neighbour add " IPV4_OF() "%d lladdr "
                                                                                     "02:00:00:00:"
                                                                                     "00:0%d "
                                                                                     "dev"
                                                                                     " " INTERFACE
                                                                                     "\n"
                                                                                     "neighbour "
                                                                                     "add"
                                                                                     " " IPV6_OF() "%d lladdr 02:00:00:00:00:0%d dev " INTERFACE
                                                                                                   "\n",
        host, host, host, other, other, other, other);
    need(configure(host, commands));
}

static bool is_running(void)
{
    char state[8] = "";
    const int fd = open("/sys/class/net/" INTERFACE "/operstate", O_RDONLY);
    CHECK(fd >= 0 && read(fd, state, sizeof state) > 0);
    close(fd);
    return memcmp(state, "up", 2) == 0;
}

/* The kernel notes a carrier a little later, and UCX ignores an interface until then. */
static void await_carrier(void)
{
    for (const double end = now() + PATIENCE; !is_running(); pause_for(1e-3))
        CHECK(now() < end);
}

/* Small enough that every outage leaves a message half sent. */
static void shrink_send_buffers(void)
{
    write_file("/proc/sys/net/ipv4/tcp_wmem", "4096 65536 262144");
}

void build_site(void)
{
    if (geteuid() != 0)
        become_root();
    for (size_t i = 0; i < COUNT_OF(namespaces); i++) {
        need(unshare(CLONE_NEWNET) == 0 &&
             (namespaces[i] = open("/proc/self/ns/net", O_RDONLY)) >= 0);
        shrink_send_buffers();
    }
    need(configure(SWITCH, "link add switch up type bridge\n"));
    connect_host(1);
    connect_host(2);
    need(enter(1));
    name_hosts();
    await_carrier();
    unsetenv("UCX_NET_DEVICES");
}

iris_agent_options with_network(const char *network, const char *key)
{
    iris_agent_options options = IRIS_AGENT_OPTIONS_INIT;
    options.network = network;
    options.key = key;
    return options;
}

static void move_to(party *self, void *data)
{
    (void)self;
    CHECK(enter(*(int *)data));
    await_carrier();
}

party *process_on(int host)
{
    party *who = vacancy(APART);
    tell(who, move_to, &host, sizeof host);
    who->is_abroad = host != 1;
    return who;
}

party *start_on(int host, const char *name, iris_agent_options options)
{
    party *who = process_on(host);
    start_agent(who, name, options);
    return who;
}

void set_link(link_state state)
{
    static const char *const commands[] = {
        [LINK_WORKS] = "link set port2 master switch up\n",
        [LINK_LOSES_ALL] = "link set port2 nomaster\n",
        [LINK_UNPLUGGED] = "link set port2 down\n",
    };
    CHECK(configure(SWITCH, commands[state]));
}

void use_key_file(const char *text)
{
    char path[32];
    const int fd = memfd_create("key", 0);
    CHECK(write_text(fd, text));
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    CHECK(setenv("IRIS_AGENT_KEY_FILE", path, 1) == 0);
}
