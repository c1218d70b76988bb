#include "comm/host/clearing.h"

#include <string.h>

#include "codec/patch.h"
#include "core/dtype.h"
#include "core/util.h"

/* Values. The transport is polled between slices. */
enum { SLICE = 8 * SLW_TILE };

bool slw_clearing_find(slw_clearing *clearing, const slw_plan *plan, int stage, char *arena, slw_term *terms)
{
    for (; !clearing->output && clearing->step < plan->steps.count; clearing->step++) {
        const slw_step *step = &SLW_ITEMS(plan->steps, slw_step)[clearing->step];
        if (step->stage != stage || step->range.count < SLICE)
            continue;
        slw_combination bound = slw_plan_bind(plan, step, arena, terms);
        if (slw_patch_suits(&bound)) {
            *clearing =
                (slw_clearing){clearing->step, bound.output, bound.count, 0, slw_dtype_size(bound.dtype)};
            break;
        }
    }
    return clearing->output != NULL;
}

void slw_clearing_advance(slw_clearing *clearing)
{
    size_t count = slw_min(clearing->count - clearing->done, SLICE);
    memset(clearing->output + clearing->done * clearing->width, 0, count * clearing->width);
    clearing->done += count;
    if (clearing->done == clearing->count)
        *clearing = (slw_clearing){.step = clearing->step + 1};
}

size_t slw_clearing_done(const slw_clearing *clearing, size_t step, const slw_combination *combination)
{
    if (step >= clearing->step)
        return step == clearing->step ? clearing->done : 0;
    return combination->count >= SLICE && slw_patch_suits(combination) ? combination->count : 0;
}
