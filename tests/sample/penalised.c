#include "sample/penalised.h"

#include <string.h>

#include "sample/random_row.h"

/* A few tokens, spread over the vocabulary, are far likelier than the rest, so that a text repeats them. */
static void fill_logits(float *logits, uint64_t *seed)
{
    for (size_t token = 0; token < PENALISED_VOCAB; token++)
        logits[token] = test_gaussian(seed) / 2 + (token % 22 == 0 ? 5.0f : 0);
}

static slw_sampling random_settings(uint64_t *seed)
{
    slw_sampling settings = SLW_SAMPLING_INIT;
    settings.top_k = RANDOM_PICK(seed, int32_t, 0, 1, 1, 2);
    settings.seed = test_random(seed);
    uint64_t penalty = test_random(seed) % 3;
    settings.repetition_penalty = penalty == 0 ? 3 : 1;
    settings.frequency_penalty = penalty == 1 ? RANDOM_PICK(seed, float, 0.6f, -0.4f) : 0;
    settings.presence_penalty = penalty == 2 ? 4 : 0;
    return settings;
}

/* Decodes one token at a time, and makes those tokens the draft. */
static void add_request(penalised *made, size_t r, history_style style, slw_sampler *sampler, uint64_t *seed)
{
    int32_t *text = made->texts[r], *written = text + PENALISED_PROMPT;
    for (int32_t i = 0; i < PENALISED_PROMPT; i++)
        text[i] = style == STUCK_WINDOW ? 0 : 22 * i;
    size_t first = made->rows, length = r == 1 ? 0 : 2 + test_random(seed) % (PENALISED_DRAFT - 1);
    slw_sampling plain = random_settings(seed);
    if (style == STUCK_WINDOW)
        plain = (slw_sampling){sizeof plain, .top_p = 1, .repetition_penalty = 1, .frequency_penalty = 2};
    for (size_t step = 0; step <= length; step++) {
        size_t row = made->rows++;
        fill_logits(made->logits[row], seed);
        /* Token 0 wins with the window's three penalties, but not with a fourth. */
        if (style == STUCK_WINDOW) {
            made->logits[row][0] = 27;
            made->logits[row][89] = 20;
        }
        plain.position = step;
        plain.history = style == NO_PROMPT ? written : style >= WINDOW ? text + step : text;
        plain.history_count = (size_t)(written + step - plain.history);
        assert_ok(
            slw_sample(sampler, SLW_LOGITS(.data = made->logits[row], .rows = 1), &plain, &written[step]));
        made->want[row] = made->draft_tokens[row - r] = written[step];

        slw_sampling *given = &made->settings[row];
        *given = plain;
        if (made->drafts.extend_history)
            given->history_count -= step;
        if (style == EQUAL_COPIES)
            given->history = memcpy(made->copies[row], text, sizeof made->copies[row]);
        if (style == NO_PROMPT)
            given->history = NULL;
    }
    made->lengths[r] = (int32_t)length;
    made->want_counts[r] = (int32_t)length + 1;

    /* One draft ends in a token that is rejected. */
    if (r == 2) {
        made->draft_tokens[first - r + length - 1] ^= 1;
        made->want[first + length] = SLW_NO_TOKEN;
        made->want_counts[r]--;
    }
}

penalised *penalised_make(history_style style, uint64_t *seed)
{
    penalised *made = test_alloc(sizeof *made);
    *made =
        (penalised){.drafts = *SLW_DRAFTS(.requests = PENALISED_REQUESTS, .lengths = made->lengths,
                                          .tokens = made->draft_tokens, .extend_history = style < GROWING)};
    slw_sampler *sampler;
    assert_ok(slw_sampler_create(PENALISED_VOCAB, &sampler));
    for (size_t r = 0; r < PENALISED_REQUESTS; r++)
        add_request(made, r, style, sampler, seed);
    slw_sampler_destroy(sampler);
    return made;
}
