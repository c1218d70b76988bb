/* Times a ring of ranks in which each sends to the next. A ring moves at the pace of its slowest link. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "comm/probe/probe.h"
#include "core/median.h"
#include "core/util.h"
#include "link/units.h"

enum { TINY = 64, LARGEST_MESSAGE = 1 << 20, POLLS_PER_NAP = 8 };
enum { MOST_SAMPLES = 31, FEW_ECHOES = 3, MOST_ECHOES = 256 };
enum { NARROWEST_WINDOW = 16, WINDOW_BYTES = 32 << 20, WIDEST_WINDOW = WINDOW_BYTES / SLW_DEFAULT_CHUNK };

struct ring {
    slw_comm *comm;
    int next, previous; /* -1 on a rank outside the ring. */
    bool is_within_node, naps;
    size_t size, window; /* The largest message, and how many are in flight. */
    slw_buffer buffer;   /* One message to send, a window to receive, and a request. */
};

/* Polls with short sleeps. On a busy core, the scheduler runs a thread that wakes from sleep at once, while
 * one that spins has to wait for its next time slice. */
static slw_status wait_napping(const slw_transport *transport, void *transfer, double timeout)
{
    for (double begin = slw_now(); slw_now() - begin <= timeout;) {
        for (int i = 0, done; i < POLLS_PER_NAP; i++) {
            SLW_TRY(transport->test(transport->context, transfer, &done));
            if (done)
                return SLW_OK;
        }
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    }
    return SLW_ERR_TIMEOUT;
}

static slw_status await(const struct ring *ring, void *transfer, int peer)
{
    const slw_comm *comm = ring->comm;
    slw_status status = ring->naps && comm->transport.test
                            ? wait_napping(&comm->transport, transfer, comm->queue.timeout)
                            : comm->transport.wait(comm->transport.context, transfer, comm->queue.timeout);
    if (status == SLW_ERR_TIMEOUT)
        return slw_fail(status, "rank %d timed out after %g s waiting for rank %d while measuring the link",
                        comm->transport.rank, comm->queue.timeout, peer);
    return status;
}

static slw_status post_send(const struct ring *ring, size_t size, int peer, void **transfer)
{
    const slw_transport *transport = &ring->comm->transport;
    return transport->send(transport->context, ring->buffer.data, size, peer, SLW_TAG_DATA, transfer);
}

static slw_status post_recv(const struct ring *ring, size_t size, size_t slot, int peer, void **transfer)
{
    const slw_transport *transport = &ring->comm->transport;
    char *data = (char *)ring->buffer.data + (1 + slot) * ring->size;
    return transport->recv(transport->context, data, size, peer, SLW_TAG_DATA, transfer);
}

/* One slot's message each way. */
struct exchange {
    void *send, *recv;
};

static slw_status start(const struct ring *ring, size_t size, size_t slot, struct exchange *exchange)
{
    SLW_TRY(post_recv(ring, size, slot, ring->previous, &exchange->recv));
    return post_send(ring, size, ring->next, &exchange->send);
}

static slw_status finish(const struct ring *ring, const struct exchange *exchange)
{
    SLW_TRY(await(ring, exchange->recv, ring->previous));
    return await(ring, exchange->send, ring->next);
}

/* Times `count` exchanges, one at a time, each of which sends to the next rank and receives from the previous
 * one. */
static slw_status relay(const struct ring *ring, size_t size, size_t count, double *seconds)
{
    double begin = slw_now();
    for (size_t i = 0; i < count; i++) {
        struct exchange exchange;
        SLW_TRY(start(ring, size, 0, &exchange));
        SLW_TRY(finish(ring, &exchange));
    }
    *seconds = slw_now() - begin;
    return SLW_OK;
}

/* Requests `bytes` from the previous rank, and sends as many to the next one when it asks. The data is not
 * sent before the clock starts, so however the ranks are scheduled, the time is at least a round trip plus
 * the wire time. */
static slw_status burst(const struct ring *ring, size_t bytes, double *seconds)
{
    size_t count = slw_div_up(bytes, ring->size), size = slw_div_up(bytes, count);
    size_t window = slw_min(count, ring->window);
    struct exchange request, exchanges[WIDEST_WINDOW];
    SLW_TRY(post_recv(ring, TINY, window, ring->next, &request.recv));
    for (size_t i = 0; i < window; i++)
        SLW_TRY(post_recv(ring, size, i, ring->previous, &exchanges[i].recv));

    double begin = slw_now();
    SLW_TRY(post_send(ring, TINY, ring->previous, &request.send));
    SLW_TRY(await(ring, request.recv, ring->next));
    for (size_t i = 0; i < window; i++)
        SLW_TRY(post_send(ring, size, ring->next, &exchanges[i].send));
    for (size_t i = 0, slot = 0; i < count; i++, slot = slot + 1 < window ? slot + 1 : 0) {
        SLW_TRY(finish(ring, &exchanges[slot]));
        if (i + window < count)
            SLW_TRY(start(ring, size, slot, &exchanges[slot]));
    }
    *seconds = slw_now() - begin;
    return await(ring, request.send, ring->previous);
}

