/* Removes each barrier of the sampler's source in turn. The comparison with the CPU must notice. */
#include <stdlib.h>

#include "core/util.h"
#include "cuda/emu/emu.h"
#include "cuda/kernels/removal.h"
#include "cuda/sample/twins.h"

enum { EDITS = 600, LIKELIEST = 300 };

static const struct row {
    size_t vocab;
    int32_t top_k;
    float top_p, temperature;
    size_t edits;
} rows[] = {
    {1500, 100, 0.9f, 1, EDITS},
    {1500, 1200, 0.9f, 1, 0},
    /* All tokens share a bin of the histogram, so the draw needs top-p's exact cut. */
    {1500, 0, 0.5f, 1e4f, 0},
    /* A single block takes the whole row. */
    {1000, 0, 0.9f, 1, 0},
    /* A block filters its groups in two rounds. */
    {400000, 50, 1, 1, 0},
};

/* Log-probabilities show an error in any token's weight, where a draw seldom would. */
static void sample_and_score(const struct row *row, uint64_t *state)
{
    float *values = test_alloc(row->vocab * sizeof *values), biases[EDITS];
    int32_t edited[EDITS];
    for (size_t i = 0; i < EDITS; i++) {
        edited[i] = (int32_t)(test_random(state) % row->vocab);
        biases[i] = test_gaussian(state);
    }
    for (size_t token = 0; token < row->vocab; token++)
        values[token] = test_gaussian(state);
    slw_sampling settings = SLW_SAMPLING_INIT;
    settings.top_k = row->top_k;
    settings.top_p = row->top_p;
    settings.temperature = row->temperature;
    settings.history = settings.bias_tokens = edited;
    settings.history_count = settings.bias_count = row->edits;
    settings.bias_values = biases;
    settings.frequency_penalty = 0.5f;

    const slw_logits *logits = SLW_LOGITS(.data = values, .rows = 1);
    twins *pair = twins_create(row->vocab);
    for (int order = 0; order < EMU_ORDER_COUNT; order++) {
        emu_set_order((emu_order)order);
        settings.position = test_random(state);
        assert_ok(twins_run(pair, logits, &settings, NULL));
        assert_ok(twins_logprobs(pair, logits, &settings, NULL, LIKELIEST));
    }
    twins_destroy(pair);
    free(values);
}

static void try_all_rows(void)
{
    uint64_t state = 13;
    emu_set_multiprocessors(1);
    for (size_t i = 0; i < SLW_COUNT_OF(rows); i++)
        sample_and_score(&rows[i], &state);
}

static void every_barrier_is_missed(void **unused)
{
    (void)unused;
    assert_every_barrier_is_missed(TEST_SOURCE_DIR "/../cuda/sample/*.cu*", try_all_rows);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_barrier_is_missed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
