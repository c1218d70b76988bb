/* How the sampler uses CUDA: graphs, what it never does in a call, and what it refuses. */
#include <math.h>

#include <slimwire/cuda_sample.h>

#include "cuda/emu/emu.h"
#include "cuda/gpu.h"

enum { VOCAB = 4, ROWS = 3 };

static slw_cuda_sampler *sampler;
static cudaStream_t stream;
static slw_logits logits;
static struct {
    slw_sampling settings[ROWS];
    int32_t lengths[2], draft, sampled[ROWS], verified[ROWS], counts[2], likeliest[ROWS];
    float logprobs[ROWS], top_logprobs[ROWS];
} *pinned;

static int set_up(void **unused)
{
    (void)unused;
    const float values[ROWS][VOCAB] = {
        {logf(0.05f), logf(0.55f), logf(0.1f), logf(0.3f)}, {0, 0, 200}, {0, 0, 0, 200}};
    logits = *SLW_LOGITS(.data = gpu_upload(values, sizeof values), .rows = ROWS);
    assert_cuda(cudaMallocHost((void **)&pinned, sizeof *pinned));
    for (size_t row = 0; row < ROWS; row++) {
        pinned->settings[row] = (slw_sampling)SLW_SAMPLING_INIT;
        pinned->settings[row].position = 17 + row;
    }
    assert_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return (int)slw_cuda_sampler_create(VOCAB, ROWS, &sampler);
}

static int tear_down(void **unused)
{
    (void)unused;
    slw_cuda_sampler_destroy(sampler);
    assert_cuda(cudaStreamDestroy(stream));
    assert_cuda(cudaFreeHost(pinned));
    return (int)cudaFree((void *)logits.data);
}

static void a_replayed_graph_sees_new_seeds_and_lengths(void **unused)
{
    static const int32_t want[] = {1, 3, 1, 1, 2, 1, 3, 3};
    (void)unused;
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    emu_counters before = emu_count();
    assert_ok(slw_cuda_sample(sampler, &logits, pinned->settings, pinned->sampled, stream));
    assert_ok(slw_cuda_verify(sampler, &logits, pinned->settings,
                              SLW_DRAFTS(.requests = 2, .lengths = pinned->lengths, .tokens = &pinned->draft),
                              pinned->verified, pinned->counts, stream));
    assert_ok(slw_cuda_logprobs(sampler, &logits, NULL, pinned->sampled, pinned->logprobs, stream));
    assert_ok(
        slw_cuda_top_logprobs(sampler, &logits, NULL, 1, pinned->likeliest, pinned->top_logprobs, stream));
    assert_fails(slw_cuda_sampler_synchronize(sampler, stream), SLW_ERR_ARG, "being captured");
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_cuda(cudaGraphInstantiate(&replay, graph, 0));
    assert_true(emu_count().allocations == before.allocations &&
                emu_count().synchronisations == before.synchronisations);

    for (int seed = 0; seed < 8; seed++) {
        pinned->settings[0].seed = (uint64_t)seed;
        pinned->lengths[0] = seed % 2;
        pinned->lengths[1] = 1 - seed % 2;
        pinned->draft = 3;
        assert_cuda(cudaGraphLaunch(replay, stream));
        assert_cuda(cudaStreamSynchronize(stream));
        assert_true(pinned->sampled[0] == want[seed] && pinned->verified[0] == want[seed]);
        assert_true(fabsf(expf(pinned->logprobs[0]) - (const float[]){0.05f, 0.55f, 0.1f, 0.3f}[want[seed]]) <
                    1e-6f);
        assert_int_equal(pinned->likeliest[0], 1);
        assert_int_equal(pinned->counts[0], seed % 2 && want[seed] == 3 ? 2 : 1);
        assert_int_equal(pinned->verified[2], seed % 2 ? 3 : SLW_NO_TOKEN);
    }
    assert_int_equal(emu_count().bytes_to_host, before.bytes_to_host);
    assert_int_equal(emu_count().lazy_loads, 0);
    assert_cuda(cudaGraphExecDestroy(replay));
    assert_cuda(cudaGraphDestroy(graph));
}