static slw_status echo(const struct ring *ring, size_t count, double *seconds)
{
    for (size_t i = 0; i < count && ring->next >= 0; i++)
        SLW_TRY(burst(ring, TINY, &seconds[i]));
    return SLW_OK;
}

/* Stores to each cache line, as a codec does. memset() can replace whole lines without fetching them. */
static void touch(volatile char *message, size_t size)
{
    for (size_t at = 0; at < size; at += 64)
        message[at] = 1;
}

/* The median time spent inside the transport's calls for one exchange. It spins for `pause` between posting
 * and waiting, so that the time in flight is not counted. */
static slw_status work(const struct ring *ring, size_t size, size_t count, double pause, double *seconds)
{
    double samples[MOST_SAMPLES];
    for (size_t i = 0; i < count; i++) {
        /* A real payload is freshly written, which must first reclaim its cache lines from the core that last
         * read them. To count only that cost, write twice, and subtract the second write's time from the
         * first's. */
        double begin = slw_now();
        touch(ring->buffer.data, size);
        double written = slw_now();
        touch(ring->buffer.data, size);
        begin += 2 * (slw_now() - written);
        struct exchange exchange;
        SLW_TRY(start(ring, size, 0, &exchange));
        double paused = slw_now(), resumed = paused;
        while (resumed < paused + pause)
            resumed = slw_now();
        SLW_TRY(finish(ring, &exchange));
        samples[i] = fmax(slw_now() - resumed + paused - begin, 0);
    }
    qsort(samples, count, sizeof *samples, slw_compare_doubles);
    *seconds = samples[(count - 1) / 2];
    return SLW_OK;
}

/* Spins for `seconds`, and reports the longest time for which the rank was descheduled, and the fraction of
 * the time that it lost that way. */
static void watch_core(double seconds, double *stall, double *lost_share)
{
    double begin = slw_now(), now = begin, lost = 0;
    do {
        double before = now;
        now = slw_now();
        *stall = fmax(*stall, now - before);
        lost += now - before > 1e-4 ? now - before : 0;
    } while (now - begin <= seconds);
    *lost_share = lost / (now - begin);
}

/* Gives every rank the largest of each figure. */
static slw_status agree(const struct ring *ring, slw_status status, double *figures, size_t count)
{
    if (status != SLW_OK)
        return slw_queue_fail(&ring->comm->queue, status);
    return slw_allreduce(figures, figures, count, SLW_FLOAT64, SLW_MAX, ring->comm, NULL);
}

static slw_status widen(struct ring *ring, size_t window)
{
    if (window <= ring->window)
        return SLW_OK;
    ring->window = window;
    return slw_comm_share_status(
        ring->comm,
        ring->next < 0 ? SLW_OK : slw_buffer_reserve_huge(&ring->buffer, (window + 2) * ring->size));
}

struct echoes {
    slw_round_trip own, longest; /* To the previous rank, and the longest in the whole ring. */
    slw_spread latency;
    double usual_latency, lost_share;
};

static slw_status time_echoes(struct ring *ring, double budget, struct echoes *echoes)
{
    double trips[MOST_ECHOES] = {0};
    slw_status status = echo(ring, FEW_ECHOES, trips);
    double first = slw_spread_of(trips, FEW_ECHOES).least, stall = 0, lost_share = 0;
    SLW_TRY(agree(ring, status, &first, 1));
    ring->naps = slw_link_is_long((slw_round_trip){.seconds = first});

    /* The round trip may really be scheduling delay. Spinning for at least as long reveals such a delay. */
    if (ring->next >= 0)
        watch_core(fmax(budget / 2, first), &stall, &lost_share);
    size_t count = (size_t)fmin(FEW_ECHOES + fmax(budget / 2 / first, FEW_ECHOES), MOST_ECHOES);
    status = echo(ring, count - FEW_ECHOES, trips + FEW_ECHOES);

    slw_spread own = slw_spread_of(trips, count);
    enum { LEAST, QUARTILE, MEDIAN, MOST, STALL, LOST_SHARE, FIGURES };
    double all[FIGURES] = {own.least, trips[(count - 1) / 4], own.median, own.most, stall, lost_share};
    SLW_TRY(agree(ring, status, all, FIGURES));
    *echoes = (struct echoes){.own = {own.least, all[STALL]},
                              .longest = {all[LEAST], all[STALL]},
                              .latency = {count, all[LEAST] / 2, all[MEDIAN] / 2, all[MOST] / 2},
                              .usual_latency = all[QUARTILE] / 2,
                              .lost_share = all[LOST_SHARE]};
    return SLW_OK;
}

