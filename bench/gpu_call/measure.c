#include "bench/gpu_call/measure.h"

#include "bench/gpu_call/free_link.h"
#include "core/median.h"
#include "core/util.h"
#include "cuda/executor/machine.h"

#ifdef SLW_EMULATED
#include "cuda/emu/emu.h"

static uint64_t count_kernels(void)
{
    return emu_count().launches;
}
#else
static uint64_t kernels;

static uint64_t count_kernels(void)
{
    return kernels;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker sends the library's launches through here. */
__typeof__(cudaLaunchKernelExC) __real_cudaLaunchKernelExC, __wrap_cudaLaunchKernelExC;

cudaError_t __wrap_cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *kernel, void **arguments)
{
    kernels++;
    return __real_cudaLaunchKernelExC(config, kernel, arguments);
}
/* NOLINTEND(bugprone-reserved-identifier) */
#endif

/* Few enough that the stream never fills, which would make the host wait for the device. */
enum { CALLS_TO_ENQUEUE = 4 };

typedef struct job {
    const timed_call *call;
    slw_feedback *feedback;
    slw_report report;
    cudaGraph_t graph;
    cudaGraphExec_t replay;
} job;

static slw_status enqueue(job *self, long calls)
{
    const timed_call *call = self->call;
    for (long i = 0; i < calls; i++)
        SLW_TRY(slw_allreduce(call->send, call->recv, call->count, call->dtype, SLW_AVG, call->comm,
                              SLW_CALL(.codec = call->codec, .feedback = self->feedback,
                                       .stream = call->stream, .report = &self->report)));
    return SLW_OK;
}

/* slw_comm_synchronize() polls, and so would add its own delay. */
static slw_status finish(const job *self)
{
    return slw_cuda_status(cudaStreamSynchronize(self->call->stream), "run the benchmark");
}

static slw_status run_calls(void *context, long calls)
{
    SLW_TRY(enqueue(context, calls));
    return finish(context);
}

static slw_status run_replays(void *context, long calls)
{
    const job *self = context;
    for (long i = 0; i < calls; i++)
        SLW_TRY_CUDA(cudaGraphLaunch(self->replay, self->call->stream), "replay a graph");
    return finish(self);
}

static slw_status capture(job *self)
{
    cudaStream_t stream = self->call->stream;
    SLW_TRY_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), "start a graph");
    slw_status status = enqueue(self, 1);
    cudaError_t error = cudaStreamEndCapture(stream, &self->graph);
    SLW_TRY(status);
    SLW_TRY_CUDA(error, "end a graph");
    return slw_cuda_status(cudaGraphInstantiate(&self->replay, self->graph, 0), "prepare a graph");
}

static slw_status time_host(job *self, long rounds, call_cost *cost)
{
    double samples[BENCH_MAX_ROUNDS];
    for (long round = 0; round < rounds; round++) {
        uint64_t kernels_before = count_kernels(), groups_before = free_link_groups();
        double start = slw_now();
        SLW_TRY(enqueue(self, CALLS_TO_ENQUEUE));
        samples[round] = (slw_now() - start) / CALLS_TO_ENQUEUE;
        SLW_TRY(finish(self));
        cost->kernels = (count_kernels() - kernels_before) / CALLS_TO_ENQUEUE;
        cost->groups = (free_link_groups() - groups_before) / CALLS_TO_ENQUEUE;
    }
    cost->host_seconds = slw_median(samples, (size_t)rounds);
    return SLW_OK;
}

static slw_status measure(const bench_timer *timer, job *self, call_cost *cost)
{
    if (self->call->needs_feedback)
        SLW_TRY(slw_feedback_create(self->call->count, NULL, &self->feedback));
    free_link_set_free(0);
    SLW_TRY(run_calls(self, 1));
    free_link_set_free(1);
    cost->report = self->report;

    SLW_TRY(time_host(self, timer->rounds, cost));
    SLW_TRY(capture(self));
    bench_candidate timed[] = {{.run = run_calls, .context = self}, {.run = run_replays, .context = self}};
    SLW_TRY(bench_time(timer, timed, 2));
    cost->seconds = timed[0].seconds;
    cost->device_seconds = timed[1].seconds;
    return slw_comm_synchronize(self->call->comm, self->call->stream);
}

slw_status call_measure(const bench_timer *timer, const timed_call *call, call_cost *cost)
{
    job self = {call, .report = SLW_REPORT_INIT};
    slw_status status = measure(timer, &self, cost);
    if (self.replay)
        cudaGraphExecDestroy(self.replay);
    if (self.graph)
        cudaGraphDestroy(self.graph);
    slw_feedback_destroy(self.feedback);
    return status;
}
