/* Faults planted in the real executor, through the linker, must turn the collective tests red. */
#include <string.h>

#include "core/util.h"
#include "cuda/comm/twin.h"
#include "cuda/executor/nccl.h"

typedef enum fault { NONE, KERNELS_DO_NOT_WAIT, MESSAGES_DO_NOT_WAIT, SHORT_SEND } fault;

static fault planted;
static cudaStream_t callers_stream;
static unsigned kinds_on_callers_stream;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(cudaStreamWaitEvent) __real_cudaStreamWaitEvent, __wrap_cudaStreamWaitEvent;
__typeof__(slw_nccl_launch) __real_slw_nccl_launch, __wrap_slw_nccl_launch;

cudaError_t __wrap_cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    if (planted == (stream == callers_stream ? MESSAGES_DO_NOT_WAIT : KERNELS_DO_NOT_WAIT))
        return cudaSuccess;
    return __real_cudaStreamWaitEvent(stream, event, flags);
}

slw_status __wrap_slw_nccl_launch(slw_nccl *nccl, const slw_nccl_call *calls, size_t count,
                                  cudaStream_t stream)
{
    for (size_t i = 0; i < count && stream == callers_stream; i++)
        kinds_on_callers_stream |= 1u << calls[i].kind;
    for (size_t i = 0; i < count && planted == SHORT_SEND; i++)
        ((slw_nccl_call *)calls)[i].count -= calls[i].kind == SLW_NCCL_SEND;
    return __real_slw_nccl_launch(nccl, calls, count, stream);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void reduce_in_chunks(gpu_member *self)
{
    gpu_twin twin;
    callers_stream = self->stream;
    planted = *(const fault *)self->world->arg;
    twin_open(&twin, self, twin_allreduce(4000, "int8", "twoshot"), NULL);
    for (int order = 0; order < gpu_order_count(); order++) {
        gpu_set_order(order);
        twin_run(&twin);
    }
    rank_assert(kinds_on_callers_stream == (1 << SLW_NCCL_SEND | 1 << SLW_NCCL_RECV |
                                            1 << SLW_NCCL_ALLGATHER | 1 << SLW_NCCL_ALLREDUCE));
    twin_close(&twin);
}

static void each_fault_is_caught(void **state)
{
    (void)state;
    static const struct {
        fault fault;
        const char *symptom;
    } cases[] = {{NONE, NULL},
                 {KERNELS_DO_NOT_WAIT, "differs from the host's"},
                 {MESSAGES_DO_NOT_WAIT, "differs from the host's"},
                 {SHORT_SEND, "NCCL mismatch"}};
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        char output[2048];
        bool passed = gpu_try_world(&(gpu_world){2, .chunk_bytes = 512, .arg = &cases[i].fault},
                                    reduce_in_chunks, output, sizeof output);
        if (cases[i].symptom ? passed || !strstr(output, cases[i].symptom) : !passed)
            test_fail("with fault %d, the ranks %s: %s", cases[i].fault, passed ? "passed" : "failed",
                      output);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_fault_is_caught)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
