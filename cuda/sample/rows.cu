/* A thread block takes a row from its logits to its token, by the steps of src/sample. Its list of tokens is
 * in no fixed order, which no sum and no tie rule depends on. */
#include "cuda/sample/cuts.cuh"
#include "cuda/sample/logits.cuh"
#include "cuda/sample/settings.cuh"
#include "sample/noise.h"

/* tokens[i] has the probability weights[i] * scale. After the list is made, a thread touches only every
 * THREADS-th item, so those steps need no barrier. */
struct List {
    float *weights;
    int32_t *tokens;
    uint32_t count;
    float scale;
    bool ordered; /* Top-p ran, so the likelier token wins a tie. */
};

/* Replaces each weight by change(weight), and scales the list to a total of 1. */
template <typename Change> SLW_DEVICE void reweigh(List &list, Change change)
{
    slw_exact_sum own = {0, 0};
    for (uint32_t i = threadIdx.x; i < list.count; i += THREADS)
        slw_exact_sum_add(&own, list.weights[i] = change(list.weights[i]));
    list.scale = slw_exact_sum_inverse(block_reduce(
        own, [](slw_exact_sum a, slw_exact_sum b) { return slw_exact_sum{a.high + b.high, a.low + b.low}; }));
}

/* Lists the logits that top-k and min-p may keep. Gives the lowest that top-k does keep. */
SLW_DEVICE float shortlist(List &list, Row row, const slw_sampling &settings, Peak peak)
{
    __shared__ float peaks[THREADS];
    bool has_top_k = slw_has_top_k(&settings, row.count);
    float low = slw_min_p_goes_first(&settings) ? slw_min_p_bar(&settings, peak.logit) : -FLT_MAX;
    if (has_top_k) {
        /* If k threads reach a value, so do k logits, and the other threads need not read theirs again. */
        peaks[threadIdx.x] = peak.own;
        low = fmaxf(low, slw_lowest_tied(kth_largest(peaks, THREADS, settings.top_k), settings.temperature));
    }
    list.count = with_counters([&](uint32_t *counters) {
        if (peak.own >= low)
            for_own_logits(row, [&](uint32_t token, float logit) {
                if (logit >= low) {
                    uint32_t place = atomicAdd(&counters[0], 1);
                    list.weights[place] = logit;
                    list.tokens[place] = (int32_t)token;
                }
            });
    });
    return has_top_k
               ? slw_lowest_tied(kth_largest(list.weights, list.count, settings.top_k), settings.temperature)
               : low;
}

SLW_DEVICE void distribute(List &list, Row row, const slw_sampling &settings, Peak peak, float *spare,
                           size_t pitch)
{
    float bar = shortlist(list, row, settings, peak), temperature = settings.temperature;
    float top = peak.logit / temperature, least = slw_min_p_goes_first(&settings) ? settings.min_p : 0;
    reweigh(list, [=](float logit) {
        float weight = logit >= bar ? slw_exp(logit / temperature - top) : 0;
        return weight >= least ? weight : 0;
    });
    if (settings.top_p >= 1)
        return;

    float scale = list.scale;
    for (uint32_t i = threadIdx.x; i < list.count; i += THREADS)
        spare[i] = list.weights[i] * scale;
    float cut = slw_least_kept(&settings, scale, nucleus_cut(spare, pitch, list.count, settings.top_p));
    reweigh(list, [=](float weight) { return weight * scale >= cut ? weight * scale : 0; });
    list.ordered = true;
}

struct Runner {
    double rank;
    float weight;
    int32_t token;
};

/* For any one thread. */
SLW_DEVICE Runner leader(Runner a, Runner b)
{
    bool a_leads = a.rank != b.rank       ? a.rank > b.rank
                   : a.weight != b.weight ? a.weight > b.weight
                                          : a.token < b.token;
    return a_leads ? a : b;
}

SLW_DEVICE int32_t race(const List &list, const slw_sampling &settings, uint32_t vocab, uint32_t stream)
{
    bool is_philox = settings.draw == SLW_DRAW_PHILOX && stream == SLW_STREAM_DRAW;
    uint32_t prefix = slw_hash_prefix(settings.seed, settings.position);
    uint32_t span = is_philox ? slw_philox_span(&settings, vocab) : 0;
    Runner best = {0, 0, SLW_NO_TOKEN};
    float bar = 0;
    for (uint32_t i = threadIdx.x; i < list.count; i += THREADS) {
        float weight = list.weights[i];
        if (weight == 0)
            continue;
        uint32_t token = (uint32_t)list.tokens[i];
        uint32_t word = is_philox ? slw_philox_word(slw_philox_locate(&settings, vocab, span, token), token)
                                  : slw_hash_token(prefix, token | stream);
        if (weight > bar * slw_least_wait(word)) {
            double rank = weight * list.scale / (is_philox ? slw_philox_wait(word) : slw_gumbel_wait(word));
            best = leader(best, {rank, list.ordered ? weight : 0, (int32_t)token});
            bar = slw_race_bar(best.rank / list.scale);
        }
    }
    return block_reduce(best, [](Runner a, Runner b) { return leader(a, b); }).token;
}

