#include "cuda/kernels/combine.h"

#include <string.h>

#include "core/error.h"
#include "core/util.h"
#include "cuda/kernels/describe.h"
#include "cuda/kernels/status.h"

/* Keeps the offsets within a top-k segment to 32 bits. */
#define MAX_COUNT ((size_t)1 << 42)

/* The scratch memory holds the table, then the arrays that must be zeroed, then the other arrays. */
typedef struct needs {
    slw_walk totals;
    size_t jobs, table, scratch; /* In bytes. */
    bool fits_in_launch;         /* Each launch takes the table as its parameter, and needs no scratch. */
} needs;

static needs measure(const slw_combination *batch, size_t count)
{
    needs found = {0};
    slw_cuda_describe(&found.totals, batch, count);
    found.jobs = found.totals.job_count * sizeof(slw_kernel_job);
    found.table = slw_round_up(found.jobs + found.totals.terms_at, 16);
    found.fits_in_launch = found.table <= SLW_PAGE;
    for (int stage = 0; stage < SLW_STAGES; stage++)
        found.fits_in_launch &=
            stage == SLW_STAGE_EXACT || stage == SLW_STAGE_DENSE || found.totals.blocks[stage] == 0;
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

static slw_cuda_launches launches_of(const needs *needed, void *scratch)
{
    slw_cuda_launches launches = {.job_count = (uint32_t)needed->totals.job_count,
                                  .table_size = needed->table,
                                  .cleared_size = needed->totals.cleared.next,
                                  .scratch = needed->fits_in_launch ? NULL : scratch};
    for (int stage = 0; stage < SLW_STAGES; stage++)
        launches.blocks[stage] = (uint32_t)needed->totals.blocks[stage];
    return launches;
}

/* Starts a walk that assigns real scratch addresses, using the sizes that measure() found. */
static slw_walk start_walk(const needs *needed, void *scratch, void *context)
{
    return (slw_walk){.cleared = {(uintptr_t)scratch + needed->table},
                      .rest = {(uintptr_t)scratch + needed->table + needed->totals.cleared.next},
                      .terms_at = needed->jobs,
                      .context = context};
}

/* The page is left uninitialised, since clearing it would take longer than a launch. */
static void start_upload(uploader *up, void *scratch, cudaStream_t stream)
{
    up->to = scratch, up->stream = stream, up->error = cudaSuccess, up->filled = 0;
}

/* Call it once the whole table has been appended to `up`. */
static slw_status launch_all(const slw_cuda_launches *launches, uploader *up)
{
    const uint32_t *blocks = launches->blocks;
    if (!launches->scratch) {
        cudaError_t error = cudaSuccess;
        if (blocks[SLW_STAGE_EXACT])
            error = slw_cuda_launch_exact_page(&up->page, up->filled, launches->job_count,
                                               blocks[SLW_STAGE_EXACT], up->stream);
        if (blocks[SLW_STAGE_DENSE] && error == cudaSuccess)
            error = slw_cuda_launch_dense_page(&up->page, up->filled, launches->job_count,
                                               blocks[SLW_STAGE_DENSE], up->stream);
        return slw_cuda_status(error, "launch a kernel");
    }
    flush(up);
    cudaError_t error = up->error;
    if (error == cudaSuccess && launches->cleared_size)
        error = cudaMemsetAsync((char *)launches->scratch + launches->table_size, 0, launches->cleared_size,
                                up->stream);
    slw_launch launch = {.table = launches->scratch, .job_count = launches->job_count};
    for (launch.stage = 0; launch.stage < SLW_STAGES && error == cudaSuccess; launch.stage++)
        if (blocks[launch.stage])
            error = launch_stage(launch, blocks[launch.stage], up->stream);
    return slw_cuda_status(error, "launch a kernel");
}

slw_status slw_cuda_combine(const slw_combination *batch, size_t count, void *scratch, size_t scratch_size,
                            void *stream)
{
    needs needed = measure(batch, count);
    if (needed.totals.job_count == 0)
        return SLW_OK;
    SLW_TRY(check(batch, count, &needed, scratch, scratch_size));
    uploader up;
    start_upload(&up, scratch, stream);
    slw_walk jobs = start_walk(&needed, scratch, &up), terms = jobs;
    jobs.take_job = terms.take_term = append;
    slw_cuda_describe(&jobs, batch, count);
    slw_cuda_describe(&terms, batch, count);
    slw_cuda_launches launches = launches_of(&needed, scratch);
    return launch_all(&launches, &up);
}

/* Where a table's next job and next term go. */
typedef struct writer {
    char *job, *term;
} writer;

static void write_job(void *context, const void *job, size_t size)
{
    writer *next = context;
    memcpy(next->job, job, size);
    next->job += size;
}

static void write_term(void *context, const void *term, size_t size)
{
    writer *next = context;
    memcpy(next->term, term, size);
    next->term += size;
}

slw_status slw_cuda_prepare(const slw_combination *batch, size_t count, void *scratch, size_t scratch_size,
                            slw_array *tables, slw_cuda_launches *launches)
{
    needs needed = measure(batch, count);
    SLW_TRY(check(batch, count, &needed, scratch, scratch_size));
    SLW_TRY(slw_buffer_reserve(&tables->buffer, tables->count + needed.table, tables->count));
    char *table = SLW_ITEMS(*tables, char) + tables->count;
    tables->count += needed.table;
    writer next = {table, table + needed.jobs};
    slw_walk walk = start_walk(&needed, scratch, &next);
    walk.take_job = write_job;
    walk.take_term = write_term;
    slw_cuda_describe(&walk, batch, count);
    *launches = launches_of(&needed, scratch);
    return SLW_OK;
}

slw_status slw_cuda_launch(const slw_cuda_launches *launches, const void *table, void *stream)
{
    if (launches->job_count == 0)
        return SLW_OK;
    uploader up;
    start_upload(&up, launches->scratch, stream);
    for (size_t at = 0; at < launches->table_size; at += SLW_PAGE)
        append(&up, (const char *)table + at, slw_min(launches->table_size - at, SLW_PAGE));
    return launch_all(launches, &up);
}

void slw_cuda_rebind(void *table, size_t *cursor, const slw_cuda_buffers *buffers)
{
    slw_kernel_job *job = (slw_kernel_job *)table + (*cursor)++;
    /* The expansions of a combination's sparse terms come before it. */
    for (; job->output.form == SLW_FORM_EXPANDED; job++)
        (*cursor)++;
    slw_kernel_term *terms = (void *)((char *)table + job->terms_at);
    if (buffers->input)
        terms[job->input_term].array.data = (uint8_t *)buffers->input;
    if (buffers->output)
        job->output.data = buffers->output;
    job->residual = (uint8_t *)buffers->residual;
    job->saved = (uint8_t *)buffers->saved;
    job->keep = buffers->keep;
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
