/* A user's program for two ranks. It is both C and C++. */
#include <stdio.h>

#include <slimwire/mpi.h>

enum { COUNT = 1024 };

int main(void)
{
    slw_comm *comm;
    slw_report report = SLW_REPORT_INIT;
    float values[COUNT];
    int rank, wrong = 0;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < COUNT; i++)
        values[i] = rank ? 381 : 127;
    if (slw_comm_from_mpi(MPI_COMM_WORLD, SLW_COMM_OPTIONS(.timeout_seconds = 120), &comm) != SLW_OK ||
        slw_allreduce(values, values, COUNT, SLW_FLOAT32, SLW_AVG, comm,
                      SLW_CALL(.codec = "int8", .report = &report)) != SLW_OK) {
        fprintf(stderr, "%s\n", slw_last_error());
        return MPI_Abort(MPI_COMM_WORLD, 1);
    }
    for (int i = 0; i < COUNT; i++)
        wrong |= values[i] != 254;
    if (rank == 0)
        printf("%s sent %d bytes\n", report.codec, (int)report.wire_bytes);
    slw_comm_destroy(comm);
    MPI_Finalize();
    return wrong;
}
