/* Loads of logits. Every function here is per-thread (see block.cuh). */
#ifndef SLW_CUDA_SAMPLE_LOGITS_CUH
#define SLW_CUDA_SAMPLE_LOGITS_CUH

#include <cuda_fp16.h>

#include "cuda/sample/block.cuh"

struct Row {
    const uint8_t *data;
    slw_dtype dtype;
    uint32_t count;

    __device__ uint32_t logit_size() const
    {
        return dtype == SLW_FLOAT32 ? sizeof(float) : sizeof(uint16_t);
    }

    __device__ bool is_aligned(uint32_t logits) const
    {
        return ((uintptr_t)data & (logits * logit_size() - 1)) == 0;
    }

    /* __ldca() forces a global load. The compiler cannot infer the address space of an edited row. */
    template <typename T> __device__ T load(uint32_t offset) const
    {
        return __ldca(reinterpret_cast<const T *>(data + offset));
    }
};

static __host__ __device__ inline uint32_t group_count(uint32_t logits)
{
    return (logits + SLW_GROUP - 1) / SLW_GROUP;
}

/* A team of 8 neighbouring lanes loads one group. Each lane's 16 logits are its run: four vectors of four,
 * interleaved with the other lanes' vectors. So every load is coalesced, and the group's peak takes only
 * three shuffles. */
constexpr uint32_t TEAM = 8, TEAMS = THREADS / TEAM, RUN = SLW_GROUP / TEAM, VECTOR = 4;

/* The index in the row of item `i` of this thread's run. */
SLW_DEVICE uint32_t run_index(uint32_t group, uint32_t i)
{
    return group * SLW_GROUP + (i / VECTOR * TEAM + threadIdx.x % TEAM) * VECTOR + i % VECTOR;
}

SLW_DEVICE float widen(uint32_t bits, slw_dtype dtype)
{
    return dtype == SLW_FLOAT32   ? __uint_as_float(bits)
           : dtype == SLW_FLOAT16 ? __half2float(__ushort_as_half((uint16_t)bits))
                                  : __uint_as_float(bits << 16);
}

SLW_DEVICE uint32_t bits_by_bytes(Row row, uint32_t index)
{
    uint32_t bits = 0;
#pragma unroll 1
    for (uint32_t byte = 0; byte < row.logit_size(); byte++)
        bits |= (uint32_t)row.load<uint8_t>(index * row.logit_size() + byte) << 8 * byte;
    return bits;
}

SLW_DEVICE float logit_at(Row row, uint32_t index)
{
    return widen(!row.is_aligned(1)         ? bits_by_bytes(row, index)
                 : row.dtype == SLW_FLOAT32 ? row.load<uint32_t>(index * 4)
                                            : row.load<uint16_t>(index * 2),
                 row.dtype);
}

/* A run's raw bits, with one or two logits in a word. Loading and unpacking are separate steps so that other
 * work can hide the load's latency. */
struct PackedRun {
    uint32_t words[RUN];
};

/* Scalar loads, for unaligned rows and for a row's last, partial group. */
template <typename Load> SLW_DEVICE void load_singly(Row row, uint32_t group, PackedRun &run, Load load)
{
#pragma unroll
    for (uint32_t i = 0; i < RUN; i++)
        run.words[i] = load(min(run_index(group, i), row.count - 1));
    if (row.dtype != SLW_FLOAT32) {
#pragma unroll
        for (uint32_t i = 0; i < RUN / 2; i++)
            run.words[i] = run.words[2 * i] | run.words[2 * i + 1] << 16;
    }
}

/* The group may lie partly or wholly past the row's end. */
SLW_DEVICE PackedRun load_run(Row row, uint32_t group)
{
    PackedRun run = {};
    bool has_vectors = (group + 1) * SLW_GROUP <= row.count && row.is_aligned(VECTOR);
    if (has_vectors && row.dtype == SLW_FLOAT32) {
#pragma unroll
        for (uint32_t i = 0; i < RUN; i += VECTOR) {
            uint4 vector = row.load<uint4>(run_index(group, i) * 4);
            run.words[i] = vector.x, run.words[i + 1] = vector.y;
            run.words[i + 2] = vector.z, run.words[i + 3] = vector.w;
        }
    } else if (has_vectors) {
#pragma unroll
        for (uint32_t i = 0; i < RUN; i += VECTOR) {
            uint2 vector = row.load<uint2>(run_index(group, i) * 2);
            run.words[i / 2] = vector.x, run.words[i / 2 + 1] = vector.y;
        }
    } else if (group * SLW_GROUP >= row.count) {
        return run;
    } else if (!row.is_aligned(1)) {
        load_singly(row, group, run, [=](uint32_t index) { return bits_by_bytes(row, index); });
    } else if (row.dtype == SLW_FLOAT32) {
        load_singly(row, group, run, [=](uint32_t index) { return row.load<uint32_t>(index * 4); });
    } else {
        load_singly(row, group, run, [=](uint32_t index) { return row.load<uint16_t>(index * 2); });
    }
    return run;
}

template <slw_dtype DTYPE> SLW_DEVICE void widen_run(const PackedRun &packed, float (&run)[RUN])
{
#pragma unroll
    for (uint32_t i = 0; i < RUN; i++)
        run[i] = widen(DTYPE == SLW_FLOAT32 ? packed.words[i] : packed.words[i / 2] >> 16 * (i % 2), DTYPE);
}

/* Positions past the row's end become -Inf. */
SLW_DEVICE void unpack_run(Row row, uint32_t group, const PackedRun &packed, float (&run)[RUN])
{
    if (row.dtype == SLW_FLOAT32)
        widen_run<SLW_FLOAT32>(packed, run);
    else if (row.dtype == SLW_FLOAT16)
        widen_run<SLW_FLOAT16>(packed, run);
    else
        widen_run<SLW_BFLOAT16>(packed, run);
    if ((group + 1) * SLW_GROUP > row.count) {
#pragma unroll
        for (uint32_t i = 0; i < RUN; i++)
            run[i] = run_index(group, i) < row.count ? run[i] : -INFINITY;
    }
}

/* NaN counts as +Inf. */
SLW_DEVICE float run_peak(const float (&run)[RUN])
{
    float peak = -INFINITY;
#pragma unroll
    for (uint32_t i = 0; i < RUN; i++)
        peak = fmaxf(peak, run[i] < INFINITY ? run[i] : INFINITY);
    return peak;
}

#endif
