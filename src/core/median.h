#ifndef SLW_CORE_MEDIAN_H
#define SLW_CORE_MEDIAN_H

#include <stdlib.h>

static inline int slw_compare_doubles(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* Sorts `values`, of which there must be at least one. */
static inline double slw_median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, slw_compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

#endif
