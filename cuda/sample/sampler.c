/* The sampler's memory, and the report of its failures. */
#include "cuda/sample/sampler.h"

#include <stdlib.h>

#include <slimwire/cuda.h>

#include "core/util.h"
#include "cuda/executor/machine.h"
#include "sample/arguments.h"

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
    memory->pitch = slw_round_up(sampler->vocab, SLW_GROUP);
    memory->report = take(base, &size, sizeof *memory->report);
    memory->lengths_fault = take(base, &size, sizeof *memory->lengths_fault);
    memory->finished = take(base, &size, sizeof *memory->finished);
    memory->faults = take(base, &size, sampler->max_rows * sizeof *memory->faults);
    memory->requests = take(base, &size, sampler->max_rows * sizeof *memory->requests);
    memory->starts = take(base, &size, sampler->max_rows * sizeof *memory->starts);
    memory->slots = take(base, &size, sampler->slots * slw_sample_slot_size);
    memory->peaks = take(base, &size, sampler->slots * memory->pitch / SLW_GROUP * sizeof(float));
    memory->scratch = take(base, &size, sampler->slots * SLW_SCRATCH_ARRAYS * memory->pitch * sizeof(float));
    return size;
}

static slw_status set_up(slw_cuda_sampler *sampler)
{
    static cudaError_t (*const loaders[])(void) = {slw_load_draw,    slw_load_logprobs, slw_load_peaks,
                                                   slw_load_records, slw_load_requests, slw_load_sift};
    int devices, multiprocessors;
    SLW_TRY(slw_cuda_device_count(&devices));
    SLW_TRY_CUDA(cudaGetDevice(&sampler->device), "tell the current device");
    SLW_TRY_CUDA(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, sampler->device),
                 "count the multiprocessors");
    for (size_t i = 0; i < SLW_COUNT_OF(loaders); i++)
        SLW_TRY_CUDA(loaders[i](), "load a kernel");
    sampler->multiprocessors = (size_t)multiprocessors;
    sampler->slots = slw_min(sampler->max_rows, sampler->multiprocessors);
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

slw_sample_report *slw_cuda_sampler_report(const slw_cuda_sampler *sampler)
{
    return sampler->memory.report;
}

slw_status slw_sample_report_status(slw_sample_report report, size_t vocab)
{
    slw_status status = slw_fault_status(report.fault, vocab);
    return report.bad_rows ? slw_fail_rows(status, report.row, slw_last_error(), report.bad_rows) : status;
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
    return slw_sample_report_status(report, sampler->vocab);
}

slw_status slw_cuda_sampler_synchronize(slw_cuda_sampler *sampler, void *stream)
{
    SLW_REQUIRE(sampler);
    SLW_RETURN_ON_DEVICE(sampler->device, collect_report(sampler, stream));
}
