#include <math.h>
#include <mpi.h>
#include <stdio.h>

#include "bench/collective/collective.h"
#include "core/error.h"

double bench_largest(double value)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return value;
}

slw_status bench_together(slw_status status)
{
    struct {
        slw_status status;
        char message[SLW_ERROR_CAPACITY];
    } failure = {status, ""};
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    double first = -bench_largest(status == SLW_OK ? -INFINITY : -(double)rank);
    if (isinf(first))
        return status;
    snprintf(failure.message, sizeof failure.message, "%s", slw_last_error());
    MPI_Bcast(&failure, sizeof failure, MPI_BYTE, (int)first, MPI_COMM_WORLD);
    if (first > 0)
        return slw_fail(failure.status, "rank %d: %s", (int)first, failure.message);
    return slw_fail(failure.status, "%s", failure.message);
}
