/* A record is a header followed by candidates in ascending token order. Each is a three-byte token and its
 * unedited logit, in the model's dtype. The merge applies the edits again, so a 16-bit logit stays 16 bits on
 * the wire. */
#include "core/float_mode.h"
#include "core/util.h"
#include "sample/sampler.h"

enum { TOKEN_BYTES = 3 };

typedef struct header {
    uint32_t count;
    float rest; /* The largest edited logit left out. */
} header;

/* The most candidates in a record. There is room beyond k for ties at the cut-off, in case one shard holds
 * all of the top k. */
static size_t capacity(const slw_sampler *sampler, const slw_sampling *settings)
{
    size_t k = (size_t)settings->top_k;
    if (slw_is_greedy(settings))
        return 1;
    return slw_has_top_k(settings, sampler->vocab) ? slw_min(k + k / 8 + 1, sampler->vocab) : 0;
}

static size_t candidate_offset(slw_dtype dtype, size_t index)
{
    return sizeof(header) + index * (TOKEN_BYTES + slw_logit_size(dtype));
}

size_t slw_shard_record_size(const slw_sampler *sampler, slw_dtype dtype, const slw_sampling *settings,
                             size_t row)
{
    SLW_DEFAULT_FLOAT_MODE();
    slw_sampling ours;
    if (slw_sampling_read(settings, row, sampler->vocab, &ours) != SLW_OK || !capacity(sampler, &ours))
        return 0;
    return candidate_offset(dtype, capacity(sampler, &ours));
}

/* Leaves the candidates in sampler->tokens. A NaN or +Inf logit becomes the only candidate, so that the
 * merged row reports it. */
static header choose(slw_sampler *sampler, const slw_row *row, size_t room)
{
    header result = {0, -INFINITY};
    size_t top = slw_row_scan(sampler, row);
    if (top == row->count)
        return result;
    if (room == 1 || !(slw_logit_at(row->logits, row->dtype, top) < INFINITY)) {
        sampler->tokens[result.count++] = row->tokens[top];
        return result;
    }
    float bar;
    size_t count = slw_row_select(sampler, row, room + 1, 1, &bar);
    if (count > room) {
        result.rest = bar;
        count = sampler->kernels.collect(sampler->values, SLW_FLOAT32, sampler->tokens, count,
                                         nextafterf(bar, INFINITY), sampler->values, sampler->tokens);
    }
    result.count = (uint32_t)count;
    return result;
}

void slw_shard_pack(slw_sampler *sampler, const void *logits, slw_dtype dtype, size_t first, size_t count,
                    const slw_sampling *settings, size_t row, slw_drafted drafted, void *record)
{
    SLW_DEFAULT_FLOAT_MODE();
    slw_sampling ours;
    if (slw_sampling_read(settings, row, sampler->vocab, &ours) != SLW_OK || !capacity(sampler, &ours))
        return;
    slw_row shard = slw_row_edit(sampler, logits, dtype, first, count, &ours, drafted);
    header head = choose(sampler, &shard, capacity(sampler, &ours));
    memset(record, 0, candidate_offset(dtype, capacity(sampler, &ours)));
    memcpy(record, &head, sizeof head);
    for (size_t i = 0; i < head.count; i++) {
        uint8_t *candidate = (uint8_t *)record + candidate_offset(dtype, i);
        size_t token = (size_t)sampler->tokens[i];
        for (size_t byte = 0; byte < TOKEN_BYTES; byte++)
            candidate[byte] = (uint8_t)(token >> 8 * byte);
        memcpy(candidate + TOKEN_BYTES, slw_logit_address(logits, dtype, token - first),
               slw_logit_size(dtype));
    }
}

slw_status slw_row_merge(slw_sampler *sampler, const slw_row_source *records, slw_dtype dtype,
                         const slw_sampling *settings, slw_drafted drafted, slw_row *row, float *rest)
{
    size_t count = 0, room = capacity(sampler, settings);
    *rest = -INFINITY;
    for (size_t rank = 0; rank < records->ranks; rank++) {
        const uint8_t *record = (const uint8_t *)records->data + rank * records->stride;
        header head;
        memcpy(&head, record, sizeof head);
        if (head.count > room)
            return slw_fail(SLW_ERR_MISMATCH, "rank %zu sent %u candidates, but these settings allow %zu",
                            rank, head.count, room);
        *rest = fmaxf(*rest, head.rest);
        for (size_t i = 0; i < head.count; i++) {
            const uint8_t *candidate = record + candidate_offset(dtype, i);
            int32_t token = candidate[0] | candidate[1] << 8 | candidate[2] << 16;
            if ((size_t)token >= sampler->vocab || (count && token <= sampler->tokens[count - 1]))
                return slw_fail(SLW_ERR_MISMATCH, "rank %zu sent token %d, which is not in its shard", rank,
                                token);
            sampler->tokens[count++] = token;
            sampler->edited[token] = slw_logit_at(candidate + TOKEN_BYTES, dtype, 0);
        }
    }
    slw_row_adjust(sampler, 0, sampler->vocab, settings, drafted);
    for (size_t i = 0; i < count; i++)
        sampler->values[i] = sampler->edited[sampler->tokens[i]];
    *row = (slw_row){sampler->values, SLW_FLOAT32, sampler->tokens, count};
    return SLW_OK;
}

bool slw_shard_overflowed(slw_sampler *sampler, const slw_row_source *records, slw_dtype dtype,
                          const slw_sampling *settings, size_t row, slw_drafted drafted)
{
    SLW_DEFAULT_FLOAT_MODE();
    slw_sampling ours;
    slw_row merged;
    float rest, bar;
    if (slw_sampling_read(settings, row, sampler->vocab, &ours) != SLW_OK ||
        slw_row_merge(sampler, records, dtype, &ours, drafted, &merged, &rest) != SLW_OK || rest == -INFINITY)
        return false;
    size_t top = slw_row_scan(sampler, &merged);
    if (top < merged.count && !(sampler->values[top] < INFINITY))
        return false;
    slw_row_select(sampler, &merged, (size_t)ours.top_k, ours.temperature, &bar);
    return rest >= bar;
}
