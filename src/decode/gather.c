/* Gathers rows of logits that are sharded across ranks. Where possible, each rank sends only its candidate
 * tokens for a row, and otherwise all its logits. */
#include <string.h>

#include "core/copy.h"
#include "core/error.h"
#include "decode/worker.h"

/* Inputs that ranks cannot compare cheaply: a generator's state, or a draft's probabilities. If any rank has
 * them, one such rank computes the result for all. */
enum claim { NOTHING_PRIVATE, HAS_GENERATOR, HAS_PROBS };

static uint64_t digest_row(const slw_sampling *row, size_t vocab, uint64_t digest)
{
    digest = slw_digest(digest, &row->temperature,
                        offsetof(slw_sampling, history) - offsetof(slw_sampling, temperature));
    digest = slw_digest(digest, row->history, row->history_count * sizeof *row->history);
    digest = slw_digest(digest, row->bias_tokens, row->bias_count * sizeof *row->bias_tokens);
    digest = slw_digest(digest, row->bias_values, row->bias_count * sizeof *row->bias_values);
    digest = slw_digest(digest, row->allowed, row->allowed ? vocab / 32 * sizeof *row->allowed : 0);
    if (row->allowed && vocab % 32)
        digest = slw_digest_word(digest, row->allowed[vocab / 32] & ((1u << vocab % 32) - 1));
    digest = slw_digest_word(digest, (uint64_t)row->multiprocessors);
    return slw_digest_word(digest, (uint64_t)row->threads_per_multiprocessor);
}

static uint64_t digest_drafts(const slw_drafts *drafts, size_t rows)
{
    size_t count = drafts->lengths ? drafts->requests : 0, total = 0;
    for (size_t r = 0; r < count; r++)
        total += (uint32_t)drafts->lengths[r];
    uint64_t digest = slw_digest_word(SLW_CALL_VERIFY, drafts->requests);
    digest = slw_digest_word(digest, drafts->extend_history != 0);
    digest = slw_digest(digest, drafts->lengths, count * sizeof *drafts->lengths);
    /* Verification will refuse lengths that do not fit the rows. */
    bool readable = drafts->tokens && total + count == rows;
    return slw_digest(digest, drafts->tokens, readable ? total * sizeof *drafts->tokens : 0);
}

/* A digest of everything that determines the tokens, except the logits and the inputs reported in
 * `*claim`. */
static uint64_t digest_batch(const slw_worker *worker, const slw_worker_batch *batch, enum claim *claim)
{
    uint64_t digest =
        batch->drafts ? digest_drafts(batch->drafts, batch->logits.rows) : slw_batch_shape(batch);
    if (batch->tokens)
        digest = slw_digest(digest, batch->tokens, batch->logits.rows * sizeof *batch->tokens);
    for (size_t row = 0; row < batch->logits.rows; row++) {
        slw_sampling settings;
        if (slw_sampling_read(batch->settings, row, worker->vocab, &settings) != SLW_OK) {
            digest = slw_digest(digest, slw_last_error(), strlen(slw_last_error()));
            continue;
        }
        digest = digest_row(&settings, worker->vocab, digest);
        if (settings.draw == SLW_DRAW_MT19937)
            *claim = HAS_GENERATOR;
    }
    if (batch->drafts && batch->drafts->probs)
        *claim = HAS_PROBS;
    return slw_digest_word(digest, batch->logits.dtype);
}

/* Lists the draft tokens that precede each row. Penalties affect which tokens are candidates, so they must
 * count those tokens already when candidates are picked, before verification. */
static slw_status list_drafted(slw_worker *worker, const slw_worker_batch *batch)
{
    size_t rows = batch->logits.rows;
    SLW_TRY(slw_buffer_reserve(&worker->drafted, rows * sizeof(slw_drafted), 0));
    slw_drafted *drafted = worker->drafted.data;
    for (size_t row = 0; row < rows; row++)
        drafted[row] = (slw_drafted){0};
    slw_drafts drafts;
    /* Verification will refuse drafts that do not fit the rows. */
    if (!batch->drafts || slw_drafts_read(batch->drafts, rows, &drafts) != SLW_OK ||
        slw_check_lengths(&drafts, rows) != SLW_OK)
        return SLW_OK;
    for (size_t r = 0, first = 0; r < drafts.requests; first += (size_t)drafts.lengths[r++] + 1)
        for (size_t step = 1; step <= (size_t)drafts.lengths[r]; step++)
            drafted[first + step] = slw_drafted_before(&drafts, first - r, step);
    return SLW_OK;
}

/* One all-gather. The first carries every row. A second, if needed, carries the full logits of the rows whose
 * candidates overflowed their records. */
struct round {
    slw_worker *worker;
    const slw_worker_batch *batch;
    slw_exchange *exchange;
    size_t value_size;
};

/* Bytes that a row takes in each rank's payload. `*whole` is set if it is sent as logits, not as
 * candidates. */
