/* The probe of links, on a simulated network. Each rank has a simulated clock, which moves only when it is
 * read or a message is awaited, so no result depends on the real one. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/link_table.h"
#include "comm/probe/probe.h"
#include "support/ranks.h"

enum { MOST_NODES = 5, PACKET = 1448, IN_FLIGHT = 2048 };

struct scene {
    const char *name;
    double mbit, latency;
    int nodes;           /* 0 means 2. */
    double window;       /* The bytes that TCP's window grows to. 0 means that there is none. */
    double bucket;       /* The seconds of traffic that a shaper lets through at once. */
    double slice, turns; /* Ranks run for one slice in every so many, each in another. */
    int far_node;        /* With `slow_mbit`: the only node whose links have the latency, */
    int slow_node;       /* and the one that sends */
    double slow_mbit;    /* at this rate. */
    double longest;      /* The seconds that the probe may take. */
};

/* One direction between two ranks. Only its sender writes it. */
struct wire {
    double free_at, flight_began, flight_bytes, window;
    size_t sent[2];
    double arrivals[2][IN_FLIGHT];
};

static const struct scene *scene;
static struct wire wires[MOST_NODES][MOST_NODES];

static _Thread_local struct {
    bool is_simulated;
    double now;
    slw_transport inner;
    size_t posted[MOST_NODES][2];
} self;

