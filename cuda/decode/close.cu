/* The last kernels of a call, each one thread block. Every rank reads the same envelopes, so all reach the
 * same verdict without involving their hosts. */
#include "cuda/decode/step.cuh"

constexpr uint32_t NO_RANK = UINT32_MAX;

/* Only one thread may call it. */
static __device__ __forceinline__ void seal(const slw_gpu_step &step)
{
    slw_envelope &envelope = *envelope_of(step.results, step.rank);
    envelope = {step.results_digest, step.status, step.claims, {}};
    if (step.report) {
        envelope.report = *step.report;
        *step.report = {};
    }
}

static __global__ void __launch_bounds__(STEP_THREADS) seal_step(const slw_gpu_step step)
{
    if (threadIdx.x == 0)
        seal(step);
}

/* The lowest rank that refused the call, that differs from rank 0, and that claims the results. NO_RANK if
 * there is none. */
struct Findings {
    uint32_t refuses, differs, claims;
};

static __device__ __forceinline__ void read_envelopes(const slw_messages &messages, uint32_t ranks,
                                                      Findings &first)
{
    for (uint32_t rank = threadIdx.x; messages.travels && rank < ranks; rank += STEP_THREADS) {
        const slw_envelope &envelope = *envelope_of(messages, rank);
        if (envelope.status != SLW_OK)
            atomicMin(&first.refuses, rank);
        if (envelope.digest != envelope_of(messages, 0)->digest)
            atomicMin(&first.differs, rank);
        if (envelope.claims)
            atomicMin(&first.claims, rank);
    }
}

static __device__ __forceinline__ void compare_rows(const slw_gpu_step &step, Findings &first)
{
    for (uint32_t rank = 1; step.shards.travels && rank < step.ranks; rank++)
        for (size_t row = threadIdx.x; row < step.batch.logits.rows; row += STEP_THREADS)
            if (words_of(step.shards, rank)[row] != words_of(step.shards, 0)[row])
                atomicMin(&first.differs, rank);
}

static __device__ __forceinline__ slw_verdict judge(const slw_gpu_step &step, Findings first,
                                                    uint32_t decider)
{
    if (first.refuses != NO_RANK) {
        const slw_envelope *envelope = step.results.travels ? envelope_of(step.results, first.refuses)
                                                            : envelope_of(step.shards, first.refuses);
        return {SLW_RANK_REFUSED, (int32_t)first.refuses, envelope->status, {}};
    }
    if (step.status != SLW_OK)
        return {SLW_RANK_REFUSED, (int32_t)step.rank, step.status, {}};
    if (first.differs != NO_RANK)
        return {SLW_RANKS_DIFFER, (int32_t)first.differs, SLW_ERR_MISMATCH, {}};
    const slw_sample_report &report = envelope_of(step.results, decider)->report;
    return {report.fault.kind ? SLW_BAD_ROWS : SLW_ALL_WELL, (int32_t)first.claims, SLW_OK, report};
}

static __device__ __forceinline__ void write_output(const slw_worker_output &output, const uint32_t *results)
{
    for (size_t i = threadIdx.x; output.data && i < output.count; i += STEP_THREADS)
        static_cast<uint32_t *>(output.data)[i] = results ? results[i] : output.blank;
}

static __global__ void __launch_bounds__(STEP_THREADS) close_step(const slw_gpu_step step)
{
    __shared__ Findings first;
    if (threadIdx.x == 0) {
        first = {NO_RANK, NO_RANK, NO_RANK};
        if (!step.results.travels)
            seal(step);
    }
    __syncthreads();
    read_envelopes(step.shards, step.ranks, first);
    read_envelopes(step.results, step.ranks, first);
    compare_rows(step, first);
    __syncthreads();

    uint32_t decider = first.claims == NO_RANK ? step.rank : first.claims;
    slw_verdict verdict = judge(step, first, decider);
    /* A bad row fails the call, but the results of the other rows are still valid. */
    bool stands = verdict.kind == SLW_ALL_WELL || verdict.kind == SLW_BAD_ROWS;
    const uint32_t *results = words_of(step.results, decider);
    write_output(step.batch.outputs[0], stands ? results : nullptr);
    write_output(step.batch.outputs[1], stands ? results + step.batch.outputs[0].count : nullptr);
    if (threadIdx.x != 0)
        return;
    *step.draw_count += step.draws;
    if (verdict.kind != SLW_ALL_WELL && step.verdict->kind == SLW_ALL_WELL)
        *step.verdict = verdict;
}

cudaError_t slw_launch_seal(const slw_gpu_step *step, cudaStream_t stream)
{
    return launch_grid(seal_step, step, dim3(1), stream);
}

cudaError_t slw_launch_close(const slw_gpu_step *step, cudaStream_t stream)
{
    return launch_grid(close_step, step, dim3(1), stream);
}

cudaError_t slw_load_close(void)
{
    return load_kernels(seal_step, close_step);
}
