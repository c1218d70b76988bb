/* The intercepted MPI functions. All ranks must decide alike whether to compress a call, so that depends only
 * on arguments that MPI requires to match, or on facts that the ranks have exchanged. */
#include "pmpi/pmpi.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "comm/comm.h"

/* Smaller all-reduces stay exact. They tend to be norms, dot products and counts, which control a program's
 * flow, and compressing them would gain little. */
enum { FEWEST_VALUES = 16384 };

static pthread_once_t codec_once = PTHREAD_ONCE_INIT;
static const char *setting, *codec; /* SLW_CODEC, and what it stands for. NULL switches the library off. */

/* MPI_Finalize runs the program's attribute callbacks, which may still reduce. */
static atomic_bool is_finalizing;

static void read_codec(void)
{
    const char *text = getenv("SLW_CODEC");
    setting = text && *text ? strdup(text) : NULL;
    codec = setting ? slw_pmpi_codec_resolve(setting) : NULL;
}

bool slw_pmpi_is_on(void)
{
    pthread_once(&codec_once, read_codec);
    return codec && !is_finalizing;
}

/* The size of Fortran's REAL depends on compiler options, so it has to be checked. */
static bool is_float32(MPI_Datatype type)
{
    if (type == MPI_FLOAT)
        return true;
    int size = 0;
    if (type == MPI_DATATYPE_NULL || PMPI_Type_size(type, &size) != MPI_SUCCESS || size != sizeof(float))
        return false;
#ifdef MPI_REAL4
    if (type == MPI_REAL4)
        return true;
#endif
    int integers, addresses, types, combiner = MPI_COMBINER_NAMED;
    PMPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner);
    return type == MPI_REAL || combiner == MPI_COMBINER_F90_REAL;
}

/* Calls with these invalid arguments are passed on to MPI, which reports them better than we could. */
static bool is_erroneous(const void *send, const void *recv, MPI_Comm mpi)
{
    return !send || !recv || send == recv || recv == MPI_IN_PLACE || mpi == MPI_COMM_NULL;
}

static slw_status agree_on_gpu(const void *send, const void *recv, MPI_Comm mpi, bool *on_gpu)
{
    int any = slw_pmpi_gpu_holds(send) || slw_pmpi_gpu_holds(recv);
    if (PMPI_Allreduce(MPI_IN_PLACE, &any, 1, MPI_INT, MPI_MAX, mpi) != MPI_SUCCESS)
        return slw_fail(SLW_ERR_TRANSPORT, "the ranks could not agree on where their buffers are");
    *on_gpu = any;
    return SLW_OK;
}

/* Sets `*taken` unless the sum is left to MPI. */
static slw_status compress(const void *send, void *recv, size_t count, MPI_Comm mpi, bool *taken)
{
    const slw_pmpi_channel *channel;
    SLW_TRY(slw_pmpi_channel_get(mpi, codec, &channel));
    slw_comm *comm = channel->comm;
    if (!comm)
        return SLW_OK;

    slw_call_spec spec = {{SLW_ALLREDUCE, SLW_FLOAT32, SLW_SUM, .count = count}, .codec = codec};
    slw_choice choice;
    SLW_TRY(slw_selector_choose(&comm->selector, &comm->cluster, &spec, slw_comm_rank(comm) == 0, &choice));
    if (slw_choice_is_exact(&choice))
        return SLW_OK;
    bool on_gpu = false;
    if (channel->has_gpu)
        SLW_TRY(agree_on_gpu(send, recv, mpi, &on_gpu));
    if (on_gpu)
        return SLW_OK;

    *taken = true;
    slw_report report = SLW_REPORT_INIT;
    SLW_TRY(slw_allreduce(send, recv, count, SLW_FLOAT32, SLW_SUM, comm,
                          SLW_CALL(.codec = codec, .report = &report)));
    slw_pmpi_count_compressed(comm, count, report.wire_bytes);
    return SLW_OK;
}

/* The program knows nothing of slw_last_error(), so the cause is printed before MPI's handler runs. */
static int raise_error(slw_status status, MPI_Comm mpi)
{
    int code = status == SLW_ERR_MEMORY ? MPI_ERR_NO_MEM : MPI_ERR_OTHER;
    fprintf(stderr, "slimwire: MPI_Allreduce failed under SLW_CODEC=%s: %s\n", setting, slw_last_error());
    PMPI_Comm_call_errhandler(mpi, code);
    return code;
}

/* Returns whether the call was dealt with, and if so puts its result in `*code`. */
static bool intercept(const void *send, void *recv, MPI_Count count, MPI_Datatype type, MPI_Op op,
                      MPI_Comm mpi, int *code)
{
    if (!slw_pmpi_is_on())
        return false;
    slw_pmpi_count_call();
    if (count < FEWEST_VALUES || op != MPI_SUM || !is_float32(type) || is_erroneous(send, recv, mpi))
        return false;
    bool taken = false;
    slw_status status = compress(send == MPI_IN_PLACE ? recv : send, recv, (size_t)count, mpi, &taken);
    *code = status == SLW_OK ? MPI_SUCCESS : raise_error(status, mpi);
    return taken || status != SLW_OK;
}

SLW_API int MPI_Allreduce(const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
                          MPI_Comm comm)
{
    int code;
    if (intercept(sendbuf, recvbuf, count, datatype, op, comm, &code))
        return code;
    return PMPI_Allreduce(sendbuf, recvbuf, count, datatype, op, comm);
}

#if MPI_VERSION >= 4
/* mpi4py calls this one where it exists. */
SLW_API int MPI_Allreduce_c(const void *sendbuf, void *recvbuf, MPI_Count count, MPI_Datatype datatype,
                            MPI_Op op, MPI_Comm comm)
{
    int code;
    if (intercept(sendbuf, recvbuf, count, datatype, op, comm, &code))
        return code;
    return PMPI_Allreduce_c(sendbuf, recvbuf, count, datatype, op, comm);
}
#endif

SLW_API int MPI_Finalize(void)
{
    if (slw_pmpi_is_on()) {
        is_finalizing = true;
        int rank = -1;
        PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
        slw_pmpi_log_savings(rank);
        slw_pmpi_channel_drop(MPI_COMM_WORLD);
    }
    return PMPI_Finalize();
}
