#include "sample/fault.h"

#include "core/error.h"
#include "sample/arguments.h"

static slw_status bad_field(const char *field, double value, const char *rule)
{
    return slw_fail(SLW_ERR_ARG, "%s is %g, but must be %s", field, value, rule);
}

static slw_status no_array(const char *field, size_t count)
{
    return slw_fail(SLW_ERR_ARG, "%s is NULL, but its count is %zu", field, count);
}

slw_status slw_fault_status(slw_fault fault, size_t vocab)
{
    size_t index = (size_t)fault.index;
    double value = fault.value;
    switch (fault.kind) {
    case SLW_NO_FAULT:
        break;
    case SLW_BAD_TEMPERATURE:
        return bad_field("temperature", value, "finite and at least 0");
    case SLW_BAD_TOP_K:
        return bad_field("top_k", value, "at least 0");
    case SLW_BAD_TOP_P:
        return bad_field("top_p", value, "above 0 (1, the default, turns it off)");
    case SLW_BAD_MIN_P:
        return bad_field("min_p", value, "in [0, 1]");
    case SLW_BAD_REPETITION:
        return bad_field("repetition_penalty", value, "finite and above 0 (1, the default, turns it off)");
    case SLW_BAD_FREQUENCY:
        return bad_field("frequency_penalty", value, "finite");
    case SLW_BAD_PRESENCE:
        return bad_field("presence_penalty", value, "finite");
    case SLW_BAD_DRAW:
        return bad_field("draw", value, "an slw_draw");
    case SLW_BAD_MULTIPROCESSORS:
        return bad_field("multiprocessors", value, "at least 1 for the Philox draw");
    case SLW_BAD_THREADS:
        return bad_field("threads_per_multiprocessor", value, "at least 1 for the Philox draw");
    case SLW_BAD_STRUCT_SIZE:
        return slw_fail(SLW_ERR_ARG, "slw_sampling.struct_size is %zu; start every row as SLW_SAMPLING_INIT",
                        index);
    case SLW_UNKNOWN_FIELD:
        return slw_fail(SLW_ERR_UNSUPPORTED, "slw_sampling sets a field at byte %zu, which slimwire %s lacks",
                        index, slw_version());
    case SLW_NO_GENERATOR:
        return slw_fail(SLW_ERR_ARG, "generator is NULL, but the mt19937 draw needs one");
    case SLW_HOST_DRAW:
        return slw_fail(SLW_ERR_UNSUPPORTED, "the mt19937 draw runs only on the CPU");
    case SLW_NO_BIAS_TOKENS:
        return no_array("bias_tokens", index);
    case SLW_NO_BIAS_VALUES:
        return no_array("bias_values", index);
    case SLW_NO_HISTORY:
        return no_array("history", index);
    case SLW_BAD_BIAS_TOKEN:
    case SLW_BAD_HISTORY:
        return slw_fail(SLW_ERR_ARG, "%s[%zu] is %.0f, but tokens go from 0 to %zu",
                        fault.kind == SLW_BAD_HISTORY ? "history" : "bias_tokens", index, value, vocab - 1);
    case SLW_BAD_BIAS_VALUE:
        return slw_fail(SLW_ERR_ARG, "bias_values[%zu] is %g, but must be finite or -inf", index, value);
    case SLW_BAD_LENGTH:
        return slw_fail(SLW_ERR_ARG, "request %zu has a draft of %.0f tokens", index, value);
    case SLW_NOTHING_ALLOWED:
        return slw_fail(SLW_ERR_ARG, "no token is allowed: every logit is -inf or masked");
    case SLW_BAD_LOGIT:
        return slw_fail(SLW_ERR_ARG, "the logit of token %zu is %s", index, isnan(value) ? "NaN" : "+inf");
    case SLW_OVERFLOW:
        return slw_fail(SLW_ERR_ARG, "the logit of token %zu is %g, which overflows at temperature %g", index,
                        value, fault.other);
    case SLW_SHARED_NOISE:
        return slw_fail(SLW_ERR_ARG,
                        "position %llu is also that of the row before, but each row needs its own",
                        (unsigned long long)fault.index);
    case SLW_BAD_DRAFT_TOKEN:
        return slw_check_token("the draft token", (int32_t)value, vocab);
    case SLW_BAD_DRAFT_ODDS:
        return slw_fail(SLW_ERR_ARG, "draft token %zu was drawn with probability %g, which must be in (0, 1]",
                        index, value);
    case SLW_BAD_DRAFT_PROBS:
        return slw_fail(SLW_ERR_ARG, "the draft's probability of token %zu is %g, but must be in [0, 1]",
                        index, value);
    case SLW_BAD_ROW_COUNT:
        return slw_fail(SLW_ERR_ARG,
                        "the drafts need %zu rows of logits, one more than its length for each request, but "
                        "there are %.0f",
                        index, value);
    case SLW_BAD_TOKEN:
        return slw_check_token("the token", (int32_t)value, vocab);
    case SLW_NEEDS_ALL_LOGITS:
        return slw_fail(
            SLW_ERR_ARG,
            "top_k is %.0f, but ranks exchange only %zu candidates, so the row must be greedy or have "
            "a top_k from 1 to that and below the size of the vocabulary",
            value, index);
    case SLW_BAD_RECORD:
        return slw_fail(SLW_ERR_MISMATCH,
                        "the candidates of rank %zu were not chosen by this rank's settings", index);
    }
    return SLW_OK;
}