static slw_status time_burst(const struct ring *ring, slw_round_trip trip, size_t bytes, double *wire_time)
{
    /* With more than two nodes, the two ends may have left the last all-reduce at very different times, so
     * resynchronize them first. */
    double seconds = 0;
    if (ring->comm->layout.nodes > 2)
        SLW_TRY(relay(ring, TINY, 1, &seconds));
    SLW_TRY(burst(ring, bytes, &seconds));
    *wire_time = slw_burst_wire_time(trip, seconds);
    return SLW_OK;
}

static slw_status time_bursts(struct ring *ring, const struct echoes *echoes, double budget,
                              slw_bandwidth_search *search)
{
    /* The window covers a round trip at the speed of a fast TCP connection. */
    SLW_TRY(widen(ring, (size_t)fmin(echoes->longest.seconds * 5e9, WINDOW_BYTES) / ring->size));
    *search = slw_bandwidth_search_start(echoes->longest, budget);
    while (search->bytes) {
        double wire_time = 0;
        slw_status status =
            ring->next < 0 ? SLW_OK : time_burst(ring, echoes->own, search->bytes, &wire_time);
        SLW_TRY(agree(ring, status, &wire_time, 1));
        slw_bandwidth_search_add(search, wire_time);
    }
    return SLW_OK;
}

/* The node that `node` is paired with in a turn, or -1. Two turns cover a ring's links, or three if the
 * number of nodes is odd. */
static int partner_of(int node, int nodes, int turn)
{
    int before = (node + nodes - 1) % nodes, closing_turn = 1 + nodes % 2;
    if ((node == nodes - 1 ? closing_turn : node % 2) == turn)
        return (node + 1) % nodes;
    return (before == nodes - 1 ? closing_turn : before % 2) == turn ? before : -1;
}

/* In a ring, the wait for a distant neighbour would be counted as transfer time from the near one. So if any
 * link is long, neighbours are measured in pairs, over several turns. */
static slw_status time_bursts_in_pairs(struct ring *ring, double budget, slw_bandwidth_search *slowest)
{
    const slw_layout *layout = &ring->comm->layout;
    int next = ring->next, previous = ring->previous, turns = 2 + layout->nodes % 2;
    for (int turn = 0; turn < turns; turn++) {
        int partner = partner_of(layout->node_of[ring->comm->transport.rank], layout->nodes, turn);
        ring->next = ring->previous = next < 0 || partner < 0 ? -1 : slw_node_member(layout, partner, 0);
        struct echoes echoes;
        slw_bandwidth_search search;
        SLW_TRY(time_echoes(ring, 0.1 * budget / turns, &echoes));
        SLW_TRY(time_bursts(ring, &echoes, 0.9 * budget / turns, &search));
        if (turn == 0 || search.bandwidth < slowest->bandwidth)
            *slowest = search;
    }
    ring->next = next;
    ring->previous = previous;
    return SLW_OK;
}

/* Measures the time of one exchange. The timed runs grow to a quarter of `budget`, to exceed a traffic
 * shaper's burst allowance, and the fastest of the long runs is used. */
static slw_status time_exchange(const struct ring *ring, size_t size, double budget, double *best)
{
    bool best_is_long = false;
    size_t count = 1;
    double spent = 0;
    do {
        double seconds = 0;
        SLW_TRY(agree(ring, ring->next < 0 ? SLW_OK : relay(ring, size, count, &seconds), &seconds, 1));
        seconds = fmax(seconds, 1e-9);
        spent += seconds;
        double each = seconds / (double)count;
        bool is_long = seconds >= budget / 8;
        if (!best_is_long || (is_long && each < *best))
            *best = each;
        best_is_long |= is_long;
        count = (size_t)fmax(1, (double)count * fmin(16, budget / 4 / seconds));
    } while (spent < budget);
    return SLW_OK;
}

/* The CPU time to send one message and receive another, which takes `flight` to arrive. */
static slw_status time_work(const struct ring *ring, size_t size, double flight, size_t fewest, double budget,
                            double *seconds)
{
    size_t count = slw_max((size_t)fmin(budget / (2 * flight), MOST_SAMPLES), fewest);
    *seconds = 0;
    return agree(ring, ring->next < 0 ? SLW_OK : work(ring, size, count, 1.5 * flight, seconds), seconds, 1);
}