static void the_first_failure_waits_to_be_collected(void **unused)
{
    (void)unused;
    for (int row = ROWS - 1; row >= 0; row--) {
        pinned->settings[row].draw = SLW_DRAW_MT19937;
        assert_ok(slw_cuda_sample(sampler, &logits, pinned->settings, pinned->sampled, stream));
        assert_cuda(cudaStreamSynchronize(stream));
    }
    assert_ok(slw_cuda_sample(sampler, &logits, NULL, pinned->sampled, stream));
    assert_fails(slw_cuda_sampler_synchronize(sampler, stream), SLW_ERR_UNSUPPORTED,
                 "row 2: the mt19937 draw runs only on the CPU");
    assert_ok(slw_cuda_sampler_synchronize(sampler, stream));
}

static void a_sampler_stays_on_its_gpu(void **unused)
{
    (void)unused;
    int device;
    assert_cuda(cudaSetDevice(1));
    int32_t *elsewhere = gpu_alloc(ROWS * sizeof *elsewhere);
    assert_fails(slw_cuda_sample(sampler, &logits, NULL, elsewhere, stream), SLW_ERR_ARG,
                 "the tokens are on GPU 1, but the sampler is on GPU 0");
    assert_ok(slw_cuda_sample(sampler, &logits, NULL, pinned->sampled, stream));
    assert_ok(slw_cuda_sampler_synchronize(sampler, stream));
    assert_cuda(cudaGetDevice(&device));
    assert_true(device == 1 && pinned->sampled[2] == 3);
    assert_cuda(cudaFree(elsewhere));
    assert_cuda(cudaSetDevice(0));
}

static void bad_calls_are_refused(void **unused)
{
    (void)unused;
    slw_sampling settings[ROWS] = {SLW_SAMPLING_INIT};
    assert_fails(slw_cuda_sample(sampler, &logits, settings, pinned->sampled, stream), SLW_ERR_ARG,
                 "the settings are in plain host memory");
    assert_fails(slw_cuda_sample(NULL, &logits, NULL, pinned->sampled, stream), SLW_ERR_ARG,
                 "sampler is NULL");
    assert_fails(slw_cuda_sample(sampler, &logits, NULL, NULL, stream), SLW_ERR_ARG, "tokens is NULL");
    assert_fails(slw_cuda_verify(sampler, &logits, NULL,
                                 SLW_DRAFTS(.requests = ROWS, .lengths = pinned->sampled), pinned->verified,
                                 NULL, stream),
                 SLW_ERR_ARG, "counts is NULL");
    assert_fails(slw_cuda_logprobs(sampler, &logits, NULL, pinned->sampled, NULL, stream), SLW_ERR_ARG,
                 "logprobs is NULL");
    assert_fails(
        slw_cuda_top_logprobs(sampler, &logits, NULL, 1025, pinned->likeliest, pinned->logprobs, stream),
        SLW_ERR_ARG, "count is 1025");
    assert_ok(slw_cuda_sample(sampler, SLW_LOGITS(.rows = 0), NULL, NULL, stream));
    assert_ok(
        slw_cuda_verify(sampler, SLW_LOGITS(.rows = 0), NULL, SLW_DRAFTS(.requests = 0), NULL, NULL, stream));
    logits.rows++;
    assert_fails(slw_cuda_sample(sampler, &logits, NULL, pinned->sampled, stream), SLW_ERR_ARG, "made for 3");

    slw_cuda_sampler *other;
    assert_fails(slw_cuda_sampler_create(VOCAB, 0, &other), SLW_ERR_ARG, "max_rows is 0");
    emu_fail_allocation_after(0);
    assert_fails(slw_cuda_sampler_create(VOCAB, 1, &other), SLW_ERR_MEMORY, "on the GPU");
    assert_ok(
        slw_cuda_sample(sampler, SLW_LOGITS(.data = logits.data, .rows = 1), NULL, pinned->sampled, stream));
    assert_ok(slw_cuda_sampler_synchronize(sampler, stream));
    emu_set_device_count(EMU_NO_DRIVER);
    assert_fails(slw_cuda_sampler_create(VOCAB, 1, &other), SLW_ERR_UNSUPPORTED, "no NVIDIA driver");
    emu_set_device_count(4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_replayed_graph_sees_new_seeds_and_lengths, set_up, tear_down),
        cmocka_unit_test_setup_teardown(the_first_failure_waits_to_be_collected, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_sampler_stays_on_its_gpu, set_up, tear_down),
        cmocka_unit_test_setup_teardown(bad_calls_are_refused, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
