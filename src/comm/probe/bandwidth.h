/* Finds a link's bandwidth from timed bursts of data. This code only chooses each burst's size and evaluates
 * the times; the caller does the sending and timing.
 *
 * The receiver times a burst from its request until the last byte arrives, which is the wire time plus one
 * round trip. A busy machine or a small TCP window can only lengthen that, so the fastest burst gives the
 * bandwidth. */
#ifndef SLW_COMM_PROBE_BANDWIDTH_H
#define SLW_COMM_PROBE_BANDWIDTH_H

#include <stdbool.h>
#include <stddef.h>

/* Summary statistics of a set of measurements. */
typedef struct slw_spread {
    size_t count;
    double least, median, most;
} slw_spread;

/* Sorts `samples`, of which there must be at least one. */
slw_spread slw_spread_of(double *samples, size_t count);

typedef struct slw_round_trip {
    double seconds; /* The shortest that was seen. */
    double stall;   /* The longest time for which any rank was seen to be descheduled. */
} slw_round_trip;

/* A *long* link has so much latency that round trips, rather than the time budget, decide how long measuring
 * takes. */
static inline bool slw_link_is_long(slw_round_trip trip)
{
    return trip.seconds >= 2e-3;
}

/* Estimates the wire time of a burst that took `seconds`, by subtracting the round trip. The estimate is at
 * least 80% of the true time, even if the measured round trip was all scheduling delay. */
double slw_burst_wire_time(slw_round_trip trip, double seconds);

enum { SLW_MOST_BURSTS = 32 };

typedef struct slw_bandwidth_search {
    size_t bytes;     /* The size of the next burst. 0 once the search is over. */
    double bandwidth; /* The best so far, in bytes a second. */
    slw_round_trip trip;
    double aim, time_left; /* The wire time that a burst should have, and what is left of the budget. */
    size_t bursts, since_gain;
    size_t rate_count;
    double rates[SLW_MOST_BURSTS]; /* Of the bursts that were long enough to count. */
} slw_bandwidth_search;

/* The search takes about `budget` seconds, or longer until several bursts in a row bring no gain. */
slw_bandwidth_search slw_bandwidth_search_start(slw_round_trip trip, double budget);

/* Records the wire time of a burst of `search->bytes`, and chooses the next size. */
void slw_bandwidth_search_add(slw_bandwidth_search *search, double wire_time);

/* Whether enough bursts came near the best for it to be the link's speed, and not only a lower bound. */
bool slw_bandwidth_is_confirmed(const slw_bandwidth_search *search);

#endif
