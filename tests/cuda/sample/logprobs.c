/* The GPU gives the CPU's log-probabilities, bit for bit. */
#include <math.h>

#include "core/util.h"
#include "cuda/sample/twins.h"
#include "sample/random_row.h"

static void random_rows_have_the_same_logprobs(void **unused)
{
    static const struct {
        size_t vocab, trials;
    } sizes[] = {{1, 3}, {37, 18}, {1500, 24}, {9001, 18}};
    (void)unused;
    uint64_t state = 6;
    for (size_t s = 0; s < SLW_COUNT_OF(sizes); s++) {
        twins *pair = twins_create(sizes[s].vocab);
        for (size_t trial = 0; trial < sizes[s].trials; trial++) {
            random_row row;
            random_row_make(&row, &state, pair->vocab, (slw_dtype)(trial / 3 % 3));
            const slw_logits *logits = SLW_LOGITS(.data = row.logits, .rows = 1, .dtype = row.dtype);
            gpu_set_order((int)trial % gpu_order_count());
            int32_t token = (int32_t)(test_random(&state) % pair->vocab);
            if (trial % 2)
                slw_sample(pair->cpu, logits, &row.settings, &token);
            twins_logprobs(pair, logits, &row.settings, &token, 0);
            twins_logprobs(pair, logits, &row.settings, NULL,
                           RANDOM_PICK(&state, size_t, 1, 5, 20, 300, 1024));
            random_row_free(&row);
        }
        twins_destroy(pair);
    }
}

/* There are more rows than a small GPU takes at once. */
static void bad_rows_leave_the_others_whole(void **unused)
{
    enum { VOCAB = 300, ROWS = 7 };
    (void)unused;
    twins *pair = twins_create(VOCAB);
    uint64_t state = 7;
    float values[ROWS][VOCAB];
    for (size_t row = 0; row < ROWS; row++)
        for (size_t token = 0; token < VOCAB; token++)
            values[row][token] = test_gaussian(&state);
    values[5][17] = NAN;
    const slw_logits *logits = SLW_LOGITS(.data = values, .rows = ROWS);
    assert_fails(twins_logprobs(pair, logits, NULL, (const int32_t[ROWS]){9, VOCAB, 299, -1}, 0), SLW_ERR_ARG,
                 "row 1: the token is 300, but tokens go from 0 to 299 (the first of 3 bad rows)");
    assert_fails(twins_logprobs(pair, logits, NULL, NULL, 3), SLW_ERR_ARG,
                 "row 5: the logit of token 17 is NaN");
    twins_destroy(pair);
}

int main(void)
{
    gpu_require();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_rows_have_the_same_logprobs),
        cmocka_unit_test(bad_rows_leave_the_others_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
