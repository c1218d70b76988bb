#include <stdlib.h>

#include <slimwire/cuda.h>
#include <slimwire/cuda_sample.h>

#include "core/util.h"
#include "cuda/executor/machine.h"
#include "cuda/sample/launch.h"
#include "sample/arguments.h"

struct slw_cuda_sampler {
    int device;
    size_t vocab, max_rows, blocks;
    void *allocation;
    slw_sample_memory memory;
};

static void *take(char *base, size_t *size, size_t bytes)
{
    size_t offset = *size;
    *size += slw_round_up(bytes, SLW_CUDA_ALIGNMENT);
    return base ? base + offset : NULL;
}

/* Points the sampler's arrays into its allocation, if it has one yet, and gives their size. */
static size_t lay_out(slw_cuda_sampler *sampler)
{
    slw_sample_memory *memory = &sampler->memory;
    char *base = sampler->allocation;
    size_t size = 0;
    memory->pitch = slw_round_up(sampler->vocab, SLW_CUDA_ALIGNMENT / sizeof(float));
    memory->report = take(base, &size, sizeof *memory->report);
    memory->lengths_fault = take(base, &size, sizeof *memory->lengths_fault);
    memory->faults = take(base, &size, sampler->max_rows * sizeof *memory->faults);
    memory->requests = take(base, &size, sampler->max_rows * sizeof *memory->requests);
    memory->starts = take(base, &size, sampler->max_rows * sizeof *memory->starts);
    memory->scratch = take(base, &size, sampler->blocks * SLW_SCRATCH_ARRAYS * memory->pitch * sizeof(float));
    return size;
}

static slw_status set_up(slw_cuda_sampler *sampler)
{
    int devices, multiprocessors;
    SLW_TRY(slw_cuda_device_count(&devices));
    SLW_TRY_CUDA(cudaGetDevice(&sampler->device), "tell the current device");
    SLW_TRY_CUDA(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, sampler->device),
                 "count the multiprocessors");
    SLW_TRY_CUDA(slw_load_rows(), "load a kernel");
    SLW_TRY_CUDA(slw_load_requests(), "load a kernel");
    sampler->blocks = slw_min(sampler->max_rows, (size_t)multiprocessors);
    SLW_TRY(slw_cuda_allocate(lay_out(sampler), &sampler->allocation));
    lay_out(sampler);
    return SLW_OK;
}

slw_status slw_cuda_sampler_create(size_t vocab, size_t max_rows, slw_cuda_sampler **sampler)
{
    SLW_REQUIRE(sampler);
    *sampler = NULL;
    SLW_TRY(slw_check_vocab(vocab));
    if (max_rows < 1 || max_rows > SLW_CUDA_MAX_ROWS)
        return slw_fail(SLW_ERR_ARG, "max_rows is %zu, but must be 1 to %d", max_rows, SLW_CUDA_MAX_ROWS);

    slw_cuda_sampler *made = malloc(sizeof *made);
    if (!made)
        return slw_fail(SLW_ERR_MEMORY, "no memory for a sampler");
    *made = (slw_cuda_sampler){.vocab = vocab, .max_rows = max_rows};
    slw_status status = set_up(made);
    if (status == SLW_OK)
        *sampler = made;
    else
        free(made);
    return status;
}

void slw_cuda_sampler_destroy(slw_cuda_sampler *sampler)
{
    int previous;
    if (sampler && slw_cuda_enter(sampler->device, &previous) == SLW_OK) {
        cudaDeviceSynchronize();
        cudaFree(sampler->allocation);
        slw_cuda_leave(sampler->device, previous);
    }
    free(sampler);
}

/* A kernel that followed a pointer into plain host memory would spoil the whole CUDA context. */
static slw_status check_reach(const slw_cuda_sampler *sampler, const char *what, const void *pointer)
{
    if (!pointer)
        return SLW_OK;
    struct cudaPointerAttributes where;
    SLW_TRY_CUDA(cudaPointerGetAttributes(&where, pointer), "tell where an array is");
    if (where.type == cudaMemoryTypeUnregistered)
        return slw_fail(SLW_ERR_ARG, "%s are in plain host memory, but must be on the GPU or pinned", what);
    if (where.type == cudaMemoryTypeDevice && where.device != sampler->device)
        return slw_fail(SLW_ERR_ARG, "%s are on GPU %d, but the sampler is on GPU %d", what, where.device,
                        sampler->device);
    return SLW_OK;
}

