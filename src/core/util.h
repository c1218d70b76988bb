/* Arithmetic on sizes, and the clock. */
#ifndef SLW_CORE_UTIL_H
#define SLW_CORE_UTIL_H

#include <stdbool.h>
#include <stddef.h>
#include <time.h>

#define SLW_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Nonzero times and speeds given to the library must lie between 1 / SLW_MAX_FIGURE and SLW_MAX_FIGURE, so
 * that their sums and products are finite. */
#define SLW_MAX_FIGURE 1e100

static inline size_t slw_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t slw_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t slw_div_up(size_t a, size_t b)
{
    return a / b + (a % b != 0);
}

static inline size_t slw_round_up(size_t a, size_t multiple)
{
    return slw_div_up(a, multiple) * multiple;
}

/* Seconds on a monotonic clock. */
static inline double slw_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#endif
