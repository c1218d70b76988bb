/* Whole decoding steps: activations, then verification, sampling and log-probabilities. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/util.h"
#include "cuda/decode/pair.h"

#ifdef SLW_EMULATED
#include "cuda/emu/emu.h"

static size_t host_allocations;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(malloc) __real_malloc, __wrap_malloc;
__typeof__(calloc) __real_calloc, __wrap_calloc, __real_aligned_alloc, __wrap_aligned_alloc;

void *__wrap_malloc(size_t size)
{
    host_allocations++;
    return __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    host_allocations++;
    return __real_calloc(count, size);
}

void *__wrap_aligned_alloc(size_t alignment, size_t size)
{
    host_allocations++;
    return __real_aligned_alloc(alignment, size);
}
/* NOLINTEND(bugprone-reserved-identifier) */
#endif

enum { VOCAB = 601, LIMIT = 8, ROWS = 5, WIDTH = 100, VALUES = ROWS * WIDTH };
enum { VERIFYING, SAMPLING, SCORING, PROBLEMS };

struct activations {
    float own[VALUES], sum[VALUES], gathered[MOST_RANKS * VALUES], passed[VALUES];
};

struct step {
    pair both;
    uint64_t seed;
    struct activations activations, *device_activations;
    problem *problems[PROBLEMS], *device_problems[PROBLEMS];
};

static void move_activations(const gpu_member *self, slw_worker *worker, struct activations *arrays)
{
    rank_ok(slw_worker_allreduce(worker, arrays->own, arrays->sum, ROWS));
    rank_ok(slw_worker_allgather(worker, arrays->sum, arrays->gathered, ROWS));
    if (self->rank > 0)
        rank_ok(slw_worker_recv(worker, arrays->passed, ROWS, self->rank - 1));
    if (self->rank + 1 < self->ranks)
        rank_ok(slw_worker_send(worker, arrays->own, ROWS, self->rank + 1));
}

/* New values of the same shapes, at the same places on the GPU. Only the sampling always has the same logits.
 */
static void renew(struct step *step)
{
    static const slw_worker_call calls[] = {SLW_CALL_VERIFY, SLW_CALL_SAMPLE, SLW_CALL_LOGPROBS};
    for (size_t i = 0; i < VALUES; i++)
        step->activations.own[i] = test_gaussian(&step->seed) + (float)step->both.self->rank;
    gpu_write(step->device_activations, &step->activations, sizeof step->activations);
    for (size_t i = 0; i < PROBLEMS; i++) {
        free(step->problems[i]);
        problem *given = step->problems[i] =
            problem_make(calls[i], VOCAB, ROWS, SLW_BFLOAT16, LIMIT, &step->seed);
        given->has_settings = i == VERIFYING;
        for (size_t at = 0; i == SAMPLING && at < (size_t)ROWS * VOCAB; at++)
            problem_set_logit(given, at / VOCAB, at % VOCAB, 0);
        if (i == VERIFYING && test_random(&step->seed) % 2)
            given->lengths[0] = 1, given->lengths[1] = 2;
        /* A comparison collects the first failure of a step, so only its first call may fail. */
        for (size_t row = 0; i == SCORING && row < ROWS; row++)
            problem_set_logit(given, row, 0, 0);
        if (!step->device_problems[i])
            step->device_problems[i] = gpu_alloc(given->size);
        problem_write(step->device_problems[i], given);
    }
}

static void enqueue(const struct step *step)
{
    slw_worker *worker = step->both.gpu;
    move_activations(step->both.self, worker, step->device_activations);
    for (size_t i = 0; i < PROBLEMS; i++) {
        rank_ok(slw_worker_set_top_k_limit(worker, i == VERIFYING ? LIMIT : 0));
        rank_ok(pair_call(&step->both, worker, step->problems[i], step->device_problems[i]));
    }
}

static void compare(struct step *step)
{
    for (size_t i = 0; i < PROBLEMS; i++)
        pair_compare(&step->both, step->problems[i], step->device_problems[i]);
    struct activations got;
    gpu_download(&got, step->device_activations, sizeof got);
    move_activations(step->both.self, step->both.host, &step->activations);
    for (size_t i = 0; i < VALUES; i++) {
        /* The two may sum by different algorithms, which round differently. */
        rank_assert(fabsf(got.sum[i] - step->activations.sum[i]) < 0.5f);
        rank_assert(got.passed[i] == step->activations.passed[i]);
        rank_assert(fabsf(got.gathered[i] - got.sum[i]) < 0.5f);
        for (size_t rank = 1; rank < (size_t)step->both.self->ranks; rank++)
            rank_assert(got.gathered[rank * VALUES + i] == got.gathered[i]);
    }
}

static void start(struct step *step, gpu_member *self)
{
    slw_worker_options options = {.vocab = VOCAB, .seed = 5, .width = WIDTH, .codec = "rot8"};
    *step = (struct step){pair_open(self, self->world->arg, options), .seed = 3,
                          .device_activations = gpu_alloc(sizeof step->activations)};
    renew(step);
    enqueue(step);
    compare(step);
}

static void finish(const struct step *step)
{
    pair_close(&step->both);
    assert_cuda(cudaFree(step->device_activations));
    for (size_t i = 0; i < PROBLEMS; i++) {
        free(step->problems[i]);
        assert_cuda(cudaFree(step->device_problems[i]));
    }
}

