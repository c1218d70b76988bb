/* Only one rank is simulated, and its peers are assumed to run in lockstep with it: the messages that it
 * receives in a stage are sent when it reaches that stage itself. So pricing a call takes one rank's plan,
 * however many ranks there are. */
#include "comm/price.h"

#include <math.h>

#include "comm/plan/algorithm.h"
#include "core/error.h"
#include "core/util.h"
#include "link/channel.h"
#include "link/profile.h"

enum {
    MAX_STAGES = 21,
    HISTORY = 2 * SLW_MAX_LAG,
    SIMULATED_BATCHES = 512,
    GREETING_BYTES = 64,
    GPU_TILE = 4096
};
enum { WITHIN, BETWEEN, BUS, PATHS };
enum { OUT, IN };

/* The work that one stage of one batch puts on the processor and on each path. */
struct load {
    double compute;
    int launches; /* On a GPU. */
    double bytes[PATHS][2], messages[PATHS][2];
    bool has_long[PATHS];
};

struct simulation {
    const slw_cluster *cluster;
    const slw_job *job;
    int self;
    bool on_gpu;
    slw_link links[PATHS];
    double sharers; /* How many ranks share this node's NIC, each with this rank's traffic. */
    slw_channel channels[PATHS][2];
    double now;       /* The simulated clock of the processor that runs the steps. */
    bool runs_groups; /* Our own plan runs over NCCL, with one NCCL group for each stage. */
    /* With `runs_groups`: when the host finished its last enqueue, and when the last group ends. */
    double enqueued_at, stream_free;
};

static slw_link_class within_class(slw_memory memory)
{
    return memory == SLW_MEMORY_DEVICE ? SLW_LINK_DEVICE_DEVICE : SLW_LINK_INTRA_NODE;
}

slw_link_class slw_cluster_link_class(const slw_cluster *cluster, const slw_shape *shape)
{
    bool within = shape->collective == SLW_SENDRECV
                      ? slw_same_node(cluster->layout, shape->root, shape->target)
                      : cluster->layout->nodes == 1;
    return within ? within_class(shape->memory) : SLW_LINK_INTER_NODE;
}

/* Seconds for each value. */
struct cost {
    double encode, decode, accumulate;
};

static struct cost cost_of(const struct simulation *sim, const slw_codec *codec)
{
    slw_codec_speed speed = slw_profile_speed_or_default(sim->cluster->profile, sim->on_gpu, codec);
    struct cost cost = {1 / speed.encode, 1 / speed.decode, 1 / speed.accumulate};
    if (slw_codec_is_none(codec)) {
        double width = (double)slw_dtype_size(sim->job->shape.dtype) / sizeof(float);
        return (struct cost){cost.encode * width, cost.decode * width, cost.accumulate * fmax(width, 1)};
    }
    if (slw_codec_is_sparse(codec)) {
        /* Profiles give the speed with 1% of the values kept. At that ratio, 25% of encoding, 15% of decoding
         * and all of accumulating go to the kept values, so those shares scale with the ratio. */
        double kept = codec->ratio / 0.01;
        return (struct cost){cost.encode * (0.75 + 0.25 * kept), cost.decode * (0.85 + 0.15 * kept),
                             cost.accumulate * kept};
    }
    return cost;
}

/* The most kernel launches, beyond the first, that a GPU needs to encode or to decode. Top-k selects and
 * expands in several passes. A codec block too large for one thread block needs extra passes to find its
 * scale. */
static int extra_launches(const slw_codec *codec, bool encodes)
{
    if (slw_codec_is_sparse(codec))
        return encodes ? 7 : 4;
    size_t granule = slw_codec_granule(codec);
    return encodes && (granule == 0 || granule > GPU_TILE) ? 4 : 0;
}

static void count_launches(const slw_plan *plan, struct load *loads)
{
    const slw_payload *payloads = SLW_ITEMS(plan->payloads, slw_payload);
    struct {
        bool copies, computes; /* Each has a kernel of its own. */
        int to_encode, to_decode;
    } stages[MAX_STAGES] = {0}, *stage;
    for (size_t s = 0; s < plan->steps.count; s++) {
        const slw_step *step = &SLW_ITEMS(plan->steps, slw_step)[s];
        bool is_copy = step->operand_count == 1;
        stage = &stages[step->stage];
        for (size_t i = 0; i <= step->operand_count; i++) {
            bool is_result = i == step->operand_count;
            int payload = is_result ? step->result
                                    : SLW_ITEMS(plan->operands, slw_operand)[step->first_operand + i].payload;
            if (payload == SLW_TENSOR || slw_codec_is_none(payloads[payload].codec))
                continue;
            is_copy = false;
            *(is_result ? &stage->to_encode : &stage->to_decode) =
                extra_launches(payloads[payload].codec, is_result);
        }
        *(is_copy ? &stage->copies : &stage->computes) = true;
        loads[step->stage].launches = stage->copies + stage->computes + stage->to_encode + stage->to_decode;
    }
    const slw_copy *copies = SLW_ITEMS(plan->copies, slw_copy);
    for (size_t i = 0; i < plan->copies.count; i++)
        loads[copies[i].stage].launches += i == 0 || copies[i].stage != copies[i - 1].stage;
}