static size_t row_size(const struct round *round, size_t row, bool *whole)
{
    const slw_worker *worker = round->worker;
    size_t shard = worker->widest_shard * round->value_size;
    if (round->exchange == &worker->overflow) {
        *whole = !((const slw_row_source *)worker->sources.data)[row].data;
        return *whole ? shard : 0;
    }
    size_t record =
        slw_shard_record_size(worker->sampler, round->batch->logits.dtype, round->batch->settings, row);
    *whole = !slw_batch_draws(round->batch) || record == 0 || record >= shard;
    return *whole ? shard : record;
}

static void measure(const struct round *round, size_t *size, size_t *spare)
{
    *size = *spare = 0;
    for (size_t row = 0; row < round->batch->logits.rows; row++) {
        bool whole;
        *size += row_size(round, row, &whole);
        *spare += whole ? round->worker->vocab * round->value_size : 0;
    }
}

static void pack(const struct round *round)
{
    slw_worker *worker = round->worker;
    const slw_logits *logits = &round->batch->logits;
    size_t first = worker->starts[worker->peers.rank], count = slw_worker_shard(worker, worker->peers.rank);
    const slw_drafted *drafted = worker->drafted.data;
    char *to = slw_exchange_payload(round->exchange, worker->peers.rank);
    for (size_t row = 0; row < logits->rows; row++) {
        const char *from = count ? (const char *)logits->data + row * logits->stride * round->value_size : "";
        bool whole;
        size_t size = row_size(round, row, &whole);
        if (whole)
            slw_copy_bytes(to, from, count * round->value_size);
        else if (size > 0)
            slw_shard_pack(worker->sampler, from, logits->dtype, first, count, round->batch->settings, row,
                           drafted[row], to);
        to += size;
    }
}

/* Sets each row's source. A row whose candidates overflowed gets NULL, and the result says whether there was
 * one. */
static bool unpack(const struct round *round)
{
    slw_worker *worker = round->worker;
    const slw_worker_batch *batch = round->batch;
    slw_row_source *sources = worker->sources.data;
    const slw_drafted *drafted = worker->drafted.data;
    const char *from = slw_exchange_payload(round->exchange, 0);
    char *to = slw_exchange_spare(round->exchange);
    size_t ranks = (size_t)worker->peers.ranks, stride = round->exchange->stride;
    bool overflowed = false;
    for (size_t row = 0; row < batch->logits.rows; row++) {
        bool whole;
        size_t size = row_size(round, row, &whole);
        if (whole) {
            for (size_t rank = 0; rank < ranks; rank++)
                slw_copy_bytes(to + worker->starts[rank] * round->value_size, from + rank * stride,
                               slw_worker_shard(worker, (int)rank) * round->value_size);
            sources[row] = (slw_row_source){.data = to};
            to += worker->vocab * round->value_size;
        } else if (size > 0) {
            sources[row] = (slw_row_source){from, ranks, stride};
            if (slw_shard_overflowed(worker->sampler, &sources[row], batch->logits.dtype, batch->settings,
                                     row, drafted[row])) {
                sources[row].data = NULL;
                overflowed = true;
            }
        }
        from += size;
    }
    return overflowed;
}

static slw_status run(const struct round *round, slw_status status, enum claim claim, uint64_t digest)
{
    /* measure() checks the settings, which may overwrite the text of an earlier failure. */
    char text[SLW_ERROR_CAPACITY] = "";
    if (status != SLW_OK)
        strncpy(text, slw_last_error(), sizeof text - 1);
    size_t size, spare;
    measure(round, &size, &spare);
    if (status != SLW_OK)
        slw_set_error(status, "%s", text);
    SLW_TRY(slw_exchange_open(round->exchange, status, size, spare));
    if (status == SLW_OK)
        pack(round);
    return slw_exchange_run(round->exchange, status, claim, digest,
                            "their calls, sampling settings, draft tokens or types of logits");
}

slw_status slw_worker_gather(slw_worker *worker, slw_status status, const slw_worker_batch *batch,
                             int *decider)
{
    struct round round = {worker, batch, &worker->candidates, slw_dtype_size(batch->logits.dtype)};
    enum claim claim = NOTHING_PRIVATE;
    if (status == SLW_OK)
        status = slw_buffer_reserve(&worker->sources, batch->logits.rows * sizeof(slw_row_source), 0);
    if (status == SLW_OK)
        status = list_drafted(worker, batch);
    uint64_t digest = status == SLW_OK ? digest_batch(worker, batch, &claim) : 0;
    SLW_TRY(run(&round, status, claim, digest));
    *decider = worker->candidates.claim == NOTHING_PRIVATE ? -1 : worker->candidates.claimant;
    if (unpack(&round)) {
        round.exchange = &worker->overflow;
        SLW_TRY(run(&round, SLW_OK, claim, digest));
        unpack(&round);
    }
    return SLW_OK;
}
