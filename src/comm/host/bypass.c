#include "comm/host/bypass.h"

#include "core/dtype.h"

/* A shorter round is hard to time. */
enum { SMALLEST_ROUND = 64 << 10 };

/* The period is prime, so that trials fall on every part of a pipeline. */
enum { TRIAL_PERIOD = 13, VOTES_TO_BYPASS = 3, MOST_VOTES = 5 };

/* The reader pays too, which the writer's clock does not show. */
static const double bypass_must_gain = 1.15;

size_t slw_bypass_bytes(const slw_plan *plan, int stage)
{
    if (plan->arena_size < SMALLEST_ROUND)
        return 0;
    for (size_t i = 0; i < plan->messages.count; i++) {
        const slw_message *message = &SLW_ITEMS(plan->messages, slw_message)[i];
        if (message->stage == stage && message->is_send &&
            !slw_same_node(plan->layout, plan->self, message->peer))
            return 0;
    }
    size_t bytes = 0;
    for (size_t i = 0; i < plan->steps.count; i++) {
        const slw_step *step = &SLW_ITEMS(plan->steps, slw_step)[i];
        if (step->stage != stage || step->result == SLW_TENSOR)
            continue;
        /* Compressed payloads have too few lines to gain. */
        size_t size = SLW_ITEMS(plan->payloads, slw_payload)[step->result].size;
        if (size < step->range.count * slw_dtype_size(step->job->shape.dtype))
            return 0;
        bytes += size;
    }
    return bytes < SMALLEST_ROUND ? 0 : bytes;
}

bool slw_bypass_is_usual(const slw_bypass *bypass)
{
    return bypass->votes >= VOTES_TO_BYPASS;
}

static bool is_trial(const slw_bypass *bypass, size_t bytes)
{
    return bypass->rounds_since_trial == TRIAL_PERIOD - 1 && bytes == bypass->usual_bytes;
}

bool slw_bypass_choose(const slw_bypass *bypass, size_t bytes)
{
    return slw_bypass_is_usual(bypass) != is_trial(bypass, bytes);
}

void slw_bypass_record(slw_bypass *bypass, size_t bytes, double seconds)
{
    if (!is_trial(bypass, bytes)) {
        bypass->usual_bytes = bytes;
        bypass->usual_seconds = seconds;
        bypass->rounds_since_trial += bypass->rounds_since_trial < TRIAL_PERIOD - 1;
        return;
    }
    bool was_bypassed = slw_bypass_choose(bypass, bytes);
    double bypassed = was_bypassed ? seconds : bypass->usual_seconds;
    double cached = was_bypassed ? bypass->usual_seconds : seconds;
    if (bypassed * bypass_must_gain < cached)
        bypass->votes += bypass->votes < MOST_VOTES;
    else
        bypass->votes -= bypass->votes > 0;
    bypass->rounds_since_trial = 0;
}
