/* The third launch of log-probabilities, which come from the scores as in src/sample/logprobs.c. */
#include "cuda/sample/list.cuh"
#include "cuda/sample/settle.cuh"

constexpr uint32_t RESIDENT = 2;

/* Whether the row has a cut. If so, a probability of zero means that the token was dropped. If not, it only
 * underflowed, and its log-probability is finite. Per-thread, as is logprob(). */
SLW_DEVICE bool is_cut(const slw_sampling &settings, uint32_t vocab)
{
    return slw_has_top_k(&settings, vocab) || settings.top_p < 1 || settings.min_p > 0;
}

SLW_DEVICE float logprob(const Distribution &distribution, float logit)
{
    double norm = (double)distribution.first_scale * distribution.scale;
    return (float)fmin(0.0, (double)(logit / distribution.temperature) - distribution.top + slw_ln(norm));
}

static __global__ void __launch_bounds__(THREADS, RESIDENT) score_rows(const slw_sample_call call)
{
    const Findings &found = shared_copy(own_slot(call).findings);
    const Plan &plan = found.plan;
    int32_t token = call.asked ? call.asked[own_row(call)] : 0;
    slw_fault fault = fault_of(found);
    if (!fault.kind && (uint32_t)token >= call.vocab)
        fault = slw_fault_of(SLW_BAD_TOKEN, 0, token);
    bool has_list = !fault.kind && (plan.route == Route::listed || plan.route == Route::binned);
    if (has_list ? !complete_list(call, found) : blockIdx.x > 0)
        return;

    float result = NAN;
    if (!fault.kind && plan.route == Route::greedy) {
        result = token == found.tally.peak_token ? 0 : -INFINITY;
    } else if (!fault.kind) {
        float logit = logit_at(own_logits(call, plan.is_edited), (uint32_t)token);
        Distribution distribution = uncut_distribution(plan, found.tally.peak);
        if (has_list)
            distribution = distribute(open_list(call, found), found);
        else
            distribution.scale = scale_of(found.tally);
        bool is_dropped =
            is_cut(plan.settings, call.vocab) && distribution.weight(logit) * distribution.scale == 0;
        result = is_dropped ? -INFINITY : logprob(distribution, logit);
        if (threadIdx.x == 0)
            own_slot(call).distribution = distribution;
    }
    if (threadIdx.x == 0 && call.asked)
        call.logprobs[own_row(call)] = result;
    finish_row(call, fault);
}

/* A sort key that is larger for a higher logit and, among equal logits, for a lower token. Per-thread. */
SLW_DEVICE uint64_t order_word(const List &list, uint32_t i)
{
    return (uint64_t)slw_key(list.values[i] + 0.0f) << 32 | ~(uint32_t)list.tokens[i];
}

/* The k-th largest order_word(), by radix selection on its high 32 bits and then on its low 32. */
SLW_DEVICE uint64_t kth_word(const List &list, uint32_t k)
{
    uint32_t high = kth_key(list.count, k, [&](uint32_t i) { return (uint32_t)(order_word(list, i) >> 32); });
    return (uint64_t)high << 32 | kth_key(list.count, k, [&](uint32_t i) {
               uint64_t word = order_word(list, i);
               return word >> 32 == high ? (uint32_t)word : word >> 32 > high ? UINT32_MAX : 0;
           });
}

/* Writes the likeliest tokens that can be drawn, and counts them. A cut keeps the highest logits, so it is
 * enough to select by logit and then drop what was cut. */
SLW_DEVICE uint32_t write_likeliest(const slw_sample_call &call, const Findings &found, int32_t *tokens,
                                    float *logprobs)
{
    __shared__ uint64_t chosen[SLW_CUDA_MAX_TOP_LOGPROBS];
    const slw_sampling &settings = found.plan.settings;
    bool is_greedy = slw_is_greedy(&settings);
    Distribution distribution = own_slot(call).distribution;
    List list = open_list(call, found);
    uint32_t wanted = min(is_greedy ? 1 : call.top_count, list.count);
    uint64_t least = list.count <= FEW ? 0 : kth_word(list, wanted);
    uint32_t count = with_counters([&](uint32_t *counters) {
        for (uint32_t i = threadIdx.x; i < list.count; i += THREADS)
            if (order_word(list, i) >= least &&
                (is_greedy || !is_cut(settings, call.vocab) || distribution.weight(list.values[i]) > 0))
                chosen[atomicAdd(&counters[0], 1)] = order_word(list, i);
    });

    for (uint32_t i = threadIdx.x; i < count; i += THREADS) {
        uint32_t place = 0;
        for (uint32_t other = 0; other < count; other++)
            place += chosen[other] > chosen[i];
        if (place < wanted) {
            tokens[place] = (int32_t) ~(uint32_t)chosen[i];
            logprobs[place] =
                is_greedy ? 0 : logprob(distribution, slw_key_value((uint32_t)(chosen[i] >> 32)));
        }
    }
    return min(count, wanted);
}

static __global__ void __launch_bounds__(THREADS, RESIDENT) rank_rows(const slw_sample_call call)
{
    const Findings &found = shared_copy(own_slot(call).findings);
    bool is_good = !fault_of(found).kind;
    if (is_good ? !complete_list(call, found) : blockIdx.x > 0)
        return;
    size_t first = (size_t)own_row(call) * call.top_count;
    uint32_t count = is_good ? write_likeliest(call, found, call.tokens + first, call.logprobs + first) : 0;
    for (uint32_t i = count + threadIdx.x; i < call.top_count; i += THREADS) {
        call.tokens[first + i] = SLW_NO_TOKEN;
        call.logprobs[first + i] = -INFINITY;
    }
}

cudaError_t slw_launch_score(const slw_sample_call *call, cudaStream_t stream)
{
    return launch_blocks(score_rows, call, spread(call, RESIDENT), stream);
}

cudaError_t slw_launch_rank(const slw_sample_call *call, cudaStream_t stream)
{
    return launch_blocks(rank_rows, call, spread(call, RESIDENT), stream);
}

cudaError_t slw_load_logprobs(void)
{
    return load_kernels(score_rows, rank_rows);
}
