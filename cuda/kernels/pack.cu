/* Writes top-k payloads from the kept sums and indices. Each word of the indices is gathered by one thread,
 * so the payload needs neither clearing nor atomics. */
#include "cuda/kernels/sum.cuh"

constexpr unsigned KEPT_SHIFT = 4;
static_assert(1 << KEPT_SHIFT == SLW_KEPT_LANES);

SLW_DEVICE uint32_t low_word(const slw_span &layout, const uint64_t *indices, uint64_t word)
{
    uint64_t bits = layout.low_bits, start = 32 * word;
    uint32_t result = 0;
#pragma unroll 1
    for (uint64_t rank = start / bits; rank < layout.kept && rank * bits < start + 32; rank++) {
        uint64_t field = indices[rank] & (((uint64_t)1 << bits) - 1), at = rank * bits;
        result |= (uint32_t)(at < start ? field >> (start - at) : field << (at - start));
    }
    return result;
}

SLW_DEVICE uint64_t high_bit(const slw_span &layout, const uint64_t *indices, uint64_t rank)
{
    return layout.is_bitmap ? indices[rank] : (indices[rank] >> layout.low_bits) + rank;
}

SLW_DEVICE uint32_t high_word(const slw_span &layout, const uint64_t *indices, uint64_t word)
{
    uint64_t start = 32 * word, rank = 0;
    for (uint64_t end = layout.kept; rank < end;) {
        uint64_t middle = (rank + end) / 2;
        if (high_bit(layout, indices, middle) < start)
            rank = middle + 1;
        else
            end = middle;
    }
    uint32_t result = 0;
    for (uint64_t bit; rank < layout.kept && (bit = high_bit(layout, indices, rank) - start) < 32; rank++)
        result |= 1u << bit;
    return result;
}

/* `team` threads pack the span, and this one is number `member`. */
SLW_DEVICE void pack_indices(const slw_kernel_job &job, uint64_t span, uint64_t member, uint64_t team)
{
    const slw_span &layout = span_layout(job.sparse, span);
    const uint64_t *indices = job.kept_indices + span * job.sparse.full.kept;
    uint8_t *payload = job.sparse.payload + span * job.sparse.full.size;
#pragma unroll 1
    for (uint64_t at = layout.low_at + 4 * member; at < layout.size; at += 4 * team)
        store_scalar(payload + at, at < layout.high_at
                                       ? low_word(layout, indices, (at - layout.low_at) / 4)
                                       : high_word(layout, indices, (at - layout.high_at) / 4));
}

SLW_DEVICE void settle_kept(const slw_kernel_job &job, uint64_t span, const Run &run, const Values &sums,
                            const Values &decoded)
{
    uint32_t *slot = (uint32_t *)own_slot();
    SLW_FOR_RUN (i) {
        float error = error_of(job, sums.at[i], decoded.at[i]);
        slot[i] = __float_as_uint(slw_is_finite(sums.at[i]) && !slw_is_finite(error) ? 0 : error);
    }
    const uint64_t *indices = job.kept_indices + span * job.sparse.full.kept + run.position;
#pragma unroll 1
    for (unsigned i = 0; i < run.count; i++)
        settle_residual(job, span * job.sparse.full.count + indices[i], __uint_as_float(slot[i]));
}

SLW_KERNEL(2) pack_kernel(slw_launch launch)
{
    Work work = find_work(launch);
    const slw_kernel_job &job = work.job;
    const slw_sparse &sparse = job.sparse;
    uint64_t team = (sparse.full.kept + SLW_KEPT_BLOCK - 1) / SLW_KEPT_BLOCK * SLW_KEPT_LANES;
    uint64_t thread = (uint64_t)work.tile * SLW_THREADS + threadIdx.x, span = thread / team,
             member = thread % team;
    /* Threads beyond the last span stay for the shuffles. */
    uint64_t kept = span < sparse.span_count ? span_layout(sparse, span).kept : 0;

    Place place = {member / SLW_KEPT_LANES, member % SLW_KEPT_LANES * SLW_RUN};
    Run run = {member * SLW_RUN, (unsigned)clip(member * SLW_RUN, SLW_RUN, kept), false};
    Values sums = load_floats(job.kept_sums + span * sparse.full.kept, run), values = quotients_of(job, sums);
    float scale = 1;
    if (is_scaled(sparse.form)) {
        uint32_t peak = group_max(peak_of(values), KEPT_SHIFT);
        uint64_t magnitude = needs_units(sparse.form) ? group_sum(magnitude_of(values, peak), KEPT_SHIFT) : 0;
        scale =
            scale_of(sparse.form, peak, magnitude, clip(place.block * SLW_KEPT_BLOCK, SLW_KEPT_BLOCK, kept));
    }
    if (kept == 0)
        return;

    store_run(kept_array(sparse, span), run, place, run.position + run.count == kept, scale, job.residual,
              values);
    if (job.residual)
        settle_kept(job, span, run, sums, values);
    pack_indices(job, span, member, team);
}

cudaError_t slw_cuda_launch_pack(slw_launch launch, uint32_t blocks, cudaStream_t stream)
{
    return launch_kernel(pack_kernel, blocks, stream, launch);
}

cudaError_t slw_cuda_load_pack(void)
{
    return load_kernels(pack_kernel);
}
