/* Times a ring of ranks in which each sends to the next. A ring moves at the pace of its slowest link. */
#include <math.h>

#include "comm/probe/probe.h"
#include "core/util.h"
#include "link/units.h"

enum { WINDOW = 16, TINY = 64, LARGEST_MESSAGE = 1 << 20 };

struct ring {
    slw_comm *comm;
    int next, previous; /* -1 on a rank outside the ring. */
    slw_buffer buffer;  /* One message to send, then a window to receive. */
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

/* Passes `count` messages on, with up to `window` in flight. Adds the time spent in posting to `*posting`. */
static slw_status pass(const struct ring *ring, size_t size, size_t count, size_t window, double *posting)
{
    const slw_transport *transport = &ring->comm->transport;
    void *sends[WINDOW] = {0}, *recvs[WINDOW] = {0};
    char *data = ring->buffer.data;
    for (size_t i = 0; i < count + window; i++) {
        size_t slot = i % window;
        if (i >= window) {
            SLW_TRY(await(ring, recvs[slot], ring->previous));
            SLW_TRY(await(ring, sends[slot], ring->next));
        }
        if (i < count) {
            SLW_TRY(transport->recv(transport->context, data + (1 + slot) * size, size, ring->previous,
                                    SLW_TAG_DATA, &recvs[slot]));
            double start = slw_now();
            SLW_TRY(transport->send(transport->context, data, size, ring->next, SLW_TAG_DATA, &sends[slot]));
            *posting += slw_now() - start;
        }
    }
    return SLW_OK;
}

struct timing {
    double seconds, posting; /* For each message. */
};

/* Lengthens a stream until it takes its share of `budget`, which outlasts the burst that a shaper allows. */
static slw_status time_stream(const struct ring *ring, size_t size, size_t window, double budget,
                              double latency, struct timing *best)
{
    *best = (struct timing){INFINITY, INFINITY};
    double spent = 0;
    for (size_t count = 1; spent < budget;) {
        double times[2] = {0}, start = slw_now();
        slw_status status = ring->next < 0 ? SLW_OK : pass(ring, size, count, window, &times[1]);
        if (status != SLW_OK)
            return slw_queue_fail(&ring->comm->queue, status);
        times[0] = ring->next < 0 ? 0 : slw_now() - start;
        SLW_TRY(slw_allreduce(times, times, 2, SLW_FLOAT64, SLW_MAX, ring->comm, NULL));
        spent += times[0] + 2 * latency;

        /* On a long link, every window waits one latency for its first message. */
        double windows = (double)slw_div_up(count, window);
        struct timing each = {fmax(times[0] - latency * windows, times[0] / 2) / (double)count,
                              times[1] / (double)count};
        if (times[0] < 4 * latency * windows)
            each.seconds = fmax(times[0] - latency * windows, times[0] / 16) / (double)count;
        else
            each.seconds = (times[0] - latency) / (double)count;
        bool is_long = times[0] >= budget / 8;
        if (is_long || spent >= budget)
            *best = (struct timing){is_long || isinf(best->seconds) ? fmin(best->seconds, each.seconds)
                                                                    : best->seconds,
                                    fmin(best->posting, each.posting)};
        count = (size_t)fmax(1, (double)count * fmin(16, budget / 4 / fmax(times[0], 1e-9)));
    }
    return SLW_OK;
}

static slw_status time_ring(const struct ring *ring, size_t size, double seconds, slw_link *link)
{
    struct timing lone, tiny, full;
    SLW_TRY(time_stream(ring, TINY, 1, 0.1 * seconds, 0, &lone));
    SLW_TRY(time_stream(ring, TINY, WINDOW, 0.05 * seconds, lone.seconds, &tiny));
    SLW_TRY(time_stream(ring, size, WINDOW, 0.7 * seconds, lone.seconds, &full));

    /* Only a send's CPU time can be told from waiting. A receive is taken to cost as much again. */
    double overhead = fmin(2 * tiny.posting, lone.seconds);
    double cpu = fmin(2 * full.posting, full.seconds) - overhead;
    *link = (slw_link){.struct_size = sizeof *link,
                       .latency = slw_round_digits(lone.seconds, 3),
                       .bandwidth = slw_round_digits((double)size / full.seconds, 4),
                       .rate = 1,
                       .overhead = slw_round_digits(overhead, 3),
                       .cpu_bandwidth = cpu > 0 ? slw_round_digits((double)size / cpu, 3) : 0};
    return SLW_OK;
}

slw_status slw_probe_link(slw_comm *comm, slw_link_class link_class, double seconds, slw_link *link)
{
    const slw_layout *layout = &comm->layout;
    int node = layout->node_of[comm->transport.rank], local = layout->local_of[comm->transport.rank];
    struct ring ring = {.comm = comm, .next = -1, .previous = -1};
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
        comm, slw_buffer_reserve(&ring.buffer, ring.next < 0 ? 0 : (1 + WINDOW) * size, 0));
    if (status == SLW_OK)
        status = time_ring(&ring, size, seconds, link);
    if (comm->queue.failure != SLW_OK)
        slw_buffer_abandon(&ring.buffer);
    slw_buffer_free(&ring.buffer);
    return status;
}
