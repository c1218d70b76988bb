/* Sums terms into a tensor, a cast or a block codec. A block of up to a tile takes one pass. */
#ifndef SLW_CUDA_KERNELS_DENSE_CUH
#define SLW_CUDA_KERNELS_DENSE_CUH

#include "cuda/kernels/sum.cuh"

SLW_DEVICE Place place_of(const Work &work)
{
    const slw_kernel_job &job = work.job;
    if (job.tiles_per_block > 1)
        return {work.tile / job.tiles_per_block,
                (uint64_t)(work.tile % job.tiles_per_block) * SLW_KERNEL_TILE + threadIdx.x * SLW_RUN};
    uint64_t thread = (uint64_t)work.tile * SLW_THREADS + threadIdx.x;
    return {thread >> job.lanes_shift, (threadIdx.x & ((1u << job.lanes_shift) - 1)) * SLW_RUN};
}

/* Gives the block's scale. In SLW_STAGE_PEAK and SLW_STAGE_MAGNITUDE it instead accumulates this tile into
 * `job.measures`, and gives 0. */
SLW_DEVICE float find_scale(const slw_kernel_job &job, slw_stage stage, const Values &values, uint64_t block,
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
    if (needs_units(job.output.form))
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

/* What a thread encodes: its run, and the place and length of that run's block. */
struct Share {
    Place place;
    uint64_t length;
    Run run;
};

SLW_DEVICE Share share_of(const Work &work)
{
    const slw_dense_view &output = work.job.output;
    Place place;
    uint64_t start, length;
    if (rotated_bits(output.form)) {
        uint64_t thread = (uint64_t)work.tile * SLW_THREADS + threadIdx.x, in_row = blocks_in_row(output);
        place = {thread / ROTATED_LANES, thread % ROTATED_LANES * SLW_RUN};
        uint64_t row = in_row == 1 ? place.block : place.block / in_row;
        start = row * output.block + (place.block - row * in_row) * SLW_ROT_BLOCK;
        length = clip(start, SLW_ROT_BLOCK, smaller((row + 1) * output.block, work.job.count));
    } else {
        place = place_of(work);
        start = place.block * output.block;
        length = clip(start, output.block, work.job.count);
    }
    return {place, length, run_at(start + place.offset, start + length)};
}

SLW_DEVICE void combine_dense(const Work &work, slw_stage stage)
{
    const slw_kernel_job &job = work.job;
    auto [place, length, run] = share_of(work);
    Values sums = sum_terms<true>(work, run, stage);
    if (job.output.form == SLW_FORM_SUMS)
        return store_floats(job.output.data, run, sums);

    Values values = quotients_of(job, sums);
    float scale = is_scaled(job.output.form) ? find_scale(job, stage, values, place.block, length) : 1;
    if (stage != SLW_STAGE_DENSE)
        return;
    if (unsigned bits = rotated_bits(job.output.form))
        store_rotated(job.output, bits, place.block, length > 0, job.residual, values);
    else
        store_run(job.output, run, place, run.position + run.count == job.count, scale, job.residual, values);
    if (!job.residual)
        return;
    SLW_FOR_RUN (i)
        sums.at[i] = job.has_rounding_error ? error_of(job, sums.at[i], values.at[i]) : 0;
    store_residual(job, run, sums, 0);
}

#endif