static void add_steps(const struct simulation *sim, const slw_plan *plan, struct load *loads)
{
    /* A step's payloads are mostly of one codec, so its costs are looked up only when that changes. */
    const slw_codec *tensor = &sim->job->choice.tensor;
    struct cost tensors = cost_of(sim, tensor), payloads_cost = tensors;
    slw_codec priced = *tensor;
    const slw_payload *payloads = SLW_ITEMS(plan->payloads, slw_payload);
    double launch = sim->on_gpu ? 0 : sim->cluster->profile->cpu.launch_seconds;

    for (size_t s = 0; s < plan->steps.count; s++) {
        const slw_step *step = &SLW_ITEMS(plan->steps, slw_step)[s];
        double each = 0;
        for (size_t i = 0; i <= step->operand_count; i++) {
            bool is_result = i == step->operand_count;
            int payload = is_result ? step->result
                                    : SLW_ITEMS(plan->operands, slw_operand)[step->first_operand + i].payload;
            if (payload != SLW_TENSOR && !slw_codec_equals(&priced, payloads[payload].codec)) {
                priced = *payloads[payload].codec;
                payloads_cost = cost_of(sim, &priced);
            }
            const struct cost *cost = payload == SLW_TENSOR ? &tensors : &payloads_cost;
            /* The profile's encode speed includes reading one term, and its decode speed includes storing the
             * result. */
            if (is_result)
                each += payload == SLW_TENSOR ? 0 : cost->encode;
            else if (i == 0 && step->result == SLW_TENSOR)
                each += cost->decode;
            else if (i > 0 || payload != SLW_TENSOR)
                each += cost->accumulate;
        }
        loads[step->stage].compute += launch + each * (double)step->range.count;
    }
    if (!sim->on_gpu)
        return;
    /* On a GPU, all the steps of a stage share their kernel launches. */
    count_launches(plan, loads);
    for (int stage = 0; stage < plan->stages; stage++)
        loads[stage].compute += loads[stage].launches * sim->cluster->profile->gpu.launch_seconds;
}

static int path_to(const struct simulation *sim, int peer)
{
    return slw_same_node(sim->cluster->layout, sim->self, peer) ? WITHIN : BETWEEN;
}

static void add_messages(const struct simulation *sim, const slw_plan *plan, struct load *loads)
{
    for (size_t i = 0; i < plan->messages.count; i++) {
        const slw_message *message = &SLW_ITEMS(plan->messages, slw_message)[i];
        struct load *load = &loads[message->stage];
        int path = path_to(sim, message->peer), way = message->is_send ? OUT : IN;
        load->bytes[path][way] += (double)message->size;
        size_t size = slw_max(message->size, sim->job->shape.count == 0);
        size_t part = sim->job->shape.memory == SLW_MEMORY_DEVICE
                          ? SIZE_MAX
                          : slw_cluster_part_size(sim->cluster, path == WITHIN, size);
        load->messages[path][way] += (double)slw_div_up(size, part);
        load->has_long[path] |= size + GREETING_BYTES > sim->links[path].short_bytes;
        if (sim->job->shape.memory == SLW_MEMORY_STAGED)
            load->bytes[BUS][way] += (double)message->size;
    }
}

static void add_greetings(const struct simulation *sim, struct load *load)
{
    const slw_layout *layout = sim->cluster->layout;
    int local = slw_node_size(layout, layout->node_of[sim->self]);
    double peers[] = {[WITHIN] = local - 1, [BETWEEN] = layout->ranks - local};
    for (int path = WITHIN; path <= BETWEEN; path++)
        for (int way = OUT; way <= IN; way++) {
            load->bytes[path][way] += peers[path] * GREETING_BYTES;
            load->messages[path][way] = fmax(load->messages[path][way], peers[path]);
        }
}

/* Over NCCL, a call's first group also carries a small all-reduce that tells whether the ranks agree. */
static void add_signature(const struct simulation *sim, struct load *load)
{
    const slw_layout *layout = sim->cluster->layout;
    bool crosses[] = {[WITHIN] = layout->nodes < layout->ranks, [BETWEEN] = layout->nodes > 1};
    for (int path = WITHIN; path <= BETWEEN; path++)
        for (int way = OUT; way <= IN && crosses[path]; way++) {
            load->bytes[path][way] += GREETING_BYTES;
            load->messages[path][way] = fmax(load->messages[path][way], 1);
        }
}

