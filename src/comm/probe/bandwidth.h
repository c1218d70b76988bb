/* Finds a link's bandwidth from timed bursts. It chooses each burst's size, and knows no transport or clock.
 *
 * The receiver times a burst from asking for it until the last byte has come, which takes a round trip more
 * than the bytes do. A busy machine or a small TCP window can only add to that, so the fastest burst counts.
 */
#ifndef SLW_COMM_PROBE_BANDWIDTH_H
#define SLW_COMM_PROBE_BANDWIDTH_H

#include <stdbool.h>
#include <stddef.h>

/* What a set of measurements came to. */
typedef struct slw_spread {
    size_t count;
    double least, median, most;
} slw_spread;

/* Sorts `samples`, of which there must be at least one. */
slw_spread slw_spread_of(double *samples, size_t count);

typedef struct slw_round_trip {
    double seconds; /* The shortest that was seen. */
    double stall;   /* The longest that a rank was seen to be kept off its core. */
} slw_round_trip;

/* Whether round trips, and not the time allowed, decide how long measuring takes. */
static inline bool slw_link_is_long(slw_round_trip trip)
{
    return trip.seconds >= 2e-3;
}

/* How much of a burst's `seconds` its bytes took. It is never under 80% of the truth, even if the round trip
 * that was seen is all scheduling delay. */
double slw_burst_wire_time(slw_round_trip trip, double seconds);

enum { SLW_MOST_BURSTS = 32 };

typedef struct slw_bandwidth_search {
    size_t bytes;     /* Of the next burst. 0 once the search is over. */
    double bandwidth; /* The best so far, in bytes a second. */
    slw_round_trip trip;
    double aim, time_left; /* The wire time that a burst should have, and what is left of the budget. */
    size_t bursts, since_gain;
    size_t rate_count;
    double rates[SLW_MOST_BURSTS]; /* Of the bursts that were long enough to count. */
} slw_bandwidth_search;

/* The search takes about `budget` seconds, or longer while the link has not shown its speed. */
slw_bandwidth_search slw_bandwidth_search_start(slw_round_trip trip, double budget);

/* Takes the wire time of a burst of `search->bytes`. */
void slw_bandwidth_search_add(slw_bandwidth_search *search, double wire_time);

/* Whether enough bursts came near the best for it to be the link's speed, and not only a lower bound. */
bool slw_bandwidth_is_confirmed(const slw_bandwidth_search *search);

#endif
