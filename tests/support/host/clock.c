/* Preloaded into every process of a host: it moves the time of day by the seconds in /run/clock-offset,
 * at once, and leaves the monotonic clocks alone, as setting a real clock does.
 *
 * libfaketime does not move the deadline of a bare futex back for the kernel, and gRPC's timers are such. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

/* No machine has been up for so long. */
#define LEAST_TIME_OF_DAY 1000000000
#define REAL(name) static __typeof__(name) *real; if (!real) real = dlsym(RTLD_NEXT, #name)

static const int64_t none;
static const volatile int64_t *offset = &none;

__attribute__((constructor)) static void find_offset(void)
{
    int file = open("/run/clock-offset", O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        offset = mmap(NULL, sizeof *offset, PROT_READ, MAP_SHARED, file, 0);
        close(file);
    }
}

static struct timespec for_kernel(struct timespec deadline)
{
    if (deadline.tv_sec > LEAST_TIME_OF_DAY && deadline.tv_sec < INT64_MAX / 2)
        deadline.tv_sec -= *offset;
    return deadline;
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    REAL(clock_gettime);
    int failed = real(clock, now);
    if (!failed && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE))
        now->tv_sec += *offset;
    return failed;
}

int gettimeofday(struct timeval *now, void *zone)
{
    struct timespec exact;
    clock_gettime(CLOCK_REALTIME, &exact);
    TIMESPEC_TO_TIMEVAL(now, &exact);
    return 0;
}

time_t time(time_t *copy)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return copy ? (*copy = now.tv_sec) : now.tv_sec;
}

int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *mutex, const struct timespec *deadline)
{
    REAL(pthread_cond_timedwait);
    struct timespec moved = for_kernel(*deadline);
    return real(condition, mutex, &moved);
}

long syscall(long number, ...)
{
    REAL(syscall);
    long word[6];
    va_list rest;
    va_start(rest, number);
    for (int place = 0; place < 6; place++)
        word[place] = va_arg(rest, long);
    va_end(rest);
    struct timespec moved;
    if (number == SYS_futex && word[1] & FUTEX_CLOCK_REALTIME && word[3]) {
        moved = for_kernel(*(struct timespec *)word[3]);
        word[3] = (long)&moved;
    }
    return real(number, word[0], word[1], word[2], word[3], word[4], word[5]);
}
