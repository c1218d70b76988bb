#include "bench/kernels/measure.h"

#include <stdlib.h>
#include <string.h>

#include "core/dtype.h"
#include "core/error.h"
#include "core/util.h"
#include "cuda/kernels/combine.h"
#include "cuda/kernels/status.h"

/* Each peer has its own copy of the payload, so that none is read from a cache that another filled. */
enum { INPUT, OUTPUT, RESIDUAL, PAYLOAD, BUFFER_COUNT = PAYLOAD + KERNEL_OWNER_RANKS - 1 };

typedef struct workspace {
    slw_codec none, codec;
    slw_dtype dtype;
    size_t count, tensor_size, payload_size;
    size_t sizes[BUFFER_COUNT];
    void *host[BUFFER_COUNT], *device[BUFFER_COUNT];
    slw_buffer host_scratch, download;
    void *scratch;
    size_t scratch_size;
} workspace;

typedef struct job {
    const workspace *space;
    slw_term terms[KERNEL_OWNER_RANKS];
    slw_combination combination;
} job;

static void describe(job *made, const workspace *space, kernel_task task, void *const *buffers)
{
    made->space = space;
    made->terms[0] = (slw_term){.codec = &space->none, .data = buffers[INPUT], .weight = 1, .is_input = true};
    for (int peer = 1; peer < KERNEL_OWNER_RANKS; peer++)
        made->terms[peer] =
            (slw_term){.codec = &space->codec, .data = buffers[PAYLOAD + peer - 1], .weight = 1};
    int ranks = task == KERNEL_OWNER ? KERNEL_OWNER_RANKS : 1;
    made->combination = (slw_combination){.count = space->count,
                                          .dtype = space->dtype,
                                          .divisor = ranks,
                                          .terms = &made->terms[task == KERNEL_DECODE],
                                          .term_count = (size_t)ranks,
                                          .residual = task == KERNEL_FEEDBACK ? buffers[RESIDUAL] : NULL,
                                          .codec = task == KERNEL_DECODE ? &space->none : &space->codec,
                                          .output = buffers[OUTPUT]};
}

static size_t bytes_moved(const workspace *space, kernel_task task)
{
    return space->tensor_size + (task == KERNEL_OWNER ? KERNEL_OWNER_RANKS : 1) * space->payload_size +
           (task == KERNEL_FEEDBACK ? 2 * space->sizes[RESIDUAL] : 0);
}

static slw_status finish(void)
{
    return slw_cuda_status(cudaDeviceSynchronize(), "run the benchmark");
}

static slw_status run_job(void *context, long calls)
{
    const job *self = context;
    for (long i = 0; i < calls; i++)
        SLW_TRY(
            slw_cuda_combine(&self->combination, 1, self->space->scratch, self->space->scratch_size, NULL));
    return finish();
}

static slw_status run_copy(void *context, long calls)
{
    const workspace *space = context;
    for (long i = 0; i < calls; i++)
        SLW_TRY(slw_cuda_status(cudaMemcpyAsync(space->device[OUTPUT], space->device[INPUT],
                                                space->tensor_size, cudaMemcpyDeviceToDevice, NULL),
                                "copy the tensor"));
    return finish();
}

static slw_status fill_host(workspace *space, const void *input)
{
    for (int i = 0; i < BUFFER_COUNT; i++) {
        space->host[i] = i > PAYLOAD ? space->host[PAYLOAD] : calloc(1, space->sizes[i]);
        if (!space->host[i])
            return slw_fail(SLW_ERR_MEMORY, "cannot allocate %zu bytes", space->sizes[i]);
    }
    memcpy(space->host[INPUT], input, space->tensor_size);
    job encoding;
    describe(&encoding, space, KERNEL_ENCODE, space->host);
    encoding.combination.output = space->host[PAYLOAD];
    return slw_combine(&encoding.combination, &space->host_scratch);
}

