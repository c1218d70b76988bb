/* Frames of 2^31 + 5 values. The tensors are untouched pages, which take no memory. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "round_trip.h"

#define COUNT (((size_t)1 << 31) + 5)

static void *map_zeros(size_t size)
{
    void *zeros =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (zeros == MAP_FAILED) {
        puts("Skipped: this machine cannot map that much memory.");
        exit(77);
    }
    madvise(zeros, size, MADV_HUGEPAGE);
    return zeros;
}

static void positions_past_2_31_survive(void **state)
{
    (void)state;
    uint16_t *x = map_zeros(COUNT * sizeof *x);
    float *sum = map_zeros(COUNT * sizeof *sum), scale;
    x[7] = 0x3c00;
    x[COUNT - 1] = 0xc500;
    bytes frame = make_frame("topk:ratio=1e-9", x, COUNT, SLW_FLOAT16, NULL);
    assert_ok(slw_decode_add(frame.data, frame.size, 1, sum, COUNT));
    assert_true(sum[7] == 1 && sum[COUNT - 1] == -5);
    free(frame.data);

    frame = make_frame("sign", x, COUNT, SLW_FLOAT16, NULL);
    memcpy(&scale, frame.data + frame.size - 8, sizeof scale);
    assert_true(frame.data[SLW_FRAME_HEADER_SIZE + COUNT / 8] == 1 << 4 && scale == 1);
    free(frame.data);
    munmap(x, COUNT * sizeof *x);
    munmap(sum, COUNT * sizeof *sum);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(positions_past_2_31_survive)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
