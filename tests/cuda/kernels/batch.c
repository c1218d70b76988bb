/* What slw_cuda_combine() promises about launches, scratch memory and graphs. */
#include "cuda/kernels/trial.h"

#ifdef SLW_EMULATED
#include "cuda/emu/emu.h"
#endif

/* Only the emulator counts launches. */
static void check_launches(batch *b, uint64_t launches)
{
    batch_refill(b);
#ifdef SLW_EMULATED
    emu_counters before = emu_count();
    batch_enqueue(b, NULL);
    emu_counters after = emu_count();
    assert_int_equal(after.launches - before.launches, launches);
    assert_int_equal(after.allocations, before.allocations);
    assert_int_equal(after.synchronisations, before.synchronisations);
#else
    (void)launches;
    batch_enqueue(b, NULL);
#endif
    batch_compare(b);
    batch_free(b);
}

static void the_owners_step_is_one_launch_without_scratch(void **state)
{
    (void)state;
    batch b = {.seed = 1};
    for (int i = 0; i < 4; i++)
        batch_add(&b, (trial){.count = 5000,
                              .codec = "int8",
                              .terms = "int8 int8 int8 none int8 int8 int8 int8",
                              .divisor = 8,
                              .has_residual = true});
    assert_int_equal(slw_cuda_combine_scratch_size(b.device, b.count), 0);
    check_launches(&b, 1);
}

static void launches_do_not_grow_with_the_tensors(void **state)
{
    (void)state;
    batch b = {.seed = 2};
    for (size_t i = 0; i < 50; i++)
        batch_add(&b, (trial){.count = 100 + i, .codec = i % 2 ? "int8" : "sign", .terms = "none int4"});
    check_launches(&b, 1);
    for (size_t i = 0; i < 50; i++)
        batch_add(&b, (trial){.count = 100 + i});
    check_launches(&b, 1);
    for (size_t i = 0; i < 4; i++)
        batch_add(&b, (trial){.count = 33000 + i, .codec = "topk:ratio=0.01"});
    check_launches(&b, 7);
}

static void terms_may_outgrow_a_kernels_parameters(void **state)
{
    (void)state;
    batch b = {.seed = 3};
    batch_add(&b,
              (trial){.count = 40, .codec = "int8", .terms = "int8 none", .repeats = 600, .divisor = 1200});
    check_launches(&b, 3);
}

static void a_replayed_graph_sees_new_data_and_the_last_residual(void **state)
{
    (void)state;
    batch b = {.seed = 4};
    batch_add(&b, (trial){.count = 33000, .codec = "topk_int8:ratio=0.01", .has_residual = true});
    batch_add(&b,
              (trial){.count = 5000, .codec = "sign:block=0", .terms = "none topk", .has_residual = true});
    batch_add(&b, (trial){.count = 5000, .codec = "int4", .pattern = OUTLIERS, .has_residual = true});
    batch_refill(&b);

    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    assert_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    batch_enqueue(&b, stream);
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_cuda(cudaGraphInstantiate(&replay, graph, 0));
    for (int step = 0; step < 3; step++) {
        batch_refill(&b);
        assert_cuda(cudaMemsetAsync(b.scratch, 0xff, b.scratch_size, stream));
        assert_cuda(cudaGraphLaunch(replay, stream));
        batch_compare(&b);
    }
    assert_cuda(cudaGraphExecDestroy(replay));
    assert_cuda(cudaGraphDestroy(graph));
    assert_cuda(cudaStreamDestroy(stream));
    batch_free(&b);
}

static void bad_calls_are_refused(void **state)
{
    (void)state;
    assert_ok(slw_cuda_combine(NULL, 0, NULL, 0, NULL));
    batch b = {.seed = 5};
    batch_add(&b, (trial){.count = 100, .codec = "topk:block=1"});
    batch_refill(&b);
    assert_fails(slw_cuda_combine(b.device, 1, b.scratch, b.scratch_size - 1, NULL), SLW_ERR_ARG,
                 "bytes of scratch");
    assert_fails(slw_cuda_combine(b.device, 1, (char *)b.scratch + 8, b.scratch_size, NULL), SLW_ERR_ARG,
                 "aligned");
    b.device->count = (size_t)1 << 40;
    assert_fails(slw_cuda_combine(b.device, 1, b.scratch, SIZE_MAX, NULL), SLW_ERR_UNSUPPORTED,
                 "thread blocks");
    b.device->count = (size_t)1 << 43;
    assert_fails(slw_cuda_combine(b.device, 1, b.scratch, SIZE_MAX, NULL), SLW_ERR_UNSUPPORTED,
                 "8796093022208 values");
    batch_free(&b);
}

int main(void)
{
    gpu_require();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_owners_step_is_one_launch_without_scratch),
        cmocka_unit_test(launches_do_not_grow_with_the_tensors),
        cmocka_unit_test(terms_may_outgrow_a_kernels_parameters),
        cmocka_unit_test(a_replayed_graph_sees_new_data_and_the_last_residual),
        cmocka_unit_test(bad_calls_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
