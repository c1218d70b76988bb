#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/file.h"
#include "core/half.h"
#include "core/json.h"
#include "core/options.h"
#include "core/text.h"
#include "support/test.h"

static double half_value(unsigned bits)
{
    unsigned exponent = bits >> 10, fraction = bits & 1023;
    return exponent ? ldexp(1024 + fraction, (int)exponent - 25) : ldexp(fraction, -24);
}

static void every_half_rounds_to_nearest_even(void **state)
{
    (void)state;
    for (unsigned bits = 0; bits < 0x7c00; bits++) {
        float middle = (float)((half_value(bits) + half_value(bits + 1)) / 2);
        assert_true(slw_fp16_to_float((uint16_t)bits) == half_value(bits));
        assert_int_equal(slw_float_to_fp16(-(float)half_value(bits)), bits | 0x8000);
        assert_int_equal(slw_float_to_fp16(nextafterf(middle, 0)), bits);
        assert_int_equal(slw_float_to_fp16(middle), bits + (bits & 1));
        assert_int_equal(slw_float_to_fp16(nextafterf(middle, INFINITY)), bits + 1);
    }
    assert_int_equal(slw_float_to_fp16(-NAN), 0x7e00);
    assert_int_equal(slw_float_to_bf16(slw_bits_float(0xff800001)), 0x7fc0);
    assert_int_equal(slw_float_to_bf16(1 + 0x1p-8f), 0x3f80);
    assert_int_equal(slw_float_to_bf16(1 + 0x3p-8f), 0x3f82);
}

static void options_come_from_older_and_newer_programs(void **state)
{
    (void)state;
    size_t ours[3] = {0, 1, 2};
    assert_ok(slw_options_read((size_t[]){16, 7}, ours, sizeof ours, "demo"));
    assert_memory_equal(ours, ((size_t[]){24, 7, 2}), sizeof ours);
    assert_ok(slw_options_read((size_t[]){32, 8, 9, 0}, ours, sizeof ours, "demo"));
    assert_memory_equal(ours, ((size_t[]){24, 8, 9}), sizeof ours);
    assert_fails(slw_options_read((size_t[]){32, 8, 9, 1}, ours, sizeof ours, "demo"), SLW_ERR_UNSUPPORTED,
                 "byte 24");
    assert_fails(slw_options_read((size_t[]){0, 8}, ours, sizeof ours, "demo"), SLW_ERR_ARG, "sizeof(demo)");
}

static void files_round_trip_within_their_limit(void **state)
{
    (void)state;
    char path[] = "core-XXXXXX", *data;
    size_t size;
    close(mkstemp(path));
    assert_ok(slw_file_write(path, "hello", 5));
    assert_ok(slw_file_read(path, 5, &data, &size));
    assert_string_equal(data, "hello");
    free(data);
    assert_fails(slw_file_read(path, 4, &data, &size), SLW_ERR_FORMAT, "limit of 4 bytes");
    assert_fails(slw_file_read("/dev/zero", 10000, &data, &size), SLW_ERR_FORMAT, "limit");
    unlink(path);
    assert_fails(slw_file_read(path, 5, &data, &size), SLW_ERR_IO, path);
    assert_fails(slw_file_write("no/such/folder", "", 0), SLW_ERR_IO, "no/such/folder");
}

static void a_replaced_file_keeps_its_permissions(void **state)
{
    (void)state;
    char path[] = "core-XXXXXX";
    struct stat info;
    close(mkstemp(path));
    assert_int_equal(chmod(path, 0664), 0);
    mode_t mask = umask(077);
    assert_ok(slw_file_write(path, "", 0));
    umask(mask);
    assert_int_equal(stat(path, &info), 0);
    assert_int_equal(info.st_mode & 0777, 0664);
    unlink(path);
}

static void json_errors_give_the_place(void **state)
{
    (void)state;
    json_t *json;
    assert_ok(slw_json_parse("\xef\xbb\xbf{}", 5, 0, "demo", &json));
    json_decref(json);
    assert_fails(slw_json_parse("{\n,}", 4, 0, "demo", &json), SLW_ERR_FORMAT, "line 2");
    assert_fails(slw_json_parse("\xff\xfe{\0", 4, 0, "demo", &json), SLW_ERR_FORMAT, "UTF-16");
}

static void names_match_in_any_case_and_spacing(void **state)
{
    (void)state;
    static const struct {
        const char *text, *name;
        bool matches;
    } cases[] = {
        {" INT32\t", "int32", true},
        {"all-reduce", "allreduce", true},
        {"ReduceScatter", "reduce_scatter", true},
        {" ", "", true},
        {"int3", "int32", false},
        {"int320", "int32", false},
        {"", "int32", false},
        {"int.32", "int32", false},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_int_equal(slw_is_name(cases[i].text, cases[i].name), cases[i].matches);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_half_rounds_to_nearest_even),
        cmocka_unit_test(options_come_from_older_and_newer_programs),
        cmocka_unit_test(files_round_trip_within_their_limit),
        cmocka_unit_test(a_replaced_file_keeps_its_permissions),
        cmocka_unit_test(json_errors_give_the_place),
        cmocka_unit_test(names_match_in_any_case_and_spacing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
