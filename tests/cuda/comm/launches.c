/* How many kernels and NCCL groups a call takes, and whether its price covers them. Calls are captured in a
 * graph that is never launched, so that large ones cost the emulator nothing. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "codec/ops.h"
#include "comm/comm.h"
#include "core/util.h"
#include "cuda/comm/world.h"
#include "cuda/emu/emu.h"
#include "cuda/executor/executor.h"

enum { MIB = 1 << 20, MOST_VALUES = 3 * MIB };

typedef struct cluster {
    int ranks, per_node;
    const char *profile; /* A built-in name, or JSON. */
    size_t chunk_bytes;
    size_t mib, scratch_mib; /* For the arenas, and for top-k. The emulator takes time to fill them. */
    void (*body)(void);
} cluster;

/* Each rank is a process, and so has its own. */
static struct {
    const cluster *cluster;
    int rank;
    slw_comm *comm;
    cudaStream_t stream;
    char *send, *recv;
    int capture_kernels;  /* What a captured call launches only so that the watchdog sees its replays. */
    double least_seconds; /* That the profile allows for the groups that NCCL has been given. */
} self;

static slw_link link_between(int a, int b)
{
    slw_link link = SLW_LINK_INIT;
    bool is_local = a / self.cluster->per_node == b / self.cluster->per_node;
    rank_ok(slw_profile_get_link(slw_comm_profile(self.comm),
                                 is_local ? SLW_LINK_DEVICE_DEVICE : SLW_LINK_INTER_NODE, &link));
    return link;
}

/* A group takes at least the latency and the wire time of its busiest link, in its busier direction. */
static double least_time_of(const slw_nccl_call *calls, size_t count)
{
    int ranks = self.cluster->ranks, per_node = self.cluster->per_node;
    double wire[2][2] = {{0}}, least = 0;
    for (const slw_nccl_call *call = calls; call < calls + count; call++) {
        bool is_pairwise = call->kind == SLW_NCCL_SEND || call->kind == SLW_NCCL_RECV;
        bool reduces = call->kind == SLW_NCCL_ALLREDUCE || call->kind == SLW_NCCL_REDUCE_SCATTER;
        double bytes = (double)(call->count * slw_dtype_size(call->dtype));
        for (int peer = 0; peer < ranks; peer++) {
            bool is_local = peer / per_node == self.rank / per_node;
            /* However NCCL routes a collective, each peer's part must arrive, but a node can sum its own. */
            bool is_summed_away = reduces && !is_local && peer % per_node != self.rank % per_node;
            if (peer == self.rank || is_summed_away ||
                ((is_pairwise || call->kind == SLW_NCCL_BROADCAST) && peer != call->peer))
                continue;
            slw_link link = link_between(self.rank, peer);
            double *busy = &wire[is_local][call->kind == SLW_NCCL_SEND];
            *busy +=
                bytes * (call->kind == SLW_NCCL_ALLREDUCE ? 2.0 / ranks : 1) / (link.bandwidth * link.rate);
            least = fmax(least, link.latency + *busy);
        }
    }
    return least;
}

/* NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(slw_nccl_launch) __real_slw_nccl_launch, __wrap_slw_nccl_launch;

slw_status __wrap_slw_nccl_launch(slw_nccl *nccl, const slw_nccl_call *calls, size_t count,
                                  cudaStream_t stream)
{
    if (self.stream)
        self.least_seconds += least_time_of(calls, count);
    return __real_slw_nccl_launch(nccl, calls, count, stream);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static slw_status issue(const slw_query *query, const slw_call *call)
{
    size_t count = query->count;
    switch (query->collective) {
    case SLW_ALLREDUCE:
        return slw_allreduce(self.send, self.recv, count, query->dtype, SLW_AVG, self.comm, call);
    case SLW_REDUCE_SCATTER:
        return slw_reduce_scatter(self.send, self.recv, count, query->dtype, SLW_SUM, self.comm, call);
    case SLW_ALLGATHER:
        return slw_allgather(self.send, self.recv, count, query->dtype, self.comm, call);
    case SLW_ALLTOALL:
        return slw_alltoall(self.send, self.recv, count, query->dtype, self.comm, call);
    default:
        return slw_broadcast(self.send, self.recv, count, query->dtype, 0, self.comm, call);
    }
}

/* A capture can neither connect ranks nor allocate. */
static void warm_up(void)
{
    for (slw_collective collective = SLW_ALLREDUCE; collective <= SLW_BROADCAST; collective++)
        rank_ok(issue(SLW_QUERY(collective, 4), SLW_CALL(.stream = self.stream)));
    slw_executor *executor = self.comm->device.context;
    rank_ok(
        slw_pool_reserve(&executor->pool, &executor->work.arenas, self.cluster->mib * MIB, SLW_ON_DEVICE));
    rank_ok(slw_pool_reserve(&executor->pool, &executor->work.scratch, self.cluster->scratch_mib * MIB,
                             SLW_ON_DEVICE));
    rank_ok(slw_comm_synchronize(self.comm, self.stream));
}

