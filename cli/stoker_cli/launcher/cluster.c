/* Finding the cluster, and the user's command server in it. The paths are those of stoker.layout,
 * and the door's protocol is that of stoker.door. */
#include "launcher.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>

#define DEFAULT_PATIENCE_SECONDS 10
#define DOOR_ANSWER_SECONDS 3
#define SERVER_START_SECONDS 70
#define RETRY_MICROSECONDS 50000

static char root[PATH_MAX];

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static char *cut_last_part(char *path)
{
    char *slash = strrchr(path, '/');
    if (!slash)
        fail("this program must stay in a cluster's bin folder; use a symbolic link to it, not a copy");
    *slash = '\0';
    return slash + 1;
}

/* This program's real path is ROOT/bin/COMMAND, whatever link, argv[0] or environment it was run with. */
void locate_cluster(void)
{
    if (readlink("/proc/self/exe", root, sizeof root - 1) < 0 && !realpath((char *)getauxval(AT_EXECFN), root))
        fail("cannot find this program's own path: %s", strerror(errno));
    char *name = cut_last_part(root);
    /* If an upgrade has just replaced the file, " (deleted)" follows. */
    command_name = strsep(&name, " ");
    cut_last_part(root);
}

static int open_in_root(const char *name, int flags)
{
    char path[PATH_MAX + NAME_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    return open(path, flags | O_DIRECTORY | O_CLOEXEC);
}

static int connect_to(const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int room = sizeof address.sun_path, folder = -1;
    if (snprintf(address.sun_path, room, "%s/run/%s", root, name) >= room) {
        folder = open_in_root("run", O_PATH);
        if (snprintf(address.sun_path, room, "/proc/self/fd/%d/%s", folder, name) >= room)
            fail("the name of the socket %s is too long", name);
    }
    int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connection < 0)
        fail("cannot make a socket: %s", strerror(errno));
    if (connect(connection, (struct sockaddr *)&address, sizeof address) < 0) {
        close(connection);
        connection = -1;
    }
    if (folder >= 0)
        close(folder);
    return connection;
}

static bool try_server(void)
{
    char path[PATH_MAX + NAME_MAX], build[64] = "", name[NAME_MAX];
    snprintf(path, sizeof path, "%s/bin/.build", root);
    if (readlink(path, build, sizeof build - 1) < 0)
        return false;
    snprintf(name, sizeof name, "users/%u/commands-%s.sock", geteuid(), build);
    server = connect_to(name);
    if (server < 0)
        return false;
    /* The server will have files opened and programs run in the caller's name. */
    struct ucred peer;
    if (getsockopt(server, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) < 0 || peer.uid != geteuid())
        fail("%s/run/%s is served by another user", root, name);
    return true;
}

static ssize_t read_within(int seconds, int descriptor, char *destination, size_t size)
{
    int ready;
    while ((ready = poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, 1000 * seconds)) < 0)
        if (errno != EINTR)
            break;
    return ready > 0 ? read(descriptor, destination, size) : -1;
}

/* Whether the door says that the server is ready. If it refuses, its reason is left in `refusal`. */
static bool knock(const char *name, char *refusal, size_t room)
{
    char sign = 0;
    int door = connect_to(name);
    if (door < 0)
        return false;
    if (send(door, "S", 1, MSG_NOSIGNAL) == 1 && read_within(DOOR_ANSWER_SECONDS, door, &sign, 1) == 1)
        read_within(SERVER_START_SECONDS, door, &sign, 1);
    if (sign == '-') {
        ssize_t size = read_within(DOOR_ANSWER_SECONDS, door, refusal, room - 1);
        refusal[size > 0 ? size : 0] = '\0';
    }
    close(door);
    return sign == '+';
}

/* False if no door answered. */
static bool knock_on_doors(void)
{
    int folder = open_in_root("run", O_RDONLY);
    if (folder < 0 && errno == ENOENT)
        fail("Unable to contact slurm controller: no cluster is running in %s; start it with `stoker up`", root);
    DIR *listing = folder < 0 ? NULL : fdopendir(folder);
    if (!listing)
        fail("cannot reach the cluster in %s: %s", root, strerror(errno));
    char refusal[1024] = "";
    bool ready = false;
    for (struct dirent *entry; !ready && (entry = readdir(listing));)
        ready = strncmp(entry->d_name, "door-", 5) == 0 && knock(entry->d_name, refusal, sizeof refusal);
    closedir(listing);
    if (!ready && *refusal)
        fail("%s", refusal);
    return ready;
}

static double patience(void)
{
    char *text = getenv("STOKER_PATIENCE"), *end = text;
    double seconds = text ? strtod(text, &end) : -1;
    return end != text && !*end && seconds >= 0 ? seconds : DEFAULT_PATIENCE_SECONDS;
}

/* Even for ever ends when `stoker down` removes the cluster's run folder. */
void connect_to_server(bool wait_for_ever)
{
    bool was_raw = is_raw();
    double began = seconds_now();
    while (!try_server() && !(knock_on_doors() && try_server())) {
        /* With nobody to pass it on to, Ctrl-C has its usual effect. */
        set_raw(false);
        if (pending_fatal_signal())
            die_of(pending_fatal_signal());
        if (!wait_for_ever && seconds_now() - began >= patience())
            fail("Unable to contact slurm controller: no agent of %s answers on this machine; see `stoker status`",
                 root);
        usleep(RETRY_MICROSECONDS);
    }
    set_raw(was_raw);
}
