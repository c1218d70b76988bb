/* The records of a row's shards give the token that the CPU draws from the whole row. */
#include <math.h>
#include <stdlib.h>

#include "core/util.h"
#include "cuda/sample/shard.h"
#include "cuda/sample/twins.h"
#include "sample/penalised.h"
#include "sample/random_row.h"

static twins *sharded_twins(size_t vocab, size_t ranks, const size_t *starts, size_t room)
{
    twins *pair = twins_create(vocab);
    pair->ranks = ranks;
    pair->starts = starts;
    pair->room = room;
    return pair;
}

static void random_rows_give_the_same_tokens(void **unused)
{
    enum { VOCAB = 5000, ROOM = 300 };
    static const struct {
        size_t ranks, starts[4];
    } layouts[] = {{1, {0}}, {2, {0, 2560}}, {3, {0, 0, 4999}}, {4, {0, 37, 1001, VOCAB}}};
    (void)unused;
    uint64_t state = 8;
    for (size_t l = 0; l < SLW_COUNT_OF(layouts); l++) {
        twins *pair = sharded_twins(VOCAB, layouts[l].ranks, layouts[l].starts, ROOM);
        for (int trial = 0; trial < 15; trial++) {
            random_row row;
            random_row_make(&row, &state, VOCAB, (slw_dtype)(trial / 3 % 3));
            row.settings.top_k = RANDOM_PICK(&state, int32_t, 1, 2, 5, 50, ROOM);
            row.settings.draw = RANDOM_PICK(&state, slw_draw, SLW_DRAW_GUMBEL, SLW_DRAW_PHILOX);
            row.settings.multiprocessors = row.settings.threads_per_multiprocessor = 1;
            gpu_set_order(trial % gpu_order_count());
            twins_run(pair, SLW_LOGITS(.data = row.logits, .rows = 1, .dtype = row.dtype), &row.settings,
                      NULL);
            random_row_free(&row);
        }
        twins_destroy(pair);
    }
}

/* Token 0 alone would reach top_p, were it not for the mass of the 599 ties that two candidates stand for. */
static void ties_beyond_the_room_all_count(void **unused)
{
    enum { VOCAB = 600, ROWS = 6 };
    (void)unused;
    twins *pair = sharded_twins(VOCAB, 2, (const size_t[]){0, 250}, 2);
    float values[ROWS][VOCAB] = {{0}};
    slw_sampling settings[ROWS];
    for (size_t row = 0; row < ROWS; row++) {
        values[row][0] = 3;
        settings[row] = (slw_sampling)SLW_SAMPLING_INIT;
        settings[row].top_k = 2;
        settings[row].top_p = 0.5f;
        settings[row].position = row;
    }
    assert_ok(twins_run(pair, SLW_LOGITS(.data = values, .rows = ROWS), settings, NULL));
    assert_true(pair->tokens[0] > 0 && pair->tokens[1] > 0 && pair->tokens[0] != pair->tokens[1]);
    twins_destroy(pair);
}

static void penalties_count_the_draft_before_shards_are_packed(void **unused)
{
    (void)unused;
    twins *pair = sharded_twins(PENALISED_VOCAB, 2, (const size_t[]){0, PENALISED_VOCAB / 3}, 3);
    uint64_t state = 9;
    for (int style = 0; style < HISTORY_STYLES; style++) {
        penalised *made = penalised_make((history_style)style, &state);
        for (size_t row = 0; row < made->rows; row++)
            made->settings[row].top_k = 3;
        assert_ok(twins_run(pair, SLW_LOGITS(.data = made->logits, .rows = made->rows), made->settings,
                            &made->drafts));
        free(made);
    }
    twins_destroy(pair);
}

static void bad_logits_travel_in_the_records(void **unused)
{
    (void)unused;
    twins *pair = sharded_twins(4, 2, (const size_t[]){0, 2}, 2);
    static const struct {
        float values[4];
        const char *words;
    } cases[] = {{{9, 1, 2, NAN}, "token 3 is NaN"},
                 {{0, INFINITY, NAN, 0}, "token 1 is +inf"},
                 {{0, 1, 3e38f, 0}, "token 2 is 3e+38, which overflows"},
                 {{-INFINITY, -INFINITY, -INFINITY, -INFINITY}, "no token is allowed"}};
    slw_sampling settings = SLW_SAMPLING_INIT;
    settings.top_k = 2;
    settings.temperature = 0.5f;
    for (size_t c = 0; c < SLW_COUNT_OF(cases); c++)
        assert_fails(twins_run(pair, SLW_LOGITS(.data = cases[c].values, .rows = 1), &settings, NULL),
                     SLW_ERR_ARG, cases[c].words);

    /* The first shard's peak overflows, but it is not the row's. */
    assert_ok(twins_run(pair, SLW_LOGITS(.data = (const float[]){-3e38f, -3e38f, -INFINITY, 1}, .rows = 1),
                        &settings, NULL));
    twins_destroy(pair);
}

