/* The launcher as a libFuzzer target: the input is all that its server says.
 *
 * That could have it truncate any file and run any program. So its sources are compiled in here, with
 * stand-ins for those system calls, which touch every byte that the kernel would and do nothing else.
 */
#include "launcher.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>

#define MOST_BYTES (4 << 20)

static jmp_buf ended;
static volatile size_t touched;
static int folder, opened[2 * MAX_FILES], opened_count;

static int pretend_open(const char *path, int flags, ...)
{
    touched = strlen(path);
    errno = ENOENT;
    if (*path == '?' || opened_count == 2 * MAX_FILES)
        return -1;
    return opened[opened_count++] = openat(folder, *path == '|' ? "/dev/null" : "file", flags, 0600);
}

static ssize_t pretend_write(int descriptor, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        touched += ((const char *)bytes)[i];
    errno = EBADF;
    /* Stderr takes only a part at a time. */
    return descriptor == STDOUT_FILENO ? (ssize_t)size : descriptor == STDERR_FILENO ? (ssize_t)(size + 1) / 2 : -1;
}

static ssize_t pretend_sendmsg(int socket, const struct msghdr *message, int flags)
{
    (void)socket, (void)flags;
    ssize_t size = 0;
    for (size_t i = 0; i < message->msg_iovlen; i++)
        size += pretend_write(STDOUT_FILENO, message->msg_iov[i].iov_base, message->msg_iov[i].iov_len);
    return size;
}

static int pretend_execvp(char **arguments)
{
    touched = strlen(arguments[0]);
    for (char **argument = arguments; *argument; argument++)
        touched += strlen(*argument);
    for (char **variable = environ; *variable; variable++)
        touched += strlen(*variable);
    return -1;
}

static int pretend_sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    (void)action;
    return sigaction(number, NULL, old);
}

#define open pretend_open
#define write pretend_write
#define sendmsg pretend_sendmsg
#define execvp(name, arguments) pretend_execvp(arguments)
#define sigaction(...) pretend_sigaction(__VA_ARGS__)
#define mkdir(path, mode) (touched = strlen(path), 0)
#define chdir(path) (touched = strlen(path), 0)
#define pipe2(ends, flags) (ends[0] = ends[1] = -1, 0)
#define fork() 0
#define realloc(old, size) ((size) > MOST_BYTES ? NULL : realloc(old, size))
#define timer_create(clock, event, timer) ((void)(event), -1)
#define dprintf(descriptor, ...) (touched = snprintf(NULL, 0, __VA_ARGS__))
#define exit(status) longjmp(ended, 1)
#define _exit(status) ((void)(status), longjmp(ended, 1))
#define main launcher_main

#include "child.c"
#include "cluster.c"
#include "files.c"
#include "main.c"
#include "output.c"
#include "signals.c"
#include "terminal.c"
#include "wire.c"

#undef open
#undef write

/* What a new process would start with. The launcher leaves its memory to exit, so leaks are not looked for. */
static void start_afresh(void)
{
    while (opened_count > 0)
        close(opened[--opened_count]);
    for (struct file *file = files; file < files_end; file++) {
        free(file->path);
        free(file->kept.bytes);
    }
    files[0] = (struct file){.descriptor = STDIN_FILENO, .is_stream = true};
    files_end = files + 1;
    drop_waiting_reads();
    free(current.payload);
    current.payload = NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char **variables = environ;
    int ends[2];
    folder = folder ? folder : open(".", O_PATH);
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0 || write(ends[1], data, size) != (ssize_t)size)
        abort();
    close(ends[1]);
    server = ends[0];
    if (!setjmp(ended)) {
        serve();
        finish_write();
    }
    environ = variables;
    close(server);
    start_afresh();
    return 0;
}
