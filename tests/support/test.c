#include "support/test.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void test_fail_at(const char *file, int line, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fprintf(stderr, "%s:%d: ", file, line);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    _fail(file, line);
    abort();
}

void test_check_failure(const char *file, int line, slw_status got, slw_status want, const char *words)
{
    if (got != want || !strstr(slw_last_error(), words))
        test_fail_at(file, line, "wanted %s with \"%s\", but got %s: %s", slw_status_name(want), words,
                     slw_status_name(got), got == SLW_OK ? "" : slw_last_error());
}

void *test_alloc(size_t size)
{
    void *data = calloc(size ? size : 1, 1);
    if (!data)
        test_fail("cannot allocate %zu bytes", size);
    return data;
}

uint64_t test_random(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
}

double test_uniform(uint64_t *state)
{
    return (double)(test_random(state) >> 11) * 0x1p-53;
}

float test_gaussian(uint64_t *state)
{
    double radius = sqrt(-2 * log(1 - test_uniform(state)));
    return (float)(radius * cos(2 * M_PI * test_uniform(state)));
}
