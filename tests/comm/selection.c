/* Prices against sums done by hand, and the choices that follow from them. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/util.h"
#include "support/ranks.h"

enum { MIB_16 = 4 << 20 };

struct text {
    char json[640];
};

static struct text cluster(const char *bandwidth, const char *latency)
{
    struct text text;
    snprintf(text.json, sizeof text.json,
             "{\"version\": 1, \"links\": {\"inter_node\": {\"bandwidth\": \"%s\", \"latency\": \"%s\"},"
             "\"intra_node\": {\"bandwidth\": \"1000 GB/s\", \"latency\": \"1 ns\"}}}",
             bandwidth, latency);
    return text;
}

static slw_report explain(struct text text, const slw_query *query, slw_candidate_visitor visit,
                          void *context)
{
    slw_profile *profile;
    slw_report report = SLW_REPORT_INIT;
    assert_ok(slw_profile_parse(text.json, strlen(text.json), &profile));
    assert_ok(slw_explain(profile, query, &report, visit, context));
    slw_profile_destroy(profile);
    return report;
}

#define QUERY(...) {sizeof(slw_query), __VA_ARGS__}

static void slow_links_are_priced_by_their_bytes(void **state)
{
    (void)state;
    static const double whole = 4.0 * MIB_16, int8 = whole / 4 * 260 / 256;
    const struct {
        const char *name;
        slw_query query;
        double bytes; /* Through the busiest NIC, one way. */
    } cases[] = {
        {"two ranks swap", QUERY(.count = MIB_16, .nodes = 2), whole},
        {"gather", QUERY(.count = MIB_16, .nodes = 8, .codec = "int8", .algorithm = "gather"), 7 * int8},
        {"twoshot", QUERY(.count = MIB_16, .nodes = 8, .codec = "int8", .algorithm = "twoshot"),
         2 * int8 * 7 / 8},
        {"four ranks share a NIC",
         QUERY(.count = MIB_16, .nodes = 2, .ranks_per_node = 4, .algorithm = "twoshot"), 4 * whole},
        {"hierarchical crosses once",
         QUERY(.count = MIB_16, .nodes = 2, .ranks_per_node = 4, .codec = "int8",
               .algorithm = "hierarchical"),
         int8},
        {"allgather", QUERY(SLW_ALLGATHER, MIB_16, .nodes = 4, .codec = "bf16"), 3 * whole / 2},
        {"reduce_scatter", QUERY(SLW_REDUCE_SCATTER, MIB_16, .nodes = 4), 3 * whole},
        {"alltoall", QUERY(SLW_ALLTOALL, MIB_16, SLW_FLOAT64, .nodes = 3), 4 * whole},
        {"broadcast", QUERY(SLW_BROADCAST, MIB_16, .nodes = 5, .algorithm = "direct"), 4 * whole},
        {"sendrecv", QUERY(SLW_SENDRECV, MIB_16, .nodes = 2, .codec = "int8"), int8},
    };
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        double got = explain(cluster("1 MB/s", "1 us"), &cases[i].query, NULL, NULL).predicted_seconds;
        if (!(fabs(got / (cases[i].bytes / 1e6) - 1) < 0.01))
            test_fail("%s: %g s, not %g", cases[i].name, got, cases[i].bytes / 1e6);
    }
}

static void long_links_are_priced_by_their_rounds(void **state)
{
    (void)state;
    static const struct {
        const char *algorithm;
        int nodes, rounds;
    } cases[] = {{"gather", 4, 1}, {"twoshot", 4, 2}, {"tree", 4, 2}, {"tree", 16, 4}, {"tree", 1024, 10}};
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        const slw_query *query =
            SLW_QUERY(.count = 256, .nodes = cases[i].nodes, .algorithm = cases[i].algorithm);
        double got = explain(cluster("10 GB/s", "1 s"), query, NULL, NULL).predicted_seconds;
        if (!(fabs(got - cases[i].rounds) < 0.01))
            test_fail("%s on %d nodes: %g s, not %d", cases[i].algorithm, cases[i].nodes, got,
                      cases[i].rounds);
    }
}

static void a_second_packet_has_its_price(void **state)
{
    (void)state;
    struct text text = {"{\"links\": {\"inter_node\": {\"bandwidth\": \"10 GB/s\", \"latency\": \"1 s\", "
                        "\"short_bytes\": 1448, \"long_delay\": \"2 s\"}}}"};
    slw_report exact = explain(text, SLW_QUERY(.count = 1024, .nodes = 2), NULL, NULL);
    slw_report chosen = explain(text, SLW_QUERY(.count = 1024, .nodes = 2, .codec = "auto"), NULL, NULL);
    assert_true(fabs(exact.predicted_seconds - 3) < 0.01 && fabs(chosen.predicted_seconds - 1) < 0.01);
    assert_string_equal(chosen.codec, "fp8");
}

