/* The first launch. A block loads a tile of groups, edits it, and writes each group's peak. */
#include "cuda/sample/plan.cuh"

const size_t slw_sample_slot_size = sizeof(slw_sample_slot);

constexpr uint32_t MOST_IN_TILE = TEAMS * SLW_GROUP;

/* The tokens that a block edits. */
struct Tile {
    uint32_t first_token, count;
    uint32_t *words; /* In shared memory: one for each token. */
};

/* The index in the tile of item `i` of this thread's run. Per-thread. */
SLW_DEVICE uint32_t tile_index(uint32_t i)
{
    return run_index(threadIdx.x / TEAM, i);
}

SLW_DEVICE void add_biases(const slw_sampling &settings, Tile tile, float (&run)[RUN])
{
#pragma unroll
    for (uint32_t i = 0; i < RUN; i++)
        tile.words[tile_index(i)] = __float_as_uint(run[i]);
    __syncthreads();
    /* One thread adds all the biases of a token, since their order decides the rounding. */
    for (size_t i = 0; i < settings.bias_count; i++) {
        uint32_t index = (uint32_t)settings.bias_tokens[i] - tile.first_token;
        if (index < tile.count && index % THREADS == threadIdx.x)
            tile.words[index] = __float_as_uint(__uint_as_float(tile.words[index]) + settings.bias_values[i]);
    }
    __syncthreads();
#pragma unroll
    for (uint32_t i = 0; i < RUN; i++)
        run[i] = __uint_as_float(tile.words[tile_index(i)]);
}

SLW_DEVICE void penalise(const slw_sampling &settings, slw_drafted drafted, uint32_t vocab, Tile tile,
                         float (&run)[RUN])
{
#pragma unroll
    for (uint32_t i = 0; i < RUN; i++)
        tile.words[tile_index(i)] = 0;
    __syncthreads();
    size_t count = slw_penalised_count(&settings, drafted);
    for (size_t i = threadIdx.x; i < count; i += THREADS) {
        uint32_t index = (uint32_t)slw_penalised_token(&settings, drafted, i, vocab) - tile.first_token;
        if (index < tile.count)
            atomicAdd(&tile.words[index], 1);
    }
    __syncthreads();
#pragma unroll
    for (uint32_t i = 0; i < RUN; i++)
        if (uint32_t times = tile.words[tile_index(i)])
            run[i] = slw_penalise(&settings, run[i], times);
}

SLW_DEVICE void edit(const slw_sampling &settings, slw_drafted drafted, uint32_t vocab, Tile tile,
                     float (&run)[RUN])
{
    if (settings.bias_count)
        add_biases(settings, tile, run);
    if (slw_penalised_count(&settings, drafted))
        penalise(settings, drafted, vocab, tile, run);
    if (settings.allowed) {
#pragma unroll
        for (uint32_t i = 0; i < RUN; i++)
            if (tile_index(i) < tile.count &&
                !slw_is_allowed(settings.allowed, tile.first_token + tile_index(i)))
                run[i] = -INFINITY;
    }
}

/* Per-thread. */
SLW_DEVICE void store_run(float *row, uint32_t group, const float (&run)[RUN])
{
#pragma unroll
    for (uint32_t i = 0; i < RUN; i += VECTOR)
        *reinterpret_cast<float4 *>(row + run_index(group, i)) =
            float4{run[i], run[i + 1], run[i + 2], run[i + 3]};
}

/* A cheap, conservative test on the unvalidated settings. It lets most blocks skip read_settings(), which
 * takes more instructions than their tile does. Per-thread. */
SLW_DEVICE bool may_have_edits(const slw_sample_call &call)
{
    if (!call.settings)
        return false;
    if (call.settings->struct_size != sizeof(slw_sampling))
        return true;
    /* Without short circuits, so that the loads overlap. */
    const slw_sampling &settings = call.settings[own_row(call)];
    return (settings.bias_count != 0) | (settings.allowed != nullptr) | (settings.history_count != 0) |
           (call.drafts.extend_history != 0);
}

static __global__ void __launch_bounds__(THREADS, 4) find_peaks(const slw_sample_call call)
{
    __shared__ SharedSettings shared;
    __shared__ uint32_t words[MOST_IN_TILE];
    uint32_t start = blockIdx.x * call.tile_groups * SLW_GROUP,
             group = start / SLW_GROUP + threadIdx.x / TEAM;
    Row row = own_logits(call, false);
    row.count = min(start + call.tile_groups * SLW_GROUP, call.width);

    /* Issue the loads first, so that reading the settings hides their latency. */
    PackedRun packed = load_run(row, group);
    bool has_settings = blockIdx.x == 0 || may_have_edits(call), is_edited = false;
    slw_fault fault = has_settings ? read_settings(call, own_row(call), shared) : slw_fault{};
    float run[RUN];
    unpack_run(row, group, packed, run);
    if (has_settings && !fault.kind && !has_bad_lengths(call)) {
        slw_drafted drafted = drafted_before(call, own_row(call));
        is_edited = slw_has_edits(&shared.get(), drafted);
        if (is_edited)
            edit(shared.get(), drafted, call.vocab, {call.first_token + start, row.count - start, words},
                 run);
        if (is_edited && group * SLW_GROUP < row.count)
            store_run(own_scratch(call, EDITED), group, run);
    }

    float peak = run_peak(run);
#pragma unroll
    for (uint32_t step = 1; step < TEAM; step *= 2)
        peak = fmaxf(peak, __shfl_xor_sync(ALL_LANES, peak, step));
    if (group * SLW_GROUP < row.count && threadIdx.x % TEAM == 0)
        own_peaks(call)[group] = peak;
    if (blockIdx.x == 0)
        write_plan(call, shared, fault, is_edited);
}

/* A tile has TEAMS groups, or fewer if that is needed to occupy every multiprocessor. An empty shard still
 * gets one block, which writes its plan. */
cudaError_t slw_launch_peaks(const slw_sample_call *call, cudaStream_t stream)
{
    uint32_t groups = std::max(group_count(call->width), 1u), parts = spread(call, 1).x;
    slw_sample_call tiled = *call;
    tiled.tile_groups = std::min((groups + parts - 1) / parts, TEAMS);
    return launch_blocks(find_peaks, &tiled,
                         {(groups + tiled.tile_groups - 1) / tiled.tile_groups, call->wave_rows}, stream);
}

cudaError_t slw_load_peaks(void)
{
    return load_kernels(find_peaks);
}
