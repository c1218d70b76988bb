#include "bench/gpu_sample/measure.h"

#include <stdlib.h>

#include <slimwire/cuda_sample.h>

#include "core/error.h"
#include "cuda/kernels/status.h"

const sampler_recipe sampler_recipes[SAMPLER_RECIPE_COUNT] = {
    {"greedy", 0, 1, 0},       {"top-k 50", 1, 1, 50},        {"top-k 50, top-p 0.9", 1, 0.9f, 50},
    {"top-p 0.9", 1, 0.9f, 0}, {"whole vocabulary", 1, 1, 0},
};

/* A line for each recipe, and then one for the copy. */
enum { LINES = SAMPLER_RECIPE_COUNT + 1 };

typedef struct workspace {
    const slw_logits *host_logits;
    size_t positions, draws; /* A recipe's draws are one for each row at each position. */
    size_t logits_size;
    slw_sampler *host_sampler;
    slw_sampling *host_settings; /* For each draw of each recipe. */
    int32_t *wanted, *got;       /* For each draw. */

    slw_cuda_sampler *sampler;
    cudaStream_t stream;
    void *logits, *copy, *settings, *tokens;
} workspace;

typedef struct line {
    const workspace *space;
    size_t recipe;
    cudaGraph_t graph;
    cudaGraphExec_t replay;
} line;

/* Makes a call at each position. */
static slw_status enqueue(const line *self)
{
    const workspace *space = self->space;
    slw_logits logits = *space->host_logits;
    logits.data = space->logits;
    for (size_t draw = 0; draw < space->draws; draw += logits.rows) {
        if (self->recipe == SAMPLER_RECIPE_COUNT)
            SLW_TRY(slw_cuda_status(cudaMemcpyAsync(space->copy, space->logits, space->logits_size,
                                                    cudaMemcpyDeviceToDevice, space->stream),
                                    "copy the logits"));
        else
            SLW_TRY(slw_cuda_sample(space->sampler, &logits,
                                    (slw_sampling *)space->settings + self->recipe * space->draws + draw,
                                    (int32_t *)space->tokens + draw, space->stream));
    }
    return SLW_OK;
}

static slw_status finish(const workspace *space)
{
    return slw_cuda_status(cudaStreamSynchronize(space->stream), "run the benchmark");
}

static slw_status run_launches(void *context, long calls)
{
    const line *self = context;
    for (long i = 0; i < calls; i++)
        SLW_TRY(enqueue(self));
    return finish(self->space);
}

static slw_status run_graph(void *context, long calls)
{
    const line *self = context;
    for (long i = 0; i < calls; i++)
        SLW_TRY(slw_cuda_status(cudaGraphLaunch(self->replay, self->space->stream), "replay a graph"));
    return finish(self->space);
}

static slw_status capture(line *self)
{
    cudaStream_t stream = self->space->stream;
    SLW_TRY(slw_cuda_status(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), "start a graph"));
    slw_status status = enqueue(self);
    cudaError_t error = cudaStreamEndCapture(stream, &self->graph);
    SLW_TRY(status);
    SLW_TRY(slw_cuda_status(error, "end a graph"));
    return slw_cuda_status(cudaGraphInstantiate(&self->replay, self->graph, 0), "prepare a graph");
}

static slw_status fill_host(workspace *space)
{
    size_t rows = space->host_logits->rows;
    SLW_TRY(slw_sampler_create(space->host_logits->stride, &space->host_sampler));
    space->host_settings = calloc(SAMPLER_RECIPE_COUNT * space->draws, sizeof *space->host_settings);
    space->wanted = calloc(space->draws, sizeof *space->wanted);
    space->got = calloc(space->draws, sizeof *space->got);
    if (!space->host_settings || !space->wanted || !space->got)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate the settings of %zu draws", space->draws);
    for (size_t i = 0; i < SAMPLER_RECIPE_COUNT * space->draws; i++) {
        const sampler_recipe *recipe = &sampler_recipes[i / space->draws];
        slw_sampling *settings = &space->host_settings[i];
        *settings = (slw_sampling)SLW_SAMPLING_INIT;
        settings->temperature = recipe->temperature;
        settings->top_p = recipe->top_p;
        settings->top_k = recipe->top_k;
        settings->seed = i % rows;
        settings->position = i / rows;
    }
    return SLW_OK;
}

