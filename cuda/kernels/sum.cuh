/* The sum of a job's terms, and its error feedback. */
#ifndef SLW_CUDA_KERNELS_SUM_CUH
#define SLW_CUDA_KERNELS_SUM_CUH

#include "cuda/kernels/ahead.cuh"
#include "cuda/kernels/encode.cuh"

/* The part of [position, position + SLW_RUN) that comes before `end`. Every lane calls it. */
SLW_DEVICE Run run_at(uint64_t position, uint64_t end)
{
    unsigned count = (unsigned)clip(position, SLW_RUN, end);
    return {position, count, __all_sync(ALL_LANES, count == SLW_RUN) != 0};
}

/* Saves the residual and multiplies it by `keep`. This is done before the sum so that the two do not compete
 * for registers. The sum then reloads the residual from cache. */
SLW_DEVICE void save_and_decay(const slw_kernel_job &job, const Run &run)
{
    float keep = job.keep ? *job.keep : 1;
    if (!job.saved && keep == 1)
        return;
    Values residual = load_floats(job.residual, run);
    if (job.saved)
        store_floats(job.saved, run, residual);
    if (keep == 1)
        return;
    SLW_FOR_RUN (i)
        residual.at[i] = __fmul_rn(residual.at[i], keep);
    store_floats(job.residual, run, residual);
}

/* Sums beyond the run's count are +0. Loading ahead takes registers, which top-k's kernels cannot spare. */
template <bool LOADS_AHEAD> SLW_DEVICE Values sum_terms(const Work &work, const Run &run, slw_stage stage)
{
    const slw_kernel_job &job = work.job;
    if (job.residual && stage == job.first_read && run.count)
        save_and_decay(job, run);
    if (LOADS_AHEAD && job.has_alike_terms && run.count == SLW_RUN && run.position % SLW_RUN == 0)
        return sum_alike_terms(work, run);
    if (LOADS_AHEAD && job.term_count > 1 && run.count)
        prefetch_rotated_terms(work, run);
    Values sums = {};
#pragma unroll 1
    for (uint32_t t = 0; t < job.term_count && run.count; t++) {
        const slw_kernel_term &term = work.terms[t];
        Values values = load_run(term.array, run);
        if (term.is_input && job.residual) {
            Values residual = load_floats(job.residual, run);
            SLW_FOR_RUN (i)
                values.at[i] = __fadd_rn(values.at[i], residual.at[i]);
        }
        if (term.weight != 1) {
            SLW_FOR_RUN (i)
                values.at[i] = __fmul_rn(term.weight, values.at[i]);
        }
        SLW_FOR_RUN (i)
            sums.at[i] = job.term_count == 1 ? values.at[i] : __fadd_rn(sums.at[i], values.at[i]);
    }
    if (run.count < SLW_RUN) {
        SLW_FOR_RUN (i)
            sums.at[i] = (unsigned)i < run.count ? sums.at[i] : 0;
    }
    return sums;
}

SLW_DEVICE float quotient_of(const slw_kernel_job &job, float sum)
{
    return job.reciprocal != 0 ? __fmul_rn(sum, job.reciprocal) : __fdiv_rn(sum, job.divisor);
}

SLW_DEVICE Values quotients_of(const slw_kernel_job &job, const Values &sums)
{
    if (job.divisor == 1)
        return sums;
    Values quotients;
    if (job.reciprocal != 0) {
        SLW_FOR_RUN (i)
            quotients.at[i] = __fmul_rn(sums.at[i], job.reciprocal);
    } else {
        SLW_FOR_RUN (i)
            quotients.at[i] = __fdiv_rn(sums.at[i], job.divisor);
    }
    return quotients;
}

SLW_DEVICE float error_of(const slw_kernel_job &job, float sum, float decoded)
{
    return __fsub_rn(sum, __fmul_rn(job.divisor, decoded));
}

/* Where an error is not finite, or its bit in `undecided` is set, the residual keeps its old value. */
SLW_DEVICE void store_residual(const slw_kernel_job &job, const Run &run, Values errors, unsigned undecided)
{
    if (undecided || peak_of(errors) >= SLW_INFINITY_BITS) {
        Values old = load_floats(job.residual, run);
        SLW_FOR_RUN (i)
            errors.at[i] = undecided >> i & 1 || !slw_is_finite(errors.at[i]) ? old.at[i] : errors.at[i];
    }
    store_floats(job.residual, run, errors);
}

/* Writes the residual of a position that store_residual() skipped as `undecided`. */
SLW_DEVICE void settle_residual(const slw_kernel_job &job, uint64_t position, float error)
{
    if (job.residual && slw_is_finite(error))
        store_scalar(job.residual + 4 * position, __float_as_uint(error));
}

#endif
