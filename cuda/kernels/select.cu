/* Exact top-k: finds each span's kept sums and indices, in index order, for pack.cu to encode.
 *
 * A long span is cut into a segment for each thread block. The first pass over the input decides the
 * threshold's first digit. The second sets aside the values that reach it, and all later stages read only
 * those. A stage learns what other blocks did from the stage before, so no block waits for another. */
#include "cuda/kernels/radix.cuh"

struct Segment {
    uint64_t span;
    uint32_t number;
    uint64_t start, length; /* Within the span. */
    uint64_t position;      /* Of its start, within the tensor. */
    slw_radix_level *levels;
};

SLW_DEVICE Segment segment_of(const Work &work)
{
    const slw_sparse &sparse = work.job.sparse;
    uint64_t span = work.tile / sparse.segment_count;
    uint32_t number = work.tile % sparse.segment_count;
    uint64_t start = number * sparse.segment_length;
    return {span,
            number,
            start,
            clip(start, sparse.segment_length, span_layout(sparse, span).count),
            span * sparse.full.count + start,
            work.job.levels + span * SLW_RADIX_LEVELS};
}

/* Every thread block works out the digit from the span's histogram, and the first stores it for the next
 * stage. */
SLW_DEVICE slw_threshold decide_digit(const slw_kernel_job &job, const Segment &segment, int level)
{
    slw_threshold from = level ? segment.levels[level - 1].threshold
                               : slw_threshold{span_layout(job.sparse, segment.span).kept, 0};
    slw_threshold threshold = narrow<SLW_THREADS>(from, segment.levels[level].bins, level);
    if (segment.number == 0 && threadIdx.x == 0)
        segment.levels[level].threshold = threshold;
    return threshold;
}

SLW_DEVICE void publish_bins(slw_radix_level &level)
{
    __syncthreads();
    for (unsigned bin = threadIdx.x; bin < SLW_BINS; bin += SLW_THREADS)
        if (block_bins()[bin])
            atomicAdd(&level.bins[bin], (unsigned long long)block_bins()[bin]);
}

/* Adds the sums whose bits are set in `chosen` to the segment's `count` candidates. @return the new count. */
SLW_DEVICE uint32_t set_aside(const slw_kernel_job &job, const Segment &segment, const Run &run,
                              const Values &sums, unsigned chosen, uint32_t count)
{
    uint32_t total;
    uint64_t at = segment.position + count + team_scan<SLW_THREADS>((uint32_t)__popc(chosen), total);
    float *to_sums = job.candidate_sums + at;
    uint32_t *to_offsets = job.candidate_offsets + at, offset = (uint32_t)(run.position - segment.position);
    SLW_FOR_RUN (i) {
        if (chosen >> i & 1)
            *to_sums++ = sums.at[i], *to_offsets++ = offset + i;
    }
    return count + total;
}

SLW_KERNEL(3) select_input_kernel(slw_launch launch)
{
    Work work = find_work(launch);
    const slw_kernel_job &job = work.job;
    Segment segment = segment_of(work);
    int level = launch.stage == SLW_STAGE_FILTER;
    uint32_t threshold = level ? decide_digit(job, segment, 0).key : 0, count = 0;
    clear_bins<SLW_THREADS>();

    for (uint64_t done = 0; done < segment.length; done += SLW_KERNEL_TILE) {
        Run run = run_at(segment.position + done + threadIdx.x * SLW_RUN, segment.position + segment.length);
        Values sums = sum_terms<false>(work, run, launch.stage), quotients = quotients_of(job, sums);
        unsigned chosen = 0;
        SLW_FOR_RUN (i) {
            uint32_t key = key_of(quotients.at[i]);
            if ((unsigned)i < run.count && key >= threshold) {
                chosen |= 1u << i;
                count_key<SLW_THREADS>(key, threshold, level);
            }
        }
        if (level == 0)
            continue;
        count = set_aside(job, segment, run, sums, chosen, count);
        if (job.residual)
            store_residual(job, run, sums, chosen);
    }

    publish_bins(segment.levels[level]);
    if (level && threadIdx.x == 0)
        job.segments[work.tile].candidates = count;
}

