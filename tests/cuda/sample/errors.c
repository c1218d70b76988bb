/* Bad input on the GPU spoils the rows that it would on the CPU, and gets the same words. */
#include <math.h>
#include <string.h>

#include "core/util.h"
#include "cuda/sample/twins.h"

enum { VOCAB = 700, ROWS = 3 };

static twins *pair;
static float values[ROWS][VOCAB];
static slw_sampling settings[ROWS];
static const slw_logits logits = {sizeof logits, values, ROWS, SLW_FLOAT32, VOCAB};

static int set_up(void **unused)
{
    (void)unused;
    pair = twins_create(VOCAB);
    memset(values, 0, sizeof values);
    for (size_t row = 0; row < ROWS; row++) {
        settings[row] = (slw_sampling)SLW_SAMPLING_INIT;
        settings[row].position = row;
        values[row][row + 10] = 200;
    }
    return 0;
}

static int tear_down(void **unused)
{
    (void)unused;
    twins_destroy(pair);
    return 0;
}

static void expect_middle_row_fails(const char *words)
{
    assert_fails(twins_run(pair, &logits, settings, NULL), SLW_ERR_ARG, words);
    assert_memory_equal(pair->tokens, ((const int32_t[]){10, SLW_NO_TOKEN, 12}), ROWS * sizeof(int32_t));
}

static void bad_logits(void **unused)
{
    (void)unused;
    values[1][5] = 3e38f;
    settings[1].temperature = 0.5f;
    expect_middle_row_fails("row 1: the logit of token 5 is 3e+38, which overflows at temperature 0.5");
    values[1][699] = -NAN;
    expect_middle_row_fails("row 1: the logit of token 699 is NaN");
    values[1][300] = INFINITY;
    expect_middle_row_fails("row 1: the logit of token 300 is +inf");
    for (size_t token = 0; token < VOCAB; token++)
        values[1][token] = -INFINITY;
    expect_middle_row_fails("row 1: no token is allowed");
    values[2][0] = NAN;
    assert_fails(twins_run(pair, &logits, NULL, NULL), SLW_ERR_ARG, "the first of 2 bad rows");
}

static void bad_settings(void **unused)
{
    (void)unused;
    int32_t history[2000] = {[1500] = VOCAB, [1700] = -1};
    slw_sampling *row = &settings[1];
    row->history = history;
    row->history_count = SLW_COUNT_OF(history);
    expect_middle_row_fails("row 1: history[1500] is 700");
    row->bias_tokens = history;
    row->bias_count = 1;
    expect_middle_row_fails("row 1: bias_values is NULL");
    row->bias_values = (const float[]){INFINITY};
    expect_middle_row_fails("row 1: bias_values[0] is inf");
    row->draw = (slw_draw)9;
    expect_middle_row_fails("row 1: draw is 9");
    row->top_p = 0;
    expect_middle_row_fails("row 1: top_p is 0");
    row->struct_size = 8;
    expect_middle_row_fails("row 1: slw_sampling.struct_size is 8");
    settings[0].struct_size = 0;
    assert_fails(twins_run(pair, &logits, settings, NULL), SLW_ERR_ARG, "the first of 3 bad rows");
}

static void settings_from_other_headers(void **unused)
{
    (void)unused;
    struct {
        slw_sampling known;
        uint8_t later[8];
    } newer[ROWS];
    struct {
        size_t struct_size;
        float temperature, top_p;
    } older[ROWS];
    memset(values, 0, sizeof values);
    memset(newer, 0, sizeof newer);
    for (size_t row = 0; row < ROWS; row++) {
        newer[row].known = settings[row];
        newer[row].known.struct_size = sizeof *newer;
        older[row].struct_size = sizeof *older;
        older[row].temperature = (float)row;
        older[row].top_p = 1;
    }
    assert_ok(twins_run(pair, &logits, (const slw_sampling *)older, NULL));
    newer[1].later[3] = 1;
    assert_fails(twins_run(pair, &logits, &newer->known, NULL), SLW_ERR_UNSUPPORTED,
                 "row 1: slw_sampling sets");
}

/* A request with one draft token, and one with none. */
static slw_status verify_two(int32_t length, int32_t draft, const float *probs)
{
    return twins_run(
        pair, &logits, settings,
        SLW_DRAFTS(.requests = 2, .lengths = (const int32_t[]){length, 0}, .tokens = &draft, .probs = probs));
}

static void bad_drafts(void **unused)
{
    (void)unused;
    float probs[VOCAB] = {[4] = 1, [10] = NAN};
    assert_fails(verify_two(INT32_MAX, 10, NULL), SLW_ERR_ARG, "need 2147483649 rows");
    assert_fails(verify_two(-1, 10, NULL), SLW_ERR_ARG, "request 0 has a draft of -1");
    assert_fails(verify_two(1, VOCAB, probs), SLW_ERR_ARG, "row 0: the draft token is 700");
    assert_fails(verify_two(1, 3, probs), SLW_ERR_ARG, "row 0: draft token 3 was drawn with probability 0");
    assert_fails(verify_two(1, 4, probs), SLW_ERR_ARG, "row 0: the draft's probability of token 10 is nan");
    settings[1].position = 0;
    assert_fails(verify_two(1, 10, NULL), SLW_ERR_ARG, "row 1: position 0 is also");
    assert_true(pair->counts[0] == 0 && pair->counts[1] == 1);

    /* The bad row lies after a rejection. */
    assert_ok(verify_two(1, 9, NULL));
}

int main(void)
{
    gpu_require();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(bad_logits, set_up, tear_down),
        cmocka_unit_test_setup_teardown(bad_settings, set_up, tear_down),
        cmocka_unit_test_setup_teardown(settings_from_other_headers, set_up, tear_down),
        cmocka_unit_test_setup_teardown(bad_drafts, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