static void choices_follow_the_link(void **state)
{
    (void)state;
    static const struct {
        const char *name, *bandwidth, *latency;
        slw_query query;
        const char *codec, *algorithm;
    } cases[] = {
        {"a slow link", "100 Mbit/s", "20 us", QUERY(.count = MIB_16, .nodes = 4, .codec = "auto"), "fp8",
         "twoshot"},
        {"activations", "100 Mbit/s", "20 us",
         QUERY(SLW_SENDRECV, 576000, .nodes = 2, .codec = "auto", .token_width = 576), "rot8", "direct"},
        {"tokens that end within a block", "100 Mbit/s", "20 us",
         QUERY(SLW_SENDRECV, 576000, .nodes = 2, .codec = "auto", .token_width = 1000), "rot8:row=1000",
         "direct"},
        {"tokens too narrow to pad", "100 Mbit/s", "20 us",
         QUERY(SLW_SENDRECV, 576000, .nodes = 2, .codec = "auto", .token_width = 8), "bfloat16", "direct"},
        {"two ranks round once where that costs nothing", "1 Gbit/s", "1 us",
         QUERY(.count = MIB_16, .nodes = 2, .codec = "bfloat16"), "bfloat16", "gather"},
        {"but not three", "1 Gbit/s", "1 us", QUERY(.count = MIB_16, .nodes = 3, .codec = "bfloat16"),
         "bfloat16", "twoshot"},
        {"a fast link", "800 Gbit/s", "1 us", QUERY(SLW_SENDRECV, MIB_16, .nodes = 2, .codec = "auto"),
         "none", "direct"},
        {"a small message", "1 Gbit/s", "1 ms", QUERY(.count = 64, .nodes = 4, .codec = "auto"), "none",
         "gather"},
        {"bf16 gains nothing from bfloat16", "1 Gbit/s", "20 us",
         QUERY(.count = MIB_16, SLW_BFLOAT16, .nodes = 2, .codec = "none/bfloat16"), "none", NULL},
        {"the first within 10%", "100 Mbit/s", "20 us",
         QUERY(.count = MIB_16, .nodes = 2, .codec = "int8:block=64/int8"), "int8:block=64", NULL},
        {"not the first beyond 10%", "100 Mbit/s", "20 us",
         QUERY(.count = MIB_16, .nodes = 2, .codec = "int8:block=16/int8"), "int8", NULL},
        {"integers", "100 Mbit/s", "20 us", QUERY(.count = MIB_16, SLW_INT32, .nodes = 2, .codec = "auto"),
         "none", NULL},
        {"max", "100 Mbit/s", "20 us",
         QUERY(.count = MIB_16, .op = SLW_MAX, .nodes = 2, .codec = "int8/int4"), "none", NULL},
        {"a shared NIC", "1 Gbit/s", "20 us",
         QUERY(.count = MIB_16, .nodes = 4, .ranks_per_node = 8, .codec = "int8"), "int8", "hierarchical"},
        {"many ranks", "10 Gbit/s", "5 us", QUERY(.count = 1024, .nodes = 1024), "none", "tree"},
        {"top-k selects once", "100 Mbit/s", "20 us", QUERY(.count = MIB_16, .nodes = 16, .codec = "topk"),
         "topk", "gather"},
        {"also with feedback, on two ranks", "100 Mbit/s", "20 us",
         QUERY(.count = MIB_16, .nodes = 2, .codec = "topk:ratio=0.01", .feedback = 1), "topk:ratio=0.01",
         "gather"},
        {"unless feedback allows a real gain", "100 Mbit/s", "20 us",
         QUERY(.count = MIB_16, .nodes = 16, .codec = "topk", .feedback = 1), "topk", "twoshot"},
    };
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        slw_report got = explain(cluster(cases[i].bandwidth, cases[i].latency), &cases[i].query, NULL, NULL);
        if ((cases[i].codec && strcmp(got.codec, cases[i].codec) != 0) ||
            (cases[i].algorithm && strcmp(got.algorithm, cases[i].algorithm) != 0))
            test_fail("%s: chose %s by %s", cases[i].name, got.codec, got.algorithm);
    }
}

