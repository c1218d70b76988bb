/* A shard's owner sums one payload from each rank. Loading each just before it is added would pay the memory
 * latency once for every rank, so the loads are all issued first. The additions keep their order, so the
 * result has the same bits. */
#ifndef SLW_CUDA_KERNELS_AHEAD_CUH
#define SLW_CUDA_KERNELS_AHEAD_CUH

#include "cuda/kernels/decode.cuh"

/* The undecoded runs of several terms, in as many registers as a thread can spare. */
constexpr unsigned HELD_TERMS = 8, HELD_WORDS = 32;

struct Held {
    uint32_t words[HELD_WORDS];
    float scales[HELD_TERMS];
};

template <typename F> constexpr unsigned WORDS_OF = sizeof(Codes<F>) / 4;
template <typename F>
constexpr unsigned TERMS_OF = HELD_WORDS / WORDS_OF<F> < HELD_TERMS ? HELD_WORDS / WORDS_OF<F> : HELD_TERMS;

/* Issues the loads for as many terms from `first` on as fit in `held`, skipping the input term. Gives the
 * index after the last of them. */
template <typename F>
SLW_DEVICE uint32_t hold(const Work &work, uint32_t first, uint64_t position, Held &held)
{
#pragma unroll
    for (unsigned t = 0; t < TERMS_OF<F>; t++) {
        if (first + t >= work.job.term_count || first + t == work.job.input_term)
            continue;
        const slw_dense_view &array = work.terms[first + t].array;
        Codes<F> codes = load_aligned<F::BITS * SLW_RUN / 8>(array.data + position / 8 * F::BITS);
#pragma unroll
        for (unsigned i = 0; i < WORDS_OF<F>; i++)
            held.words[t * WORDS_OF<F> + i] = codes.at[i];
        if (F::IS_SCALED)
            held.scales[t] = ((const float *)array.scales)[position >> array.block_shift];
    }
    return smaller(first + TERMS_OF<F>, work.job.term_count);
}

/* Decodes the first term. The rest move up, since registers cannot be indexed by a variable. */
template <typename F> SLW_DEVICE Values take_first(Held &held)
{
    Codes<F> codes;
#pragma unroll
    for (unsigned i = 0; i < WORDS_OF<F>; i++)
        codes.at[i] = held.words[i];
    Values values = decode_codes<F>(codes, held.scales[0]);
#pragma unroll
    for (unsigned i = 0; i < (TERMS_OF<F> - 1) * WORDS_OF<F>; i++)
        held.words[i] = held.words[i + WORDS_OF<F>];
#pragma unroll
    for (unsigned t = 0; F::IS_SCALED && t + 1 < TERMS_OF<F>; t++)
        held.scales[t] = held.scales[t + 1];
    return values;
}

SLW_DEVICE Values load_input(const Work &work, const Run &run)
{
    const slw_dense_view &array = work.terms[work.job.input_term].array;
    Values residual = work.job.residual ? load_floats(work.job.residual, run) : Values{}, values = {};
    with_format(array.form, [&](auto format) {
        if constexpr (!decltype(format)::IS_SCALED)
            values = load_whole_run<decltype(format)>(array, run.position);
    });
    if (work.job.residual) {
        SLW_FOR_RUN (i)
            values.at[i] = __fadd_rn(values.at[i], residual.at[i]);
    }
    return values;
}

/* For a job with `has_alike_terms`, and a whole run that starts at a multiple of SLW_RUN. */
SLW_DEVICE Values sum_alike_terms(const Work &work, const Run &run)
{
    const slw_kernel_job &job = work.job;
    unsigned form = work.terms[job.input_term == 0].array.form;
    Values sums = {};
#pragma unroll 1
    for (uint32_t first = 0, end = 0; first < job.term_count; first = end) {
        Held held = {};
        with_format(form,
                    [&](auto format) { end = hold<decltype(format)>(work, first, run.position, held); });
        Values input = first <= job.input_term && job.input_term < end ? load_input(work, run) : Values{};
        with_format(form, [&](auto format) {
#pragma unroll 1
            for (uint32_t t = first; t < end; t++) {
                Values values = take_first<decltype(format)>(held);
                float weight = work.terms[t].weight;
                SLW_FOR_RUN (i)
                    sums.at[i] = __fadd_rn(
                        sums.at[i], __fmul_rn(weight, t == job.input_term ? input.at[i] : values.at[i]));
            }
        });
    }
    return sums;
}

SLW_DEVICE void prefetch([[maybe_unused]] const void *address)
{
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L1 [%0];" : : "l"(__cvta_generic_to_global(address)));
#endif
}

/* Decoding a rotated run reads its whole block, and several terms' blocks would not fit in registers. So they
 * are prefetched into L1 instead. Each of a block's four threads prefetches a quarter. */
SLW_DEVICE void prefetch_rotated_terms(const Work &work, const Run &run)
{
#pragma unroll 1
    for (uint32_t t = 0; t < work.job.term_count; t++) {
        const slw_dense_view &array = work.terms[t].array;
        if (unsigned bits = rotated_bits(array.form)) {
            unsigned offset;
            uint64_t block = rotated_block_of(array, run.position, offset);
            prefetch(array.data + block * (8 * bits) + offset / 8 * bits);
            prefetch(array.scales + 2 * block);
        }
    }
}

#endif
