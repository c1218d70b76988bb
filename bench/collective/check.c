/* Where all ranks should end with the same result, each checks one share of it and they compare hashes. So a
 * check costs no more at a thousand ranks than at two. */
#include <float.h>
#include <math.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#include "bench/collective/collective.h"
#include "codec/codec.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/util.h"

static double input(const bench_job *job, const bench_call *call, int rank, size_t index, double *magnitude)
{
    double value = bench_input(&job->data, rank, index, call->dtype);
    *magnitude = isfinite(value) ? fmax(*magnitude, fabs(value)) : INFINITY;
    return value;
}

static double reduce(const bench_job *job, const bench_call *call, size_t index, double *magnitude)
{
    double result = input(job, call, 0, index, magnitude);
    for (int rank = 1; rank < call->ranks; rank++) {
        double value = input(job, call, rank, index, magnitude);
        result = call->op == SLW_MAX   ? fmax(result, value)
                 : call->op == SLW_MIN ? fmin(result, value)
                                       : result + value;
    }
    if (call->dtype == SLW_UINT8)
        result = fmod(result, 256);
    if (call->op == SLW_AVG)
        result /= call->ranks;
    return slw_dtype_is_float(call->dtype) ? result : trunc(result);
}

static double expected(const bench_job *job, const bench_call *call, size_t i, double *magnitude)
{
    size_t count = call->count, own_part = (size_t)call->rank * count;
    switch (call->kind) {
    case BENCH_ALLREDUCE:
        return reduce(job, call, i, magnitude);
    case BENCH_REDUCE_SCATTER:
        return reduce(job, call, own_part + i, magnitude);
    case BENCH_ALLGATHER:
        return input(job, call, (int)(i / count), i % count, magnitude);
    case BENCH_ALLTOALL:
        return input(job, call, (int)(i / count), own_part + i % count, magnitude);
    case BENCH_BROADCAST:
        return input(job, call, call->root, i, magnitude);
    default:
        return input(job, call, (call->rank + call->ranks - 1) % call->ranks, i, magnitude);
    }
}

slw_status bench_reference_make(const bench_job *job, const bench_call *call, bench_reference *reference)
{
    size_t total = bench_recv_count(call);
    *reference = (bench_reference){.count = total};
    if (bench_collectives[call->kind].same_everywhere) {
        size_t share = slw_div_up(total, (size_t)call->ranks);
        reference->first = slw_min(share * (size_t)call->rank, total);
        reference->count = slw_min(share, total - reference->first);
    }
    double *values = reference->values = malloc((reference->count + 1) * sizeof *values);
    for (size_t i = 0; values && i < reference->count; i++)
        values[i] = expected(job, call, reference->first + i, &reference->magnitude);
    SLW_TRY(bench_together(
        values ? SLW_OK
               : slw_fail(SLW_ERR_MEMORY, "cannot allocate %zu values to check by", reference->count)));
    reference->magnitude = bench_largest(reference->magnitude);
    if (!isfinite(reference->magnitude))
        return slw_fail(SLW_ERR_ARG,
                        "%s has values that are not finite as %s, so no error can be measured; pass -c 0",
                        job->options.data_path, slw_dtype_name(call->dtype));
    return SLW_OK;
}

static double encoding_error(const char *text, slw_dtype dtype, double magnitude)
{
    slw_codec codec;
    if (!text || slw_codec_parse(text, strlen(text), &codec) != SLW_OK)
        return 0;
    /* A relative bound does not hold for subnormals, of which float16 has the largest. */
    return slw_codec_error_bound(&codec, dtype) * fmax(magnitude, 0x1p-14);
}

/* The most that one value may be off by. It takes every block to hold the largest input, so it is loose: it
 * is there to catch lost, misplaced and garbled data. */
static double tolerance(const bench_row *row, double magnitude)
{
    static const double unit_roundoff[] = {
        [SLW_FLOAT32] = 0x1p-24, [SLW_FLOAT16] = 0x1p-11, [SLW_BFLOAT16] = 0x1p-8, [SLW_FLOAT64] = 0x1p-53};
    const bench_call *call = row->call;
    bool sums = bench_collectives[call->kind].reduces && (call->op == SLW_SUM || call->op == SLW_AVG);
    if (!slw_dtype_is_float(call->dtype))
        return 0;
    double encoding = row->codec ? encoding_error(row->report.codec, call->dtype, magnitude) : 0;
    if (!row->exact && sums)
        encoding += encoding_error(row->job->intra_codec, call->dtype, magnitude);
    double rounding =
        unit_roundoff[call->dtype] * fmax(magnitude, call->dtype == SLW_FLOAT16 ? 0x1p-14 : FLT_MIN);
    if (!sums)
        return encoding > 0 ? encoding + 2 * rounding : 0;
    double encodings = 2 + log2(call->ranks), terms = call->op == SLW_SUM ? call->ranks : 1;
    return terms * (encodings * encoding + (call->ranks + 1) * rounding);
}

static bool same_on_all_ranks(const uint8_t *bytes, size_t size)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < size; i += 8) {
        uint64_t word = 0;
        memcpy(&word, bytes + i, slw_min(8, size - i));
        hash = (hash ^ word) * 0x9e3779b97f4a7c15;
        hash ^= hash >> 32;
    }
    uint64_t bits[] = {hash, ~hash};
    MPI_Allreduce(MPI_IN_PLACE, bits, 2, MPI_UINT64_T, MPI_BOR, MPI_COMM_WORLD);
    return bits[0] == ~bits[1];
}

void bench_check(const bench_reference *reference, const void *result, bench_row *row)
{
    enum { ERROR, SIGNAL, WRONG, SUMS };
    const bench_call *call = row->call;
    double sums[SUMS] = {0}, allowed = tolerance(row, reference->magnitude);
    for (size_t i = 0; i < reference->count; i++) {
        double want = reference->values[i];
        double error = tensor_load(result, reference->first + i, call->dtype) - want;
        sums[ERROR] += error * error;
        sums[SIGNAL] += want * want;
        sums[WRONG] += !(fabs(error) <= allowed);
    }
    MPI_Allreduce(MPI_IN_PLACE, sums, SUMS, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    row->error = sums[ERROR] == 0 ? 0 : sqrt(sums[ERROR] / sums[SIGNAL]);
    row->wrong = sums[WRONG] > 0;
    if (row->codec && bench_collectives[call->kind].same_everywhere)
        row->wrong |= !same_on_all_ranks(result, bench_recv_count(call) * slw_dtype_size(call->dtype));
}
