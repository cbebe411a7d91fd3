/* The caller's one child, such as salloc's shell. */
#include "launcher.h"

#include <fcntl.h>
#include <sys/wait.h>

static pid_t child;
static bool has_ended;
static int status;

/* `strings` are the folder, the arguments and the variables. It returns only if the program cannot be run. */
static void become(char *strings, size_t size, size_t argument_count)
{
    char **list = allocate(NULL, (size + 2) * sizeof *list), **next = list;
    for (char *string = strchr(strings, '\0') + 1; string < strings + size; string = strchr(string, '\0') + 1) {
        *next++ = string;
        if (next == list + argument_count)
            *next++ = NULL;
    }
    *next = NULL;
    restore_signals();
    /* execvp then searches the child's own PATH. */
    environ = list + argument_count + 1;
    if (!*strings || chdir(strings) == 0)
        execvp(list[0], list);
}

int spawn_child(char *strings, size_t size, size_t argument_count)
{
    int verdict[2], error = 0;
    if (child > 0)
        return 0;
    if (argument_count == 0)
        return -EINVAL;
    if (pipe2(verdict, O_CLOEXEC) < 0)
        return -errno;
    wake_on_child_exit();
    child = fork();
    if (child == 0) {
        become(strings, size, argument_count);
        _exit(write(verdict[1], &errno, sizeof errno) < 0 ? 126 : 127);
    }
    if (child < 0)
        error = errno;
    close(verdict[1]);
    while (read(verdict[0], &error, sizeof error) < 0 && errno == EINTR)
        continue;
    close(verdict[0]);
    if (error && child > 0) {
        waitpid(child, NULL, 0);
        child = 0;
    }
    return -error;
}

int signal_child(int number)
{
    return child > 0 && !has_ended && kill(child, number) < 0 ? -errno : 0;
}

/* Whether the server has now been told that the child has ended. */
bool report_child_exit(void)
{
    if (child > 0 && !has_ended && waitpid(child, &status, WNOHANG) == child) {
        has_ended = true;
        reclaim_terminal();
    }
    if (!has_ended)
        return false;
    struct header news = {.kind = CHILD_ENDED};
    if (WIFSIGNALED(status))
        news.number[1] = WTERMSIG(status);
    else
        news.number[0] = WEXITSTATUS(status);
    return send_message(news, NULL);
}
