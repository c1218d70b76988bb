#include "cuda/comm/twin.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/half.h"

static size_t block_bytes(const test_trial *trial, int block)
{
    return trial->misalignment + trial->block_sizes[block] + 2 * (size_t)TRIAL_GUARD;
}

static int recv_block(const test_trial *trial)
{
    return trial->blocks[1] != NULL;
}

test_trial twin_allreduce(size_t count, const char *codec, const char *algorithm)
{
    return (test_trial){.call = {.op = SLW_AVG, .count = count, .codec = codec, .algorithm = algorithm},
                        .has_feedback = true,
                        .seed = count};
}

void twin_open(gpu_twin *twin, const gpu_member *member, test_trial trial,
               const slw_feedback_options *feedback_options)
{
    *twin = (gpu_twin){.host = trial, .member = member, .is_beyond_oracle = feedback_options != NULL};
    test_trial *host = &twin->host, *device = &twin->device;
    trial_open(host, member->host, member->world->node_of);
    *device = *host;
    device->comm = member->comm;
    for (int block = 0; block <= recv_block(host); block++)
        device->blocks[block] = gpu_alloc(block_bytes(host, block));
    device->send = device->blocks[0] + (host->send - host->blocks[0]);
    device->recv = device->blocks[recv_block(host)] + (host->recv - host->blocks[recv_block(host)]);
    if (!host->feedback)
        return;
    size_t count = slw_feedback_count(host->feedback);
    slw_feedback_destroy(host->feedback);
    rank_ok(slw_feedback_create(count, feedback_options, &host->feedback));
    rank_ok(slw_feedback_create(count, feedback_options, &device->feedback));
}

void twin_upload(gpu_twin *twin)
{
    for (int block = 0; block <= recv_block(&twin->host); block++)
        gpu_write(twin->device.blocks[block], twin->host.blocks[block], block_bytes(&twin->host, block));
}

void twin_draw(gpu_twin *twin)
{
    trial_draw(&twin->host);
    twin_upload(twin);
}

slw_status twin_issue(gpu_twin *twin, slw_request **request)
{
    return trial_issue(&twin->device, twin->member->stream, request);
}

static void require_same(const gpu_twin *twin, const char *what, const void *got, const void *want,
                         size_t size)
{
    const test_trial *trial = &twin->device;
    const oracle_call *c = &trial->call;
    for (size_t i = 0; i < size; i++)
        if (((const char *)got)[i] != ((const char *)want)[i])
            rank_fail("rank %d of %d, %s (%s) of %zu %s with %s by %s%s: byte %zu of the %s differs from the "
                      "host's",
                      twin->member->rank, c->ranks, slw_collective_name(c->collective), slw_op_name(c->op),
                      c->count, slw_dtype_name(c->dtype), trial->report.codec, trial->report.algorithm,
                      trial->in_place ? ", in place" : "", i, what);
}

void twin_check_residual(const gpu_twin *twin)
{
    size_t count = slw_feedback_count(twin->host.feedback);
    if (count == 0)
        return;
    float *got = test_alloc(2 * count * sizeof *got), *want = got + count;
    rank_ok(slw_feedback_read(twin->device.feedback, got, count));
    rank_ok(slw_feedback_read(twin->host.feedback, want, count));
    require_same(twin, "residual", got, want, count * sizeof *got);
    free(got);
}

static double load(const char *at, slw_dtype dtype)
{
    union {
        float f32;
        double f64;
        uint16_t half;
    } value = {.f64 = 0};
    memcpy(&value, at, slw_dtype_size(dtype));
    return dtype == SLW_FLOAT32   ? value.f32
           : dtype == SLW_FLOAT64 ? value.f64
           : dtype == SLW_FLOAT16 ? slw_fp16_to_float(value.half)
                                  : slw_bf16_to_float(value.half);
}

/* NCCL's own sums of floats go in any order, and round at each step.
 * Close ones are replaced by the host's. */
static void forgive_rounding(const gpu_twin *twin, char *got)
{
    static const int digits[] = {
        [SLW_FLOAT32] = 24, [SLW_FLOAT16] = 11, [SLW_BFLOAT16] = 8, [SLW_FLOAT64] = 53};
    const oracle_call *c = &twin->host.call;
    size_t width = slw_dtype_size(c->dtype),
           first = c->collective == SLW_ALLREDUCE ? 0 : (size_t)twin->member->rank * c->count;
    for (size_t i = 0; i < c->count; i++) {
        double magnitudes = c->dtype == SLW_FLOAT16 ? 0x1p-13 : 0;
        for (int rank = 0; rank < c->ranks; rank++)
            magnitudes += fabs(c->inputs[rank][first + i]);
        const char *want = twin->host.recv + i * width;
        if (fabs(load(got + i * width, c->dtype) - load(want, c->dtype)) <=
            ldexp(magnitudes * (c->ranks + 1), -digits[c->dtype]))
            memcpy(got + i * width, want, width);
    }
}

void twin_check(gpu_twin *twin)
{
    test_trial *host = &twin->host;
    const oracle_call asked = host->call;
    const slw_report *report = &twin->device.report;
    bool is_native = strcmp(report->algorithm, "nccl") == 0;
    if (*report->algorithm) {
        rank_assert(!asked.algorithm || strcmp(asked.algorithm, report->algorithm) == 0 ||
                    asked.collective == SLW_SENDRECV);
        rank_assert(!asked.codec || strcmp(asked.codec, "auto") == 0 ||
                    strcmp(asked.codec, report->codec) == 0);
        host->call.codec = report->codec;
        host->call.algorithm = is_native ? NULL : report->algorithm;
    }
    rank_ok(trial_issue(host, NULL, NULL));
    if (!twin->is_beyond_oracle)
        trial_check(host);
    host->call = asked;

    for (int block = 0; block <= recv_block(host); block++) {
        char *got = test_alloc(block_bytes(host, block));
        gpu_download(got, twin->device.blocks[block], block_bytes(host, block));
        if (is_native && block == recv_block(host) && asked.collective <= SLW_REDUCE_SCATTER &&
            asked.dtype <= SLW_FLOAT64)
            forgive_rounding(twin, got + (host->recv - host->blocks[block]));
        require_same(twin, block == recv_block(host) ? "output and its margins" : "input", got,
                     host->blocks[block], block_bytes(host, block));
        free(got);
    }
    twin_check_residual(twin);
}

void twin_run(gpu_twin *twin)
{
    twin_draw(twin);
    rank_ok(twin_issue(twin, NULL));
    assert_cuda(cudaStreamSynchronize(twin->member->stream));
    twin_check(twin);
}

void twin_close(gpu_twin *twin)
{
    slw_feedback_destroy(twin->device.feedback);
    cudaFree(twin->device.blocks[0]);
    cudaFree(twin->device.blocks[1]);
    trial_close(&twin->host);
}
