/* The plain payloads against the reference compressor's. */
#include <stdlib.h>
#include <string.h>

#include <slimwire/codec.h>

#include "support/golden.h"

static void expect_bytes(const json_t *hex, const void *got, size_t size)
{
    size_t want_size;
    uint8_t *want = golden_bytes(hex, &want_size);
    assert_int_equal(size, want_size);
    assert_memory_equal(got, want, size);
    free(want);
}

static void decode(const golden_case *test, const json_t *hex, size_t count)
{
    size_t size;
    uint8_t *payload = golden_bytes(hex, &size);
    uint8_t *values = memset(test_alloc(count * sizeof(float)), 0xa5, count * sizeof(float));
    const char *mode = json_string_value(json_object_get(test->in, "mode"));
    if (golden_succeeded(test, slw_plain_decode(mode, payload, size, (void *)values, count)))
        expect_bytes(json_object_get(test->want, "decoded"), values, count * sizeof(float));
    else
        for (size_t i = 0; i < count * sizeof(float); i++)
            assert_int_equal(values[i], 0xa5);
    free(payload);
    free(values);
}

static void check_decode(const golden_case *test)
{
    decode(test, json_object_get(test->in, "payload"),
           (size_t)json_integer_value(json_object_get(test->in, "n")));
}

static void check_encode(const golden_case *test)
{
    const char *mode = json_string_value(json_object_get(test->in, "mode"));
    const json_t *given = json_object_get(test->in, "ratio");
    double ratio = json_is_string(given) ? golden_real(given) : 0.5;
    size_t count, capacity = 0, size = 0;
    float *x = golden_floats(json_object_get(test->in, "x"), &count);
    slw_status status = slw_plain_size(mode, ratio, count, &capacity);
    uint8_t *payload = test_alloc(capacity);
    if (status == SLW_OK)
        status = slw_plain_encode(mode, ratio, x, count, payload, capacity, &size);
    if (golden_succeeded(test, status)) {
        const json_t *unsorted = json_object_get(test->want, "payload"),
                     *sorted = json_object_get(test->want, "payload_sorted");
        expect_bytes(sorted ? sorted : unsorted, payload, size);
        decode(test, sorted ? sorted : unsorted, count);
        if (sorted && unsorted)
            decode(test, unsorted, count);
    }
    free(x);
    free(payload);
}

int main(void)
{
    static const golden_op ops[] = {{"encode", check_encode}, {"decode", check_decode}};
    return golden_run("codec.json", ops, 2);
}
