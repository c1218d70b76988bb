/* Machines that lack something, and ranks that must find their GPUs.
 * Only the emulator can be all of these. */
#include <stdlib.h>
#include <string.h>

#include "cuda/comm/twin.h"
#include "cuda/emu/emu.h"

/* NOLINTBEGIN(bugprone-reserved-identifier) */
static bool hides_nccl;
void *__real_dlopen(const char *name, int flags);
void *__wrap_dlopen(const char *name, int flags);

void *__wrap_dlopen(const char *name, int flags)
{
    return __real_dlopen(hides_nccl && name && strstr(name, "nccl") ? "libnccl-that-is-absent.so" : name,
                         flags);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void sum_on_host(const gpu_member *self)
{
    int32_t one = 1;
    rank_ok(slw_allreduce(&one, &one, 1, SLW_INT32, SLW_SUM, self->comm, NULL));
    rank_assert(one == self->ranks);
}

static void attach_and_sum(gpu_member *self, int device, slw_cuda_transport transport)
{
    slw_cuda_info info = SLW_CUDA_INFO_INIT;
    int current;
    assert_cuda(cudaStreamDestroy(self->stream));
    self->stream = NULL;
    rank_ok(slw_comm_attach_cuda(self->comm, NULL));
    rank_ok(slw_comm_get_cuda_info(self->comm, &info));
    assert_cuda(cudaGetDevice(&current));
    rank_assert(info.device == device && current == device && info.transport == transport);
    gpu_twin twin;
    twin_open(&twin, self, twin_allreduce(600, "int8", NULL), NULL);
    twin_run(&twin);
    twin_close(&twin);
}

static void lack_something(gpu_member *self)
{
    const char *words = self->world->arg;
    if (self->rank == 1) {
        slw_unique_id id = {{0}};
        slw_comm *comm;
        hides_nccl = strstr(words, "NCCL") != NULL;
        emu_set_device_count(hides_nccl ? 4 : strstr(words, "driver") ? EMU_NO_DRIVER : 0);
        rank_fails(slw_unique_id_create(&id), SLW_ERR_UNSUPPORTED, words);
        rank_fails(slw_comm_from_unique_id(&id, 0, 1, NULL, &comm), SLW_ERR_UNSUPPORTED, words);
        rank_fails(slw_comm_from_nccl((struct ncclComm *)&id, NULL, &comm), SLW_ERR_UNSUPPORTED, words);
    }
    rank_fails(slw_comm_attach_cuda(self->comm, SLW_CUDA_OPTIONS(.transport = SLW_CUDA_NCCL)),
               SLW_ERR_UNSUPPORTED, words);
    rank_assert(self->rank == 1 || strstr(slw_last_error(), "on rank 1"));
    sum_on_host(self);
    if (strstr(words, "NCCL"))
        attach_and_sum(self, self->rank, SLW_CUDA_STAGED);
}

static void what_is_missing_is_named_and_the_host_still_works(void **state)
{
    (void)state;
    static const char *const sentences[] = {"there is no NVIDIA driver", "there is no GPU",
                                            "there is no NCCL library"};
    for (size_t i = 0; i < 3; i++)
        gpu_run_world(&(gpu_world){2, GPU_NOT_YET, .arg = sentences[i]}, lack_something);
}

static void find_gpus(gpu_member *self)
{
    bool are_enough = !self->world->arg;
    emu_set_device_count(are_enough ? 4 : 2);
    assert_cuda(cudaSetDevice(0));
    if (!are_enough)
        rank_fails(slw_comm_attach_cuda(self->comm, SLW_CUDA_OPTIONS(.transport = SLW_CUDA_NCCL)),
                   SLW_ERR_UNSUPPORTED, "share a GPU");
    rank_fails(slw_comm_attach_cuda(
                   self->comm, SLW_CUDA_OPTIONS(.transport = self->rank ? SLW_CUDA_AUTO : SLW_CUDA_STAGED)),
               SLW_ERR_MISMATCH, "asks for transport");
    setenv("SLW_CHECK", "yes", 1);
    if (are_enough)
        rank_fails(slw_comm_attach_cuda(self->comm, NULL), SLW_ERR_ARG, "SLW_CHECK is \"yes\"");
    unsetenv("SLW_CHECK");
    attach_and_sum(self, are_enough ? self->rank : self->rank / 2,
                   are_enough ? SLW_CUDA_NCCL : SLW_CUDA_STAGED);
}

static void ranks_take_their_own_gpus_or_else_stage(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){4, .way = GPU_NOT_YET}, find_gpus);
    gpu_run_world(&(gpu_world){4, GPU_NOT_YET, .arg = "too few"}, find_gpus);
}