/* Two GPUs whose link is so slow that the model alone would compress at every size. */
static struct text timed_gpus(const char *timings)
{
    struct text text;
    snprintf(text.json, sizeof text.json,
             "{\"links\": {\"device_device\": {\"bandwidth\": \"1 GB/s\"}, \"intra_node\": {\"bandwidth\": "
             "\"10 MB/s\"}},"
             "\"nccl\": {\"ranks\": 2, \"nodes\": 1, \"allreduce\": [%s]}}",
             timings);
    return text;
}

static void auto_leaves_nccl_only_where_the_timings_say_that_it_wins(void **state)
{
    (void)state;
    enum { MIB = 1 << 18 };
    struct text text = timed_gpus("{\"bytes\": 1048576, \"nccl\": \"0.5 ms\", \"fp8\": \"2 ms\"},"
                                  "{\"bytes\": 4194304, \"nccl\": \"2 ms\", \"fp8\": \"1.9 ms\"},"
                                  "{\"bytes\": 16777216, \"nccl\": \"20 ms\", \"fp8\": \"8 ms\"}");
#define ON_GPUS(gpus, ...) QUERY(__VA_ARGS__, .ranks_per_node = gpus, .on_device = 1)
    static const struct {
        const char *name;
        slw_query query;
        const char *codec;
        double seconds; /* 0 if no timing gives it. */
    } cases[] = {
        {"below the timings", ON_GPUS(2, .count = MIB / 4, .codec = "auto"), "none", 0},
        {"NCCL won", ON_GPUS(2, .count = MIB, .codec = "auto"), "none", 0.5e-3},
        {"between two timings", ON_GPUS(2, .count = 2 * (size_t)MIB, .codec = "auto"), "none", 1e-3},
        {"too small a gain", ON_GPUS(2, .count = 4 * (size_t)MIB, .codec = "auto"), "none", 2e-3},
        {"also for fewer bits", ON_GPUS(2, .count = 4 * (size_t)MIB, .codec = "auto:error=0.5"), "none",
         2e-3},
        {"and other collectives", ON_GPUS(2, SLW_REDUCE_SCATTER, MIB / 2, .codec = "auto"), "none", 0},
        {"compression won", ON_GPUS(2, .count = 16 * (size_t)MIB, .codec = "auto"), "fp8", 8e-3},
        {"above the timings", ON_GPUS(2, .count = 64 * (size_t)MIB, .codec = "auto"), "fp8", 0},
        {"a named codec", ON_GPUS(2, .count = MIB, .codec = "fp8"), "fp8", 2e-3},
        {"other ranks", ON_GPUS(4, .count = MIB, .codec = "auto"), "fp8", 0},
        {"the host", QUERY(.count = MIB, .ranks_per_node = 2, .codec = "auto"), "fp8", 0},
    };
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        slw_report got = explain(text, &cases[i].query, NULL, NULL);
        if (strcmp(got.codec, cases[i].codec) != 0 ||
            (cases[i].seconds > 0 && !(fabs(got.predicted_seconds / cases[i].seconds - 1) < 1e-9)))
            test_fail("%s: chose %s by %s, at %g s", cases[i].name, got.codec, got.algorithm,
                      got.predicted_seconds);
    }
    assert_string_equal(explain(timed_gpus(""), &cases[1].query, NULL, NULL).codec, "fp8");

    /* No timing makes a quarter of 1 MiB cross the link in less than its wire time. */
    text = timed_gpus("{\"bytes\": 1048576, \"nccl\": \"1 ms\", \"fp8\": \"1 us\"}");
    assert_true(explain(text, &cases[1].query, NULL, NULL).predicted_seconds > MIB / 1e9);
}

static void the_host_enqueues_each_kernel_and_group(void **state)
{
    (void)state;
    struct text text = {"{\"links\": {\"device_device\": {\"bandwidth\": \"10 GB/s\"}},"
                        "\"nccl\": {\"kernel_enqueue\": \"1 s\", \"group_enqueue\": \"10 s\"}}"};
    static const struct {
        const char *algorithm;
        double seconds;
    } cases[] = {{NULL, 10}, {"gather", 2 + 10}, {"twoshot", 3 + 20}};
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        slw_query query = ON_GPUS(4, .count = 1024, .algorithm = cases[i].algorithm);
        assert_true(fabs(explain(text, &query, NULL, NULL).predicted_seconds - cases[i].seconds) < 0.01);
    }
}

static void check_bound(void *context, const slw_report *report, double error_bound, int chosen)
{
    int *counts = context, roundings = strcmp(report->algorithm, "gather") == 0 ? 1 : 2;
    double each = report->codec[0] == 'n' ? 0 : report->codec[0] == 'b' ? 0x1p-8 : 0x1p-4;
    assert_true(fabs(error_bound - (pow(1 + each, roundings) - 1)) < 1e-6);
    counts[0]++;
    counts[1] += chosen;
}

