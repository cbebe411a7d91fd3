/* Signals that the command has asked for are noted and relayed. All others have their usual effect. */
#include "launcher.h"

#include <time.h>

#define MAX_BLOCKING_NANOSECONDS 50000000

static volatile sig_atomic_t pending[NSIG];
static bool is_caught[NSIG], was_ignored[NSIG];

static void note(int number)
{
    pending[number] = true;
}

/* Without SA_RESTART, so that the signal also cuts a stalled write short. */
static int install(int number)
{
    struct sigaction old;
    if (sigaction(number, &(struct sigaction){.sa_handler = note}, &old) < 0)
        return -1;
    was_ignored[number] |= old.sa_handler == SIG_IGN;
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    return sigprocmask(SIG_UNBLOCK, &only, NULL);
}

static bool is_handled_by(int number, void (*handler)(int))
{
    struct sigaction action;
    return sigaction(number, NULL, &action) == 0 && action.sa_handler == handler;
}

/* The list ends in a zero. */
int catch_signals(const char *numbers)
{
    for (int number; (number = *numbers++);) {
        bool under_nohup = number == SIGHUP && is_handled_by(SIGHUP, SIG_IGN);
        if (!under_nohup && install(number) < 0)
            return -errno;
        is_caught[number] = true;
    }
    return 0;
}

void wake_on_child_exit(void)
{
    install(SIGCHLD);
}

/* While this is on, a system call that blocks is soon interrupted. */
void limit_blocking(bool on)
{
    static timer_t timer;
    static bool has_timer;
    if (!has_timer && install(SIGRTMAX) == 0) {
        struct sigevent tick = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMAX};
        has_timer = timer_create(CLOCK_MONOTONIC, &tick, &timer) == 0;
    }
    struct timespec interval = {.tv_nsec = on ? MAX_BLOCKING_NANOSECONDS : 0};
    if (has_timer)
        timer_settime(timer, 0, &(struct itimerspec){interval, interval}, NULL);
}

/* In a child, before exec, which itself resets only the handlers. */
void restore_signals(void)
{
    for (int number = 1; number < NSIG; number++)
        if (was_ignored[number])
            signal(number, SIG_IGN);
}

bool has_pending_signals(void)
{
    for (int number = 1; number < NSIG; number++)
        if (pending[number])
            return true;
    return false;
}

/* One that asks the program to end, or 0. */
int pending_fatal_signal(void)
{
    static const int fatal[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++)
        if (pending[fatal[i]])
            return fatal[i];
    return 0;
}

/* What a dead server could not be told stays pending for the next. */
void relay_signals(void)
{
    for (int number = 1; number < NSIG; number++) {
        if (!pending[number])
            continue;
        pending[number] = false;
        if (is_caught[number] && !send_message((struct header){.kind = SIGNALLED, .number = {number}}, NULL))
            pending[number] = true;
    }
}

/* Ends in the way that tells a shell that the command was interrupted. It is safe in a handler. */
_Noreturn void die_of(int number)
{
    set_raw(false);
    signal(number, SIG_DFL);
    raise(number);
    _exit(128 + number);
}

/* From now on, a signal that ends the program puts the terminal back first. */
void guard_terminal(void)
{
    static const int fatal[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGPIPE,
                                SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ};
    for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++)
        if (is_handled_by(fatal[i], SIG_DFL))
            sigaction(fatal[i], &(struct sigaction){.sa_handler = die_of, .sa_flags = SA_NODEFER}, NULL);
}
