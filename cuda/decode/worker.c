#include "cuda/decode/worker.h"

#include <stdlib.h>

#include <slimwire/cuda.h>

#include "cuda/executor/machine.h"

static void *take(char *base, size_t *size, size_t bytes)
{
    size_t offset = *size;
    *size += slw_round_up(bytes, SLW_CUDA_ALIGNMENT);
    return base ? base + offset : NULL;
}

/* Returns the arrays' total size, and sets their pointers if the allocation exists yet. */
static size_t lay_out(slw_gpu_worker *gpu)
{
    const slw_worker *worker = gpu->worker;
    char *base = gpu->allocation;
    size_t size = 0, rows = worker->gpu_rows, ranks = (size_t)worker->peers.ranks;
    gpu->draw_count = take(base, &size, sizeof *gpu->draw_count);
    gpu->starts = take(base, &size, (ranks + 1) * sizeof *gpu->starts);
    gpu->default_settings = take(base, &size, rows * sizeof *gpu->default_settings);
    gpu->results =
        take(base, &size, ranks * slw_results_stride(rows * SLW_WORKER_OUTPUTS * SLW_WORKER_MAX_TOP));
    if (worker->holder >= 0)
        return size;
    gpu->shards =
        take(base, &size, ranks * slw_shards_stride(rows, slw_row_pitch(worker->widest_shard, SLW_FLOAT32)));
    gpu->whole_rows = take(base, &size, rows * slw_row_pitch(worker->vocab, SLW_FLOAT32));
    return size;
}

static slw_status set_up(slw_gpu_worker *gpu)
{
    const slw_worker *worker = gpu->worker;
    SLW_TRY_CUDA(slw_load_open(), "load a kernel");
    SLW_TRY_CUDA(slw_load_close(), "load a kernel");
    SLW_TRY_CUDA(slw_load_copy_shards(), "load a kernel");
    if (worker->holder < 0 || worker->holder == worker->peers.rank)
        SLW_TRY(slw_cuda_sampler_create(worker->vocab, worker->gpu_rows, &gpu->sampler));
    SLW_TRY(slw_cuda_allocate_pinned(sizeof *gpu->verdict, (void **)&gpu->verdict));
    SLW_TRY(slw_cuda_allocate(lay_out(gpu), &gpu->allocation));
    lay_out(gpu);
    return slw_cuda_fill(gpu->starts, worker->starts,
                         ((size_t)worker->peers.ranks + 1) * sizeof *gpu->starts);
}

static slw_status create(slw_worker *worker, slw_gpu_worker **made)
{
    slw_cuda_info info = SLW_CUDA_INFO_INIT;
    SLW_TRY(slw_comm_get_cuda_info(worker->peers.comm, &info));
    *made = malloc(sizeof **made);
    if (!*made)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate a worker");
    **made = (slw_gpu_worker){worker, .device = info.device};
    SLW_RETURN_ON_DEVICE(info.device, set_up(*made));
}

static void destroy(slw_gpu_worker *gpu)
{
    int previous;
    if (slw_cuda_enter(gpu->device, &previous) == SLW_OK) {
        cudaDeviceSynchronize();
        slw_cuda_sampler_destroy(gpu->sampler);
        cudaFree(gpu->allocation);
        cudaFreeHost(gpu->verdict);
        slw_cuda_leave(gpu->device, previous);
    }
    free(gpu);
}

static slw_status run(slw_gpu_worker *gpu, slw_status status, const slw_worker_batch *batch)
{
    SLW_RETURN_ON_DEVICE(gpu->device, slw_gpu_step_enqueue(gpu, status, batch));
}

static slw_status synchronize(slw_gpu_worker *gpu)
{
    const slw_worker *worker = gpu->worker;
    SLW_TRY(slw_comm_synchronize(worker->peers.comm, worker->stream));
    slw_verdict verdict = *gpu->verdict;
    gpu->verdict->kind = SLW_ALL_WELL;
    slw_status status = (slw_status)verdict.status;
    switch (verdict.kind) {
    case SLW_ALL_WELL:
        break;
    case SLW_RANK_REFUSED:
        return slw_fail(status, "rank %d refused a call; the error that it got then says why", verdict.rank);
    case SLW_RANKS_DIFFER:
        return slw_fail(
            status,
            "ranks 0 and %d differ in their calls, sampling settings, draft tokens or types of logits",
            verdict.rank);
    case SLW_BAD_ROWS:
        status = slw_sample_report_status(verdict.report, worker->vocab);
        return verdict.rank < 0 ? status : slw_fail(status, "rank %d: %s", verdict.rank, slw_last_error());
    }
    return SLW_OK;
}

const slw_gpu_worker_ops slw_cuda_worker_ops = {create, destroy, run, synchronize};
