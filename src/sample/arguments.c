#include "sample/arguments.h"

#include "core/dtype.h"
#include "core/error.h"
#include "core/options.h"
#include "sample/fault.h"

slw_status slw_check_vocab(size_t vocab)
{
    if (vocab < 1 || vocab > SLW_MAX_VOCAB)
        return slw_fail(SLW_ERR_ARG, "the vocabulary has %zu tokens, but must have 1 to %d", vocab,
                        SLW_MAX_VOCAB);
    return SLW_OK;
}

slw_status slw_check_logit_dtype(slw_dtype dtype)
{
    if (dtype != SLW_FLOAT32 && dtype != SLW_FLOAT16 && dtype != SLW_BFLOAT16)
        return slw_fail(SLW_ERR_ARG, "logits are %s, but must be float32, float16 or bfloat16",
                        slw_dtype_name(dtype));
    return SLW_OK;
}

slw_status slw_logits_read(const slw_logits *theirs, size_t vocab, slw_logits *ours)
{
    *ours = (slw_logits){0};
    if (!theirs)
        return slw_fail(SLW_ERR_ARG, "logits is NULL");
    SLW_TRY(slw_options_read(theirs, ours, sizeof *ours, "slw_logits"));
    SLW_TRY(slw_check_logit_dtype(ours->dtype));
    if (!ours->stride)
        ours->stride = vocab;
    if (ours->stride < vocab)
        return slw_fail(SLW_ERR_ARG, "the logits' stride is %zu, but a row has %zu", ours->stride, vocab);
    if (ours->rows > SLW_MAX_COUNT / ours->stride)
        return slw_fail(SLW_ERR_ARG, "%zu rows of %zu logits are more than any machine holds", ours->rows,
                        ours->stride);
    if (ours->rows && !ours->data)
        return slw_fail(SLW_ERR_ARG, "the logits have %zu rows, but their data is NULL", ours->rows);
    return SLW_OK;
}

slw_status slw_drafts_read(const slw_drafts *theirs, size_t rows, slw_drafts *ours)
{
    *ours = (slw_drafts){0};
    if (!theirs)
        return slw_fail(SLW_ERR_ARG, "drafts is NULL");
    SLW_TRY(slw_options_read(theirs, ours, sizeof *ours, "slw_drafts"));
    if (ours->requests > rows || (rows && !ours->requests))
        return slw_fail(SLW_ERR_ARG, "there are %zu requests for %zu rows of logits", ours->requests, rows);
    if (ours->requests && !ours->lengths)
        return slw_fail(SLW_ERR_ARG, "the drafts' lengths are NULL");
    if (rows > ours->requests && !ours->tokens)
        return slw_fail(SLW_ERR_ARG, "the drafts' tokens are NULL");
    return SLW_OK;
}

slw_status slw_check_lengths(const slw_drafts *drafts, size_t rows)
{
    size_t needed = 0;
    for (size_t r = 0; r < drafts->requests; r++) {
        if (drafts->lengths[r] < 0)
            return slw_fault_status(slw_fault_of(SLW_BAD_LENGTH, r, drafts->lengths[r]), 0);
        needed += (size_t)drafts->lengths[r] + 1;
    }
    if (needed != rows)
        return slw_fault_status(slw_fault_of(SLW_BAD_ROW_COUNT, needed, (double)rows), 0);
    return SLW_OK;
}

slw_status slw_check_token(const char *what, int32_t token, size_t vocab)
{
    if ((uint32_t)token >= vocab)
        return slw_fail(SLW_ERR_ARG, "%s is %d, but tokens go from 0 to %zu", what, token, vocab - 1);
    return SLW_OK;
}

slw_status slw_fail_rows(slw_status status, size_t row, const char *reason, size_t bad_rows)
{
    if (bad_rows > 1)
        return slw_fail(status, "row %zu: %s (the first of %zu bad rows)", row, reason, bad_rows);
    return slw_fail(status, "row %zu: %s", row, reason);
}
