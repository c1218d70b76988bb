/* Buffers in host memory, against MPI's own collectives. */
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include <slimwire/mpi.h>

#include "bench/collective/backend.h"
#include "cli/tensor.h"
#include "core/buffer.h"
#include "core/error.h"
#include "core/half.h"
#include "core/util.h"

/* MPI has no 16-bit floats, so they are reduced as a user would: by an operation of one's own. It gets no
 * context, hence the variable. */
static MPI_Op half_op;
static const bench_call *half_call;

static void reduce_halves(void *in, void *inout, int *count, MPI_Datatype *type)
{
    const uint16_t *a = in;
    uint16_t *b = inout;
    slw_op op = half_call->op;
    bool brain = half_call->dtype == SLW_BFLOAT16;
    (void)type;
    for (int i = 0, n = *count; i < n; i++) {
        float x = brain ? slw_bf16_to_float(a[i]) : slw_fp16_to_float(a[i]);
        float y = brain ? slw_bf16_to_float(b[i]) : slw_fp16_to_float(b[i]);
        float z = op == SLW_MAX ? (x > y ? x : y) : op == SLW_MIN ? (x < y ? x : y) : x + y;
        b[i] = brain ? slw_float_to_bf16(z) : slw_float_to_fp16(z);
    }
}

static bool is_half(const bench_call *call)
{
    return slw_dtype_size(call->dtype) == 2;
}

/* MPI has no average. */
static void divide(const bench_call *call)
{
    if (call->dtype == SLW_FLOAT32) {
        float *values = call->recv, ranks = (float)call->ranks;
        for (size_t i = 0; i < call->count; i++)
            values[i] /= ranks;
        return;
    }
    for (size_t i = 0; i < call->count; i++)
        tensor_store(call->recv, i, call->dtype, tensor_load(call->recv, i, call->dtype) / call->ranks);
}

static void run_piece(const bench_call *call, const char *send, char *recv, int count)
{
    const MPI_Datatype types[] = {
        [SLW_FLOAT32] = MPI_FLOAT,  [SLW_FLOAT16] = MPI_UINT16_T, [SLW_BFLOAT16] = MPI_UINT16_T,
        [SLW_FLOAT64] = MPI_DOUBLE, [SLW_INT32] = MPI_INT32_T,    [SLW_INT64] = MPI_INT64_T,
        [SLW_UINT8] = MPI_UINT8_T};
    const MPI_Op ops[] = {[SLW_SUM] = MPI_SUM, [SLW_AVG] = MPI_SUM, [SLW_MAX] = MPI_MAX, [SLW_MIN] = MPI_MIN};
    MPI_Datatype type = types[call->dtype];
    MPI_Op op = is_half(call) ? half_op : ops[call->op];
    half_call = call;
    switch (call->kind) {
    case BENCH_ALLREDUCE:
        MPI_Allreduce(send, recv, count, type, op, MPI_COMM_WORLD);
        break;
    case BENCH_REDUCE_SCATTER:
        MPI_Reduce_scatter_block(send, recv, count, type, op, MPI_COMM_WORLD);
        break;
    case BENCH_ALLGATHER:
        MPI_Allgather(send, count, type, recv, count, type, MPI_COMM_WORLD);
        break;
    case BENCH_ALLTOALL:
        MPI_Alltoall(send, count, type, recv, count, type, MPI_COMM_WORLD);
        break;
    case BENCH_BROADCAST:
        if (call->rank == call->root)
            memcpy(recv, send, (size_t)count * slw_dtype_size(call->dtype));
        MPI_Bcast(recv, count, type, call->root, MPI_COMM_WORLD);
        break;
    case BENCH_SENDRECV:
        MPI_Sendrecv(send, count, type, (call->rank + 1) % call->ranks, 0, recv, count, type,
                     (call->rank + call->ranks - 1) % call->ranks, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

static slw_status run_baseline(const bench_call *call)
{
    bool strided =
        call->kind == BENCH_REDUCE_SCATTER || call->kind == BENCH_ALLGATHER || call->kind == BENCH_ALLTOALL;
    if (strided && call->count > INT_MAX)
        return slw_fail(SLW_ERR_ARG, "MPI's collective cannot take %zu values for each rank", call->count);
    size_t size = slw_dtype_size(call->dtype);
    for (size_t done = 0; done < call->count; done += INT_MAX)
        run_piece(call, (char *)call->send + done * size, (char *)call->recv + done * size,
                  (int)slw_min(call->count - done, INT_MAX));
    if (call->op == SLW_AVG)
        divide(call);
    return SLW_OK;
}

static const char *remark(const bench_call *call)
{
    if (is_half(call) && (call->kind == BENCH_ALLREDUCE || call->kind == BENCH_REDUCE_SCATTER))
        return "MPI has no 16-bit floats, so its rows for them use a user-defined operation in plain C.";
    return NULL;
}

static slw_status host_open(const slw_comm_options *options, slw_comm **comm, void **stream)
{
    *stream = NULL;
    SLW_TRY(slw_comm_from_mpi(MPI_COMM_WORLD, options, comm));
    MPI_Op_create(reduce_halves, 1, &half_op);
    return SLW_OK;
}

static void host_close(slw_comm *comm)
{
    MPI_Op_free(&half_op);
    slw_comm_destroy(comm);
}

static slw_status host_allocate(size_t size, void **buffer)
{
    slw_buffer memory = {0};
    slw_status status = slw_buffer_reserve(&memory, size, 0);
    *buffer = memory.data;
    return status;
}

static slw_status host_copy(void *to, const void *from, size_t size)
{
    memcpy(to, from, size);
    return SLW_OK;
}

const bench_backend bench_backend_host = {
    .device = "cpu",
    .baseline = "MPI",
    .open = host_open,
    .close = host_close,
    .allocate = host_allocate,
    .release = free,
    .copy = host_copy,
    .run_baseline = run_baseline,
    .remark = remark,
};