typedef struct tally {
    int kernels, groups;
    slw_report report;
    char text[256];
} tally;

static tally count_call(const slw_query *query, slw_feedback *feedback)
{
    tally got = {.report = SLW_REPORT_INIT};
    cudaGraph_t graph;
    emu_counters before = emu_count();
    self.least_seconds = 0;
    assert_cuda(cudaStreamBeginCapture(self.stream, cudaStreamCaptureModeGlobal));
    rank_ok(
        issue(query, SLW_CALL(query->codec, query->algorithm, feedback, self.stream, .report = &got.report)));
    assert_cuda(cudaStreamEndCapture(self.stream, &graph));
    assert_cuda(cudaGraphDestroy(graph));
    got.kernels = (int)(emu_count().launches - before.launches) - self.capture_kernels;
    got.groups = (int)(emu_count().nccl_launches - before.nccl_launches);
    snprintf(got.text, sizeof got.text,
             "%s of %zu %s with %s by %s on rank %d of %d, %d a node: %d kernels, %d groups",
             slw_collective_name(query->collective), query->count, slw_dtype_name(query->dtype),
             got.report.codec, got.report.algorithm, self.rank, self.cluster->ranks, self.cluster->per_node,
             got.kernels, got.groups);
    return got;
}

static int count_capture_kernels(void)
{
    const slw_query *query = SLW_QUERY(.count = 4, .codec = "fp8", .algorithm = "gather");
    uint64_t before = emu_count().launches;
    rank_ok(issue(query, SLW_CALL(query->codec, query->algorithm, .stream = self.stream)));
    rank_assert(emu_count().launches - before == 2);
    rank_ok(slw_comm_synchronize(self.comm, self.stream));
    return count_call(query, NULL).kernels - 2;
}

static void run_rank(const gpu_rank *process)
{
    const cluster *given = self.cluster = process->context;
    self.rank = process->rank;
    unsetenv(
        "SLW_CHECK"); /* The counts must hold with the default check, which adds the seal's all-reduce. */
    slw_profile *profile;
    rank_ok(*given->profile == '{' ? slw_profile_parse(given->profile, strlen(given->profile), &profile)
                                   : slw_profile_load(given->profile, &profile));
    char node[16];
    snprintf(node, sizeof node, "node %d", self.rank / given->per_node);
    slw_unique_id id = {{0}};
    if (self.rank == 0)
        rank_ok(slw_unique_id_create(&id));
    gpu_share(process, &id, sizeof id);
    rank_ok(slw_comm_from_unique_id(
        &id, self.rank, given->ranks,
        SLW_COMM_OPTIONS(.profile = profile, .node_name = node, .chunk_bytes = given->chunk_bytes),
        &self.comm));
    slw_profile_destroy(profile);
    assert_cuda(cudaStreamCreateWithFlags(&self.stream, cudaStreamNonBlocking));
    self.send = gpu_alloc(MOST_VALUES * sizeof(float) + 64);
    self.recv = gpu_alloc(MOST_VALUES * sizeof(float) + 64);
    warm_up();
    self.capture_kernels = count_capture_kernels();
    given->body();
    gpu_barrier(process);
    slw_comm_destroy(self.comm);
    cudaFree(self.send);
    cudaFree(self.recv);
    cudaStreamDestroy(self.stream);
}

static void expect(const slw_query *query, slw_feedback *feedback, int kernels, int groups)
{
    tally got = count_call(query, feedback);
    if (got.kernels != kernels || got.groups != groups)
        rank_fail("%s, not %d and %d", got.text, kernels, groups);
}

static void count_dense_calls(void)
{
    static const size_t sizes[] = {MIB + 20, 4 * (size_t)MIB};
    for (size_t i = 0; i < SLW_NAMED_CODECS; i++)
        for (size_t size = 0; size < SLW_COUNT_OF(sizes) && i != SLW_CODEC_TOPK; size++)
            for (slw_dtype dtype = SLW_FLOAT32; dtype <= SLW_BFLOAT16; dtype += 2) {
                /* Widened to fp32, the payloads of 8 ranks would outgrow the memory of a call. */
                if (i == SLW_CODEC_FLOAT32 && dtype != SLW_FLOAT32)
                    continue;
                slw_query query = {.count = sizes[size] / slw_dtype_size(dtype),
                                   .dtype = dtype,
                                   .codec = slw_codecs[i].name,
                                   .algorithm = "gather"};
                expect(&query, NULL, 2, 1);
                query.algorithm = "twoshot";
                expect(&query, NULL, 3, 2);
            }
}

static void up_to_4_mib_a_stage_is_one_kernel_and_one_group(void **state)
{
    (void)state;
    static const int shapes[][2] = {{2, 2}, {2, 1}, {3, 1}, {4, 4}, {8, 4}};
    for (size_t i = 0; i < SLW_COUNT_OF(shapes); i++)
        gpu_run_ranks(shapes[i][0], run_rank,
                      &(cluster){shapes[i][0], shapes[i][1], "pcie-25gbe",
                                 .mib = 9 + 4 * (size_t)shapes[i][0], .body = count_dense_calls});
}