static void what_records_cannot_decide_is_refused(void **unused)
{
    enum { VOCAB = 8, ROOM = 2 };
    static const struct {
        int32_t packed_k, decided_k;
        slw_status status;
        const char *words;
    } cases[] = {{0, 0, SLW_ERR_ARG, "row 0: top_k is 0, but ranks exchange only 2 candidates"},
                 {3, 3, SLW_ERR_ARG, "row 0: top_k is 3"},
                 {-1, 2, SLW_ERR_MISMATCH, "the candidates of rank 0"},
                 {1, 2, SLW_ERR_MISMATCH, "the candidates of rank 0"}};
    (void)unused;
    slw_cuda_sampler *sampler;
    assert_ok(slw_cuda_sampler_create(VOCAB, 1, &sampler));
    size_t size = slw_cuda_record_size(ROOM);
    float *values = gpu_upload((const float[VOCAB]){0}, VOCAB * sizeof *values);
    const slw_logits *logits = SLW_LOGITS(.data = values, .rows = 1);
    void *record = gpu_alloc(size);
    slw_sampling *settings = gpu_alloc(2 * sizeof *settings);
    int32_t *token = gpu_alloc(sizeof *token), got;
    for (size_t c = 0; c < SLW_COUNT_OF(cases); c++) {
        slw_sampling both[2] = {SLW_SAMPLING_INIT, SLW_SAMPLING_INIT};
        both[0].top_k = cases[c].packed_k;
        both[1].top_k = cases[c].decided_k;
        gpu_write(settings, both, sizeof both);
        assert_ok(slw_cuda_shard_pack(sampler, logits, 0, VOCAB, settings, NULL, ROOM, record, NULL));
        assert_ok(
            slw_cuda_shard_decide(sampler, record, 1, size, 1, ROOM, settings + 1, NULL, token, NULL, NULL));
        assert_fails(slw_cuda_sampler_synchronize(sampler, NULL), cases[c].status, cases[c].words);
        gpu_download(&got, token, sizeof got);
        assert_int_equal(got, SLW_NO_TOKEN);
    }
    assert_fails(slw_cuda_shard_pack(sampler, logits, 1, VOCAB, settings, NULL, ROOM, record, NULL),
                 SLW_ERR_ARG, "8 tokens from 1 on");
    assert_fails(slw_cuda_shard_pack(sampler, logits, 0, VOCAB, settings,
                                     SLW_DRAFTS(.requests = 1, .lengths = token, .probs = values), ROOM,
                                     record, NULL),
                 SLW_ERR_ARG, "need all the logits");
    assert_fails(
        slw_cuda_shard_decide(sampler, record, 1, size - 8, 1, ROOM, settings, NULL, token, NULL, NULL),
        SLW_ERR_ARG, "24 bytes apart");
    slw_cuda_sampler_destroy(sampler);
    assert_cuda(cudaFree(values));
    assert_cuda(cudaFree(record));
    assert_cuda(cudaFree(settings));
    assert_cuda(cudaFree(token));
}

/* A rank that refused a call leaves stale bytes in place of its records. */
static void any_bytes_give_a_token_or_a_failure(void **unused)
{
    enum { VOCAB = 700, RANKS = 2, ROOM = 2, ROWS = 200, WORDS = 4 + 2 * ROOM, ONE = 0x3f800000 };
    static const uint32_t good[WORDS] = {5, ONE, ROOM, 300, 5, ONE, 9, 0};
    (void)unused;
    uint64_t state = 11;
    uint32_t words[RANKS][ROWS][WORDS];
    slw_sampling settings[ROWS];
    for (size_t row = 0; row < ROWS; row++) {
        settings[row] = (slw_sampling)SLW_SAMPLING_INIT;
        settings[row].top_k = row % 4 ? ROOM : 1;
        settings[row].top_p = 0.9f;
        for (size_t i = 0; i < (size_t)RANKS * WORDS; i++)
            words[i / WORDS][row][i % WORDS] = test_random(&state) % 8
                                                   ? good[i % WORDS]
                                                   : RANDOM_PICK(&state, uint32_t, 0, 1, VOCAB, 0x7f000000,
                                                                 0x7f800000, 0xff800000, UINT32_MAX);
    }
    slw_cuda_sampler *sampler;
    assert_ok(slw_cuda_sampler_create(VOCAB, ROWS, &sampler));
    void *records = gpu_upload(words, sizeof words), *device_settings = gpu_upload(settings, sizeof settings);
    int32_t got[ROWS], *tokens = gpu_alloc(sizeof got);
    assert_ok(slw_cuda_shard_decide(sampler, records, RANKS, sizeof *words, ROWS, ROOM, device_settings, NULL,
                                    tokens, NULL, NULL));
    assert_int_not_equal(slw_cuda_sampler_synchronize(sampler, NULL), SLW_OK);
    gpu_download(got, tokens, sizeof got);
    size_t drawn = 0;
    for (size_t row = 0; row < ROWS; row++) {
        assert_true(got[row] >= SLW_NO_TOKEN && got[row] < VOCAB);
        drawn += got[row] != SLW_NO_TOKEN;
    }
    assert_true(drawn > 0);
    slw_cuda_sampler_destroy(sampler);
    assert_cuda(cudaFree(records));
    assert_cuda(cudaFree(device_settings));
    assert_cuda(cudaFree(tokens));
}

int main(void)
{
    gpu_require();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_rows_give_the_same_tokens),
        cmocka_unit_test(ties_beyond_the_room_all_count),
        cmocka_unit_test(penalties_count_the_draft_before_shards_are_packed),
        cmocka_unit_test(bad_logits_travel_in_the_records),
        cmocka_unit_test(what_records_cannot_decide_is_refused),
        cmocka_unit_test(any_bytes_give_a_token_or_a_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
