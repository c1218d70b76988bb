/* Verification for speculative decoding, where p is the target model's distribution and q the draft's.
 *
 * A draft token x, drawn from q, is accepted with probability min(1, p(x) / q(x)), so each token comes out
 * this way with probability min(p, q). After a rejection, the token is redrawn in proportion to max(p - q,
 * 0), whose total equals the probability of a rejection. The two ways add up to p. */
#include "core/float_mode.h"
#include "sample/batch.h"

typedef struct draft {
    int32_t token;
    const float *probs;
} draft;

static slw_status redraw(slw_sampler *sampler, const slw_batch_row *row, draft guess, int32_t *token)
{
    slw_distribution residual = {row->distribution.tokens, row->distribution.count, .scale = 1};
    float *target = sampler->spare[0];
    sampler->kernels.scale(sampler->values, residual.count, row->distribution.scale, target);
    for (size_t i = 0; i < residual.count; i++) {
        float p = target[i], q = guess.probs[residual.tokens[i]];
        if (slw_spoils_residual(p, q))
            return slw_fault_status(slw_fault_of(SLW_BAD_DRAFT_PROBS, (uint64_t)residual.tokens[i], q), 0);
        sampler->values[i] = slw_residual(p, q);
    }
    *token = slw_race(sampler, &residual, &row->settings, SLW_STREAM_REDRAW);
    if (*token == SLW_NO_TOKEN) {
        /* No token has p above q, so the two differ only by rounding. Draw from p instead. */
        memcpy(sampler->values, target, residual.count * sizeof *target);
        *token = slw_race(sampler, &residual, &row->settings, SLW_STREAM_REDRAW);
    }
    return SLW_OK;
}

/* Chooses a row's token. The draft token is accepted if the result equals it. */
static slw_status judge(slw_sampler *sampler, const slw_batch_row *row, draft guess, int32_t *token)
{
    if (!guess.probs) {
        *token = slw_draw_token(sampler, &row->distribution, &row->settings);
        return SLW_OK;
    }
    float p = slw_probability(sampler, &row->distribution, guess.token), q = guess.probs[guess.token];
    *token = guess.token;
    if (slw_coin_accepts(slw_hash_prefix(row->settings.seed, row->settings.position), p, q))
        return SLW_OK;
    return redraw(sampler, row, guess, token);
}

typedef struct request {
    size_t first_row, first_draft, length;
    const slw_drafts *drafts;
    slw_sampling previous;
} request;

/* If two rows used the same random numbers, the second token would be correlated with the first. */
static slw_status check_noise(const slw_sampling *previous, const slw_sampling *settings, bool has_probs)
{
    if (slw_shares_noise(previous, settings) && (settings->draw != SLW_DRAW_MT19937 || has_probs))
        return slw_fault_status(slw_fault_of(SLW_SHARED_NOISE, settings->position, 0), 0);
    return SLW_OK;
}

static slw_status verify_row(slw_batch *batch, request *current, size_t step, int32_t *token)
{
    const slw_drafts *drafts = current->drafts;
    size_t vocab = batch->sampler->vocab, index = current->first_draft + step;
    slw_batch_row row;
    slw_drafted drafted = slw_drafted_before(drafts, current->first_draft, step);
    SLW_TRY(slw_batch_load_after(batch, current->first_row + step, drafted, &row));
    if (step)
        SLW_TRY(check_noise(&current->previous, &row.settings, drafts->probs));
    current->previous = row.settings;

    draft guess = {SLW_NO_TOKEN, NULL};
    if (step < current->length) {
        guess = (draft){drafts->tokens[index], drafts->probs ? drafts->probs + index * vocab : NULL};
        SLW_TRY(slw_fault_status(slw_draft_fault(guess.token, guess.probs, vocab), vocab));
    }
    return judge(batch->sampler, &row, guess, token);
}

static size_t verify_request(slw_batch *batch, request *current, int32_t *tokens)
{
    slw_batch_generators(batch, current->first_row, current->length + 1, slw_mt19937_mark);
    for (size_t step = 0;; step++) {
        if (!slw_batch_note(batch, current->first_row + step,
                            verify_row(batch, current, step, &tokens[step]))) {
            slw_batch_generators(batch, current->first_row, current->length + 1, slw_mt19937_rewind);
            return 0;
        }
        if (step == current->length || tokens[step] != current->drafts->tokens[current->first_draft + step])
            return step + 1;
    }
}

static slw_status verify_batch(slw_batch *batch, const slw_drafts *theirs, int32_t *tokens, int32_t *counts)
{
    SLW_DEFAULT_FLOAT_MODE();
    slw_drafts drafts;
    SLW_TRY(slw_drafts_read(theirs, batch->logits.rows, &drafts));
    SLW_TRY(slw_check_lengths(&drafts, batch->logits.rows));
    if (drafts.requests && (!tokens || !counts))
        return slw_fail(SLW_ERR_ARG, "%s is NULL", tokens ? "counts" : "tokens");

    for (size_t r = 0, row = 0; r < drafts.requests; r++) {
        request current = {row, row - r, (size_t)drafts.lengths[r], .drafts = &drafts};
        size_t count = verify_request(batch, &current, tokens + row);
        counts[r] = (int32_t)count;
        for (size_t i = count; i <= current.length; i++)
            tokens[row + i] = SLW_NO_TOKEN;
        row += current.length + 1;
    }
    return slw_batch_close(batch);
}

slw_status slw_verify(slw_sampler *sampler, const slw_logits *logits, const slw_sampling *settings,
                      const slw_drafts *drafts, int32_t *tokens, int32_t *counts)
{
    slw_batch batch;
    SLW_TRY(slw_batch_open(&batch, sampler, logits, settings));
    return verify_batch(&batch, drafts, tokens, counts);
}

slw_status slw_verify_sources(slw_sampler *sampler, const slw_row_source *sources, size_t rows,
                              slw_dtype dtype, const slw_sampling *settings, const slw_drafts *drafts,
                              int32_t *tokens, int32_t *counts)
{
    slw_batch batch = slw_batch_of_sources(sampler, sources, rows, dtype, settings);
    return verify_batch(&batch, drafts, tokens, counts);
}