static void count_other_calls(void)
{
    /* Selecting is a table and six kernels. Summing is a table, two kernels that expand, and one that adds.
     */
    expect(SLW_QUERY(.count = MIB, .codec = "topk", .algorithm = "gather"), NULL, 7 + 4, 1);
    expect(SLW_QUERY(.count = MIB, .codec = "topk", .algorithm = "twoshot"), NULL, 7 + (7 + 2) + 4, 2);
    expect(SLW_QUERY(.count = MIB), NULL, 0, 1);

    /* Two more kernels put a residual back if the call has failed. */
    const slw_query *query = SLW_QUERY(.count = 16384, .codec = "int4", .algorithm = "gather");
    slw_feedback *feedback;
    rank_ok(slw_feedback_create(query->count, NULL, &feedback));
    rank_ok(issue(query, SLW_CALL(query->codec, query->algorithm, feedback, self.stream)));
    rank_ok(slw_comm_synchronize(self.comm, self.stream));
    expect(query, feedback, 2 + 2, 1);
    expect(SLW_QUERY(.count = 16384, .codec = "int4", .algorithm = "twoshot"), feedback, 3 + 2, 2);
    slw_feedback_destroy(feedback);
}

static void top_k_and_feedback_take_more_kernels_but_no_more_groups(void **state)
{
    (void)state;
    gpu_run_ranks(2, run_rank,
                  &(cluster){2, 2, "pcie-25gbe", .mib = 8, .scratch_mib = 24, .body = count_other_calls});
}

static void price_random_calls(void)
{
    static const char *const codecs[] = {NULL, "auto", "bfloat16", "fp8", "rot4", "sign", "topk"};
    static const char *const algorithms[] = {NULL, "gather", "twoshot", "hierarchical", "tree"};
    const cluster *given = self.cluster;
    uint64_t seed = (uint64_t)given->ranks * 100 + (uint64_t)given->per_node;
    double launch;
    rank_ok(slw_profile_get_launch(slw_comm_profile(self.comm), SLW_PROCESSOR_GPU, &launch));
    for (int i = 0; i < 60; i++) {
        slw_query query = {.collective = i % 2 ? SLW_ALLREDUCE : test_random(&seed) % SLW_SENDRECV,
                           .dtype = test_random(&seed) % 3,
                           .codec = codecs[test_random(&seed) % SLW_COUNT_OF(codecs)]};
        bool is_sparse = query.codec && strcmp(query.codec, "topk") == 0;
        double most = given->chunk_bytes ? 1 << 14 : is_sparse ? 1 << 18 : MOST_VALUES;
        query.count = (size_t)pow(most, sqrt(test_uniform(&seed)));
        if (query.collective == SLW_ALLREDUCE)
            query.algorithm = algorithms[test_random(&seed) % SLW_COUNT_OF(algorithms)];
        else
            query.count = slw_div_up(query.count, (size_t)given->ranks);
        tally got = count_call(&query, NULL);
        /* The rounding of sums aside. */
        if (!(got.report.predicted_seconds * (1 + 1e-9) >= self.least_seconds))
            rank_fail("%s, priced at %g s, but its groups take %g s", got.text, got.report.predicted_seconds,
                      self.least_seconds);
        if (!(got.report.predicted_seconds >= got.kernels * launch))
            rank_fail("%s, priced at %g s, but a kernel takes %g s", got.text, got.report.predicted_seconds,
                      launch);
    }
}

static void no_price_is_below_what_the_groups_and_kernels_take(void **state)
{
    (void)state;
    static const char far_apart[] =
        "{\"version\": 1, \"links\": {\"inter_node\": {\"bandwidth\": \"10 GB/s\", \"latency\": \"5 ms\"}}}";
    static const cluster clusters[] = {
        {2, 2, .profile = "pcie-25gbe"},        {2, 1, .profile = "pcie-25gbe"},
        {4, 2, .profile = "pcie-25gbe", 4096},  {5, 2, .profile = "pcie-25gbe"},
        {3, 3, .profile = "pcie-25gbe", 2048},  {4, 2, .profile = "nvlink-infiniband"},
        {3, 1, .profile = "wan-100mbit", 8192}, {4, 2, .profile = far_apart},
    };
    for (size_t i = 0; i < SLW_COUNT_OF(clusters); i++) {
        cluster each = clusters[i];
        each.mib = each.chunk_bytes ? 1 : 48;
        each.scratch_mib = 8;
        each.body = price_random_calls;
        gpu_run_ranks(each.ranks, run_rank, &each);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(up_to_4_mib_a_stage_is_one_kernel_and_one_group),
        cmocka_unit_test(top_k_and_feedback_take_more_kernels_but_no_more_groups),
        cmocka_unit_test(no_price_is_below_what_the_groups_and_kernels_take),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
