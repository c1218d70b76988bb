/* cmocka, assertions on statuses, and seeded random data. */
#ifndef TESTS_SUPPORT_TEST_H
#define TESTS_SUPPORT_TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <slimwire/core.h>

/* Like fail_msg(), but known never to return. */
#define test_fail(...) test_fail_at(__FILE__, __LINE__, __VA_ARGS__)
void test_fail_at(const char *file, int line, const char *format, ...)
    __attribute__((noreturn, format(printf, 3, 4)));

#define assert_ok(call)                                                                                      \
    do {                                                                                                     \
        if ((call) != SLW_OK)                                                                                \
            test_fail("%s failed: %s", #call, slw_last_error());                                             \
    } while (0)

/* The call gives `status`, with `words` in its message. */
#define assert_fails(call, status, words) test_check_failure(__FILE__, __LINE__, call, status, words)
void test_check_failure(const char *file, int line, slw_status got, slw_status want, const char *words);

/* Zeroed memory for free(), of exactly this size, so that ASan sees any overrun. Never NULL. */
void *test_alloc(size_t size) __attribute__((returns_nonnull, malloc));

/* SplitMix64. The state is its own seed. */
uint64_t test_random(uint64_t *state);
double test_uniform(uint64_t *state);
float test_gaussian(uint64_t *state);

#endif
