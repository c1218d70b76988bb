/* A count beyond 2^31. It needs 28 GB of device memory, and minutes on the emulator, where it runs only if
 * SLW_TEST_HUGE is set. */
#include <stdlib.h>
#include <string.h>

#include "cuda/kernels/trial.h"

#define COUNT (((size_t)1 << 31) + 5)

/* As bfloat16: 127, -3, 1, 64, -2. The rest of the tensor is zero. int8 holds them exactly. */
static const uint16_t planted[5] = {0x42fe, 0xc040, 0x3f80, 0x4280, 0xc000};
static const size_t places[] = {0, COUNT / 2 - 2, COUNT - 5};

static void transcode(const slw_codec *from, const void *data, const slw_codec *to, void *output)
{
    slw_combination job = {.count = COUNT,
                           .dtype = SLW_BFLOAT16,
                           .divisor = 1,
                           .terms = &(slw_term){.codec = from, .data = data, .weight = 1},
                           .term_count = 1,
                           .codec = to,
                           .output = output};
    size_t size = slw_cuda_combine_scratch_size(&job, 1);
    void *scratch = gpu_alloc(size);
    assert_ok(slw_cuda_combine(&job, 1, scratch, size, NULL));
    assert_cuda(cudaDeviceSynchronize());
    assert_cuda(cudaFree(scratch));
}

static void planted_values_come_back(void **state)
{
    slw_codec none = slw_codec_none(), codec;
    assert_ok(slw_codec_parse(*state, strlen(*state), &codec));
    uint16_t *tensor = gpu_alloc(COUNT * sizeof *tensor), got[SLW_COUNT_OF(planted)];
    void *payload = gpu_alloc(slw_codec_payload_size(&codec, COUNT, SLW_BFLOAT16));
    assert_cuda(cudaMemset(tensor, 0, COUNT * sizeof *tensor));
    FOR_EACH (p, places)
        gpu_write(tensor + places[p], planted, sizeof planted);
    transcode(&none, tensor, &codec, payload);
    assert_cuda(cudaMemset(tensor, 0xff, COUNT * sizeof *tensor));
    transcode(&codec, payload, &none, tensor);

    FOR_EACH (p, places) {
        gpu_download(got, tensor + places[p], sizeof got);
        assert_memory_equal(got, planted, sizeof got);
    }
    gpu_download(got, tensor + COUNT - 10, sizeof got);
    assert_memory_equal(got, (uint16_t[SLW_COUNT_OF(planted)]){0}, sizeof got);
    assert_cuda(cudaFree(payload));
    assert_cuda(cudaFree(tensor));
}

int main(void)
{
    gpu_require();
#ifdef SLW_EMULATED
    if (!getenv("SLW_TEST_HUGE"))
        return 77;
#else
    size_t available, total;
    if (cudaMemGetInfo(&available, &total) != cudaSuccess || available < 13 * COUNT)
        return 77;
#endif
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(planted_values_come_back, "int8"),
        cmocka_unit_test_prestate(planted_values_come_back, "topk_int8:ratio=7e-9"), /* Keeps 15. */
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
