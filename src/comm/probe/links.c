/* Times a ring of ranks in which each sends to the next. A ring moves at the pace of its slowest link. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "comm/probe/probe.h"
#include "core/median.h"
#include "core/util.h"
#include "link/units.h"

enum { WINDOW = 16, TINY = 64, LARGEST_MESSAGE = 1 << 20, MOST_SAMPLES = 31 };

struct ring {
    slw_comm *comm;
    int next, previous; /* -1 on a rank outside the ring. */
    bool is_within_node;
    slw_buffer buffer; /* One message to send, then a window to receive. */
};

static slw_status await(const struct ring *ring, void *transfer, int peer)
{
    const slw_comm *comm = ring->comm;
    slw_status status = comm->transport.wait(comm->transport.context, transfer, comm->queue.timeout);
    if (status == SLW_ERR_TIMEOUT)
        return slw_fail(status, "rank %d timed out after %g s waiting for rank %d while measuring the link",
                        comm->transport.rank, comm->queue.timeout, peer);
    return status;
}

/* One slot's message each way. */
struct exchange {
    void *send, *recv;
};

static slw_status start(const struct ring *ring, size_t size, size_t slot, struct exchange *exchange)
{
    const slw_transport *transport = &ring->comm->transport;
    char *data = ring->buffer.data;
    SLW_TRY(transport->recv(transport->context, data + (1 + slot) * size, size, ring->previous, SLW_TAG_DATA,
                            &exchange->recv));
    return transport->send(transport->context, data, size, ring->next, SLW_TAG_DATA, &exchange->send);
}

static slw_status finish(const struct ring *ring, const struct exchange *exchange)
{
    SLW_TRY(await(ring, exchange->recv, ring->previous));
    return await(ring, exchange->send, ring->next);
}

/* Passes `count` messages on, with up to `window` in flight. */
static slw_status stream(const struct ring *ring, size_t size, size_t count, size_t window, double *seconds)
{
    struct exchange exchanges[WINDOW] = {{0}};
    double begin = slw_now();
    for (size_t i = 0; i < count + window; i++) {
        if (i >= window)
            SLW_TRY(finish(ring, &exchanges[i % window]));
        if (i < count)
            SLW_TRY(start(ring, size, i % window, &exchanges[i % window]));
    }
    *seconds = slw_now() - begin;
    return SLW_OK;
}

/* The median time in the transport's calls, when each message is left alone for `pause` to arrive. */
static slw_status work(const struct ring *ring, size_t size, size_t count, double pause, double *seconds)
{
    double samples[MOST_SAMPLES];
    for (size_t i = 0; i < count; i++) {
        /* A real payload is written afresh, and taking its memory back from the reader's cache is part of
         * the cost. The second writing shows what the first would take without that. */
        double begin = slw_now();
        memset(ring->buffer.data, 1, size);
        double written = slw_now();
        memset(ring->buffer.data, 2, size);
        begin += 2 * (slw_now() - written);
        struct exchange exchange;
        SLW_TRY(start(ring, size, 0, &exchange));
        for (double resume = slw_now() + pause; slw_now() < resume;)
            ;
        SLW_TRY(finish(ring, &exchange));
        samples[i] = fmax(slw_now() - begin - pause, 0);
    }
    qsort(samples, count, sizeof *samples, slw_compare_doubles);
    *seconds = samples[(count - 1) / 2];
    return SLW_OK;
}

/* Gives every rank the slowest rank's time. */
static slw_status agree(const struct ring *ring, slw_status status, double *seconds)
{
    if (status != SLW_OK)
        return slw_queue_fail(&ring->comm->queue, status);
    return slw_allreduce(seconds, seconds, 1, SLW_FLOAT64, SLW_MAX, ring->comm, NULL);
}

/* The time for each message of a stream. Streams grow to a quarter of `budget`, so as to outlast the burst
 * that a shaper allows, and the best of the long ones counts. */
static slw_status time_stream(const struct ring *ring, size_t size, size_t window, double budget,
                              double latency, double *best)
{
    bool best_is_long = false;
    size_t count = 1;
    double spent = 0;
    do {
        double seconds = 0;
        SLW_TRY(agree(ring, ring->next < 0 ? SLW_OK : stream(ring, size, count, window, &seconds), &seconds));
        seconds = fmax(seconds, 1e-9);
        spent += seconds + 2 * latency;

        /* Where the link holds more than a window, every window waits one latency, and not only the first. */
        double stalls = latency * (double)slw_div_up(count, window);
        double each = fmax(seconds - (seconds < 4 * stalls ? stalls : latency), seconds / 16) / (double)count;
        bool is_long = seconds >= budget / 8;
        if (!best_is_long || (is_long && each < *best))
            *best = each;
        best_is_long |= is_long;
        count = (size_t)fmax(1, (double)count * fmin(16, budget / 4 / seconds));
    } while (spent < budget);
    return SLW_OK;
}