static slw_status fill_device(workspace *space, job jobs[KERNEL_TASK_COUNT])
{
    for (int i = 0; i < BUFFER_COUNT; i++) {
        SLW_TRY(slw_cuda_status(cudaMalloc(&space->device[i], space->sizes[i]), "allocate the buffers"));
        SLW_TRY(slw_cuda_status(
            cudaMemcpy(space->device[i], space->host[i], space->sizes[i], cudaMemcpyHostToDevice),
            "fill the buffers"));
    }
    for (kernel_task task = 0; task < KERNEL_TASK_COUNT; task++) {
        describe(&jobs[task], space, task, space->device);
        space->scratch_size =
            slw_max(space->scratch_size, slw_cuda_combine_scratch_size(&jobs[task].combination, 1));
    }
    return slw_cuda_status(cudaMalloc(&space->scratch, space->scratch_size), "allocate the scratch memory");
}

static slw_status count_wrong(workspace *space, int buffer, size_t size, size_t *wrong)
{
    SLW_TRY(slw_buffer_reserve(&space->download, size, 0));
    const uint8_t *got = space->download.data, *want = space->host[buffer];
    SLW_TRY(
        slw_cuda_status(cudaMemcpy(space->download.data, space->device[buffer], size, cudaMemcpyDeviceToHost),
                        "read the results"));
    for (size_t i = 0; i < size; i++)
        *wrong += got[i] != want[i];
    return SLW_OK;
}

static slw_status check(workspace *space, kernel_task task, job *on_device, size_t *wrong)
{
    job on_host;
    describe(&on_host, space, task, space->host);
    SLW_TRY(slw_combine(&on_host.combination, &space->host_scratch));
    SLW_TRY(
        slw_cuda_status(cudaMemset(space->device[OUTPUT], 0xff, space->sizes[OUTPUT]), "clear the output"));
    SLW_TRY(run_job(on_device, 1));
    if (task == KERNEL_FEEDBACK)
        SLW_TRY(count_wrong(space, RESIDUAL, space->sizes[RESIDUAL], wrong));
    return count_wrong(space, OUTPUT, task == KERNEL_DECODE ? space->tensor_size : space->payload_size,
                       wrong);
}

static slw_status measure(const bench_options *options, workspace *space, const void *input,
                          kernel_results *results)
{
    job jobs[KERNEL_TASK_COUNT];
    SLW_TRY(fill_host(space, input));
    SLW_TRY(fill_device(space, jobs));

    *results = (kernel_results){.copy.bytes = 2 * space->tensor_size};
    bench_candidate candidates[KERNEL_TASK_COUNT + 1] = {
        [KERNEL_TASK_COUNT] = {.run = run_copy, .context = space}};
    for (kernel_task task = 0; task < KERNEL_TASK_COUNT; task++) {
        candidates[task] = (bench_candidate){.run = run_job, .context = &jobs[task]};
        results->tasks[task].bytes = bytes_moved(space, task);
        if (options->check)
            SLW_TRY(check(space, task, &jobs[task], &results->tasks[task].wrong));
    }
    SLW_TRY(bench_time(&options->timer, candidates, KERNEL_TASK_COUNT + 1));
    for (kernel_task task = 0; task < KERNEL_TASK_COUNT; task++)
        results->tasks[task].seconds = candidates[task].seconds;
    results->copy.seconds = candidates[KERNEL_TASK_COUNT].seconds;
    return SLW_OK;
}

slw_status kernel_measure(const bench_options *options, const slw_codec *codec, const void *input,
                          size_t count, kernel_results *results)
{
    workspace space = {.none = slw_codec_none(),
                       .codec = *codec,
                       .dtype = options->dtype,
                       .count = count,
                       .tensor_size = count * slw_dtype_size(options->dtype),
                       .payload_size = slw_codec_payload_size(codec, count, options->dtype)};
    space.sizes[INPUT] = space.tensor_size;
    space.sizes[OUTPUT] = slw_max(space.tensor_size, space.payload_size);
    space.sizes[RESIDUAL] = count * sizeof(float);
    for (int i = PAYLOAD; i < BUFFER_COUNT; i++)
        space.sizes[i] = space.payload_size;

    slw_status status = measure(options, &space, input, results);
    for (int i = 0; i < BUFFER_COUNT; i++) {
        if (i <= PAYLOAD)
            free(space.host[i]);
        cudaFree(space.device[i]);
    }
    cudaFree(space.scratch);
    slw_buffer_free(&space.host_scratch);
    slw_buffer_free(&space.download);
    return status;
}