/* `host` may be NULL. */
static slw_status upload(const workspace *space, void **device, const void *host, size_t size)
{
    SLW_TRY(slw_cuda_status(cudaMalloc(device, size), "allocate the buffers"));
    if (host)
        SLW_TRY(slw_cuda_status(cudaMemcpyAsync(*device, host, size, cudaMemcpyHostToDevice, space->stream),
                                "fill the buffers"));
    return finish(space);
}

static slw_status fill_device(workspace *space)
{
    const slw_logits *logits = space->host_logits;
    SLW_TRY(slw_cuda_sampler_create(logits->stride, logits->rows, &space->sampler));
    SLW_TRY(
        slw_cuda_status(cudaStreamCreateWithFlags(&space->stream, cudaStreamNonBlocking), "create a stream"));
    SLW_TRY(upload(space, &space->logits, logits->data, space->logits_size));
    SLW_TRY(upload(space, &space->copy, NULL, space->logits_size));
    SLW_TRY(upload(space, &space->tokens, NULL, space->draws * sizeof(int32_t)));
    return upload(space, &space->settings, space->host_settings,
                  SAMPLER_RECIPE_COUNT * space->draws * sizeof *space->host_settings);
}

static slw_status count_wrong(line *self, slw_status (*run)(void *, long), size_t *wrong)
{
    const workspace *space = self->space;
    size_t size = space->draws * sizeof *space->got;
    SLW_TRY(slw_cuda_status(cudaMemsetAsync(space->tokens, 0xff, size, space->stream), "clear the tokens"));
    SLW_TRY(run(self, 1));
    SLW_TRY(slw_cuda_status(cudaMemcpy(space->got, space->tokens, size, cudaMemcpyDeviceToHost),
                            "read the tokens"));
    for (size_t draw = 0; draw < space->draws; draw++)
        *wrong += space->got[draw] != space->wanted[draw];
    return SLW_OK;
}

static slw_status check(line *self, size_t *wrong)
{
    const workspace *space = self->space;
    for (size_t draw = 0; draw < space->draws; draw += space->host_logits->rows)
        SLW_TRY(slw_sample(space->host_sampler, space->host_logits,
                           space->host_settings + self->recipe * space->draws + draw, space->wanted + draw));
    SLW_TRY(count_wrong(self, run_launches, wrong));
    return count_wrong(self, run_graph, wrong);
}

static slw_status measure(const bench_timer *timer, workspace *space, line lines[LINES],
                          sampler_results *results)
{
    SLW_TRY(fill_host(space));
    SLW_TRY(fill_device(space));
    *results = (sampler_results){0};
    bench_candidate candidates[2 * LINES];
    for (size_t i = 0; i < LINES; i++) {
        lines[i] = (line){space, .recipe = i};
        SLW_TRY(capture(&lines[i]));
        if (i < SAMPLER_RECIPE_COUNT)
            SLW_TRY(check(&lines[i], &results->recipes[i].wrong));
        candidates[2 * i] = (bench_candidate){.run = run_graph, .context = &lines[i]};
        candidates[2 * i + 1] = (bench_candidate){.run = run_launches, .context = &lines[i]};
    }
    SLW_TRY(bench_time(timer, candidates, 2 * LINES));
    for (size_t i = 0; i < LINES; i++) {
        sampler_result *result = i < SAMPLER_RECIPE_COUNT ? &results->recipes[i] : &results->copy;
        result->seconds = candidates[2 * i].seconds / (double)space->positions;
        result->launch_seconds = candidates[2 * i + 1].seconds / (double)space->positions;
    }
    return SLW_OK;
}

slw_status sampler_measure(const bench_timer *timer, const slw_logits *logits, size_t positions,
                           sampler_results *results)
{
    workspace space = {logits, positions, .draws = positions * logits->rows,
                       .logits_size = logits->rows * logits->stride * slw_dtype_size(logits->dtype)};
    line lines[LINES] = {0};
    slw_status status = measure(timer, &space, lines, results);

    slw_cuda_sampler_destroy(space.sampler);
    for (size_t i = 0; i < LINES; i++) {
        if (lines[i].replay)
            cudaGraphExecDestroy(lines[i].replay);
        if (lines[i].graph)
            cudaGraphDestroy(lines[i].graph);
    }
    if (space.stream)
        cudaStreamDestroy(space.stream);
    cudaFree(space.logits);
    cudaFree(space.copy);
    cudaFree(space.settings);
    cudaFree(space.tokens);
    slw_sampler_destroy(space.host_sampler);
    free(space.host_settings);
    free(space.wanted);
    free(space.got);
    return status;
}