static void find_near_gpu(gpu_member *self)
{
    setenv("HWLOC_XMLFILE", TEST_SOURCE_DIR "/link/data/eight-gpus.xml", 1);
    attach_and_sum(self, 2 * self->rank + 1, SLW_CUDA_NCCL);
}

static void ranks_take_gpus_in_the_order_of_their_placement(void **state)
{
    (void)state;
    slw_topology *topology;
    if (slw_topology_detect(&topology) == SLW_ERR_UNSUPPORTED)
        skip();
    slw_topology_destroy(topology);
    gpu_run_world(&(gpu_world){2, .way = GPU_NOT_YET}, find_near_gpu);
}

static void stray_to_another_gpu(gpu_member *self)
{
    gpu_twin twin;
    int current;
    twin_open(&twin, self, twin_allreduce(600, "int8", NULL), NULL);
    twin_draw(&twin);
    assert_cuda(cudaSetDevice(3));
    float *stray = gpu_alloc(sizeof *stray);
    rank_fails(slw_allreduce(stray, stray, 1, SLW_FLOAT32, SLW_SUM, self->comm, NULL), SLW_ERR_ARG,
               "on GPU 3, but the communicator");
    rank_ok(twin_issue(&twin, NULL));
    assert_cuda(cudaGetDevice(&current));
    rank_assert(current == 3);
    assert_cuda(cudaSetDevice(self->rank));
    twin_check(&twin);
    twin_close(&twin);
    cudaFree(stray);
}

static void calls_keep_to_the_communicators_gpu(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .way = GPU_UNIQUE_ID}, stray_to_another_gpu);
    gpu_run_world(&(gpu_world){2, .way = GPU_STAGED}, stray_to_another_gpu);
}

/* Each allocation of attaching and of a first call fails in turn, until there are no more. */
static void run_out_of_memory(gpu_member *self)
{
    gpu_twin twin;
    twin_open(&twin, self, twin_allreduce(9000, "topk", "gather"), NULL);
    twin_draw(&twin);
    const int *allowed = self->world->arg;
    emu_fail_allocation_after(allowed[0]);
    slw_status status = slw_comm_attach_cuda(self->comm, SLW_CUDA_OPTIONS((slw_cuda_transport)allowed[1], 1));
    if (status == SLW_OK)
        status = twin_issue(&twin, NULL);
    else
        sum_on_host(self);
    rank_fails(status, SLW_ERR_MEMORY, "cannot allocate");
    twin_check_residual(&twin);
    twin_close(&twin);
}

static void memory_can_run_out_anywhere(void **state)
{
    (void)state;
    for (int setting[] = {0, SLW_CUDA_NCCL}; setting[1] <= SLW_CUDA_STAGED; setting[1]++) {
        char output[2048];
        for (setting[0] = 0; gpu_try_world(&(gpu_world){1, GPU_NOT_YET, .arg = setting}, run_out_of_memory,
                                           output, sizeof output);)
            setting[0]++;
        if (setting[0] < 10 || !strstr(output, "but got SLW_OK"))
            test_fail("with %d allocations allowed: %s", setting[0], output);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_missing_is_named_and_the_host_still_works),
        cmocka_unit_test(ranks_take_their_own_gpus_or_else_stage),
        cmocka_unit_test(ranks_take_gpus_in_the_order_of_their_placement),
        cmocka_unit_test(calls_keep_to_the_communicators_gpu),
        cmocka_unit_test(memory_can_run_out_anywhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
