/** @file
 *  Token sampling, speculative verification and multi-codebook stepping.
 *
 *  A sampler turns rows of logits into tokens. A row's token depends on its logits and its slw_sampling
 *  alone: not on the rest of the batch, the instruction set, or CPU against GPU. So ranks that hold the same
 *  row draw the same token without exchanging it.
 *
 *  ```c
 *  slw_sampling settings = SLW_SAMPLING_INIT;
 *  settings.top_k = 50;
 *  settings.seed = request_seed;
 *  settings.position = tokens_so_far;
 *  slw_sample(sampler, SLW_LOGITS(.data = logits, .rows = 1, .dtype = SLW_BFLOAT16), &settings, &token);
 *  ```
 *
 *  The default draw keeps no state. Advance `position` for each token, and give each sequence its own `seed`,
 *  or draws repeat their noise. */
#ifndef SLIMWIRE_SAMPLE_H
#define SLIMWIRE_SAMPLE_H

#include <slimwire/core.h>

SLW_BEGIN_DECLS

#define SLW_MAX_VOCAB (1 << 24)

/** Stands where a row has no token. */
#define SLW_NO_TOKEN (-1)

typedef enum slw_draw {
    SLW_DRAW_GUMBEL = 0, /**< Gumbel noise from a MurmurHash3 of seed, position (low 32 bits) and token. */
    SLW_DRAW_PHILOX = 1, /**< As torch.multinomial on a CUDA device, by Philox4x32-10. */
    SLW_DRAW_MT19937 = 2 /**< As libstdc++'s std::discrete_distribution over std::mt19937. */
} slw_draw;

/** The state of SLW_DRAW_MT19937. Give each sequence its own, to keep it independent of its batch. */
typedef struct slw_mt19937 slw_mt19937;

SLW_API slw_status slw_mt19937_create(uint32_t seed, slw_mt19937 **generator);
SLW_API void slw_mt19937_destroy(slw_mt19937 *generator);

/** How one row is sampled. Start it as SLW_SAMPLING_INIT, since zero is a real value of some fields.
 *
 *  The steps are, in order: bias, penalties, mask, temperature, top-k, top-p, min-p, draw.
 *  Calls take an array with one of these for each row, or NULL for the defaults.
 *
 *  Top-p adds up probabilities in descending order, in float32, until they reach `top_p`, and keeps every
 *  token as likely as the last one added. So rounding can widen it: the logarithms of 0.3, 0.1, 0.1 and 0.5
 *  keep all four tokens at 0.8. */
typedef struct slw_sampling {
    size_t struct_size;
    float temperature SLW_ZERO;        /**< Default 1. Up to 1e-5 is greedy: the first maximum. */
    float top_p SLW_ZERO;              /**< Above 0; off from 1, the default. Ties at the cut are kept. */
    float repetition_penalty SLW_ZERO; /**< Default 1. Divides logits of `history`; multiplies if negative. */
    float frequency_penalty SLW_ZERO;  /**< Subtracted for each time that a token is in `history`. */
    float presence_penalty SLW_ZERO;   /**< Subtracted once if a token is in `history`. */
    float min_p SLW_ZERO;              /**< In [0, 1]. Drops tokens below this share of the likeliest. */
    int32_t top_k SLW_ZERO;            /**< 0 is off and 1 is greedy. Ties at the cut are kept. */
    slw_draw draw SLW_ZERO;
    uint64_t seed SLW_ZERO;     /**< Default 0. Give each sequence its own. */
    uint64_t position SLW_ZERO; /**< Of the token in its sequence. With the seed, it fixes the noise. */

    const int32_t *history SLW_ZERO; /**< The tokens that the penalties apply to. */
    size_t history_count SLW_ZERO;
    const int32_t *bias_tokens SLW_ZERO;
    const float *bias_values SLW_ZERO; /**< Added to the logits of `bias_tokens`. -Inf bans a token. */
    size_t bias_count SLW_ZERO;
    /** Token t is allowed if bit t % 32 of word t / 32 is set. The logits of other tokens are ignored. */
    const uint32_t *allowed SLW_ZERO;

    slw_mt19937 *generator SLW_ZERO;             /**< For SLW_DRAW_MT19937, in place of seed and position. */
    int32_t multiprocessors SLW_ZERO;            /**< For SLW_DRAW_PHILOX: of the device to imitate. */
    int32_t threads_per_multiprocessor SLW_ZERO; /**< Likewise. */
} slw_sampling;