static slw_status measure_batch(const struct simulation *sim, const slw_pipeline *pipeline, size_t chunk,
                                slw_plan *plan, struct load *loads)
{
    SLW_TRY(slw_pipeline_build(pipeline, &(slw_cursor){.chunk = chunk}, sim->self, plan));
    for (size_t stage = 0; stage < pipeline->stages; stage++)
        loads[stage] = (struct load){0};
    if (!sim->job->choice.is_native)
        add_steps(sim, plan, loads);
    add_messages(sim, plan, loads);
    return SLW_OK;
}

static double cross_bus(struct simulation *sim, const struct load *load, int way, double time)
{
    double bytes = load->bytes[BUS][way];
    return bytes > 0 ? slw_channel_transfer(&sim->channels[BUS][way], &sim->links[BUS], time, bytes) : time;
}

/* Over NCCL, a stage's messages are one group. A stream starts a group only when the one before it has ended,
 * so their latencies add up. Neither a group nor a kernel starts before the host has enqueued it. */
static double run_group(struct simulation *sim, const struct load *load)
{
    const slw_nccl_costs *costs = &sim->cluster->profile->nccl;
    if (load->launches > 0) {
        sim->enqueued_at += load->launches * costs->kernel_enqueue;
        double start = fmax(sim->now, sim->enqueued_at - (load->launches - 1) * costs->kernel_enqueue);
        sim->now = fmax(start + load->compute, sim->enqueued_at + load->compute / load->launches);
    }
    double longest = -1;
    for (int path = WITHIN; path <= BETWEEN; path++)
        for (int way = OUT; way <= IN; way++)
            if (load->messages[path][way] > 0)
                longest = fmax(longest,
                               slw_link_seconds(&sim->links[path], load->bytes[path][way] *
                                                                       (path == BETWEEN ? sim->sharers : 1)));
    if (longest >= 0) {
        sim->enqueued_at += costs->group_enqueue;
        sim->stream_free = fmax(fmax(sim->stream_free, sim->now), sim->enqueued_at) + longest;
    }
    return sim->stream_free;
}

/* Simulates one stage, and returns the time at which all of its messages have arrived. */
static double run_stage(struct simulation *sim, const struct load *load)
{
    if (sim->runs_groups)
        return run_group(sim, load);
    sim->now += load->compute;
    double issue = cross_bus(sim, load, OUT, sim->now), arrival = issue;
    for (int path = WITHIN; path <= BETWEEN; path++)
        for (int way = OUT; way <= IN; way++) {
            const slw_link *link = &sim->links[path];
            double bytes = load->bytes[path][way], messages = load->messages[path][way];
            if (messages == 0)
                continue;
            double carried = bytes * (path == BETWEEN ? sim->sharers : 1);
            double last = slw_channel_pipeline(&sim->channels[path][way], link, issue, carried);
            /* The latency includes the CPU overhead of one message, but the last message also waits for the
             * overhead of all the others. */
            bool on_cpu = sim->job->shape.memory != SLW_MEMORY_DEVICE;
            if (on_cpu)
                last = fmax(last, issue + link->latency + (messages - 1) * link->overhead);
            arrival = fmax(arrival, last + (load->has_long[path] ? link->long_delay : 0));
            if (on_cpu)
                sim->now += (messages * link->overhead +
                             (link->cpu_bandwidth > 0 ? bytes / link->cpu_bandwidth : 0)) /
                            2;
        }
    return cross_bus(sim, load, IN, arrival);
}

/* `loads` are those of the first batch, of any in the middle, and of the last. */
static double run_batches(struct simulation sim, slw_pipeline pipeline, size_t batches,
                          struct load loads[3][MAX_STAGES])
{
    double arrivals[HISTORY][MAX_STAGES];
    pipeline.batches = batches;
    for (size_t index = 0; index < slw_pipeline_rounds(&pipeline); index++) {
        slw_round round;
        if (!slw_pipeline_round(&pipeline, index, &round))
            continue;
        double *arrived = arrivals[round.batch % HISTORY];
        if (round.stage > 0)
            sim.now = fmax(sim.now, arrived[round.stage - 1]); // NOLINT(clang-analyzer-core.CallAndMessage)
        arrived[round.stage] = run_stage(&sim, &loads[round.batch == 0            ? 0
                                                      : round.batch + 1 < batches ? 1
                                                                                  : 2][round.stage]);
    }
    return sim.now;
}