SLW_DEVICE void tally(const slw_kernel_job &job, const Candidates &candidates, uint32_t threshold,
                      slw_segment &result)
{
    uint64_t counts = 0;
    for (uint32_t i = threadIdx.x; i < candidates.count; i += SLW_THREADS) {
        uint32_t key = key_of(quotient_of(job, candidates.sums[i]));
        counts += (uint64_t)(key == threshold) << 32 | (key > threshold);
    }
    counts = group_sum(counts, BLOCK_SHIFT);
    if (threadIdx.x == 0)
        result.above = (uint32_t)counts, result.tied = (uint32_t)(counts >> 32);
}

/* On sm_120 this kernel needs more registers than four resident thread blocks allow. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 1200
#define CANDIDATES_RESIDENT 2
#else
#define CANDIDATES_RESIDENT 4
#endif

SLW_KERNEL(CANDIDATES_RESIDENT) select_candidates_kernel(slw_launch launch)
{
    Work work = find_work(launch);
    const slw_kernel_job &job = work.job;
    Segment segment = segment_of(work);
    Candidates candidates = {job.candidate_sums + segment.position, job.candidate_offsets + segment.position,
                             job.segments[work.tile].candidates, segment.span, segment.start};

    if (launch.stage == SLW_STAGE_REFINE) {
        uint32_t threshold = decide_digit(job, segment, 1).key;
        clear_bins<SLW_THREADS>();
        count_candidates<SLW_THREADS>(job, candidates, threshold, 2);
        publish_bins(segment.levels[2]);
    } else if (launch.stage == SLW_STAGE_TALLY) {
        tally(job, candidates, decide_digit(job, segment, 2).key, job.segments[work.tile]);
    } else {
        const slw_segment *earlier = job.segments + (work.tile - segment.number);
        uint64_t above = 0, tied = 0;
        for (uint32_t i = threadIdx.x; i < segment.number; i += SLW_THREADS)
            above += earlier[i].above, tied += earlier[i].tied;
        above = group_sum(above, BLOCK_SHIFT);
        tied = group_sum(tied, BLOCK_SHIFT);
        keep_candidates<SLW_THREADS>(job, candidates, segment.levels[2].threshold, above, tied);
    }
}

/* One team does the whole of a short span, whose sums the dense stage has stored. */
template <int TEAM> SLW_KERNEL(4) select_short_kernel(slw_launch launch)
{
    Work work = find_work(launch);
    const slw_kernel_job &job = work.job;
    uint64_t span = (uint64_t)work.tile * (SLW_THREADS / TEAM) + threadIdx.x / TEAM;
    if (span >= job.sparse.span_count)
        return;
    const slw_span &layout = span_layout(job.sparse, span);
    Candidates candidates = {job.candidate_sums + span * job.sparse.full.count, nullptr,
                             (uint32_t)layout.count, span, 0};

    slw_threshold threshold = {layout.kept, 0};
#pragma unroll 1
    for (int level = 0; open_bits<TEAM>(level) > 0; level++) {
        clear_bins<TEAM>();
        count_candidates<TEAM>(job, candidates, threshold.key, level);
        team_sync<TEAM>();
        threshold = narrow<TEAM>(threshold, team_bins<TEAM>(), level);
    }
    keep_candidates<TEAM>(job, candidates, threshold, 0, 0);
}

cudaError_t slw_cuda_launch_select(slw_launch launch, uint32_t blocks, cudaStream_t stream)
{
    switch (launch.stage) {
    case SLW_STAGE_SELECT_IN_WARP:
        return launch_kernel(select_short_kernel<SLW_WARP>, blocks, stream, launch);
    case SLW_STAGE_SELECT_IN_BLOCK:
        return launch_kernel(select_short_kernel<SLW_THREADS>, blocks, stream, launch);
    case SLW_STAGE_HISTOGRAM:
    case SLW_STAGE_FILTER:
        return launch_kernel(select_input_kernel, blocks, stream, launch);
    default:
        return launch_kernel(select_candidates_kernel, blocks, stream, launch);
    }
}

cudaError_t slw_cuda_load_select(void)
{
    return load_kernels(select_short_kernel<SLW_WARP>, select_short_kernel<SLW_THREADS>, select_input_kernel,
                        select_candidates_kernel);
}
