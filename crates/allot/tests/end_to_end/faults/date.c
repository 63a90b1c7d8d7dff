/* Moves one process's date by as many seconds as the link at $DATE_SHIFT says in its target. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    long result = syscall(SYS_clock_gettime, clock, time);
    char seconds[24] = "";
    const char *link = clock == CLOCK_REALTIME ? getenv("DATE_SHIFT") : NULL;
    if (result == 0 && link && readlink(link, seconds, sizeof seconds - 1) > 0) {
        time->tv_sec += strtol(seconds, NULL, 10);
    }
    return (int)result;
}
