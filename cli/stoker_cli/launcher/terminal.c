/* The caller's terminal, and job control. */
#include "launcher.h"

#include <sys/ioctl.h>
#include <termios.h>

static struct termios cooked;
static volatile sig_atomic_t raw_now;

bool is_raw(void)
{
    return raw_now;
}

/* Nothing happens if stdin is not a terminal. */
int set_raw(bool raw)
{
    if (raw == is_raw() || (raw && tcgetattr(STDIN_FILENO, &cooked) < 0))
        return 0;
    struct termios mode = cooked;
    if (raw) {
        guard_terminal();
        cfmakeraw(&mode);
    }
    raw_now = raw;
    while (tcsetattr(STDIN_FILENO, TCSANOW, &mode) < 0)
        if (errno != EINTR)
            return -errno;
    return 0;
}

/* Whether this is the controlling terminal, and another process group has it. */
bool is_in_background(int descriptor)
{
    pid_t foreground = tcgetpgrp(descriptor);
    return foreground > 0 && foreground != getpgrp();
}

void tell_terminal_size(uint32_t id)
{
    struct winsize size = {0};
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (ioctl(descriptor, TIOCGWINSZ, &size) == 0)
            break;
    send_message((struct header){.kind = REPLY, .id = id, .number = {size.ws_row, size.ws_col}}, NULL);
}

/* An interactive shell that is killed leaves the terminal with a process group that no longer exists. */
void reclaim_terminal(void)
{
    if (!is_in_background(STDIN_FILENO) || kill(-tcgetpgrp(STDIN_FILENO), 0) == 0 || errno != ESRCH)
        return;
    struct sigaction old;
    sigaction(SIGTTOU, &(struct sigaction){.sa_handler = SIG_IGN}, &old);
    tcsetpgrp(STDIN_FILENO, getpgrp());
    sigaction(SIGTTOU, &old, NULL);
}
