/* One row is the work of many thread blocks, on every path. Launches have the same blocks whatever the
 * settings, so these tests also count the logits that blocks load: in all, and in each launch's busiest. */
#include <stdlib.h>

#include "core/util.h"
#include "cuda/emu/emu.h"
#include "cuda/sample/twins.h"
#include "sample/random_row.h"

enum { VOCAB = 128256, ROW_BYTES = VOCAB * sizeof(float), H100_MULTIPROCESSORS = 132 };

static const struct path {
    const char *name;
    float temperature, top_p, min_p;
    int32_t top_k;
    bool has_penalty, is_verified;
    double most_reads; /* Of the row, by all blocks together. */
} paths[] = {
    {"top-k", 1, 1, .top_k = 50, .most_reads = 1.07},
    {"top-k with top-p", 1, 0.9f, .top_k = 50, .most_reads = 1.07},
    {"top-k with a penalty", 1, 1, .top_k = 50, .has_penalty = true, .most_reads = 1.07},
    {"top-k of 400", 1, 1, .top_k = 400, .most_reads = 1.5},
    {"top-k of 2,000", 1, 1, .top_k = 2000, .most_reads = 3},
    {"greedy", 0, 1, .most_reads = 1.01},
    {"min-p", 1, 1, 0.05f, .most_reads = 1.5},
    {"top-p", 1, 0.9f, .most_reads = 3.5},
    {"whole vocabulary", 1, 1, .most_reads = 3.5},
    {"verification", 1, 1, .is_verified = true, .most_reads = 4.5},
    {"verification with top-p", 1, 0.9f, .is_verified = true, .most_reads = 3.5},
};

/* Two rows, and then the probabilities of a draft that is sure of token 0. */
static float *values;

static emu_counters run(twins *pair, const struct path *path)
{
    slw_sampling settings[2] = {SLW_SAMPLING_INIT, SLW_SAMPLING_INIT};
    settings[0].temperature = path->temperature;
    settings[0].top_p = path->top_p;
    settings[0].min_p = path->min_p;
    settings[0].top_k = path->top_k;
    settings[0].history = (const int32_t[]){5, 70000, 5};
    settings[0].history_count = 3;
    settings[0].frequency_penalty = path->has_penalty ? -6 : 0;
    settings[1].temperature = 0;
    const slw_drafts *drafts =
        SLW_DRAFTS(.requests = 1, .lengths = (const int32_t[]){1}, .tokens = (const int32_t[]){0},
                   .probs = values + (size_t)2 * VOCAB);

    emu_counters before = emu_count();
    assert_ok(twins_run(pair, SLW_LOGITS(.data = values, .rows = path->is_verified ? 2 : 1), settings,
                        path->is_verified ? drafts : NULL));
    emu_counters after = emu_count();
    /* The greedy row that follows a draft is read once. */
    return (emu_counters){.launches = after.launches - before.launches,
                          .blocks = after.blocks - before.blocks,
                          .loaded_bytes =
                              after.loaded_bytes - before.loaded_bytes - (path->is_verified ? ROW_BYTES : 0),
                          .serial_bytes = after.serial_bytes - before.serial_bytes};
}

static void every_path_uses_a_whole_h100(void **unused)
{
    (void)unused;
    emu_set_multiprocessors(H100_MULTIPROCESSORS);
    twins *pair = twins_create(VOCAB);
    for (const struct path *path = paths; path < paths + SLW_COUNT_OF(paths); path++) {
        emu_set_order((emu_order)((path - paths) % EMU_ORDER_COUNT));
        emu_counters used = run(pair, path);
        double reads = (double)used.loaded_bytes / ROW_BYTES, serial = (double)used.serial_bytes / ROW_BYTES;
        print_message("%-24s %d launches, %d blocks, %.2f reads of the row, %.3f by the busiest blocks\n",
                      path->name, (int)used.launches, (int)used.blocks, reads, serial);
        assert_int_equal(used.launches, path->is_verified ? 4 : 3);
        assert_true(used.blocks >= 3 * 120);
        assert_true(reads >= 1 && reads <= path->most_reads);
        assert_true(serial > 0 && serial <= 1.0 / 20);
    }
    twins_destroy(pair);
}

static void top_k_has_thirty_blocks_on_any_gpu(void **unused)
{
    (void)unused;
    emu_set_multiprocessors(1);
    twins *pair = twins_create(VOCAB);
    assert_true(run(pair, &paths[0]).blocks >= 30);
    twins_destroy(pair);
}

/* On one multiprocessor, a block's part of this row is longer than the 1,024 groups that it filters at a
 * time. On an H100, the row is cut into the most parts that a slot has room for. */
static void the_grid_does_not_change_the_result(void **unused)
{
    enum { LONG_VOCAB = 400003, TRIALS = 4 };
    static const int multiprocessors[] = {1, H100_MULTIPROCESSORS};
    static const int32_t top_ks[TRIALS] = {0, 0, 50, 3000};
    (void)unused;
    uint64_t state = 14;
    for (size_t m = 0; m < SLW_COUNT_OF(multiprocessors); m++) {
        emu_set_multiprocessors(multiprocessors[m]);
        twins *pair = twins_create(LONG_VOCAB);
        for (int trial = 0; trial < TRIALS; trial++) {
            random_row row;
            random_row_make(&row, &state, LONG_VOCAB, (slw_dtype)(trial % 3));
            row.settings.temperature = 0.7f;
            row.settings.top_k = top_ks[trial];
            row.settings.top_p = trial % 2 ? 0.9f : 1;
            const slw_logits *logits = SLW_LOGITS(.data = row.logits, .rows = 1, .dtype = row.dtype);
            emu_set_order((emu_order)(trial % EMU_ORDER_COUNT));
            assert_ok(twins_run(pair, logits, &row.settings, NULL));
            assert_ok(twins_logprobs(pair, logits, &row.settings, pair->tokens, 0));
            random_row_free(&row);
        }
        twins_destroy(pair);
    }
}

int main(void)
{
    uint64_t state = 10;
    values = calloc(3, ROW_BYTES);
    for (size_t token = 0; token < VOCAB; token++)
        values[token] = 3 * test_gaussian(&state);
    values[(size_t)2 * VOCAB] = 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_path_uses_a_whole_h100),
        cmocka_unit_test(top_k_has_thirty_blocks_on_any_gpu),
        cmocka_unit_test(the_grid_does_not_change_the_result),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    free(values);
    return failures;
}