static void explain_shows_every_candidate_and_one_winner(void **state)
{
    (void)state;
    int counts[2] = {0};
    explain(cluster("1 Gbit/s", "20 us"),
            SLW_QUERY(.count = 1000, .nodes = 2, .ranks_per_node = 2, .codec = "auto"), check_bound, counts);
    assert_int_equal(counts[0], 3 * 4);
    assert_int_equal(counts[1], 1);
}

static slw_report call_with_auto(slw_comm *comm)
{
    static _Thread_local float x[1 << 16];
    slw_report report = SLW_REPORT_INIT;
    rank_ok(slw_allreduce(x, x, SLW_COUNT_OF(x), SLW_FLOAT32, SLW_SUM, comm,
                          SLW_CALL(.codec = "auto", .report = &report)));
    return report;
}

/* Only rank 0's profiles count. */
static void reprofile(const slw_transport *transport, const slw_comm_options *options, void *arg)
{
    slw_profile *const *profiles = (slw_profile *const *)arg;
    slw_comm_options ours = *options;
    ours.profile = profiles[transport->rank > 0];
    slw_comm *comm;
    rank_ok(slw_comm_from_transport(transport, &ours, &comm));
    slw_report report = call_with_auto(comm), told = SLW_REPORT_INIT;
    rank_assert(strcmp(report.codec, "fp8") == 0 && strcmp(report.algorithm, "twoshot") == 0);
    rank_assert(report.wire_bytes == 2 * 3 * (1 << 14) * 260 / 256);
    rank_ok(slw_explain(profiles[0], SLW_QUERY(.count = 1 << 16, .nodes = 4, .codec = "auto"), &told, NULL,
                        NULL));
    rank_assert(report.predicted_seconds == told.predicted_seconds && report.chunk_bytes == told.chunk_bytes);

    rank_ok(slw_comm_set_profile(comm, transport->rank == 0 ? profiles[1] : NULL));
    rank_assert(strcmp(call_with_auto(comm).codec, "none") == 0);
    slw_comm_destroy(comm);
}

static void a_call_reports_the_choice_of_rank_0s_profile(void **state)
{
    (void)state;
    struct text texts[] = {cluster("100 Mbit/s", "20 us"), cluster("100 Gbit/s", "1 s")};
    slw_profile *profiles[2];
    for (int i = 0; i < 2; i++)
        assert_ok(slw_profile_parse(texts[i].json, strlen(texts[i].json), &profiles[i]));
    test_transports(&(test_world){.ranks = 4}, reprofile, (void *)profiles);
    for (int i = 0; i < 2; i++)
        slw_profile_destroy(profiles[i]);
}

static void save_profile(slw_comm *comm, void *arg)
{
    char(*texts)[4096] = arg;
    size_t length;
    rank_ok(slw_profile_format(slw_comm_profile(comm), texts[slw_comm_rank(comm)], sizeof *texts, &length));
}

static void ranks_share_one_probe_for_each_set_of_nodes(void **state)
{
    (void)state;
    static char first[3][4096], again[3][4096], other[3][4096];
    test_ranks(&(test_world){.ranks = 3, .per_node = 2, .profile = ""}, save_profile, first);
    test_ranks(&(test_world){.ranks = 3, .per_node = 2, .profile = ""}, save_profile, again);
    test_ranks(&(test_world){.ranks = 3, .per_node = 3, .profile = ""}, save_profile, other);
    assert_true(strstr(first[0], "inter_node") && strstr(first[0], "intra_node") && strstr(first[0], "int8"));
    assert_true(!strstr(other[0], "inter_node") && strstr(other[0], "intra_node"));
    for (int rank = 0; rank < 3; rank++) {
        assert_string_equal(first[rank], first[0]);
        assert_string_equal(again[rank], first[0]);
    }
}

int main(void)
{
    unsetenv("SLW_PROFILE");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slow_links_are_priced_by_their_bytes),
        cmocka_unit_test(long_links_are_priced_by_their_rounds),
        cmocka_unit_test(a_second_packet_has_its_price),
        cmocka_unit_test(choices_follow_the_link),
        cmocka_unit_test(auto_leaves_nccl_only_where_the_timings_say_that_it_wins),
        cmocka_unit_test(the_host_enqueues_each_kernel_and_group),
        cmocka_unit_test(explain_shows_every_candidate_and_one_winner),
        cmocka_unit_test(a_call_reports_the_choice_of_rank_0s_profile),
        cmocka_unit_test(ranks_share_one_probe_for_each_set_of_nodes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
