/* Frames that hold a shape. */
#include <string.h>

#include <slimwire/codec.h>

#include "support/test.h"

enum { FLAT = 36 + 6, SHAPED = FLAT + 16 };
static const uint8_t values[6] = {1, 2, 3, 4, 5, 6};

/* Worked out from docs/format.md. */
static const uint8_t stored[SHAPED] = {0x53, 0x4c, 0x57, 0x46, 0x01, 0x06, 0x00, 0x00, 0x06, 0x00, 0x00, 0x00,
                                       0x00, 0x00, 0x00, 0x03, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00,
                                       0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x01, 0x02, 0x03, 0x04,
                                       0x05, 0x06, 0x02, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x03, 0x00,
                                       0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0xd2, 0xa7, 0xe7, 0xa2};

static size_t encode(uint8_t *frame, size_t count)
{
    size_t size;
    assert_ok(slw_encode(values, count, SLW_UINT8, frame, FLAT, &size, NULL));
    return size;
}

static void a_shape_is_stored_and_read_back(void **state)
{
    (void)state;
    uint8_t frame[SHAPED], decoded[6];
    size_t size = encode(frame, 6), shape[SLW_FRAME_MAX_DIMS];
    int dims;
    assert_ok(slw_frame_shape(frame, size, shape, &dims));
    assert_true(dims == 1 && shape[0] == 6);
    assert_ok(slw_frame_add_shape(frame, sizeof frame, &size, (size_t[]){6}, 1));
    assert_ok(slw_frame_add_shape(frame, sizeof frame, &size, (size_t[]){2, 3}, 2));
    assert_int_equal(size, SHAPED);
    assert_memory_equal(frame, stored, SHAPED);

    slw_frame_info info = SLW_FRAME_INFO_INIT;
    assert_ok(slw_frame_inspect(stored, SLW_FRAME_HEADER_SIZE, &info));
    assert_true(info.count == 6 && info.size == SHAPED);
    assert_ok(slw_frame_shape(stored, SHAPED, shape, &dims));
    assert_true(dims == 2 && shape[0] == 2 && shape[1] == 3);
    assert_ok(slw_decode(stored, SHAPED, decoded, 6, SLW_UINT8));
    assert_memory_equal(decoded, values, 6);
}

static void a_shape_must_hold_the_count(void **state)
{
    (void)state;
    const size_t big = (size_t)1 << 32;
    const struct {
        size_t count, shape[3];
        int dims;
        slw_status want;
    } cases[] = {
        {1, {0}, 0, SLW_OK},
        {0, {big, big, 0}, 3, SLW_OK},
        {0, {big, big}, 2, SLW_ERR_ARG},
        {0, {0, big << 17}, 2, SLW_ERR_ARG},
        {6, {0}, 0, SLW_ERR_ARG},
        {6, {2, 2}, 2, SLW_ERR_ARG},
        {6, {1, 2, 3}, 3, SLW_ERR_ARG}, /* No room. */
        {6, {6}, -1, SLW_ERR_ARG},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        uint8_t frame[SHAPED + 2];
        size_t size = encode(frame, cases[i].count);
        assert_int_equal(slw_frame_add_shape(frame, sizeof frame, &size, cases[i].shape, cases[i].dims),
                         cases[i].want);
        assert_ok(slw_frame_check(frame, size));
    }
}

static void damage_is_refused_and_never_sealed_in(void **state)
{
    (void)state;
    for (size_t bit = 0; bit < 8 * sizeof stored; bit++) {
        uint8_t frame[SHAPED];
        size_t size = SHAPED;
        memcpy(frame, stored, SHAPED);
        frame[bit / 8] ^= (uint8_t)(1 << bit % 8);
        assert_int_equal(slw_frame_check(frame, size), SLW_ERR_FORMAT);
        assert_int_equal(slw_frame_add_shape(frame, size, &size, (size_t[]){3, 2}, 2), SLW_ERR_FORMAT);
    }
    size_t shape[SLW_FRAME_MAX_DIMS];
    int dims;
    for (size_t size = 0; size < SHAPED; size++)
        assert_fails(slw_frame_shape(stored, size, shape, &dims), SLW_ERR_FORMAT, "cut short");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_shape_is_stored_and_read_back),
        cmocka_unit_test(a_shape_must_hold_the_count),
        cmocka_unit_test(damage_is_refused_and_never_sealed_in),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
