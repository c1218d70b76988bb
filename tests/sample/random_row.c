#include "sample/random_row.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "core/half.h"
#include "core/util.h"

void random_row_set(random_row *row, size_t token, float logit)
{
    bool is_fp16 = row->dtype == SLW_FLOAT16;
    uint16_t half = is_fp16 ? slw_float_to_fp16(logit) : slw_float_to_bf16(logit);
    if (row->dtype == SLW_FLOAT32) {
        memcpy((char *)row->logits + token * sizeof logit, &logit, sizeof logit);
    } else {
        memcpy((char *)row->logits + token * sizeof half, &half, sizeof half);
        logit = is_fp16 ? slw_fp16_to_float(half) : slw_bf16_to_float(half);
    }
    row->values[token] = logit;
}

static void make_logits(random_row *row, uint64_t *state)
{
    float spread = RANDOM_PICK(state, float, 0, 1e-6f, 0.1f, 1, 1, 3, 3, 8, 40);
    float centre = RANDOM_PICK(state, float, 0, 0, 7.5f, -30);
    float grid = RANDOM_PICK(state, float, 0, 0, 0, 0.03125f, 1);
    float masked = RANDOM_PICK(state, float, 0, 0, 0, 0.3f, 0.99f);
    float mask = RANDOM_PICK(state, float, -INFINITY, -INFINITY, -FLT_MAX);
    for (size_t token = 0; token < row->vocab; token++) {
        float logit = centre + spread * test_gaussian(state);
        logit = grid > 0 ? rintf(logit / grid) * grid : logit;
        random_row_set(row, token, test_uniform(state) < masked ? mask : logit);
    }
}

static void make_edits(random_row *row, uint64_t *state)
{
    slw_sampling *settings = &row->settings;
    for (size_t i = 0; i < RANDOM_ROW_EDITS; i++) {
        row->history[i] = i % 3 == 2 ? row->history[0] : (int32_t)(test_random(state) % row->vocab);
        row->bias_tokens[i] = i == 2   ? row->bias_tokens[1]
                              : i == 3 ? row->history[0]
                                       : (int32_t)(test_random(state) % row->vocab);
        row->bias_values[i] = i == 5 ? -INFINITY : 9 * test_gaussian(state);
    }
    settings->history = row->history;
    settings->history_count = RANDOM_PICK(state, size_t, 0, 1, RANDOM_ROW_EDITS);
    settings->repetition_penalty = RANDOM_PICK(state, float, 1, 1.3f, 0.2f);
    settings->frequency_penalty = RANDOM_PICK(state, float, 0, 0.7f, -2);
    settings->presence_penalty = RANDOM_PICK(state, float, 0, 0.3f, -5);
    settings->bias_tokens = row->bias_tokens;
    settings->bias_values = row->bias_values;
    settings->bias_count = RANDOM_PICK(state, size_t, 0, 3, RANDOM_ROW_EDITS);
    for (size_t word = 0; word < slw_div_up(row->vocab, 32); word++)
        row->allowed[word] = (uint32_t)test_random(state);
    settings->allowed = test_random(state) % 2 ? row->allowed : NULL;
}

void random_row_make(random_row *row, uint64_t *state, size_t vocab, slw_dtype dtype)
{
    *row = (random_row){vocab, dtype, .settings = SLW_SAMPLING_INIT};
    row->logits = (char *)test_alloc(vocab * slw_dtype_size(dtype) + 1) + 1;
    row->values = test_alloc(vocab * sizeof *row->values);
    row->allowed = test_alloc(slw_div_up(vocab, 32) * sizeof *row->allowed);
    make_logits(row, state);

    slw_sampling *settings = &row->settings;
    settings->temperature = RANDOM_PICK(state, float, 0, 0.05f, 0.7f, 0.7f, 1, 1, 1.9f, 1e38f);
    settings->top_k = RANDOM_PICK(state, int32_t, 0, 0, 0, 0, 1, 2, 5, 50, 50, 3000);
    settings->top_p = RANDOM_PICK(state, float, 1, 1, 1e-9f, 0.3f, 0.5f, 0.9f, 0.9f, 0.999f, 1 - 0x1p-24f);
    settings->min_p = RANDOM_PICK(state, float, 0, 0, 0, 0, 1e-30f, 0.05f, 1);
    settings->seed = test_random(state);
    settings->position = test_random(state);
    if (test_random(state) % 3 == 0)
        make_edits(row, state);
}

void random_row_free(random_row *row)
{
    free((char *)row->logits - 1);
    free(row->values);
    free(row->allowed);
}