static void advance_to(double time)
{
    self.now = fmax(self.now, time);
    if (scene->slice > 0) {
        double period = scene->slice * scene->turns, start = self.inner.rank * scene->slice;
        double phase = fmod(self.now + period - start, period);
        self.now += phase < scene->slice ? 0 : period - phase;
    }
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
int __real_clock_gettime(clockid_t clock, struct timespec *time);
int __wrap_clock_gettime(clockid_t clock, struct timespec *time);

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    if (!self.is_simulated)
        return __real_clock_gettime(clock, time);
    advance_to(self.now + fmin(fmax(scene->latency / 1000, 2e-7), 20e-6));
    *time = (struct timespec){(time_t)self.now, (long)(1e9 * fmod(self.now, 1))};
    return 0;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static double arrival_of(size_t size, int from, int to)
{
    struct wire *wire = &wires[from][to];
    bool is_mixed = scene->slow_mbit > 0,
         is_far = !is_mixed || from == scene->far_node || to == scene->far_node;
    double rate = (is_mixed && from == scene->slow_node ? scene->slow_mbit : scene->mbit) * 1e6 / 8;
    double latency = is_far ? scene->latency : 20e-6;
    wire->free_at = fmax(wire->free_at, self.now - scene->bucket);
    wire->window = fmax(wire->window, 10 * PACKET);
    for (size_t done = 0; done < size; done += PACKET) {
        double bytes = (double)slw_min(size - done, PACKET), acknowledged = wire->flight_began + 2 * latency;
        if (scene->window > 0 &&
            (wire->flight_bytes + bytes > wire->window || wire->free_at > acknowledged)) {
            wire->window = fmin(wire->window + wire->flight_bytes, scene->window);
            wire->flight_began = wire->free_at = fmax(wire->free_at, acknowledged);
            wire->flight_bytes = 0;
        }
        wire->flight_bytes += bytes;
        wire->free_at += bytes / rate;
    }
    return fmax(wire->free_at, self.now) + latency;
}

struct transfer {
    void *inner;
    const double *arrival; /* NULL for a send. */
};

static slw_status simulated_send(void *context, const void *data, size_t size, int peer, int tag,
                                 void **handle)
{
    struct wire *wire = &wires[self.inner.rank][peer];
    wire->arrivals[tag][wire->sent[tag]++ % IN_FLIGHT] = arrival_of(size, self.inner.rank, peer);
    struct transfer *transfer = *handle = test_alloc(sizeof *transfer);
    return self.inner.send(context, data, size, peer, tag, &transfer->inner);
}

static slw_status simulated_recv(void *context, void *data, size_t size, int peer, int tag, void **handle)
{
    struct transfer *transfer = *handle = test_alloc(sizeof *transfer);
    transfer->arrival = &wires[peer][self.inner.rank].arrivals[tag][self.posted[peer][tag]++ % IN_FLIGHT];
    return self.inner.recv(context, data, size, peer, tag, &transfer->inner);
}

static slw_status simulated_wait(void *context, void *handle, double seconds)
{
    struct transfer *transfer = handle;
    self.is_simulated = false;
    rank_ok(self.inner.wait(context, transfer->inner, seconds));
    self.is_simulated = true;
    if (transfer->arrival)
        advance_to(*transfer->arrival);
    free(transfer);
    return SLW_OK;
}

struct outcome {
    slw_link link;
    slw_link_evidence evidence;
    double seconds;
};

static void probe_rank(const slw_transport *transport, const slw_comm_options *options, void *arg)
{
    struct outcome *outcome = (struct outcome *)arg + transport->rank;
    slw_transport outer = self.inner = *transport;
    outer.send = simulated_send;
    outer.recv = simulated_recv;
    outer.wait = simulated_wait;
    outer.test = NULL;
    self.is_simulated = true;
    slw_comm *comm;
    rank_ok(slw_comm_from_transport(&outer, options, &comm));
    double begin = self.now;
    /* As long as the constructor allows. */
    rank_ok(slw_probe_link(comm, SLW_LINK_INTER_NODE, 0.2, &outcome->link, &outcome->evidence));
    outcome->seconds = self.now - begin;
    self.is_simulated = false;
    test_ranks_barrier();
    slw_comm_destroy(comm);
}

static void check(const char *what, double got, double low, double high)
{
    if (!(got >= low && got <= high))
        test_fail("%s: %s is %g, but must be from %g to %g", scene->name, what, got, low, high);
}

static struct outcome probe(const struct scene *given)
{
    scene = given;
    memset(wires, 0, sizeof wires);
    struct outcome outcomes[MOST_NODES];
    int nodes = scene->nodes ? scene->nodes : 2;
    test_transports(&(test_world){.ranks = nodes}, probe_rank, outcomes);
    for (int rank = 1; rank < nodes; rank++)
        assert_memory_equal(&outcomes[rank].link, &outcomes[0].link, sizeof outcomes[0].link);
    return outcomes[0];
}

static double share_of_bandwidth(const struct outcome *outcome)
{
    return outcome->link.bandwidth * 8e-6 / (scene->slow_mbit > 0 ? scene->slow_mbit : scene->mbit);
}

static void idle_links_are_found(void **state)
{
    (void)state;
    static const struct scene scenes[] = {
        {"a local network", 1000, 20e-6, .longest = 0.25},
        {"behind a shaper", 1000, 20e-6, .bucket = 0.5e-3, .longest = 0.25},
        {"among three nodes", 1000, 20e-6, .nodes = 3, .longest = 0.25},
        {"a slow one", 1, 100e-6, .longest = 1.5},
        {"a campus", 5000, 0.9e-3, .window = 4e6, .longest = 0.4},
        {"10 ms", 100, 0.01, .window = 4e6, .longest = 1.2},
        {"40 ms", 100, 0.04, .window = 4e6, .longest = 3.5},
        {"a window of a third of the pipe", 100, 0.04, .window = 3.3e5, .longest = 4.5},
        {"a long and fast link", 1000, 0.04, .window = 16e6, .longest = 4},
        {"a satellite", 10, 0.3, .window = 4e6, .longest = 25},
    };
    for (size_t i = 0; i < SLW_COUNT_OF(scenes); i++) {
        struct outcome outcome = probe(&scenes[i]);
        check("the share of the bandwidth", share_of_bandwidth(&outcome), 0.9, 1.1);
        /* The probe's own 64 bytes take half a millisecond at 1 Mbit/s. */
        check("the latency", outcome.link.latency, 0.9 * scene->latency,
              1.1 * scene->latency + 64 * 8e-6 / scene->mbit);
        check("the time taken", outcome.seconds, 0, scene->longest);
        check("the confirmation", outcome.evidence.is_confirmed, 1, 1);
        check("the time lost", outcome.evidence.lost_share, 0, 0);
        if (scene->latency >= 0.01)
            check("the CPU time of a message", outcome.link.overhead, 0, 100e-6);
    }
}

static void the_slowest_link_counts_wherever_it_is(void **state)
{
    (void)state;
    for (int nodes = 2; nodes <= MOST_NODES; nodes++)
        for (int slow = 0; slow < nodes; slow++) {
            char name[64];
            snprintf(name, sizeof name, "node %d of %d is slow", slow, nodes);
            struct scene mixed = {name, 100, 0.02, nodes, .far_node = 1, .slow_node = slow, .slow_mbit = 20};
            struct outcome outcome = probe(&mixed);
            check("the share of the bandwidth", share_of_bandwidth(&outcome), 0.9, 1.1);
            check("the latency", outcome.link.latency, 0.018, 0.022);
        }
}

static void a_busy_machine_does_not_flatter_a_link(void **state)
{
    (void)state;
    static const double latencies[] = {20e-6, 0.5e-3, 0.01, 0.04}, slices[] = {0.7e-3, 3e-3, 10e-3};
    for (size_t i = 0; i < SLW_COUNT_OF(latencies) * SLW_COUNT_OF(slices); i++) {
        double latency = latencies[i / SLW_COUNT_OF(slices)], slice = slices[i % SLW_COUNT_OF(slices)];
        char name[64];
        snprintf(name, sizeof name, "a latency of %g s, and slices of %g s", latency, slice);
        struct scene busy = {name, 100, latency, .bucket = 0.5e-3, .slice = slice, .turns = 5};
        struct outcome outcome = probe(&busy);
        check("the share of the bandwidth", share_of_bandwidth(&outcome), 0.7, 1.3);
        check("the latency", outcome.link.latency, latency, INFINITY);
        check("the time lost", outcome.evidence.lost_share, 0.5, 1);
    }
}

static void a_round_trip_is_subtracted_as_far_as_it_is_real(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        slw_round_trip seen;
        double seconds, want;
    } cases[] = {{"an idle long link", {0.08, 0}, 0.1, 0.02},
                 {"short waits for a core", {0.08, 0.002}, 0.12, 0.04},
                 {"a trip that may be all waiting", {0.016, 0.012}, 0.017, 0.8 * 0.017},
                 {"a burst that was quicker than the trip", {0.016, 0.012}, 0.01, 0.8 * 0.01},
                 {"a short trip, which may hide a wait", {0.001, 0}, 0.002, 0.8 * 0.002}};
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        double got = slw_burst_wire_time(cases[i].seen, cases[i].seconds);
        if (!(fabs(got - cases[i].want) <= 1e-9))
            test_fail("%s: got %g s, not %g", cases[i].name, got, cases[i].want);
    }
}

