/* The GPU keeps the tokens that the CPU keeps, with the same probabilities. */
#include <stdlib.h>

#include "cuda/sample/twins.h"
#include "sample/noise.h"
#include "sample/random_row.h"

/* The largest probability of the draft at which the coin still accepts a token of probability `p`. */
static float last_accepted(const slw_sampling *settings, float p)
{
    uint32_t prefix = slw_hash_prefix(settings->seed, settings->position), low = slw_key(0),
             high = slw_key(1);
    while (low < high) {
        uint32_t middle = high - (high - low) / 2;
        if (slw_coin_accepts(prefix, p, slw_key_value(middle)))
            low = middle;
        else
            high = middle - 1;
    }
    return slw_key_value(low);
}

/* A draw seldom shows a cut that is one token off, but verification does. This drafts the likeliest token
 * that was dropped, and the least likely that was kept, with odds on either side of what the coin accepts. */
static void probe_the_cut(twins *pair, const random_row *row, uint64_t *state)
{
    enum { PROBES = 3, ROWS = 2 * PROBES };
    size_t vocab = pair->vocab, bytes = vocab * slw_dtype_size(row->dtype), kept = vocab, dropped = vocab;
    float *p = test_alloc((PROBES + 1) * vocab * sizeof *p), *q = p + vocab;
    slw_sample_probs(pair->cpu, SLW_LOGITS(.data = row->logits, .rows = 1, .dtype = row->dtype),
                     &row->settings, p);
    for (size_t i = 0; i < vocab; i++) {
        kept = p[i] > 0 && (kept == vocab || p[i] < p[kept]) ? i : kept;
        dropped = p[i] == 0 && (dropped == vocab || row->values[i] > row->values[dropped]) ? i : dropped;
        q[i] = q[vocab + i] = p[i];
        q[2 * vocab + i] = fminf(1, p[i] * 2 * (float)test_uniform(state));
    }
    int32_t last = kept < vocab ? (int32_t)kept : 0;
    int32_t drafts[PROBES] = {dropped < vocab ? (int32_t)dropped : 0, last, last};
    float edge = last_accepted(&row->settings, p[drafts[1]]);
    q[drafts[0]] = FLT_TRUE_MIN;
    q[vocab + drafts[1]] = edge;
    q[2 * vocab + drafts[2]] = nextafterf(edge, 1);

    char *data = test_alloc(ROWS * bytes);
    slw_sampling settings[ROWS];
    for (size_t i = 0; i < ROWS; i += 2) {
        memcpy(data + i * bytes, row->logits, bytes);
        settings[i] = row->settings;
        settings[i + 1] = (slw_sampling)SLW_SAMPLING_INIT;
        settings[i + 1].temperature = 0;
    }
    twins_run(
        pair, SLW_LOGITS(.data = data, .rows = ROWS, .dtype = row->dtype), settings,
        SLW_DRAFTS(.requests = PROBES, .lengths = (const int32_t[]){1, 1, 1}, .tokens = drafts, .probs = q));
    if (kept < vocab)
        assert_int_equal(pair->counts[1], 2);
    free(data);
    free(p);
}

static void random_rows_are_cut_alike(void **unused)
{
    (void)unused;
    uint64_t state = 2;
    for (size_t vocab = 300; vocab <= 12000; vocab *= 40) {
        twins *pair = twins_create(vocab);
        for (int trial = 0; trial < 18; trial++) {
            random_row row;
            random_row_make(&row, &state, vocab, (slw_dtype)(trial / 3 % 3));
            if (trial % 4 == 0) {
                row.settings.min_p = 0.1f;
                row.settings.top_p = 1;
            }
            gpu_set_order(trial % gpu_order_count());
            probe_the_cut(pair, &row, &state);
            random_row_free(&row);
        }
        twins_destroy(pair);
    }
}

/* For logits that descend. With top_p at or just above a running total, its last place decides the cut. */
static void probe_running_total(twins *pair, random_row *row, const float *p, size_t count, uint64_t *state)
{
    float total = 0;
    for (size_t token = 0; token < count; token++)
        total += p[token];
    for (int above = 0; above < 2; above++) {
        row->settings.top_p = above ? nextafterf(total, 1) : total;
        probe_the_cut(pair, row, state);
    }
}

static void top_p_stops_on_the_exact_float_total(void **unused)
{
    enum { VOCAB = 8000 };
    (void)unused;
    twins *pair = twins_create(VOCAB);
    uint64_t state = 3;
    for (int trial = 0; trial < 3; trial++) {
        random_row row;
        random_row_make(&row, &state, VOCAB, SLW_FLOAT32);
        row.settings = (slw_sampling)SLW_SAMPLING_INIT;
        for (size_t token = 0; token < VOCAB; token++)
            random_row_set(&row, token, -(float)(2 * trial + 1) * sqrtf((float)token / VOCAB));
        float p[VOCAB];
        assert_ok(slw_sample_probs(pair->cpu, SLW_LOGITS(.data = row.logits, .rows = 1), NULL, p));
        gpu_set_order(trial % gpu_order_count());
        probe_running_total(pair, &row, p, 1000 + test_random(&state) % 6000, &state);
        random_row_free(&row);
    }
    twins_destroy(pair);
}

/* Token 0 leaves an odd total, and each of the next TIED lies halfway between two of its last places. */
static void top_p_rounds_halfway_sums_in_order(void **unused)
{
    enum { VOCAB = 400, TIED = 300 };
    (void)unused;
    twins *pair = twins_create(VOCAB);
    uint64_t state = 5;
    random_row row;
    random_row_make(&row, &state, VOCAB, SLW_FLOAT32);
    row.settings = (slw_sampling)SLW_SAMPLING_INIT;
    float p[VOCAB];
    do {
        float tied = -8 - (float)test_uniform(&state);
        for (size_t token = 0; token < VOCAB; token++)
            random_row_set(&row, token, token == 0 ? 0 : token <= TIED ? tied : -9 - (float)token / VOCAB);
        assert_ok(slw_sample_probs(pair->cpu, SLW_LOGITS(.data = row.logits, .rows = 1), NULL, p));
    } while (fmodf(p[0] * 0x1p24f, 2) != 1 || fmodf(p[1] * 0x1p24f, 1) != 0.5f);
    probe_running_total(pair, &row, p, TIED + 50, &state);
    random_row_free(&row);
    twins_destroy(pair);
}

int main(void)
{
    gpu_require();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_rows_are_cut_alike),
        cmocka_unit_test(top_p_stops_on_the_exact_float_total),
        cmocka_unit_test(top_p_rounds_halfway_sums_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
