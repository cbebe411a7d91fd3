/* Takes an ordinary task from root to its program, as task.py does, without the cost of forking Python.
 *
 * It explains nothing. At anything unexpected it hands the task back, and task.py starts again from the
 * beginning. So each step here must be safe to repeat.
 *
 * Its two arguments are descriptors: a file with the plan, which starter.py writes, and the pipe for handing
 * back. The task's variables are in the plan, where they neither act on a process of root's nor show in `ps`.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Shell scripts use the descriptors below this one as they please. */
#define LOWEST_PMI_DESCRIPTOR 10
#define LOWEST_RESERVED_SIGNAL 32

static int way_back;
/* What is left of the plan: words that each end in a zero byte. A list begins with its length. */
static char *plan, *plan_end;

static void need(bool condition)
{
    if (!condition)
        _exit(write(way_back, "", 1) == 1 ? 1 : 2);
}

static void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count + 1, size);
    need(memory);
    return memory;
}

static void read_plan(int descriptor)
{
    struct stat file;
    need(fstat(descriptor, &file) == 0);
    plan = allocate(file.st_size, 1);
    plan_end = plan + file.st_size;
    need(pread(descriptor, plan, file.st_size, 0) == file.st_size);
    close(descriptor);
}

static char *word(void)
{
    need(plan < plan_end);
    char *taken = plan;
    plan += strlen(plan) + 1;
    return taken;
}

static long long number(void)
{
    return strtoll(word(), NULL, 10);
}

/* With `room` empty places before it. */
static char **words(size_t room)
{
    const size_t count = room + number();
    char **list = allocate(count, sizeof *list);
    for (size_t i = room; i < count; i++)
        list[i] = word();
    return list;
}

/* Opening /dev/stdout opens the pipe anew, which only its owner may do. */
static int take_end(uid_t owner)
{
    const int end = number();
    need(end < 0 || (fchown(end, owner, -1) == 0 && fcntl(end, F_SETFD, FD_CLOEXEC) == 0));
    return end;
}

static void take_standard_streams(uid_t owner)
{
    const int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int standard = STDIN_FILENO; standard <= STDERR_FILENO; standard++) {
        const int end = take_end(owner);
        need(dup2(end < 0 ? null : end, standard) == standard);
    }
}

static void confine(void)
{
    for (int left = number(); left > 0; left--) {
        const int entrance = open(word(), O_WRONLY);
        need(entrance >= 0 && write(entrance, "0", 1) == 1);
        close(entrance);
    }
    cpu_set_t processors;
    CPU_ZERO(&processors);
    const int count = number();
    for (int i = 0; i < count; i++) {
        const int processor = number();
        CPU_SET(processor, &processors);
    }
    need(count == 0 || (CPU_COUNT(&processors) == count && sched_setaffinity(0, sizeof processors, &processors) == 0));
}

static void become(uid_t uid)
{
    const gid_t gid = number();
    const size_t count = number();
    gid_t *groups = allocate(count, sizeof *groups);
    for (size_t i = 0; i < count; i++)
        groups[i] = number();
    if (geteuid() == 0)
        need(setgroups(count, groups) == 0 && setgid(gid) == 0 && setuid(uid) == 0);
    /* Only now, since a change of user undoes it. */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static void open_as(int standard, const char *path, int flags)
{
    struct stat file;
    if (!*path)
        return;
    if (stat(path, &file) == 0) {
        /* The other end of a named pipe would notice a second try. */
        need(!S_ISFIFO(file.st_mode));
        /* The keeper must be told where this task's part of a log begins. */
        need(standard == STDIN_FILENO || flags & O_TRUNC || file.st_size == 0);
    }
    const int descriptor = open(path, flags | O_NOCTTY, 0666);
    need(descriptor >= 0 && dup2(descriptor, standard) == standard);
    close(descriptor);
}

static void open_streams(void)
{
    const int writing = O_WRONLY | O_CREAT | O_APPEND | (number() ? 0 : O_TRUNC);
    const char *input = word(), *output = word(), *error = word();
    open_as(STDERR_FILENO, error, writing);
    if (*output && strcmp(output, error) == 0)
        dup2(STDERR_FILENO, STDOUT_FILENO);
    else
        open_as(STDOUT_FILENO, output, writing);
    open_as(STDIN_FILENO, input, O_RDONLY);
}

static void set_limits(void)
{
    for (int left = number(); left > 0; left -= 3) {
        const int kind = number();
        const rlim_t soft = number(), hard = number();
        need(setrlimit(kind, &(struct rlimit){soft, hard}) == 0);
    }
}

/* posix_spawn leaves the C library's own signals ignored, and sigaction refuses to touch them. */
static void reset_reserved_signals(void)
{
    static const struct sigaction all_zero;
    for (int reserved = LOWEST_RESERVED_SIGNAL; reserved < SIGRTMIN; reserved++)
        need(syscall(SYS_rt_sigaction, reserved, &all_zero, NULL, NSIG / CHAR_BIT) == 0);
}

static const char *find_program(const char *command, char *search_path)
{
    static char path[PATH_MAX];
    if (strchr(command, '/'))
        return command;
    for (;;) {
        struct stat file;
        const char *folder = strsep(&search_path, ":");
        need(folder && snprintf(path, sizeof path, "%s/%s", *folder ? folder : ".", command) < PATH_MAX);
        if (stat(path, &file) == 0 && S_ISREG(file.st_mode) && access(path, X_OK) == 0)
            return path;
    }
}

static void execute(int pmi)
{
    char **arguments = words(0), **variables = words(2), own_pid[32], own_pmi[32];
    const char *program = find_program(arguments[0], word());
    sprintf(variables[1] = own_pid, "SLURM_TASK_PID=%d", getpid());
    if (pmi >= 0)
        sprintf(variables[0] = own_pmi, "PMI_FD=%d", fcntl(pmi, F_DUPFD, LOWEST_PMI_DESCRIPTOR));
    reset_reserved_signals();
    set_limits();
    execve(program, arguments, variables + (pmi < 0));
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    way_back = atoi(argv[2]);
    fcntl(way_back, F_SETFD, FD_CLOEXEC);
    read_plan(atoi(argv[1]));

    const uid_t owner = number();
    take_standard_streams(owner);
    const int pmi = take_end(owner);
    setsid();
    confine();
    become(owner);
    umask(number());
    need(chdir(word()) == 0);
    open_streams();
    execute(pmi);
    need(false);
}