#define SLW_SAMPLING_INIT                                                                                    \
    {.struct_size = sizeof(slw_sampling), .temperature = 1, .top_p = 1, .repetition_penalty = 1}

/** A batch of rows, each with one logit for every token. -Inf masks a token; NaN and +Inf are errors. */
typedef struct slw_logits {
    size_t struct_size;
    const void *data SLW_ZERO; /**< At any alignment. Never written. */
    size_t rows SLW_ZERO;
    slw_dtype dtype SLW_ZERO; /**< SLW_FLOAT32, SLW_FLOAT16 or SLW_BFLOAT16. */
    size_t stride SLW_ZERO;   /**< Values from one row to the next, if rows are padded. */
} slw_logits;

#define SLW_LOGITS(...) SLW_OPTIONS(slw_logits, __VA_ARGS__)

/** Scratch memory for one thread. It keeps nothing from call to call, and no later call allocates. */
typedef struct slw_sampler slw_sampler;

/** `vocab` is from 1 to SLW_MAX_VOCAB. */
SLW_API slw_status slw_sampler_create(size_t vocab, slw_sampler **sampler);
SLW_API void slw_sampler_destroy(slw_sampler *sampler);

/** Draws one token for each row.
 *
 *  A row with bad settings, a NaN or +Inf logit, or nothing allowed gets SLW_NO_TOKEN, and its generator does
 *  not move. The other rows still get their tokens.
 *  @return SLW_ERR_ARG, naming the first such row. */
SLW_API slw_status slw_sample(slw_sampler *sampler, const slw_logits *logits, const slw_sampling *settings,
                              int32_t *tokens);

/** Writes the distribution that slw_sample() draws from: `vocab` probabilities for each row.
 *  A bad row gets zeros, and fails the call as in slw_sample(). */
SLW_API slw_status slw_sample_probs(slw_sampler *sampler, const slw_logits *logits,
                                    const slw_sampling *settings, float *probs);

/** Writes the natural logarithm of the probability of `tokens[row]` to `logprobs[row]`.
 *
 *  With NULL settings these are the model's own log-probabilities. A token that the settings cut gets -Inf.
 *  A bad row gets NaN, and fails the call as in slw_sample(). */
SLW_API slw_status slw_logprobs(slw_sampler *sampler, const slw_logits *logits, const slw_sampling *settings,
                                const int32_t *tokens, float *logprobs);

/** Writes each row's `count` likeliest tokens, in descending order and then by token, with their
 *  log-probabilities. Where fewer can be drawn, or the row is bad, the rest are SLW_NO_TOKEN and -Inf. */
SLW_API slw_status slw_top_logprobs(slw_sampler *sampler, const slw_logits *logits,
                                    const slw_sampling *settings, size_t count, int32_t *tokens,
                                    float *logprobs);

/** The draft tokens of a batch of requests, one request after another. */
typedef struct slw_drafts {
    size_t struct_size;
    size_t requests SLW_ZERO;
    const int32_t *lengths SLW_ZERO; /**< Draft tokens of each request; 0 is allowed. */
    const int32_t *tokens SLW_ZERO;
    /** For each draft token, the `vocab` probabilities that it was drawn from, as slw_sample_probs() writes
     *  them. NULL if the draft is deterministic, or its probabilities are unknown. */
    const float *probs SLW_ZERO;
    /** If set, the rows' `history` ends before the draft, and each row's penalties also count the draft's
     *  earlier tokens. Otherwise they count only a row's `history`, which should then hold those tokens. */
    int extend_history SLW_ZERO;
} slw_drafts;