static void replay(gpu_member *self)
{
    struct step step;
    start(&step, self);
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    assert_cuda(cudaStreamBeginCapture(self->stream, cudaStreamCaptureModeGlobal));
    enqueue(&step);
    rank_fails(slw_worker_synchronize(step.both.gpu), SLW_ERR_ARG, "being captured");
    assert_cuda(cudaStreamEndCapture(self->stream, &graph));
    assert_cuda(cudaGraphInstantiate(&executable, graph, 0));
    for (int turn = 0; turn < 4; turn++) {
        uint32_t before[ROWS];
        memcpy(before, step.problems[SAMPLING]->outputs[0], sizeof before);
        renew(&step);
        /* Plain calls and replays count their draws together. */
        if (turn == 2)
            enqueue(&step);
        else
            assert_cuda(cudaGraphLaunch(executable, self->stream));
        compare(&step);
        rank_assert(memcmp(before, step.problems[SAMPLING]->outputs[0], sizeof before) != 0);
    }
    assert_cuda(cudaGraphExecDestroy(executable));
    assert_cuda(cudaGraphDestroy(graph));
    finish(&step);
}

static void a_replayed_step_reads_new_values_and_draws_fresh_noise(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){1, GPU_UNIQUE_ID, .arg = (size_t[]){VOCAB}}, replay);
    gpu_run_world(&(gpu_world){2, GPU_ATTACHED, .arg = (size_t[]){0, VOCAB}}, replay);
    gpu_run_world(&(gpu_world){2, GPU_BORROWED, .arg = (size_t[]){301, 300}}, replay);
    gpu_run_world(&(gpu_world){3, GPU_UNIQUE_ID, .arg = (size_t[]){400, 0, 201}}, replay);
    gpu_run_world(&(gpu_world){4, GPU_UNIQUE_ID, .arg = (size_t[]){150, 150, 150, 151}}, replay);
}

static void stage(gpu_member *self)
{
    struct step step;
    start(&step, self);
    cudaGraph_t graph;
    assert_cuda(cudaStreamBeginCapture(self->stream, cudaStreamCaptureModeGlobal));
    rank_fails(pair_call(&step.both, step.both.gpu, step.problems[SAMPLING], step.device_problems[SAMPLING]),
               SLW_ERR_ARG, "cannot be captured");
    assert_cuda(cudaStreamEndCapture(self->stream, &graph));
    assert_cuda(cudaGraphDestroy(graph));
    renew(&step);
    enqueue(&step);
    compare(&step);
    finish(&step);
}

static void a_staged_step_runs_but_is_not_captured(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){3, GPU_STAGED, .arg = (size_t[]){200, 200, 201}}, stage);
}

static void repeat(gpu_member *self)
{
    struct step step;
    start(&step, self);
    renew(&step);
#ifdef SLW_EMULATED
    emu_counters before = emu_count();
    size_t host_before = host_allocations;
    enqueue(&step);
    emu_counters after = emu_count();
    rank_assert(host_before > 0 && host_allocations == host_before && after.launches > before.launches);
    rank_assert(after.allocations == before.allocations && after.synchronisations == before.synchronisations);
    rank_assert(after.bytes_to_host == before.bytes_to_host &&
                after.bytes_to_device == before.bytes_to_device);
    compare(&step);
    renew(&step);
#endif
    /* Each rank enqueues a whole step before the next starts to, which any wait would deadlock. */
    for (int rank = 0; rank < self->ranks; rank++) {
        if (rank == self->rank)
            enqueue(&step);
        gpu_barrier(self->process);
    }
    compare(&step);
    finish(&step);
}

static void a_repeated_step_neither_allocates_nor_waits(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){3, GPU_UNIQUE_ID, .arg = (size_t[]){400, 0, 201}}, repeat);
    gpu_run_world(&(gpu_world){2, GPU_UNIQUE_ID, .arg = (size_t[]){0, VOCAB}}, repeat);
}

/* The GPUs of one node are joined a thousand times faster than its hosts. */
static void schedule(gpu_member *self)
{
    pair both = pair_open(self, (size_t[]){1, 1},
                          (slw_worker_options){.vocab = 2, .width = 4096, .allreduces_per_step = 64});
    const slw_confidences *confidences =
        SLW_CONFIDENCES(.values = (float[]){0.9f}, .requests = 1, .width = 1);
    slw_forecast host = SLW_FORECAST_INIT, gpu = SLW_FORECAST_INIT;
    rank_ok(slw_worker_schedule(both.host, confidences, &(int32_t){0}, &host));
    rank_ok(slw_worker_schedule(both.gpu, confidences, &(int32_t){0}, &gpu));
    rank_assert(host.link_seconds >= 64 * 4096 * 4 / 1e7 && gpu.link_seconds > 0 &&
                gpu.link_seconds < host.link_seconds / 10);
    pair_close(&both);
}

static void the_scheduler_prices_the_gpus_link(void **state)
{
    (void)state;
    const char *profile = "{\"version\": 1, \"links\": {"
                          "\"intra_node\": {\"bandwidth\": \"10 MB/s\", \"latency\": \"1 us\"},"
                          "\"device_device\": {\"bandwidth\": \"10 GB/s\", \"latency\": \"1 us\"}}}";
    gpu_run_world(&(gpu_world){2, GPU_ATTACHED, .profile = profile}, schedule);
}

int main(void)
{
    gpu_require_for_ranks();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_replayed_step_reads_new_values_and_draws_fresh_noise),
        cmocka_unit_test(a_staged_step_runs_but_is_not_captured),
        cmocka_unit_test(a_repeated_step_neither_allocates_nor_waits),
        cmocka_unit_test(the_scheduler_prices_the_gpus_link),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