static slw_status launch(const slw_cuda_sampler *sampler, const slw_sample_call *call, cudaStream_t stream)
{
    SLW_TRY(check_reach(sampler, "the logits", call->logits.data));
    SLW_TRY(check_reach(sampler, "the settings", call->settings));
    SLW_TRY(check_reach(sampler, "the drafts' lengths", call->drafts.lengths));
    SLW_TRY(check_reach(sampler, "the drafts' tokens", call->drafts.tokens));
    SLW_TRY(check_reach(sampler, "the drafts' probabilities", call->drafts.probs));
    SLW_TRY(check_reach(sampler, "the tokens", call->tokens));
    SLW_TRY(check_reach(sampler, "the counts", call->counts));

    const char *action = "launch the sampler";
    if (call->counts)
        SLW_TRY_CUDA(slw_launch_locate(call, stream), action);
    SLW_TRY_CUDA(slw_launch_rows(call, (uint32_t)slw_min(call->logits.rows, sampler->blocks), stream),
                 action);
    return slw_cuda_status(slw_launch_settle(call, stream), action);
}

static slw_status enqueue(const slw_cuda_sampler *sampler, const slw_sample_call *call, cudaStream_t stream)
{
    if (!call->logits.rows)
        return SLW_OK;
    if (!call->tokens)
        return slw_fail(SLW_ERR_ARG, "tokens is NULL");
    SLW_RETURN_ON_DEVICE(sampler->device, launch(sampler, call, stream));
}

static slw_status describe(const slw_cuda_sampler *sampler, const slw_logits *logits,
                           const slw_sampling *settings, slw_sample_call *call)
{
    if (!sampler)
        return slw_fail(SLW_ERR_ARG, "sampler is NULL");
    *call = (slw_sample_call){sampler->memory, (uint32_t)sampler->vocab, .settings = settings,
                              .defaults = SLW_SAMPLING_INIT};
    SLW_TRY(slw_logits_read(logits, sampler->vocab, &call->logits));
    if (call->logits.rows > sampler->max_rows)
        return slw_fail(SLW_ERR_ARG, "there are %zu rows of logits, but the sampler was made for %zu",
                        call->logits.rows, sampler->max_rows);
    return SLW_OK;
}

slw_status slw_cuda_sample(slw_cuda_sampler *sampler, const slw_logits *logits, const slw_sampling *settings,
                           int32_t *tokens, void *stream)
{
    slw_sample_call call;
    SLW_TRY(describe(sampler, logits, settings, &call));
    call.drafts.requests = call.logits.rows;
    call.tokens = tokens;
    return enqueue(sampler, &call, stream);
}

slw_status slw_cuda_verify(slw_cuda_sampler *sampler, const slw_logits *logits, const slw_sampling *settings,
                           const slw_drafts *drafts, int32_t *tokens, int32_t *counts, void *stream)
{
    slw_sample_call call;
    SLW_TRY(describe(sampler, logits, settings, &call));
    SLW_TRY(slw_drafts_read(drafts, call.logits.rows, &call.drafts));
    if (call.drafts.requests && !counts)
        return slw_fail(SLW_ERR_ARG, "counts is NULL");
    call.tokens = tokens;
    call.counts = counts;
    return enqueue(sampler, &call, stream);
}

static slw_status collect_report(const slw_cuda_sampler *sampler, cudaStream_t stream)
{
    bool capturing;
    SLW_TRY(slw_cuda_is_capturing(stream, &capturing));
    if (capturing)
        return slw_fail(SLW_ERR_ARG, "the stream is being captured, so the sampler cannot wait for it");
    slw_sample_report report;
    SLW_TRY(slw_cuda_copy(&report, sampler->memory.report, sizeof report, stream));
    SLW_TRY_CUDA(cudaMemsetAsync(sampler->memory.report, 0, sizeof report, stream), "clear memory");
    SLW_TRY_CUDA(cudaStreamSynchronize(stream), "finish sampling");

    slw_status status = slw_fault_status(report.fault, sampler->vocab);
    return report.bad_rows ? slw_fail_rows(status, report.row, slw_last_error(), report.bad_rows) : status;
}

slw_status slw_cuda_sampler_synchronize(slw_cuda_sampler *sampler, void *stream)
{
    SLW_REQUIRE(sampler);
    SLW_RETURN_ON_DEVICE(sampler->device, collect_report(sampler, stream));
}
