/* The exact work that is not a sum in fp32: copies, maxima and minima, fp64 and integers. */
#include "cuda/kernels/encode.cuh"

template <typename Unit> SLW_DEVICE void copy_units(uint8_t *to, const uint8_t *from, unsigned size)
{
    constexpr unsigned IN_FLIGHT = SLW_COPY_TILE / SLW_THREADS / sizeof(uint4);
    unsigned count = size / sizeof(Unit);
#pragma unroll 1
    for (unsigned first = threadIdx.x; first < count; first += IN_FLIGHT * SLW_THREADS) {
        Unit units[IN_FLIGHT];
#pragma unroll
        for (unsigned i = 0; i < IN_FLIGHT; i++)
            units[i] = ((const Unit *)from)[smaller(first + i * SLW_THREADS, count - 1)];
#pragma unroll
        for (unsigned i = 0; i < IN_FLIGHT; i++)
            if (first + i * SLW_THREADS < count)
                ((Unit *)to)[first + i * SLW_THREADS] = units[i];
    }
    unsigned rest = count * sizeof(Unit) + threadIdx.x;
    if (rest < size)
        to[rest] = from[rest];
}

SLW_DEVICE void copy_tile(const Work &work)
{
    uint64_t start = (uint64_t)work.tile * SLW_COPY_TILE;
    unsigned size = (unsigned)clip(start, SLW_COPY_TILE, work.job.count);
    uint8_t *to = work.job.output.data + start;
    const uint8_t *from = work.terms->array.data + start;
    __builtin_assume(__isGlobal(to));
    __builtin_assume(__isGlobal(from));
    if (to == from)
        return;
    if (is_aligned(to, 16) && is_aligned(from, 16))
        copy_units<uint4>(to, from, size);
    else if (is_aligned(to, 4) && is_aligned(from, 4))
        copy_units<uint32_t>(to, from, size);
    else
        copy_units<uint8_t>(to, from, size);
}

/* A type is stored as Bits and reduced as Value. */
template <typename Unsigned, typename Signed> struct Integer {
    using Bits = Unsigned;
    using Value = Signed;
    static __device__ Value read(Bits bits)
    {
        return (Value)bits;
    }
    static __device__ Value add(Value a, Value b)
    {
        return (Value)((Bits)a + (Bits)b);
    }
    static __device__ Bits write(Value value, int divisor)
    {
        return (Bits)(divisor == 1 ? value : value / divisor);
    }
};

template <typename Unsigned, unsigned FORM> struct Single {
    using Bits = Unsigned;
    using Value = float;
    static __device__ Value read(Bits bits)
    {
        return Format<FORM>::value(bits);
    }
    static __device__ Value add(Value a, Value b)
    {
        return __fadd_rn(a, b);
    }
    static __device__ Bits write(Value value, int divisor)
    {
        return (Bits)Format<FORM>::code(__fdiv_rn(value, (float)divisor));
    }
};

struct Double {
    using Bits = uint64_t;
    using Value = double;
    static __device__ Value read(Bits bits)
    {
        return __longlong_as_double((long long)bits);
    }
    static __device__ Value add(Value a, Value b)
    {
        return __dadd_rn(a, b);
    }
    static __device__ Bits write(Value value, int divisor)
    {
        return encode_double(divisor == 1 ? value : __ddiv_rn(value, divisor));
    }
};

template <typename Type> SLW_DEVICE void reduce_tile(const Work &work)
{
    using Bits = typename Type::Bits;
    const slw_kernel_job &job = work.job;
    uint64_t start = (uint64_t)work.tile * SLW_KERNEL_TILE,
             end = start + clip(start, SLW_KERNEL_TILE, job.count);
#pragma unroll 1
    for (uint64_t at = (start + threadIdx.x) * sizeof(Bits); at < end * sizeof(Bits);
         at += SLW_THREADS * sizeof(Bits)) {
        typename Type::Value result = 0;
#pragma unroll 1
        for (uint32_t t = 0; t < job.term_count; t++) {
            typename Type::Value value = Type::read(load_scalar<Bits>(work.terms[t].array.data + at));
            if (job.op == SLW_SUM && job.term_count > 1)
                result = Type::add(result, value);
            else if (t == 0 || value != value || (job.op == SLW_MAX ? value > result : value < result))
                result = value;
        }
        store_scalar(job.output.data + at, Type::write(result, job.whole_divisor));
    }
}

SLW_DEVICE void combine_exact(const Work &work)
{
    if (work.job.is_copy)
        return copy_tile(work);
    switch (work.job.dtype) {
    case SLW_FLOAT32:
        return reduce_tile<Single<uint32_t, SLW_CODEC_FLOAT32>>(work);
    case SLW_FLOAT16:
        return reduce_tile<Single<uint16_t, SLW_CODEC_FLOAT16>>(work);
    case SLW_BFLOAT16:
        return reduce_tile<Single<uint16_t, SLW_CODEC_BFLOAT16>>(work);
    case SLW_FLOAT64:
        return reduce_tile<Double>(work);
    case SLW_INT32:
        return reduce_tile<Integer<uint32_t, int32_t>>(work);
    case SLW_INT64:
        return reduce_tile<Integer<uint64_t, int64_t>>(work);
    default:
        return reduce_tile<Integer<uint8_t, uint8_t>>(work);
    }
}

SLW_KERNEL(4) exact_kernel(slw_launch launch)
{
    combine_exact(find_work(launch));
}

template <typename Page>
SLW_KERNEL(4)
exact_page_kernel(const __grid_constant__ Page table, uint32_t job_count)
{
    combine_exact(find_work({(const slw_kernel_job *)table.words, job_count, SLW_STAGE_EXACT}));
}

cudaError_t slw_cuda_launch_exact_page(const slw_page *table, size_t size, uint32_t job_count,
                                       uint32_t blocks, cudaStream_t stream)
{
    if (size > SLW_SMALL_PAGE)
        return launch_kernel(exact_page_kernel<slw_page>, blocks, stream, *table, job_count);
    return launch_kernel(exact_page_kernel<slw_small_page>, blocks, stream, table->start, job_count);
}

cudaError_t slw_cuda_launch_exact(slw_launch launch, uint32_t blocks, cudaStream_t stream)
{
    return launch_kernel(exact_kernel, blocks, stream, launch);
}

cudaError_t slw_cuda_load_exact(void)
{
    return load_kernels(exact_kernel, exact_page_kernel<slw_small_page>, exact_page_kernel<slw_page>);
}