static void bursts_that_disagree_confirm_nothing(void **state)
{
    (void)state;
    static const double shares[] = {0.5, 1, 0.3, 0.6, 0.2, 0.7, 0.4};
    slw_bandwidth_search search = slw_bandwidth_search_start((slw_round_trip){.seconds = 20e-6}, 0.01);
    for (size_t i = 0; search.bytes; i++)
        slw_bandwidth_search_add(&search, (double)search.bytes / (1e6 * shares[i % SLW_COUNT_OF(shares)]));
    assert_true(fabs(search.bandwidth - 1e6) < 1);
    assert_false(slw_bandwidth_is_confirmed(&search));
}

static void noise_is_shown_and_saved(void **state)
{
    (void)state;
    static const struct {
        double median_latency, lost_share;
        bool is_confirmed;
        const char *noise;
    } cases[] = {{11e-6, 0.1, true, NULL},
                 {11e-6, 0.8, true, "a rank had to share its core"},
                 {11e-6, 0, false, "too few bursts came near the fastest"},
                 {50e-6, 0, true, "most round trips were held up"}};
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        slw_profile profile;
        slw_profile_init(&profile);
        profile.links[SLW_LINK_INTER_NODE] = (slw_link){.latency = 10e-6, .bandwidth = 100e6, .rate = 1};
        slw_link_evidence evidence[SLW_LINK_CLASS_COUNT] = {
            [SLW_LINK_INTER_NODE] = {.latency = {9, 8e-6, cases[i].median_latency, 2e-3},
                                     .bandwidth = {5, 50e6, 90e6, 100e6},
                                     .is_confirmed = cases[i].is_confirmed,
                                     .lost_share = cases[i].lost_share}};
        char text[1024] = "";
        FILE *out = fmemopen(text, sizeof text, "w");
        assert_non_null(out);
        assert_int_equal(cli_print_measured_links(out, &profile, evidence), cases[i].noise != NULL);
        fclose(out);
        assert_non_null(strstr(text, "from 400 Mbit/s to 800 Mbit/s, median 720 Mbit/s, in 5 bursts"));
        assert_non_null(strstr(text, "from 8 us to 2 ms"));
        if (cases[i].noise) {
            assert_non_null(strstr(text, "inter_node: at least 800 Mbit/s usable, latency at most 10 us"));
            assert_true(strstr(text, cases[i].noise) && strstr(profile.source, cases[i].noise));
        } else {
            assert_non_null(strstr(text, "inter_node: 800 Mbit/s usable, latency 10 us"));
            assert_true(!strstr(text, "noisy") && !*profile.source);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(idle_links_are_found),
                                       cmocka_unit_test(the_slowest_link_counts_wherever_it_is),
                                       cmocka_unit_test(a_busy_machine_does_not_flatter_a_link),
                                       cmocka_unit_test(a_round_trip_is_subtracted_as_far_as_it_is_real),
                                       cmocka_unit_test(bursts_that_disagree_confirm_nothing),
                                       cmocka_unit_test(noise_is_shown_and_saved)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
