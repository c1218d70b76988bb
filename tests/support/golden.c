#include "support/golden.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct bound_case {
    golden_case test;
    void (*check)(const golden_case *test);
};

static void run_case(void **state)
{
    const struct bound_case *bound = *state;
    if (!bound->check || !bound->test.want)
        test_fail("the case has an unknown op or no result");
    bound->check(&bound->test);
}

static struct bound_case bind_case(json_t *entry, const golden_op *ops, size_t op_count)
{
    struct bound_case bound = {.test = {.op = json_string_value(json_object_get(entry, "op")),
                                        .name = json_string_value(json_object_get(entry, "name")),
                                        .in = json_object_get(entry, "in"),
                                        .want = json_object_get(entry, "want")}};
    if (!bound.test.want)
        bound.test.want = json_object_get(entry, "ref");
    bound.test.wants_error = json_is_true(json_object_get(bound.test.want, "error"));
    for (size_t i = 0; i < op_count; i++)
        if (bound.test.op && strcmp(bound.test.op, ops[i].op) == 0)
            bound.check = ops[i].check;
    return bound;
}

int golden_run(const char *file, const golden_op *ops, size_t op_count)
{
    const char *folder = getenv("SLW_GOLDEN_DIR");
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder && *folder ? folder : TEST_SOURCE_DIR "/golden", file);
    json_error_t error;
    json_t *root = json_load_file(path, JSON_ALLOW_NUL, &error);
    json_t *cases = json_object_get(root, "cases");
    size_t count = json_array_size(cases);
    if (count == 0) {
        fprintf(stderr, "%s: %s\n", path, root ? "no cases" : error.text);
        json_decref(root);
        return 1;
    }

    struct bound_case *bound = test_alloc(count * sizeof *bound);
    struct CMUnitTest *tests = test_alloc(count * sizeof *tests);
    for (size_t i = 0; i < count; i++) {
        bound[i] = bind_case(json_array_get(cases, i), ops, op_count);
        tests[i] = (struct CMUnitTest){.name = bound[i].test.name ? bound[i].test.name : "unnamed",
                                       .test_func = run_case,
                                       .initial_state = &bound[i]};
    }
    int failures = _cmocka_run_group_tests(file, tests, count, NULL, NULL);
    free(tests);
    free(bound);
    json_decref(root);
    return failures != 0;
}

bool golden_succeeded(const golden_case *test, slw_status status)
{
    if (test->wants_error && status == SLW_OK)
        test_fail("%s \"%s\" should have failed", test->op, test->name);
    if (!test->wants_error && status != SLW_OK)
        test_fail("%s \"%s\" failed: %s", test->op, test->name, slw_last_error());
    return status == SLW_OK;
}

double golden_real(const json_t *text)
{
    if (!json_is_string(text))
        test_fail("a real must be a string");
    return strtod(json_string_value(text), NULL);
}

uint8_t *golden_bytes(const json_t *hex, size_t *size)
{
    if (!json_is_string(hex))
        test_fail("bytes must be a string");
    const char *digits = json_string_value(hex);
    *size = json_string_length(hex) / 2;
    uint8_t *bytes = test_alloc(*size);
    for (size_t i = 0; i < *size; i++)
        bytes[i] = (uint8_t)strtoul((char[]){digits[2 * i], digits[2 * i + 1], 0}, NULL, 16);
    return bytes;
}

float *golden_floats(const json_t *hex, size_t *count)
{
    void *bytes = golden_bytes(hex, count);
    *count /= sizeof(float);
    return bytes;
}
