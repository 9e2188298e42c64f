/* Preloaded into nginx: every clock reads the milliseconds in the file that HELD_CLOCK names. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    static _Atomic int64_t *held;
    (void)clock;
    if (!held) {
        held = mmap(NULL, sizeof *held, PROT_READ, MAP_SHARED, open(getenv("HELD_CLOCK"), O_RDONLY), 0);
    }
    if (held == MAP_FAILED) {
        abort();
    }
    int64_t milliseconds = *held;
    *time = (struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000};
    return 0;
}

int gettimeofday(struct timeval *time, void *zone) {
    struct timespec now;
    (void)zone;
    clock_gettime(CLOCK_REALTIME, &now);
    *time = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
    return 0;
}
