/* The dense stage's kernels: three that take any job, and specialised ones for the commonest jobs. */
#include "cuda/kernels/dense.cuh"

SLW_KERNEL(2) dense_kernel(slw_launch launch)
{
    combine_dense(find_work(launch), launch.stage);
}

template <typename Page>
SLW_KERNEL(2)
dense_page_kernel(const __grid_constant__ Page table, uint32_t job_count)
{
    combine_dense(find_work({(const slw_kernel_job *)table.words, job_count, SLW_STAGE_DENSE}),
                  SLW_STAGE_DENSE);
}

/* A direct job turns one regular term into another form, with no arithmetic but error feedback, and with any
 * scales in blocks of the default length. */
constexpr unsigned DIRECT_BLOCK_SHIFT = 8, DIRECT_BLOCK = 1 << DIRECT_BLOCK_SHIFT;

static bool is_direct(const slw_kernel_job &job, const slw_kernel_term *terms, unsigned from, unsigned to)
{
    if (job.term_count != 1)
        return false;
    const slw_kernel_term &term = terms[0];
    return job.divisor == 1 && term.weight == 1 && term.array.is_regular && term.array.form == from &&
           job.output.form == to &&
           (!is_scaled(from) || (term.array.block == DIRECT_BLOCK && !job.residual)) &&
           (!is_scaled(to) || job.output.block == DIRECT_BLOCK);
}

/* Restates as constants what is_direct() found, so that the compiler drops every other path. */
template <unsigned FROM, unsigned TO>
SLW_KERNEL(4)
dense_direct_kernel(const __grid_constant__ slw_small_page table, uint32_t job_count)
{
    Work work = find_work({(const slw_kernel_job *)table.words, job_count, SLW_STAGE_DENSE});
    slw_kernel_job job = work.job;
    job.term_count = 1;
    job.has_alike_terms = false;
    job.divisor = job.reciprocal = 1;
    job.residual = is_scaled(FROM) ? nullptr : job.residual;
    job.output.form = TO;
    job.output.block = is_scaled(TO) ? DIRECT_BLOCK : unsigned{SLW_KERNEL_TILE};
    job.lanes_shift = is_scaled(TO) ? DIRECT_BLOCK_SHIFT - RUN_SHIFT : BLOCK_SHIFT;
    job.tiles_per_block = 1;
    const slw_dense_view &input = work.terms->array;
    slw_kernel_term term = {
        {input.data, is_scaled(FROM) ? input.scales : nullptr, DIRECT_BLOCK, FROM, DIRECT_BLOCK_SHIFT, true},
        1,
        work.terms->is_input};
    combine_dense({job, &term, work.tile}, SLW_STAGE_DENSE);
}

using page_kernel = void(slw_small_page, uint32_t);

struct Direct {
    unsigned from, to;
    page_kernel *kernel;
};

template <unsigned FROM, unsigned TO> constexpr Direct DIRECT = {FROM, TO, dense_direct_kernel<FROM, TO>};

#define BOTH_WAYS(TENSOR, CODEC)                                                                             \
    DIRECT<SLW_CODEC_##TENSOR, SLW_CODEC_##CODEC>, DIRECT<SLW_CODEC_##CODEC, SLW_CODEC_##TENSOR>

/* They cover int8 and the codecs that "auto" chooses from. Any other codec takes the general kernels. */
static const Direct directs[] = {BOTH_WAYS(FLOAT32, FP8),     BOTH_WAYS(FLOAT16, FP8),
                                 BOTH_WAYS(BFLOAT16, FP8),    BOTH_WAYS(FLOAT32, INT8),
                                 BOTH_WAYS(FLOAT16, INT8),    BOTH_WAYS(BFLOAT16, INT8),
                                 BOTH_WAYS(FLOAT32, BFLOAT16)};

/* The direct kernel that can run every job of the table, or NULL. */
static page_kernel *find_direct_kernel(const slw_small_page &table, uint32_t job_count)
{
    const slw_kernel_job *jobs = (const slw_kernel_job *)table.words;
    for (const Direct &direct : directs) {
        uint32_t suited = 0;
        while (suited < job_count &&
               is_direct(jobs[suited], terms_of(jobs, jobs[suited]), direct.from, direct.to))
            suited++;
        if (suited == job_count)
            return direct.kernel;
    }
    return nullptr;
}

cudaError_t slw_cuda_launch_dense(slw_launch launch, uint32_t blocks, cudaStream_t stream)
{
    return launch_kernel(dense_kernel, blocks, stream, launch);
}

cudaError_t slw_cuda_launch_dense_page(const slw_page *table, size_t size, uint32_t job_count,
                                       uint32_t blocks, cudaStream_t stream)
{
    if (size > SLW_SMALL_PAGE)
        return launch_kernel(dense_page_kernel<slw_page>, blocks, stream, *table, job_count);
    page_kernel *direct = find_direct_kernel(table->start, job_count);
    return launch_kernel(direct ? direct : dense_page_kernel<slw_small_page>, blocks, stream, table->start,
                         job_count);
}

cudaError_t slw_cuda_load_dense(void)
{
    for (const Direct &direct : directs)
        if (cudaError_t error = load_kernels(direct.kernel))
            return error;
    return load_kernels(dense_kernel, dense_page_kernel<slw_small_page>, dense_page_kernel<slw_page>);
}