static slw_status simulate(const slw_cluster *cluster, slw_job *job, const slw_pipeline *pipeline, int self,
                           slw_plan *plan)
{
    const slw_layout *layout = cluster->layout;
    struct simulation sim = {
        .cluster = cluster,
        .job = job,
        .self = self,
        .on_gpu = job->shape.memory != SLW_MEMORY_HOST,
        /* NCCL's own collective is a single group, inside which chunks overlap. So it is modelled like a host
         * transport, not as one group for each stage. */
        .runs_groups = job->shape.memory == SLW_MEMORY_DEVICE && !job->choice.is_native,
        .now = job->choice.is_native ? cluster->profile->nccl.group_enqueue : 0,
        .links = {[WITHIN] = slw_profile_link_or_default(cluster->profile, within_class(job->shape.memory)),
                  [BETWEEN] = slw_profile_link_or_default(cluster->profile, SLW_LINK_INTER_NODE),
                  [BUS] = slw_profile_link_or_default(cluster->profile, SLW_LINK_HOST_DEVICE)},
        .sharers =
            slw_job_outline(job, layout).is_lopsided ? 1 : slw_node_size(layout, layout->node_of[self]),
    };
    struct load loads[3][MAX_STAGES];
    loads[0][0] = (struct load){0};
    size_t batches = pipeline->batches;
    SLW_TRY(measure_batch(&sim, pipeline, 0, plan, loads[0]));
    job->wire_bytes *= slw_max(batches - 1, 1);
    for (size_t stage = 0; stage < pipeline->stages; stage++)
        loads[1][stage] = loads[2][stage] = loads[0][stage];
    if (batches > 1)
        SLW_TRY(measure_batch(&sim, pipeline, batches - 1, plan, loads[2]));
    if (pipeline->agreement == SLW_AGREE_MESH && job->shape.memory != SLW_MEMORY_DEVICE)
        add_greetings(&sim, &loads[0][0]);
    if (job->shape.memory == SLW_MEMORY_DEVICE && job->shape.collective != SLW_SENDRECV)
        add_signature(&sim, &loads[0][0]);

    /* Once the pipeline is full, each further batch adds the same time, so a long call is extrapolated. */
    double seconds = run_batches(sim, *pipeline, slw_min(batches, SIMULATED_BATCHES), loads);
    if (batches > SIMULATED_BATCHES) {
        double half = seconds - run_batches(sim, *pipeline, SIMULATED_BATCHES / 2, loads);
        seconds += 2 * half * (double)(batches - SIMULATED_BATCHES) / SIMULATED_BATCHES;
    }
    job->choice.seconds = fmax(job->choice.seconds, seconds);
    job->choice.wire_bytes = slw_max(job->choice.wire_bytes, job->wire_bytes);
    return SLW_OK;
}

/* Returns `largest_node` if all nodes have the same size. */
static int smallest_node(const slw_layout *layout)
{
    int smallest = layout->largest_node;
    for (int node = 0; node < layout->nodes; node++)
        if (slw_node_size(layout, node) < slw_node_size(layout, smallest))
            smallest = node;
    return smallest;
}

slw_status slw_price(const slw_cluster *cluster, slw_job *job, slw_plan *plan, slw_pipeline *pipeline)
{
    const slw_layout *layout = cluster->layout;
    slw_pipeline_init(pipeline, job, 1, layout);
    job->choice.seconds = 0;
    job->choice.wire_bytes = 0;
    if (job->shape.collective == SLW_SENDRECV) {
        SLW_TRY(simulate(cluster, job, pipeline, job->shape.root, plan));
        SLW_TRY(simulate(cluster, job, pipeline, job->shape.target, plan));
    } else if (job->shape.collective == SLW_BROADCAST) {
        SLW_TRY(simulate(cluster, job, pipeline, job->shape.root, plan));
        SLW_TRY(simulate(cluster, job, pipeline, (job->shape.root + 1) % layout->ranks, plan));
    } else {
        int busiest =
            slw_job_outline(job, layout).is_lopsided ? 0 : slw_node_member(layout, layout->largest_node, 0);
        SLW_TRY(simulate(cluster, job, pipeline, busiest, plan));
        /* Also simulate a rank of the smallest node. It is the agent for more shards, and each of its NCCL
         * groups delays the other ranks' groups. */
        if (job->shape.memory == SLW_MEMORY_DEVICE && smallest_node(layout) != layout->largest_node)
            SLW_TRY(
                simulate(cluster, job, pipeline, slw_node_member(layout, smallest_node(layout), 0), plan));
    }

    if (pipeline->agreement == SLW_AGREE_BEFORE && job->shape.memory != SLW_MEMORY_DEVICE) {
        slw_job agreement = slw_pipeline_agreement_job();
        slw_pipeline before;
        slw_pipeline_init(&before, &agreement, 1, layout);
        SLW_TRY(simulate(cluster, &agreement, &before, 0, plan));
        job->choice.seconds += agreement.choice.seconds;
    }
    return SLW_OK;
}
