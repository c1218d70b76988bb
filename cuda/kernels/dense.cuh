/* Sums terms into a tensor, a cast or a block codec. A block of up to a tile takes one pass. */
#ifndef SLW_CUDA_KERNELS_DENSE_CUH
#define SLW_CUDA_KERNELS_DENSE_CUH

#include "cuda/kernels/sum.cuh"

SLW_DEVICE Place place_of(const Work &work)
{
    const slw_job &job = work.job;
    if (job.tiles_per_block > 1)
        return {work.tile / job.tiles_per_block,
                (uint64_t)(work.tile % job.tiles_per_block) * SLW_TILE + threadIdx.x * SLW_RUN};
    uint64_t thread = (uint64_t)work.tile * SLW_THREADS + threadIdx.x;
    return {thread >> job.lanes_shift, (threadIdx.x & ((1u << job.lanes_shift) - 1)) * SLW_RUN};
}

/* In the stages before the last, adds this tile to the measure of its block, and gives nothing. */
SLW_DEVICE float find_scale(const slw_job &job, slw_stage stage, const Values &values, uint64_t block,
                            uint64_t count)
{
    bool is_long = job.tiles_per_block > 1;
    uint32_t peak = is_long && stage != SLW_STAGE_PEAK ? job.measures[block].peak
                                                       : group_max(peak_of(values), job.lanes_shift);
    if (stage == SLW_STAGE_PEAK) {
        if (threadIdx.x == 0)
            atomicMax(&job.measures[block].peak, peak);
        return 0;
    }

    uint64_t magnitude = 0;
    if (job.output.form == SLW_FORM_SIGN)
        magnitude = is_long && stage != SLW_STAGE_MAGNITUDE
                        ? job.measures[block].magnitude
                        : group_sum(magnitude_of(values, peak), job.lanes_shift);
    if (stage == SLW_STAGE_MAGNITUDE) {
        if (threadIdx.x == 0)
            atomicAdd(&job.measures[block].magnitude, (unsigned long long)magnitude);
        return 0;
    }
    return scale_of(job.output.form, peak, magnitude, count);
}

SLW_DEVICE void combine_dense(const Work &work, slw_stage stage)
{
    const slw_job &job = work.job;
    Place place = place_of(work);
    uint64_t start = place.block * job.output.block, length = clip(start, job.output.block, job.count);
    Run run = run_at(start + place.offset, start + length);
    Values sums = sum_terms(work, run);
    if (job.output.form == SLW_FORM_SUMS)
        return store_floats(job.output.data, run, sums);

    Values values = quotients_of(job, sums);
    float scale = has_scales(job.output.form) ? find_scale(job, stage, values, place.block, length) : 1;
    if (stage != SLW_STAGE_DENSE)
        return;
    store_run(job.output, run, place, run.position + run.count == job.count, scale, job.residual, values);
    if (!job.residual)
        return;
    SLW_FOR_RUN (i)
        sums.at[i] = job.has_rounding_error ? error_of(job, sums.at[i], values.at[i]) : 0;
    store_residual(job, run, sums, 0);
}

#endif
