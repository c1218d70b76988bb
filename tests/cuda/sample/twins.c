#include "cuda/sample/twins.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "core/util.h"
#include "cuda/sample/shard.h"

static void *copies[4 * TWINS_MAX_ROWS + 8];
static size_t copy_count;

static void *reserve(size_t size)
{
    return copies[copy_count++] = gpu_alloc(size);
}

static void *upload(const void *data, size_t size)
{
    return data && size ? copies[copy_count++] = gpu_upload(data, size) : NULL;
}

twins *twins_create(size_t vocab)
{
    twins *pair = test_alloc(sizeof *pair);
    pair->vocab = vocab;
    assert_ok(slw_sampler_create(vocab, &pair->cpu));
    assert_ok(slw_cuda_sampler_create(vocab, TWINS_MAX_ROWS, &pair->gpu));
    return pair;
}

void twins_destroy(twins *pair)
{
    slw_sampler_destroy(pair->cpu);
    slw_cuda_sampler_destroy(pair->gpu);
    free(pair);
}

static slw_logits upload_logits(const twins *pair, slw_logits logits)
{
    size_t count = (logits.rows - 1) * slw_max(logits.stride, pair->vocab) + pair->vocab;
    size_t size = count * slw_dtype_size(logits.dtype);
    char *data = (char *)reserve(pair->offset + size) + pair->offset;
    gpu_write(data, logits.data, size);
    logits.data = data;
    return logits;
}

/* Only settings of this version's size may point to arrays. */
static slw_sampling *upload_settings(const twins *pair, const slw_sampling *settings, size_t rows)
{
    if (!settings || settings->struct_size != sizeof *settings)
        return upload(settings, settings ? rows * slw_max(settings->struct_size, sizeof(size_t)) : 0);
    slw_sampling *moved = memcpy(test_alloc(rows * sizeof *moved), settings, rows * sizeof *moved);
    for (slw_sampling *row = moved; row < moved + rows; row++) {
        row->history = upload(row->history, row->history_count * sizeof *row->history);
        row->bias_tokens = upload(row->bias_tokens, row->bias_count * sizeof *row->bias_tokens);
        row->bias_values = upload(row->bias_values, row->bias_count * sizeof *row->bias_values);
        row->allowed = upload(row->allowed, slw_div_up(pair->vocab, 32) * sizeof *row->allowed);
    }
    slw_sampling *device = upload(moved, rows * sizeof *moved);
    free(moved);
    return device;
}

static slw_drafts upload_drafts(const twins *pair, slw_drafts drafts, size_t rows)
{
    size_t count = rows - drafts.requests;
    drafts.lengths = upload(drafts.lengths, drafts.requests * sizeof *drafts.lengths);
    drafts.tokens = upload(drafts.tokens, count * sizeof *drafts.tokens);
    drafts.probs = upload(drafts.probs, count * pair->vocab * sizeof *drafts.probs);
    return drafts;
}

static void free_copies(void)
{
    while (copy_count)
        assert_cuda(cudaFree(copies[--copy_count]));
}

/* Compares 32-bit words. */
static void assert_device_holds(const char *what, const void *device, const void *host, size_t count)
{
    int32_t *got = test_alloc(count * sizeof *got), want;
    gpu_download(got, device, count * sizeof *got);
    for (size_t i = 0; i < count; i++) {
        memcpy(&want, (const char *)host + i * sizeof want, sizeof want);
        if (got[i] != want)
            test_fail("%s[%zu] is %d on the GPU, but %d on the CPU", what, i, got[i], want);
    }
    free(got);
}

static void assert_same_end(const twins *pair, slw_status want, const char *message)
{
    assert_int_equal(slw_cuda_sampler_synchronize(pair->gpu, NULL), want);
    if (want != SLW_OK)
        assert_string_equal(slw_last_error(), message);
}

