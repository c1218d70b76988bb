/* Turns a top-k payload into decoded values and a table of their positions. A warp takes one segment of one
 * span's index bits. Damaged bits give wrong values, but no access outside the buffers. */
#include "cuda/kernels/decode.cuh"

struct Segment {
    const slw_span &layout;
    uint8_t *payload; /* The span's. */
    uint64_t span;
    uint32_t number;
    uint64_t first_word, words;
};

SLW_DEVICE uint32_t high_word(const Segment &segment, uint64_t i)
{
    if (i >= segment.words)
        return 0;
    return load_scalar<uint32_t>(segment.payload + segment.layout.high_at + 4 * (segment.first_word + i));
}

SLW_DEVICE uint64_t low_part(const Segment &segment, uint64_t rank)
{
    unsigned bits = segment.layout.low_bits, skipped = (unsigned)(rank * bits % 8);
    const uint8_t *from = segment.payload + segment.layout.low_at + rank * bits / 8;
    uint64_t field = 0;
#pragma unroll 1
    for (unsigned i = 0; 8 * i < skipped + bits; i++)
        field |= (uint64_t)from[i] << 8 * i;
    return field >> skipped & (((uint64_t)1 << bits) - 1);
}

SLW_DEVICE void publish(slw_presence *entry, const slw_presence &found)
{
    if (found.mask) {
        atomicOr(&entry->mask, found.mask);
        atomicMax(&entry->end, found.end);
    }
}

/* Records the indices of the bits of `word`, whose first set bit is the span's kept value number `rank`. */
SLW_DEVICE void record_word(const slw_kernel_job &job, const Segment &segment, uint64_t first_bit,
                            uint32_t word, uint64_t rank)
{
    const slw_span &layout = segment.layout;
    slw_presence *entries = (slw_presence *)job.output.data, found = {};
    uint64_t entry = 0;
    for (; word && rank < layout.kept; word &= word - 1, rank++) {
        uint64_t index = first_bit + __ffs(word) - 1;
        if (!layout.is_bitmap)
            index = (index - rank) << layout.low_bits | low_part(segment, rank);
        if (index >= layout.count)
            continue;
        uint64_t position = segment.span * job.sparse.full.count + index;
        if (position / 64 != entry) {
            publish(entries + entry, found);
            entry = position / 64, found.mask = 0;
        }
        found.mask |= 1ull << position % 64;
        found.end = segment.span * job.sparse.full.kept + rank + 1;
    }
    publish(entries + entry, found);
}

SLW_DEVICE void record_indices(const slw_kernel_job &job, const Segment &segment)
{
    uint64_t rank = 0;
    for (uint32_t earlier = lane(); earlier < segment.number; earlier += SLW_WARP)
        rank += job.ones[segment.span * job.sparse.segment_count + earlier];
    rank = group_sum(rank, WARP_SHIFT);
    for (uint64_t done = 0; done < segment.words; done += SLW_WARP) {
        uint32_t word = high_word(segment, done + lane()), total;
        uint32_t before = team_scan<SLW_WARP>((uint32_t)__popc(word), total);
        record_word(job, segment, 32 * (segment.first_word + done + lane()), word, rank + before);
        rank += total;
    }
}

SLW_DEVICE void decode_values(const slw_kernel_job &job, const Segment &segment)
{
    const slw_sparse &sparse = job.sparse;
    slw_dense_view kept = kept_array(sparse, segment.span);
    float *to = (float *)job.output.scales + segment.span * sparse.full.kept;
#pragma unroll 1
    for (uint64_t i = segment.number * SLW_WARP + lane(); i < segment.layout.kept;
         i += sparse.segment_count * SLW_WARP)
        to[i] = load_value(kept, i);
}

SLW_KERNEL(3) expand_kernel(slw_launch launch)
{
    Work work = find_work(launch);
    const slw_kernel_job &job = work.job;
    const slw_sparse &sparse = job.sparse;
    uint64_t warp = (uint64_t)work.tile * SLW_WARPS + threadIdx.x / SLW_WARP,
             span = warp / sparse.segment_count;
    if (span >= sparse.span_count)
        return;
    const slw_span &layout = span_layout(sparse, span);
    uint32_t number = (uint32_t)(warp - span * sparse.segment_count);
    uint64_t first_word = number * sparse.segment_length;
    Segment segment = {
        layout,     sparse.payload + span * sparse.full.size,
        span,       number,
        first_word, clip(first_word, sparse.segment_length, (layout.size - layout.high_at) / 4)};

    if (launch.stage == SLW_STAGE_EXPAND) {
        record_indices(job, segment);
        decode_values(job, segment);
        return;
    }
    uint64_t ones = 0;
    for (uint64_t i = lane(); i < segment.words; i += SLW_WARP)
        ones += __popc(high_word(segment, i));
    ones = group_sum(ones, WARP_SHIFT);
    if (lane() == 0)
        job.ones[warp] = ones;
}

cudaError_t slw_cuda_launch_expand(slw_launch launch, uint32_t blocks, cudaStream_t stream)
{
    return launch_kernel(expand_kernel, blocks, stream, launch);
}

cudaError_t slw_cuda_load_expand(void)
{
    return load_kernels(expand_kernel);
}
