#include "comm/probe/bandwidth.h"

#include <math.h>

#include "core/median.h"

/* The first burst fits TCP's initial window. */
enum { FIRST_BURST = 8 << 10, CONFIRMATIONS = 3 };

/* A burst of this many seconds exceeds a traffic shaper's burst allowance, and so shows the shaped rate. */
static const double outlasts_shaper = 0.03;

slw_spread slw_spread_of(double *samples, size_t count)
{
    double median = slw_median(samples, count);
    return (slw_spread){count, samples[0], median, samples[count - 1]};
}

/* How much of the measured round trip may be scheduling delay on the two ranks, rather than latency. */
static double doubt(slw_round_trip trip)
{
    return slw_link_is_long(trip) ? fmin(2 * trip.stall, trip.seconds) : trip.seconds;
}

double slw_burst_wire_time(slw_round_trip trip, double seconds)
{
    double likely = seconds - trip.seconds;
    return fmax(fmax(likely, 0.8 * (likely + doubt(trip))), 1e-9);
}

slw_bandwidth_search slw_bandwidth_search_start(slw_round_trip trip, double budget)
{
    /* On a long link, TCP's window may never reach the bandwidth-delay product, but a burst that fits in the
     * window moves at the link's full speed. So there, aim for bursts shorter than a round trip. */
    double aim = slw_link_is_long(trip) ? fmax(trip.seconds / 2, outlasts_shaper) : budget / 4;
    return (slw_bandwidth_search){
        .bytes = FIRST_BURST, .trip = trip, .aim = fmax(aim, 4 * doubt(trip)), .time_left = budget};
}

bool slw_bandwidth_is_confirmed(const slw_bandwidth_search *search)
{
    size_t near = 0;
    for (size_t i = 0; i < search->rate_count; i++)
        near += search->rates[i] >= 0.85 * search->bandwidth;
    return near >= CONFIRMATIONS;
}

static bool is_over(const slw_bandwidth_search *search)
{
    if (search->bursts == SLW_MOST_BURSTS)
        return true;
    size_t patience = slw_bandwidth_is_confirmed(search) ? 2 : 4;
    return search->time_left <= 0 &&
           search->since_gain >= (slw_link_is_long(search->trip) ? 2 * patience : patience);
}

void slw_bandwidth_search_add(slw_bandwidth_search *search, double wire_time)
{
    double rate = (double)search->bytes / wire_time;
    search->time_left -= wire_time + search->trip.seconds;
    search->bursts++;
    bool is_last_chance = search->bursts == SLW_MOST_BURSTS && search->rate_count == 0;
    bool counts = wire_time >= search->aim / 3 || is_last_chance;
    bool gains = counts && rate > 1.1 * search->bandwidth;
    if (counts) {
        search->since_gain = gains ? 0 : search->since_gain + 1;
        search->bandwidth = fmax(search->bandwidth, rate);
        search->rates[search->rate_count++] = rate;
    }

    /* If the rate has just improved, fixed delays may still dominate the time, so at least double the burst.
     * On a long link, at most double it: TCP's window only doubles with each burst that fills it, and
     * exceeding the window costs a round trip. */
    double growth = fmax(search->aim / wire_time, gains ? 2 : 0.5);
    growth = fmin(growth, slw_link_is_long(search->trip) ? 2 : 16);
    double bytes = fmin(fmax((double)search->bytes * growth, FIRST_BURST), 1e15);
    search->bytes = is_over(search) ? 0 : (size_t)bytes;
}