SLW_DEVICE float probability(const List &list, int32_t token)
{
    uint64_t place = block_find(list.count, [&](uint64_t i) { return list.tokens[i] == token; });
    float p = place == NOWHERE ? 0 : list.weights[place] * list.scale;
    __syncthreads();
    return p;
}

/* Turns the list into what is left of it after the draft's `probs`, unless only rounding sets them apart. */
SLW_DEVICE slw_fault subtract_draft(List &list, const float *probs)
{
    uint64_t spoilt = NOWHERE;
    bool has_rest = false;
    for (uint32_t i = threadIdx.x; i < list.count; i += THREADS) {
        float p = list.weights[i] * list.scale, q = probs[list.tokens[i]];
        has_rest |= slw_residual(p, q) > 0;
        if (slw_spoils_residual(p, q))
            spoilt = min(spoilt, (uint64_t)list.tokens[i]);
    }
    if ((spoilt = block_min(spoilt)) != NOWHERE)
        return slw_fault_of(SLW_BAD_DRAFT_PROBS, spoilt, probs[spoilt]);

    has_rest = __syncthreads_or(has_rest);
    for (uint32_t i = threadIdx.x; i < list.count; i += THREADS)
        list.weights[i] = slw_residual(list.weights[i] * list.scale, has_rest ? probs[list.tokens[i]] : 0);
    list.scale = 1;
    list.ordered = false;
    return {};
}

struct Draft {
    int32_t token;
    const float *probs;
};

/* Leaves `draft` as it is if the row has none. */
SLW_DEVICE slw_fault find_draft(const slw_sample_call &call, uint32_t row, const slw_sampling &settings,
                                Draft &draft)
{
    __shared__ SharedSettings previous;
    uint32_t request = call.memory.requests[row], step = row - call.memory.starts[request];
    if (step && !copy_settings(call, row - 1, previous).kind && slw_shares_noise(&previous.get(), &settings))
        return slw_fault_of(SLW_SHARED_NOISE, settings.position, 0);
    if (step == (uint32_t)call.drafts.lengths[request])
        return {};
    size_t index = row - request;
    draft = {call.drafts.tokens[index], call.drafts.probs ? call.drafts.probs + index * call.vocab : nullptr};
    return slw_draft_fault(draft.token, draft.probs, call.vocab);
}

SLW_DEVICE slw_fault draw_row(const slw_sample_call &call, uint32_t index, int32_t &token)
{
    __shared__ SharedSettings shared;
    const slw_sampling &settings = shared.get();
    slw_fault fault = copy_settings(call, index, shared);
    if (fault.kind || (fault = check_settings(settings, call.vocab)).kind)
        return fault;

    /* The edits are done with the two spare arrays before top-p needs them. */
    size_t pitch = call.memory.pitch;
    float *scratch = call.memory.scratch + blockIdx.x * SLW_SCRATCH_ARRAYS * pitch,
          *spare = scratch + 2 * pitch;
    List list = {scratch, reinterpret_cast<int32_t *>(scratch + pitch), 1, 1, false};
    Row row = {static_cast<const uint8_t *>(call.logits.data), call.logits.dtype, call.vocab};
    row.data += index * call.logits.stride * row.logit_size();
    slw_drafted drafted = drafted_before(call, index);
    if (slw_has_edits(&settings, drafted))
        row = edit(row, settings, drafted, spare, reinterpret_cast<uint32_t *>(spare + pitch));

    Peak peak = find_peak(row);
    Draft draft = {};
    if ((fault = slw_peak_fault(&settings, peak.token, peak.logit)).kind ||
        (call.counts && (fault = find_draft(call, index, settings, draft)).kind))
        return fault;

    token = peak.token;
    if (!slw_is_greedy(&settings))
        distribute(list, row, settings, peak, spare, pitch);
    else if (!draft.probs)
        return fault;
    else if (threadIdx.x == 0)
        list.weights[0] = 1, list.tokens[0] = peak.token;

    if (draft.probs) {
        token = draft.token;
        uint32_t prefix = slw_hash_prefix(settings.seed, settings.position);
        if (slw_coin_accepts(prefix, probability(list, token), draft.probs[token]) ||
            (fault = subtract_draft(list, draft.probs)).kind)
            return fault;
    }
    token = race(list, settings, call.vocab, draft.probs ? SLW_STREAM_REDRAW : SLW_STREAM_DRAW);
    return fault;
}

static __global__ void __launch_bounds__(THREADS, 1) sample_rows(const slw_sample_call call)
{
    if (call.counts && call.memory.lengths_fault->kind)
        return;
    for (uint32_t row = blockIdx.x; row < call.logits.rows; row += gridDim.x) {
        int32_t token = SLW_NO_TOKEN;
        slw_fault fault = draw_row(call, row, token);
        if (threadIdx.x == 0) {
            call.memory.faults[row] = fault;
            call.tokens[row] = token;
        }
        __syncthreads();
    }
}

cudaError_t slw_launch_rows(const slw_sample_call *call, uint32_t blocks, cudaStream_t stream)
{
    return launch_blocks(sample_rows, call, blocks, stream);
}

cudaError_t slw_load_rows(void)
{
    return load_kernels(sample_rows);
}
