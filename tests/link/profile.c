#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "link/profile.h"
#include "support/test.h"

static double any_positive(uint64_t *seed, int round)
{
    int span = round % 4 ? 80 : 1800;
    return ldexp(1 + test_uniform(seed), (int)(test_random(seed) % span) - span / 2);
}

static void any_doubles_come_back_exactly(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int round = 0; round < 400; round++) {
        slw_profile *profile, *back;
        assert_ok(slw_profile_create(&profile));
        assert_ok(slw_profile_describe(profile, "Z\xc3\xbcrich \"B\"", "a\nb"));
        slw_link link = {.struct_size = sizeof link, .rate = 1 - test_uniform(&seed)};
        slw_speed speed = {.struct_size = sizeof speed};
        double *figures[] = {&link.latency, &link.bandwidth, &link.overhead,   &link.cpu_bandwidth,
                             &speed.encode, &speed.decode,   &speed.accumulate};
        for (size_t i = 0; i < sizeof figures / sizeof *figures; i++)
            *figures[i] = any_positive(&seed, round);
        assert_ok(slw_profile_set_link(profile, SLW_LINK_INTER_NODE, &link));
        assert_ok(slw_profile_set_link(profile, SLW_LINK_HOST_DEVICE, &link));
        assert_ok(slw_profile_set_speed(profile, SLW_PROCESSOR_GPU, "topk_int8", &speed));
        assert_ok(slw_profile_set_launch(profile, SLW_PROCESSOR_CPU, any_positive(&seed, round)));
        char text[2048];
        size_t length;
        assert_ok(slw_profile_format(profile, text, sizeof text, &length));
        assert_ok(slw_profile_parse(text, length, &back));
        assert_memory_equal(profile, back, sizeof *profile);
        slw_profile_destroy(profile);
        slw_profile_destroy(back);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_doubles_come_back_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
