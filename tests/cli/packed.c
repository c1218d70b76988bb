/* <slimwire/packed.h>, as a C program uses it. */
#include <stdlib.h>
#include <string.h>

#include <slimwire/slimwire.h>

#include "core/util.h"
#include "support/test.h"

static void frames_are_packed_and_found_again(void **state)
{
    const float values[6] = {1, 2, 3, 4, 5, 6};
    const size_t shape[] = {2, 3};
    uint8_t frame[60], data[512];
    size_t size, needed;
    (void)state;
    assert_ok(slw_encode(values, 6, SLW_FLOAT32, frame, sizeof frame, NULL, NULL));
    const slw_tensor good = {sizeof good, "w", "float32", 2, shape, frame, sizeof frame};
    assert_ok(slw_packed_write(&good, 1, "{\"k\": \"v\"}", NULL, 0, &needed));
    assert_fails(slw_packed_write(&good, 1, "{\"k\": \"v\"}", data, needed - 1, &size), SLW_ERR_ARG,
                 "capacity");
    assert_ok(slw_packed_write(&good, 1, "{\"k\": \"v\"}", data, needed, &size));

    slw_packed *packed;
    slw_tensor found = SLW_TENSOR_INIT;
    assert_fails(slw_packed_open(data, size - 1, &packed), SLW_ERR_FORMAT, "cut short");
    assert_null(packed);
    assert_ok(slw_packed_open(data, size, &packed));
    assert_int_equal(slw_packed_count(packed), 1);
    assert_string_equal(slw_packed_metadata(packed), "{\"k\":\"v\"}");
    assert_fails(slw_packed_get(packed, 1, &found), SLW_ERR_ARG, "index is 1");
    assert_ok(slw_packed_get(packed, 0, &found));
    assert_string_equal(found.name, "w");
    assert_memory_equal(found.shape, shape, sizeof shape);
    assert_ptr_equal(found.data, data + size - sizeof frame);
    slw_packed_destroy(packed);

    static const struct {
        const char *name, *type, *metadata, *words;
    } bad[] = {
        {"w", "float32", NULL, "repeated"},        {"__slimwire__", "float32", NULL, "reserved"},
        {"\xff", "float32", NULL, "UTF-8"},        {"x", "float4", NULL, "not supported"},
        {"x", "int32", NULL, "6 values of int32"}, {"x", "float32", "{\"k\": 1}", "not a string"},
    };
    for (size_t i = 0; i < SLW_COUNT_OF(bad); i++) {
        slw_tensor pair[] = {good, good};
        pair[1].name = bad[i].name;
        pair[1].type = bad[i].type;
        assert_fails(slw_packed_write(pair, 2, bad[i].metadata, NULL, 0, &size), SLW_ERR_ARG, bad[i].words);
    }
}

static void indices_survive_at_every_density(void **state)
{
    static const size_t cases[][2] = {{1, 1},       {1, 1000},       {256, 256},       {257, 300},
                                      {512, 99991}, {3000, 1000000}, {600, 1ull << 40}};
    (void)state;
    for (size_t c = 0; c < SLW_COUNT_OF(cases); c++) {
        size_t k = cases[c][0], count = cases[c][1], gap = count / k, size;
        size_t *indices = test_alloc(k * sizeof *indices), *got = test_alloc(k * sizeof *got);
        for (size_t j = 0; j < k; j++)
            indices[j] = j + 1 == k ? count - 1 : j * gap + j * j % gap;
        assert_ok(slw_indices_size(k, count, &size));
        uint8_t *data = test_alloc(size);
        assert_ok(slw_indices_encode(indices, k, count, data, size));
        assert_ok(slw_indices_decode(data, size, got, k, count));
        assert_memory_equal(got, indices, k * sizeof *got);

        assert_fails(slw_indices_decode(data, size - 1, got, k, count), SLW_ERR_FORMAT, "bytes");
        memset(data, 0, size);
        assert_fails(slw_indices_decode(data, size, got, k, count), SLW_ERR_FORMAT, "missing");
        assert_memory_equal(got, indices, k * sizeof *got);
        indices[k - 1] = count;
        assert_fails(slw_indices_encode(indices, k, count, data, size), SLW_ERR_ARG, "not below");
        free(indices);
        free(got);
        free(data);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_are_packed_and_found_again),
        cmocka_unit_test(indices_survive_at_every_density),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
