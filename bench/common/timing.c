#include <math.h>

#include "bench/common/bench.h"
#include "core/error.h"
#include "core/median.h"
#include "core/util.h"

static slw_status time_calls(const bench_timer *timer, const bench_candidate *candidate, long calls,
                             double *seconds)
{
    if (timer->agree)
        timer->agree(0);
    double start = slw_now();
    SLW_TRY(candidate->run(candidate->context, calls));
    *seconds = slw_now() - start;
    if (timer->agree)
        *seconds = timer->agree(*seconds);
    return SLW_OK;
}

/* A few calls say little, since a shaped link lets a burst through: grow the batch until it is a fair part
 * of a round. */
static slw_status choose_calls(const bench_timer *timer, bench_candidate *candidate)
{
    candidate->calls = (timer->iterations + timer->rounds - 1) / timer->rounds;
    for (long calls = 1; timer->round_seconds > 0; calls *= 4) {
        double seconds;
        SLW_TRY(time_calls(timer, candidate, calls, &seconds));
        if (seconds >= timer->round_seconds / 8 || calls >= 1 << 26) {
            double enough =
                ceil((double)calls * timer->round_seconds / fmax(seconds, timer->round_seconds / 8));
            candidate->calls = (long)fmax((double)candidate->calls, enough);
            break;
        }
    }
    return SLW_OK;
}

slw_status bench_time(const bench_timer *timer, bench_candidate *candidates, int count)
{
    bench_candidate *end = candidates + count;
    for (bench_candidate *each = candidates; each < end; each++) {
        SLW_TRY(each->run(each->context, timer->warmups > 1 ? timer->warmups : 1));
        SLW_TRY(choose_calls(timer, each));
    }
    for (long round = 0; round < timer->rounds; round++)
        for (bench_candidate *each = candidates; each < end; each++) {
            SLW_TRY(time_calls(timer, each, each->calls, &each->samples[round]));
            each->samples[round] /= (double)each->calls;
        }
    for (bench_candidate *each = candidates; each < end; each++) {
        each->seconds = slw_median(each->samples, (size_t)timer->rounds);
        each->best_seconds = each->samples[0];
    }
    return SLW_OK;
}