/* From arguments in device memory. */
static void decide_from_shards(const twins *pair, slw_logits logits, const slw_sampling *settings,
                               const slw_drafts *drafts, int32_t *tokens, int32_t *counts)
{
    size_t stride = logits.rows * slw_cuda_record_size(pair->room);
    char *records = reserve(pair->ranks * stride);
    for (size_t rank = 0; rank < pair->ranks; rank++) {
        size_t first = pair->starts[rank],
               count = (rank + 1 < pair->ranks ? pair->starts[rank + 1] : pair->vocab) - first;
        slw_logits shard = logits;
        shard.stride = slw_max(logits.stride, pair->vocab);
        shard.data = count ? (const char *)logits.data + first * slw_dtype_size(logits.dtype) : NULL;
        assert_ok(slw_cuda_shard_pack(pair->gpu, &shard, first, count, settings, drafts, pair->room,
                                      records + rank * stride, NULL));
    }
    assert_ok(slw_cuda_shard_decide(pair->gpu, records, pair->ranks, stride, logits.rows, pair->room,
                                    settings, drafts, tokens, counts, NULL));
}

slw_status twins_run(twins *pair, const slw_logits *logits, const slw_sampling *settings,
                     const slw_drafts *drafts)
{
    /* For bad lengths the CPU writes nothing, and the GPU these. */
    size_t rows = logits->rows;
    for (size_t row = 0; row < rows; row++) {
        pair->tokens[row] = SLW_NO_TOKEN;
        pair->counts[row] = 0;
    }
    slw_status want = drafts ? slw_verify(pair->cpu, logits, settings, drafts, pair->tokens, pair->counts)
                             : slw_sample(pair->cpu, logits, settings, pair->tokens);
    char message[SLW_ERROR_CAPACITY];
    snprintf(message, sizeof message, "%s", slw_last_error());

    slw_logits device_logits = upload_logits(pair, *logits);
    slw_sampling *device_settings = upload_settings(pair, settings, rows);
    slw_drafts uploaded = drafts ? upload_drafts(pair, *drafts, rows) : (slw_drafts){0};
    const slw_drafts *device_drafts = drafts ? &uploaded : NULL;
    int32_t *tokens = reserve(rows * sizeof *tokens);
    int32_t *counts = drafts ? reserve(drafts->requests * sizeof *counts) : NULL;
    if (pair->ranks)
        decide_from_shards(pair, device_logits, device_settings, device_drafts, tokens, counts);
    else if (drafts)
        assert_ok(
            slw_cuda_verify(pair->gpu, &device_logits, device_settings, device_drafts, tokens, counts, NULL));
    else
        assert_ok(slw_cuda_sample(pair->gpu, &device_logits, device_settings, tokens, NULL));
    assert_same_end(pair, want, message);
    assert_device_holds("tokens", tokens, pair->tokens, rows);
    if (drafts)
        assert_device_holds("counts", counts, pair->counts, drafts->requests);
    free_copies();
    return want;
}

slw_status twins_logprobs(twins *pair, const slw_logits *logits, const slw_sampling *settings,
                          const int32_t *asked, size_t count)
{
    size_t rows = logits->rows, total = asked ? rows : rows * count;
    int32_t *want_tokens = test_alloc(total * sizeof *want_tokens);
    float *want_logprobs = test_alloc(total * sizeof *want_logprobs);
    slw_status want = asked
                          ? slw_logprobs(pair->cpu, logits, settings, asked, want_logprobs)
                          : slw_top_logprobs(pair->cpu, logits, settings, count, want_tokens, want_logprobs);
    char message[SLW_ERROR_CAPACITY];
    snprintf(message, sizeof message, "%s", slw_last_error());

    slw_logits device_logits = upload_logits(pair, *logits);
    slw_sampling *device_settings = upload_settings(pair, settings, rows);
    int32_t *tokens = asked ? upload(asked, total * sizeof *asked) : reserve(total * sizeof *tokens);
    float *logprobs = reserve(total * sizeof *logprobs);
    assert_ok(asked ? slw_cuda_logprobs(pair->gpu, &device_logits, device_settings, tokens, logprobs, NULL)
                    : slw_cuda_top_logprobs(pair->gpu, &device_logits, device_settings, count, tokens,
                                            logprobs, NULL));
    assert_same_end(pair, want, message);
    assert_device_holds("tokens", tokens, asked ? asked : want_tokens, total);
    assert_device_holds("the bits of logprobs", logprobs, want_logprobs, total);
    free_copies();
    free(want_tokens);
    free(want_logprobs);
    return want;
}
