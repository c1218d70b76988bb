#include "cuda/decode/pair.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "core/util.h"

pair pair_open(gpu_member *self, const size_t *shards, slw_worker_options options)
{
    pair both = {self, .vocab = options.vocab, .shard = shards[self->rank]};
    for (int rank = 0; rank < self->rank && both.shard < both.vocab; rank++)
        both.first += shards[rank];
    options.struct_size = sizeof options;
    options.shard = both.shard;
    rank_ok(slw_worker_create(self->host, &options, &both.host));
    options.gpu_rows = MOST_ROWS;
    rank_ok(slw_worker_create(self->comm, &options, &both.gpu));
    rank_ok(slw_worker_set_stream(both.gpu, self->stream));
    return both;
}

void pair_close(const pair *both)
{
    rank_ok(slw_worker_synchronize(both->gpu));
    /* Freeing waits for the whole GPU, which ranks may share. */
    gpu_barrier(both->self->process);
    slw_worker_destroy(both->gpu);
    slw_worker_destroy(both->host);
}

/* Each takes its sizes from `given`, and points into `place`. */
static uint32_t *mask_of(const problem *given, problem *place, size_t row)
{
    return place->rest + row * slw_div_up(given->vocab, 32);
}

static float *probs_of(const problem *given, problem *place)
{
    return (float *)mask_of(given, place, given->rows);
}

static char *logit_of(const problem *given, problem *place, size_t row, size_t token)
{
    return (char *)(probs_of(given, place) + given->rows * given->vocab) +
           (row * given->vocab + token) * slw_dtype_size(given->dtype);
}

void problem_set_logit(problem *given, size_t row, size_t token, float logit)
{
    random_row one = {1, given->dtype, logit_of(given, given, row, token), .values = &(float){0}};
    random_row_set(&one, 0, logit);
}

static void make_row(problem *made, size_t row, int32_t top_k_limit, uint64_t *seed)
{
    random_row random;
    random_row_make(&random, seed, made->vocab, made->dtype);
    memcpy(logit_of(made, made, row, 0), random.logits, made->vocab * slw_dtype_size(made->dtype));
    memcpy(mask_of(made, made, row), random.allowed, slw_div_up(made->vocab, 32) * sizeof *random.allowed);
    slw_sampling *settings = &made->settings[row];
    *settings = random.settings;
    settings->allowed = settings->allowed ? mask_of(made, made, row) : NULL;
    settings->history = memcpy(made->edits[row].history, random.history, sizeof random.history);
    settings->bias_tokens =
        memcpy(made->edits[row].bias_tokens, random.bias_tokens, sizeof random.bias_tokens);
    settings->bias_values =
        memcpy(made->edits[row].bias_values, random.bias_values, sizeof random.bias_values);
    if (top_k_limit && (settings->top_k == 0 || settings->top_k > top_k_limit))
        settings->top_k = top_k_limit;
    if (test_random(seed) % 4 == 0) {
        settings->draw = SLW_DRAW_PHILOX;
        settings->multiprocessors = 132;
        settings->threads_per_multiprocessor = 2048;
    }
    random_row_free(&random);
}

/* Mostly the tokens that the rows would draw. The drafts' probabilities are those of a hotter model. */
static void make_tokens(problem *made, uint64_t *seed)
{
    slw_sampler *sampler;
    int32_t drawn[MOST_ROWS];
    rank_ok(slw_sampler_create(made->vocab, &sampler));
    slw_sample(sampler,
               SLW_LOGITS(.data = logit_of(made, made, 0, 0), .rows = made->rows, .dtype = made->dtype),
               made->settings, drawn);
    slw_sampler_destroy(sampler);
    for (size_t row = 0, count = 0, length = 0; row < made->rows; row++) {
        if (made->call == SLW_CALL_VERIFY && (row + 1 == made->rows || row % 4 == 3)) {
            made->lengths[made->requests++] = (int32_t)length;
            length = 0;
            continue;
        }
        bool is_right = drawn[row] >= 0 && test_random(seed) % 4;
        int32_t token = is_right ? drawn[row] : (int32_t)(test_random(seed) % made->vocab);
        float *probs = probs_of(made, made) + count * made->vocab;
        for (size_t i = 0; i < made->vocab; i++)
            probs[i] = (i == (size_t)token ? 0.25f : 0) + 0.75f / (float)made->vocab;
        made->tokens[count++] = token;
        length++;
    }
}

