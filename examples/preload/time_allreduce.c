/* A plain MPI program that shows what a preloaded library does to MPI_Allreduce, by timing it in turn with
 * PMPI_Allreduce, which is always MPI's own. See docs/preload.md. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_VALUES = 4 << 20, ROUNDS = 7 };
static const double ROUND_SECONDS = 0.04; /* Outlasts the burst that a shaped link allows. */

typedef int reducer(const void *, void *, int, MPI_Datatype, MPI_Op, MPI_Comm);

static float input[MOST_VALUES], exact[MOST_VALUES], output[MOST_VALUES];

/* Of one call, on the slowest rank. */
static double time_calls(reducer *reduce, int count, int calls)
{
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int i = 0; i < calls; i++)
        reduce(input, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    double seconds = (MPI_Wtime() - start) / calls;
    PMPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static int compare(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double median(double *times)
{
    qsort(times, ROUNDS, sizeof *times, compare);
    return times[ROUNDS / 2];
}

static double relative_error(int count)
{
    double error = 0, norm = 0;
    for (int i = 0; i < count; i++) {
        error += pow((double)output[i] - exact[i], 2);
        norm += pow(exact[i], 2);
    }
    return sqrt(error / norm);
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    srand48(rank);
    for (int i = 0; i < MOST_VALUES; i++)
        input[i] = (float)(sqrt(-2 * log(1 - drand48())) * cos(2 * M_PI * drand48()));

    if (rank == 0)
        printf("%10s %14s %14s %9s %8s\n", "bytes", "MPI's (us)", "preloaded (us)", "speed-up", "error");
    for (int count = 1024; count <= MOST_VALUES; count *= 64) {
        MPI_Allreduce(input, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        PMPI_Allreduce(input, exact, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        double error = relative_error(count);
        int calls = (int)ceil(ROUND_SECONDS / time_calls(MPI_Allreduce, count, 3));
        double before[ROUNDS], after[ROUNDS];
        for (int round = 0; round < ROUNDS; round++) {
            before[round] = time_calls(PMPI_Allreduce, count, calls);
            after[round] = time_calls(MPI_Allreduce, count, calls);
        }
        if (rank == 0)
            printf("%10zu %14.2f %14.2f %8.2fx %8.1e\n", count * sizeof(float), 1e6 * median(before),
                   1e6 * median(after), median(before) / median(after), error);
    }
    return MPI_Finalize();
}
