#include "round_trip.h"

#include <stdio.h>
#include <stdlib.h>

const char *const every_codec[] = {"none",
                                   "float32",
                                   "float16",
                                   "bfloat16",
                                   "int8",
                                   "int8:block=0",
                                   "int4",
                                   "int4:block=7",
                                   "sign",
                                   "sign:block=100",
                                   "fp8",
                                   "fp8:block=5",
                                   "rot2",
                                   "rot3",
                                   "rot4",
                                   "rot5:row=100",
                                   "rot6",
                                   "rot8",
                                   "rot8:row=33",
                                   "topk_fp8:ratio=0.1",
                                   "topk",
                                   "topk_float16:ratio=0.1",
                                   "topk_bfloat16:ratio=0.05,block=128",
                                   "topk_int8:ratio=0.01",
                                   "topk_int4:ratio=0.9",
                                   "topk_sign:ratio=0.1",
                                   NULL};

bytes make_frame(const char *codec, const void *x, size_t count, slw_dtype dtype, slw_feedback *feedback)
{
    size_t capacity, size;
    assert_ok(slw_frame_size(codec, count, dtype, &capacity));
    uint8_t *frame = test_alloc(capacity);
    assert_ok(
        slw_encode(x, count, dtype, frame, capacity, &size, SLW_CALL(.codec = codec, .feedback = feedback)));
    assert_int_equal(size, capacity);
    return (bytes){frame, size};
}

void round_trip(const char *codec, const float *x, size_t count, slw_feedback *feedback, float *out)
{
    bytes frame = make_frame(codec, x, count, SLW_FLOAT32, feedback);
    assert_ok(slw_decode(frame.data, frame.size, out, count, SLW_FLOAT32));
    free(frame.data);
}

void fill_gaussian(uint64_t seed, float *x, size_t count)
{
    for (size_t i = 0; i < count; i++)
        x[i] = test_gaussian(&seed);
}

bytes read_sample(const char *name)
{
    enum { MOST = 1 << 16 };
    char path[4096];
    snprintf(path, sizeof path, "%s/codec/samples/%s", TEST_SOURCE_DIR, name);
    FILE *file = fopen(path, "rb");
    if (!file)
        test_fail("cannot open %s", path);
    bytes sample = {test_alloc(MOST), 0};
    sample.size = fread(sample.data, 1, MOST, file);
    fclose(file);
    assert_in_range(sample.size, 1, MOST - 1);
    return sample;
}