/* The CPU time to send one message and receive another, which takes `flight` to arrive. */
static slw_status time_work(const struct ring *ring, size_t size, double flight, double budget,
                            double *seconds)
{
    size_t count = (size_t)fmin(fmax(budget / (2 * flight), 1), MOST_SAMPLES);
    *seconds = 0;
    return agree(ring, ring->next < 0 ? SLW_OK : work(ring, size, count, 1.5 * flight, seconds), seconds);
}

/* Fits one step to what short messages take beyond the link's latency and bandwidth. */
static slw_status time_step(const struct ring *ring, double budget, slw_link *link)
{
    static const size_t sizes[] = {TINY, 1024, 2048, SLW_EAGER_PART};
    enum { SIZES = SLW_COUNT_OF(sizes), PASSES = 4 };
    double excess[SIZES];
    for (size_t turn = 0; turn < (size_t)SIZES * PASSES; turn++) {
        size_t i = turn % SIZES;
        double seconds;
        SLW_TRY(time_stream(ring, sizes[i], 1, budget / (SIZES * PASSES), 0, &seconds));
        seconds -= (double)sizes[i] / link->bandwidth;
        excess[i] = turn < SIZES ? seconds : fmin(excess[i], seconds);
    }
    /* The first figure for the latency was taken on a cold link. */
    link->latency = slw_round_digits(fmin(link->latency, fmax(excess[0], link->latency / 2)), 3);

    size_t step = 1;
    for (size_t i = 2; i < SIZES; i++)
        if (excess[i] - excess[i - 1] > excess[step] - excess[step - 1])
            step = i;
    if (excess[step] > excess[step - 1] && excess[step] > link->latency) {
        link->short_bytes = (uint64_t)sqrt((double)(sizes[step - 1] * sizes[step]));
        link->long_delay = slw_round_digits(excess[step] - fmax(excess[step - 1], link->latency), 3);
    }
    return SLW_OK;
}

static slw_status time_ring(const struct ring *ring, size_t size, double seconds, slw_link *link)
{
    double latency, full, overhead, cpu;
    SLW_TRY(time_stream(ring, TINY, 1, 0.06 * seconds, 0, &latency));
    SLW_TRY(time_stream(ring, size, WINDOW, 0.6 * seconds, latency, &full));
    SLW_TRY(time_work(ring, TINY, latency, 0.05 * seconds, &overhead));
    SLW_TRY(time_work(ring, size, latency + full, 0.1 * seconds, &cpu));
    overhead = fmin(overhead, latency);
    /* Shared memory is no faster than the cores that copy. On a network, more than a message's time in a
     * stream was spent waiting. */
    if (ring->is_within_node)
        full = fmax(full, cpu);
    cpu = fmin(cpu, full) - overhead;
    *link = (slw_link){.struct_size = sizeof *link,
                       .latency = slw_round_digits(latency, 3),
                       .bandwidth = slw_round_digits((double)size / full, 4),
                       .rate = 1,
                       .overhead = slw_round_digits(overhead, 3),
                       .cpu_bandwidth = cpu > 0 ? slw_round_digits((double)size / cpu, 3) : 0};
    /* On a long link, a few more microseconds are not worth the round trips that it takes to find them. */
    return latency < 1e-3 ? time_step(ring, 0.25 * seconds, link) : SLW_OK;
}

slw_status slw_probe_link(slw_comm *comm, slw_link_class link_class, double seconds, slw_link *link)
{
    const slw_layout *layout = &comm->layout;
    int node = layout->node_of[comm->transport.rank], local = layout->local_of[comm->transport.rank];
    struct ring ring = {
        .comm = comm, .next = -1, .previous = -1, .is_within_node = link_class == SLW_LINK_INTRA_NODE};
    if (link_class == SLW_LINK_INTER_NODE && local == 0) {
        ring.next = slw_node_member(layout, (node + 1) % layout->nodes, 0);
        ring.previous = slw_node_member(layout, (node + layout->nodes - 1) % layout->nodes, 0);
    } else if (link_class == SLW_LINK_INTRA_NODE && node == layout->largest_node && local < 2) {
        ring.next = ring.previous = slw_node_member(layout, node, 1 - local);
    }

    size_t size =
        link_class == SLW_LINK_INTER_NODE ? comm->cluster.chunk_bytes : comm->cluster.intra_chunk_bytes;
    size = slw_min(slw_max(size, SLW_DEFAULT_CHUNK), LARGEST_MESSAGE);
    slw_status status = slw_comm_share_status(
        comm, ring.next < 0 ? SLW_OK : slw_buffer_reserve_huge(&ring.buffer, (1 + WINDOW) * size));
    if (status == SLW_OK)
        status = time_ring(&ring, size, seconds, link);
    if (comm->queue.failure != SLW_OK)
        slw_buffer_abandon(&ring.buffer);
    slw_buffer_free(&ring.buffer);
    return status;
}
