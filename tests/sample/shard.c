/* Records against the whole row. */
#include <stdlib.h>

#include "core/util.h"
#include "sample/random_row.h"
#include "sample/sampler.h"

enum { MOST_RANKS = 8 };

static const slw_drafted no_draft;

/* The caller frees the records. */
static slw_row_source pack(slw_sampler *sampler, const random_row *row, const size_t *cuts, size_t ranks)
{
    size_t size = slw_shard_record_size(sampler, row->dtype, &row->settings, 0);
    char *records = test_alloc(ranks * size);
    for (size_t rank = 0; rank < ranks; rank++)
        slw_shard_pack(sampler, slw_logit_address(row->logits, row->dtype, cuts[rank]), row->dtype,
                       cuts[rank], cuts[rank + 1] - cuts[rank], &row->settings, 0, no_draft,
                       records + rank * size);
    return (slw_row_source){records, ranks, size};
}

/* False if the records overflowed. */
static bool compare(slw_sampler *sampler, const random_row *row, const size_t *cuts, size_t ranks)
{
    slw_row_source records = pack(sampler, row, cuts, ranks);
    bool fits = !slw_shard_overflowed(sampler, &records, row->dtype, &row->settings, 0, no_draft);
    if (fits) {
        int32_t want, got;
        char message[SLW_ERROR_CAPACITY];
        slw_status status = slw_sample(
            sampler, SLW_LOGITS(.data = row->logits, .rows = 1, .dtype = row->dtype), &row->settings, &want);
        memcpy(message, slw_last_error(), strlen(slw_last_error()) + 1);
        assert_int_equal(slw_sample_sources(sampler, &records, 1, row->dtype, &row->settings, &got), status);
        assert_int_equal(got, want);
        if (status != SLW_OK)
            assert_string_equal(slw_last_error(), message);
    }
    free((void *)records.data);
    return fits;
}

static void uneven_shards_give_the_same_token_or_error(void **unused)
{
    (void)unused;
    size_t compared = 0, overflowed = 0;
    for (uint64_t state = 1; compared < 100000;) {
        size_t vocab = RANDOM_PICK(&state, size_t, 3, 17, 60, 60, 300, 1500);
        slw_sampler *sampler;
        assert_ok(slw_sampler_create(vocab, &sampler));
        random_row row;
        random_row_make(&row, &state, vocab, (slw_dtype)(test_random(&state) % 3));
        for (int i = 0; i < 2 && test_random(&state) % 8 == 0; i++)
            random_row_set(&row, test_random(&state) % vocab, RANDOM_PICK(&state, float, NAN, INFINITY));
        row.settings.draw = RANDOM_PICK(&state, slw_draw, SLW_DRAW_GUMBEL, SLW_DRAW_PHILOX);
        row.settings.multiprocessors = row.settings.threads_per_multiprocessor = 1;

        for (size_t trial = 0; trial < 16 && slw_shard_record_size(sampler, row.dtype, &row.settings, 0);
             trial++) {
            size_t ranks = trial % MOST_RANKS + 1, cuts[MOST_RANKS + 1] = {0};
            for (size_t rank = 1; rank < ranks; rank++)
                cuts[rank] = slw_min(vocab, cuts[rank - 1] + test_random(&state) % (2 * vocab / ranks + 2));
            cuts[ranks] = vocab;
            row.settings.position++;
            ++*(compare(sampler, &row, cuts, ranks) ? &compared : &overflowed);
        }
        random_row_free(&row);
        slw_sampler_destroy(sampler);
    }
    assert_true(overflowed > 0 && overflowed < compared / 2);
}

static void records_are_a_hundredth_of_16_bit_logits(void **unused)
{
    enum { VOCAB = 128256, SHARD = VOCAB / MOST_RANKS };
    (void)unused;
    slw_sampler *sampler;
    assert_ok(slw_sampler_create(VOCAB, &sampler));
    uint64_t state = 3;
    random_row row;
    random_row_make(&row, &state, VOCAB, SLW_BFLOAT16);
    row.settings = (slw_sampling)SLW_SAMPLING_INIT;
    assert_int_equal(slw_shard_record_size(sampler, row.dtype, &row.settings, 0), 0);
    row.settings.top_k = 50;
    assert_in_range(slw_shard_record_size(sampler, row.dtype, &row.settings, 0), 1, SHARD * 2 / 100);

    size_t cuts[MOST_RANKS + 1];
    for (size_t rank = 0; rank <= MOST_RANKS; rank++)
        cuts[rank] = rank * SHARD;
    for (size_t token = 0; token < VOCAB; token++)
        random_row_set(&row, token, 3 * test_gaussian(&state));
    assert_true(compare(sampler, &row, cuts, MOST_RANKS));

    /* One shard with all of the top 50, and 7 more that tie with the last; then one tie too many. */
    for (size_t token = 0; token < 57; token++)
        random_row_set(&row, token, token < 49 ? 31 : 30);
    assert_true(compare(sampler, &row, cuts, MOST_RANKS));
    random_row_set(&row, 57, 30);
    assert_false(compare(sampler, &row, cuts, MOST_RANKS));
    random_row_free(&row);
    slw_sampler_destroy(sampler);
}

static void damaged_records_are_refused(void **unused)
{
    (void)unused;
    slw_sampler *sampler;
    assert_ok(slw_sampler_create(4, &sampler));
    const float logits[] = {1, 2, 3, 4};
    slw_sampling greedy = SLW_SAMPLING_INIT;
    greedy.temperature = 0;
    uint8_t records[2][15];
    assert_int_equal(slw_shard_record_size(sampler, SLW_FLOAT32, &greedy, 0), sizeof records[0]);
    slw_row_source source = {records, 2, sizeof records[0]};
    int32_t token;
    for (size_t rank = 0; rank < 2; rank++)
        slw_shard_pack(sampler, logits, SLW_FLOAT32, 0, 4, &greedy, 0, no_draft, records[rank]);
    assert_fails(slw_sample_sources(sampler, &source, 1, SLW_FLOAT32, &greedy, &token), SLW_ERR_MISMATCH,
                 "rank 1 sent token 3");
    records[0][8] = 4;
    assert_fails(slw_sample_sources(sampler, &source, 1, SLW_FLOAT32, &greedy, &token), SLW_ERR_MISMATCH,
                 "rank 0 sent token 4");
    records[0][0] = 2;
    assert_fails(slw_sample_sources(sampler, &source, 1, SLW_FLOAT32, &greedy, &token), SLW_ERR_MISMATCH,
                 "rank 0 sent 2 candidates");
    slw_sampler_destroy(sampler);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(uneven_shards_give_the_same_token_or_error),
        cmocka_unit_test(records_are_a_hundredth_of_16_bit_logits),
        cmocka_unit_test(damaged_records_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