problem *problem_make(slw_worker_call call, size_t vocab, size_t rows, slw_dtype dtype, int32_t top_k_limit,
                      uint64_t *seed)
{
    size_t size = sizeof(problem) + rows * (slw_div_up(vocab, 32) + 2 * vocab) * sizeof(uint32_t);
    problem *made = memset(test_alloc(size), 0, size);
    *made = (problem){call,        vocab, rows, .dtype = dtype, .has_settings = true, .extend_history = true,
                      .size = size};
    for (size_t row = 0; row < rows; row++)
        make_row(made, row, top_k_limit, seed);
    make_tokens(made, seed);
    return made;
}

static const void *moved(const void *pointer, const problem *from, const problem *to)
{
    return pointer ? (const char *)to + ((const char *)pointer - (const char *)from) : NULL;
}

void problem_write(problem *device, const problem *given)
{
    problem *copy = memcpy(test_alloc(given->size), given, given->size);
    memset(copy->outputs, 0x5a, sizeof copy->outputs);
    for (slw_sampling *row = copy->settings; row < copy->settings + copy->rows; row++) {
        row->history = moved(row->history, given, device);
        row->bias_tokens = moved(row->bias_tokens, given, device);
        row->bias_values = moved(row->bias_values, given, device);
        row->allowed = moved(row->allowed, given, device);
    }
    gpu_write(device, copy, copy->size);
    free(copy);
}

problem *problem_upload(const problem *given)
{
    problem *device = gpu_alloc(given->size);
    problem_write(device, given);
    return device;
}

slw_status pair_call(const pair *both, slw_worker *worker, const problem *given, problem *place)
{
    const slw_logits *logits = SLW_LOGITS(.data = both->shard ? logit_of(given, place, 0, both->first) : NULL,
                                          .rows = given->rows, .dtype = given->dtype, .stride = given->vocab);
    const slw_sampling *settings = given->has_settings ? place->settings : NULL;
    void *first = place->outputs[0], *second = place->outputs[1];
    if (given->call == SLW_CALL_SAMPLE)
        return slw_worker_sample(worker, logits, settings, first);
    if (given->call == SLW_CALL_LOGPROBS)
        return slw_worker_logprobs(worker, logits, settings, place->tokens, first);
    if (given->call == SLW_CALL_TOP_LOGPROBS)
        return slw_worker_top_logprobs(worker, logits, settings, TOP_COUNT, first, second);
    return slw_worker_verify(worker, logits, settings,
                             SLW_DRAFTS(.requests = given->requests, .lengths = place->lengths,
                                        .tokens = place->tokens,
                                        .probs = given->has_probs ? probs_of(given, place) : NULL,
                                        .extend_history = given->extend_history),
                             first, second);
}

slw_status pair_compare(const pair *both, problem *given, const problem *device)
{
    char message[SLW_ERROR_CAPACITY];
    slw_status got = slw_worker_synchronize(both->gpu);
    snprintf(message, sizeof message, "%s", got == SLW_OK ? "" : slw_last_error());
    memset(given->outputs, 0x5a, sizeof given->outputs);
    slw_status want = pair_call(both, both->host, given, given);
    if (got != want || (want != SLW_OK && strcmp(message, slw_last_error()) != 0))
        rank_fail("call %d gave %s (%s) on the GPU, but %s (%s) on the host", given->call,
                  slw_status_name(got), message, slw_status_name(want), slw_last_error());

    uint32_t outputs[SLW_WORKER_OUTPUTS][MOST_RESULTS];
    gpu_download(outputs, device->outputs, sizeof outputs);
    for (size_t array = 0; array < SLW_WORKER_OUTPUTS; array++)
        for (size_t i = 0; i < MOST_RESULTS; i++)
            if (outputs[array][i] != given->outputs[array][i])
                rank_fail("item %zu of output %zu of call %d is %#x on the GPU, but %#x on the host", i,
                          array, given->call, outputs[array][i], given->outputs[array][i]);
    return want;
}

slw_status pair_run(const pair *both, problem *given)
{
    problem *device = problem_upload(given);
    rank_ok(pair_call(both, both->gpu, given, device));
    slw_status status = pair_compare(both, given, device);
    assert_cuda(cudaFree(device));
    return status;
}