/* Finds the message size at which the time jumps beyond what latency and bandwidth explain, and sets the
 * link's `short_bytes` and `long_delay` to describe that step. */
static slw_status time_step(const struct ring *ring, double budget, slw_link *link)
{
    static const size_t sizes[] = {TINY, 1024, 2048, SLW_EAGER_PART};
    enum { SIZES = SLW_COUNT_OF(sizes), PASSES = 4 };
    double excess[SIZES];
    for (size_t turn = 0; turn < (size_t)SIZES * PASSES; turn++) {
        size_t i = turn % SIZES;
        double seconds;
        SLW_TRY(time_exchange(ring, sizes[i], budget / (SIZES * PASSES), &seconds));
        seconds -= (double)sizes[i] / link->bandwidth;
        excess[i] = turn < SIZES ? seconds : fmin(excess[i], seconds);
    }
    /* The first latency measurement was taken before the link had warmed up, so it may be lowered by up to
     * half. */
    link->latency = slw_round_digits(fmin(link->latency, fmax(excess[0], link->latency / 2)), 3);

    size_t step = 1;
    for (size_t i = 2; i < SIZES; i++)
        if (excess[i] - excess[i - 1] > excess[step] - excess[step - 1])
            step = i;
    /* A second packet or a handshake adds a few latencies. A far larger step is scheduling noise, and is
     * ignored. */
    if (excess[step] > fmax(excess[step - 1], link->latency) && excess[step] < 32 * link->latency) {
        link->short_bytes = (uint64_t)sqrt((double)(sizes[step - 1] * sizes[step]));
        link->long_delay = slw_round_digits(excess[step] - fmax(excess[step - 1], link->latency), 3);
    }
    return SLW_OK;
}

static slw_status time_ring(struct ring *ring, double seconds, slw_link *link, slw_link_evidence *evidence)
{
    struct echoes echoes;
    slw_bandwidth_search search = {0};
    SLW_TRY(widen(ring, NARROWEST_WINDOW));
    SLW_TRY(time_echoes(ring, 0.1 * seconds, &echoes));
    bool is_long = slw_link_is_long(echoes.longest);
    if (is_long && !ring->is_within_node && ring->comm->layout.nodes > 2)
        SLW_TRY(time_bursts_in_pairs(ring, 0.55 * seconds, &search));
    else
        SLW_TRY(time_bursts(ring, &echoes, 0.55 * seconds, &search));
    *evidence = (slw_link_evidence){.latency = echoes.latency,
                                    .bandwidth = slw_spread_of(search.rates, search.rate_count),
                                    .is_confirmed = slw_bandwidth_is_confirmed(&search),
                                    .lost_share = echoes.lost_share};

    ring->naps = false;
    /* On a long link, a peer may start one latency late. Allow for that, so that waiting for it is not
     * counted as CPU time. */
    double latency = echoes.usual_latency, flight = is_long ? 2 * latency : latency;
    double size = (double)ring->size, full = size / search.bandwidth, overhead, cpu;
    SLW_TRY(time_work(ring, TINY, flight, 1 + is_long, 0.05 * seconds, &overhead));
    SLW_TRY(time_work(ring, ring->size, flight + full, 1 + is_long, 0.1 * seconds, &cpu));
    overhead = fmin(overhead, latency);
    /* In shared memory the CPU does the copying, so a message takes at least its CPU time. On a network, any
     * measured CPU time above a message's wire time was really spent waiting. */
    if (ring->is_within_node)
        full = fmax(full, cpu);
    cpu = fmin(cpu, full) - overhead;
    *link = (slw_link){.struct_size = sizeof *link,
                       .latency = slw_round_digits(latency, 3),
                       .bandwidth = slw_round_digits(size / full, 4),
                       .rate = 1,
                       .overhead = slw_round_digits(overhead, 3),
                       .cpu_bandwidth = cpu > 0 ? slw_round_digits(size / cpu, 3) : 0};
    /* On a long link, a step of a few microseconds is not worth the round trips needed to measure it. */
    return is_long ? SLW_OK : time_step(ring, 0.25 * seconds, link);
}

slw_status slw_probe_link(slw_comm *comm, slw_link_class link_class, double seconds, slw_link *link,
                          slw_link_evidence *evidence)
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
    ring.size = slw_min(slw_max(size, SLW_DEFAULT_CHUNK), LARGEST_MESSAGE);
    slw_status status = time_ring(&ring, seconds, link, evidence);
    if (comm->queue.failure != SLW_OK)
        slw_buffer_abandon(&ring.buffer);
    slw_buffer_free(&ring.buffer);
    return status;
}