#define SLW_DRAFTS(...) SLW_OPTIONS(slw_drafts, __VA_ARGS__)

/** Accepts a prefix of each request's draft and adds one token, all distributed as slw_sample()'s would be.
 *
 *  A request has length + 1 consecutive rows in `logits`, `settings` and `tokens`: one for each draft token,
 *  and one for the token after them. Each row needs its own position. Request r gets `counts[r]` tokens,
 *  from 1 to length + 1, and SLW_NO_TOKEN in its other rows. Rows after a rejection are not read.
 *
 *  With `probs`, a token x that the draft drew from q stands with probability min(1, p(x) / q(x)), where p is
 *  the target's distribution. If it falls, its replacement is drawn from max(p - q, 0). The draft may be
 *  drawn by slw_sample() with the same seed and positions: the coin and the redraw have their own streams.
 *
 *  Without `probs`, each row is sampled and the draft stands while it matches. The tokens are then the very
 *  ones that slw_sample() gives, however the draft was made.
 *
 *  With `probs`, the choice to verify a token must not depend on that token, or the output is biased.
 *  slw_policy in sched.h says which schedulers ensure that.
 *
 *  A request that reaches a bad row gets a count of 0, and its generator does not move. The others go on.
 *  @return SLW_ERR_ARG, naming the first such row. */
SLW_API slw_status slw_verify(slw_sampler *sampler, const slw_logits *logits, const slw_sampling *settings,
                              const slw_drafts *drafts, int32_t *tokens, int32_t *counts);

/** One stream of a model that emits several codes a step, with codebook c delayed by c steps.
 *
 *  With C codebooks, at a step t below C the codebooks after t give `begin_code`, and an end code is ignored.
 *  Once codebook 0 draws `end_code`, the stream ends C - 2 steps later, or at once if C is 1 or 2. */
typedef struct slw_codebooks slw_codebooks;

/** Start it as SLW_CODEBOOK_OPTIONS_INIT, since zero is a real code. */
typedef struct slw_codebook_options {
    size_t struct_size;
    int32_t begin_code SLW_ZERO; /**< Stands for a codebook that has not started. Default 1024. */
    int32_t end_code SLW_ZERO;   /**< In codebook 0, starts the countdown to the end. Default 1025. */
    int32_t stop_code SLW_ZERO;  /**< Fills every step after the end. Default -1. */
} slw_codebook_options;

#define SLW_CODEBOOK_OPTIONS_INIT                                                                            \
    {.struct_size = sizeof(slw_codebook_options), .begin_code = 1024, .end_code = 1025, .stop_code = -1}

/** `count` is from 1 to 65,536. NULL options mean the defaults. */
SLW_API slw_status slw_codebooks_create(size_t count, const slw_codebook_options *options,
                                        slw_codebooks **codebooks);
SLW_API void slw_codebooks_destroy(slw_codebooks *codebooks);

/** Samples one step: `logits`, `settings` and `codes` have a row for each codebook.
 *
 *  At step t, codebook c is drawn at its settings' position plus t * count + c. The step that ends the stream
 *  gives its codes and sets `done`; later steps give stop codes. On failure nothing changes. */
SLW_API slw_status slw_codebooks_step(slw_codebooks *codebooks, slw_sampler *sampler,
                                      const slw_logits *logits, const slw_sampling *settings, int32_t *codes,
                                      int *done);

/** The steps taken, the one that ended the stream included. */
SLW_API uint64_t slw_codebooks_step_count(const slw_codebooks *codebooks);

/** The codes of the last step that did not end the stream, or zeros. They belong to `codebooks`. */
SLW_API const int32_t *slw_codebooks_last(const slw_codebooks *codebooks);

SLW_END_DECLS

#endif
