/* A channel on simulated time carries one transfer at a time, first come first served. */
#ifndef SLW_LINK_CHANNEL_H
#define SLW_LINK_CHANNEL_H

#include <slimwire/link.h>

/* Starts zeroed. */
typedef struct slw_channel {
    double free_at;
} slw_channel;

/* How long `bytes` take to enter the link, without its latency. */
static inline double slw_link_wire_seconds(const slw_link *link, double bytes)
{
    return bytes / (link->bandwidth * link->rate);
}

static inline double slw_link_seconds(const slw_link *link, double bytes)
{
    return link->latency + slw_link_wire_seconds(link, bytes);
}

/* Occupies the channel for `duration`, from `issue` or from when it is next free. Returns the finish time. */
static inline double slw_channel_occupy(slw_channel *channel, double issue, double duration)
{
    channel->free_at = (issue > channel->free_at ? issue : channel->free_at) + duration;
    return channel->free_at;
}

/* A transfer that occupies the channel until it has arrived, latency included. Returns the arrival time. */
static inline double slw_channel_transfer(slw_channel *channel, const slw_link *link, double issue,
                                          double bytes)
{
    return slw_channel_occupy(channel, issue, slw_link_seconds(link, bytes));
}

/* A pipelined transfer: the next may enter the link while this one is in flight. Returns the arrival time. */
static inline double slw_channel_pipeline(slw_channel *channel, const slw_link *link, double issue,
                                          double bytes)
{
    return slw_channel_occupy(channel, issue, slw_link_wire_seconds(link, bytes)) + link->latency;
}

#endif
