#include "cuda/kernels/combine.h"

#include <string.h>

#include "core/error.h"
#include "core/util.h"
#include "cuda/kernels/describe.h"
#include "cuda/kernels/status.h"

/* Keeps the offsets within a top-k segment to 32 bits. */
#define MAX_COUNT ((size_t)1 << 42)

/* The scratch holds the table, then what must start as zeros, then the rest. */
typedef struct needs {
    slw_walk totals;
    size_t jobs, table, scratch; /* In bytes. */
    bool fits_in_launch;         /* A single launch does everything, with the table as its parameter. */
} needs;

static needs measure(const slw_combination *batch, size_t count)
{
    needs found = {0};
    slw_cuda_describe(&found.totals, batch, count);
    found.jobs = found.totals.job_count * sizeof(slw_kernel_job);
    found.table = slw_round_up(found.jobs + found.totals.terms_at, 16);
    found.fits_in_launch = found.table <= SLW_SMALL_PAGE;
    for (int stage = 0; stage < SLW_STAGES; stage++)
        found.fits_in_launch &= stage == SLW_STAGE_DENSE || found.totals.blocks[stage] == 0;
    if (!found.fits_in_launch)
        found.scratch = found.table + found.totals.cleared.next + found.totals.rest.next;
    return found;
}

size_t slw_cuda_combine_scratch_size(const slw_combination *batch, size_t count)
{
    return measure(batch, count).scratch;
}

static slw_status check(const slw_combination *batch, size_t count, const needs *needed, const void *scratch,
                        size_t scratch_size)
{
    for (size_t i = 0; i < count; i++)
        if (batch[i].count > MAX_COUNT)
            return slw_fail(SLW_ERR_UNSUPPORTED,
                            "a tensor has %zu values, but the GPU kernels take at most %zu", batch[i].count,
                            MAX_COUNT);
    for (int stage = 0; stage < SLW_STAGES; stage++)
        if (needed->totals.blocks[stage] > INT32_MAX)
            return slw_fail(
                SLW_ERR_UNSUPPORTED,
                "the call needs %llu thread blocks, but a launch has at most %d: use a larger block",
                (unsigned long long)needed->totals.blocks[stage], INT32_MAX);
    if (scratch_size < needed->scratch)
        return slw_fail(SLW_ERR_ARG, "the kernels need %zu bytes of scratch memory, but were given %zu",
                        needed->scratch, scratch_size);
    if (needed->scratch && (!scratch || (uintptr_t)scratch % 16))
        return slw_fail(SLW_ERR_ARG, "the scratch memory is at %p, but must be aligned to 16 bytes", scratch);
    return SLW_OK;
}

/* Sends the table to the device a page at a time. */
typedef struct uploader {
    uint8_t *to;
    cudaStream_t stream;
    cudaError_t error;
    size_t filled;
    slw_page page;
} uploader;

static void flush(uploader *up)
{
    if (up->error == cudaSuccess)
        up->error = slw_cuda_upload(up->to, &up->page, up->filled, up->stream);
    up->to += up->filled;
    up->filled = 0;
}

static void append(void *context, const void *record, size_t size)
{
    uploader *up = context;
    if (up->filled + size > sizeof up->page)
        flush(up);
    memcpy((uint8_t *)up->page.words + up->filled, record, size);
    up->filled += size;
}

static cudaError_t launch_stage(slw_launch launch, uint32_t blocks, cudaStream_t stream)
{
    switch (launch.stage) {
    case SLW_STAGE_EXACT:
        return slw_cuda_launch_exact(launch, blocks, stream);
    case SLW_STAGE_COUNT_INDICES:
    case SLW_STAGE_EXPAND:
        return slw_cuda_launch_expand(launch, blocks, stream);
    case SLW_STAGE_PEAK:
    case SLW_STAGE_MAGNITUDE:
    case SLW_STAGE_DENSE:
        return slw_cuda_launch_dense(launch, blocks, stream);
    case SLW_STAGE_PACK:
        return slw_cuda_launch_pack(launch, blocks, stream);
    default:
        return slw_cuda_launch_select(launch, blocks, stream);
    }
}

static cudaError_t enqueue(const slw_combination *batch, size_t count, const needs *needed, uint8_t *scratch,
                           cudaStream_t stream)
{
    const slw_walk *totals = &needed->totals;
    uploader up;
    up.to = scratch, up.stream = stream, up.error = cudaSuccess, up.filled = 0;
    slw_walk jobs = {.cleared = {(uintptr_t)scratch + needed->table},
                     .rest = {(uintptr_t)scratch + needed->table + totals->cleared.next},
                     .terms_at = needed->jobs,
                     .context = &up};
    slw_walk terms = jobs;
    jobs.take_job = terms.take_term = append;
    slw_cuda_describe(&jobs, batch, count);
    slw_cuda_describe(&terms, batch, count);

    slw_launch launch = {.table = (const slw_kernel_job *)scratch, .job_count = (uint32_t)totals->job_count};
    if (needed->fits_in_launch)
        return slw_cuda_launch_dense_page(&up.page.start, launch.job_count,
                                          (uint32_t)totals->blocks[SLW_STAGE_DENSE], stream);
    flush(&up);
    cudaError_t error = up.error;
    if (error == cudaSuccess && totals->cleared.next)
        error = cudaMemsetAsync(scratch + needed->table, 0, totals->cleared.next, stream);
    for (launch.stage = 0; launch.stage < SLW_STAGES && error == cudaSuccess; launch.stage++)
        if (totals->blocks[launch.stage])
            error = launch_stage(launch, (uint32_t)totals->blocks[launch.stage], stream);
    return error;
}

slw_status slw_cuda_combine(const slw_combination *batch, size_t count, void *scratch, size_t scratch_size,
                            void *stream)
{
    needs needed = measure(batch, count);
    if (needed.totals.job_count == 0)
        return SLW_OK;
    SLW_TRY(check(batch, count, &needed, scratch, scratch_size));
    return slw_cuda_status(enqueue(batch, count, &needed, scratch, stream), "launch a kernel");
}

slw_status slw_cuda_combine_load(void)
{
    static cudaError_t (*const loaders[])(void) = {slw_cuda_load_upload, slw_cuda_load_exact,
                                                   slw_cuda_load_expand, slw_cuda_load_dense,
                                                   slw_cuda_load_select, slw_cuda_load_pack};
    for (size_t i = 0; i < SLW_COUNT_OF(loaders); i++)
        SLW_TRY(slw_cuda_status(loaders[i](), "load a kernel"));
    return SLW_OK;
}
