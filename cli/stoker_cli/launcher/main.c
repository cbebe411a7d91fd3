/* Describing the caller, and serving the command until it ends. Start with launcher.h. */
#include "launcher.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>

/* A command that itself brings its server down must not be resumed without end. */
#define MAX_QUICK_DEATHS 20
#define QUICK_DEATH_SECONDS 2
/* A shell's `fg` sends no signal to a job that is already running. */
#define FOREGROUND_CHECK_NANOSECONDS 200000000

const char *command_name = "stoker";

_Noreturn void fail(const char *format, ...)
{
    char text[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    set_raw(false);
    dprintf(STDERR_FILENO, "%s: error: %s\n", command_name, text);
    exit(1);
}

/* Otherwise the server's socket would take the number, and get the command's output. Writes still fail. */
static void occupy_closed_descriptors(void)
{
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0 && open("/dev/null", O_RDONLY | O_CLOEXEC) < 0)
            fail("cannot open /dev/null: %s", strerror(errno));
}

static struct caller describe_caller(int argument_count)
{
    struct caller caller = {.umask = umask(0), .argument_count = argument_count};
    umask(caller.umask);
    if (getrandom(caller.request_id, sizeof caller.request_id, 0) != sizeof caller.request_id)
        fail("cannot make a request id: %s", strerror(errno));
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        caller.terminals |= isatty(descriptor) << descriptor;
    for (int resource = 0; resource < LIMIT_COUNT; resource++) {
        struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
        getrlimit(resource, &limit);
        caller.soft_limit[resource] = limit.rlim_cur;
    }
    return caller;
}

static void append_string(struct buffer *buffer, const char *string)
{
    append(buffer, string, strlen(string) + 1);
}

static void say_hello(struct caller caller, const char *directory, char **arguments)
{
    struct buffer hello = {0};
    caller.token_size = resume_token.size;
    append(&hello, &caller, sizeof caller);
    append(&hello, resume_token.bytes, resume_token.size);
    append_string(&hello, command_name);
    append_string(&hello, directory);
    for (int i = 0; i < caller.argument_count; i++)
        append_string(&hello, arguments[i]);
    for (char **variable = environ; *variable; variable++)
        append_string(&hello, *variable);
    send_message((struct header){.kind = HELLO, .number = {PROTOCOL_VERSION}, .size = hello.size}, hello.bytes);
    free(hello.bytes);
}

static void obey(struct message *request)
{
    const uint32_t id = request->header.id;
    const int64_t *number = request->header.number;
    switch (request->header.kind) {
    case EXIT:
        if (request->header.size > 0)
            fail("%s", request->payload);
        set_raw(false);
        exit(number[0]);
    case WRITE:
        begin_write(request);
        break;
    case OPEN:
        open_file(id, request->payload, number[0]);
        break;
    case READ:
        read_file(id, number[0], number[1], number[2]);
        break;
    case CLOSE:
        reply(id, close_file(number[0]));
        break;
    case FILE_STATUS:
        tell_file_status(id, number[0]);
        break;
    case CATCH:
        reply(id, catch_signals(request->payload));
        break;
    case TERMINAL_SIZE:
        tell_terminal_size(id);
        break;
    case SET_RAW:
        reply(id, set_raw(number[0]));
        break;
    case SPAWN:
        reply(id, spawn_child(request->payload, request->header.size, number[0]));
        break;
    case SIGNAL_CHILD:
        reply(id, signal_child(number[0]));
        break;
    case UNREPEATABLE:
        has_acted = true;
        break;
    default:
        reply(id, -ENOSYS);
    }
}

/* Returns when a watched descriptor is ready or a signal is pending, with no gap in which one could be missed. */
static void wait_for(struct pollfd *watches, size_t count, const struct timespec *timeout)
{
    sigset_t all, usual;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &usual);
    if (ppoll(watches, count, has_pending_signals() ? &(struct timespec){0} : timeout, &usual) < 0 && errno != EINTR)
        fail("cannot wait for the command server: %s", strerror(errno));
    sigprocmask(SIG_SETMASK, &usual, NULL);
}

/* Returns only if the server goes away. */
static void serve(void)
{
    enum { SERVER, OUTPUT, INPUTS };
    for (bool knows_of_child_exit = false;;) {
        relay_signals();
        knows_of_child_exit = knows_of_child_exit || report_child_exit();

        struct pollfd watches[INPUTS + MAX_FILES] = {
            [SERVER] = {.fd = server, .events = POLLIN},
            [OUTPUT] = {.fd = writing_to(), .events = POLLOUT},
        };
        bool some_held_back = false;
        size_t count = INPUTS + watch_inputs(watches + INPUTS, &some_held_back);
        wait_for(watches, count, some_held_back ? &(struct timespec){.tv_nsec = FOREGROUND_CHECK_NANOSECONDS} : NULL);

        for (size_t i = INPUTS; i < count; i++)
            if (watches[i].revents)
                take_input(watches[i].fd);
        if (watches[OUTPUT].revents)
            continue_write();
        if (watches[SERVER].revents) {
            struct message request;
            if (!receive_message(&request))
                return;
            obey(&request);
            free(request.payload);
        }
    }
}

int main(int argc, char **argv)
{
    locate_cluster();
    occupy_closed_descriptors();
    const struct caller caller = describe_caller(argc > 0 ? argc - 1 : 0);
    const char *directory = getcwd(NULL, 0);

    for (int quick_deaths = 0; quick_deaths < MAX_QUICK_DEATHS;) {
        connect_to_server(resume_token.size > 0);
        double began = seconds_now();
        say_hello(caller, directory ? directory : "", argv + 1);
        serve();

        close(server);
        drop_waiting_reads();
        finish_write();
        if (has_acted && resume_token.size == 0)
            fail("the command server stopped in mid-command: see whether the work was done, and run it again if not");
        quick_deaths = seconds_now() - began < QUICK_DEATH_SECONDS ? quick_deaths + 1 : 0;
    }
    fail("the command server keeps stopping; its log is in the cluster's run/users/%u", geteuid());
}
