/* The choice to write past the cache follows the clock, which these tests play themselves. */
#include "comm/host/bypass.h"

#include "core/util.h"
#include "support/test.h"

enum { BYTES = 1 << 18, ROUNDS = 130 };

/* Gives how many rounds went past the cache. A cached round takes one second. */
static int play(slw_bypass *bypass, int rounds, double bypassed_seconds)
{
    int bypassed = 0;
    for (int i = 0; i < rounds; i++) {
        bool bypasses = slw_bypass_choose(bypass, BYTES);
        slw_bypass_record(bypass, BYTES, bypasses ? bypassed_seconds : 1);
        bypassed += bypasses;
    }
    return bypassed;
}

static void the_faster_way_wins_and_the_other_is_still_tried(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        double bypassed_seconds;
        bool wins;
    } phases[] = {
        {"the cores share a cache", 1.3, false},
        {"a rank moves away", 0.75, true},
        {"it moves back", 1.1, false},
        {"a small gain, which the reader would lose", 0.95, false},
    };
    slw_bypass bypass = {0};
    for (size_t i = 0; i < SLW_COUNT_OF(phases); i++) {
        play(&bypass, ROUNDS / 2, phases[i].bypassed_seconds);
        int bypassed = play(&bypass, ROUNDS, phases[i].bypassed_seconds);
        int losers = phases[i].wins ? ROUNDS - bypassed : bypassed;
        if (slw_bypass_is_usual(&bypass) != phases[i].wins || losers < 1 || losers > ROUNDS / 10)
            test_fail("%s: %d of %d rounds went past the cache", phases[i].name, bypassed, ROUNDS);
    }
}

static void one_odd_trial_changes_nothing(void **state)
{
    (void)state;
    slw_bypass bypass = {0};
    while (!play(&bypass, 1, 0.001))
        continue;
    assert_false(slw_bypass_is_usual(&bypass));
}

static void rounds_of_other_sizes_are_not_compared(void **state)
{
    (void)state;
    slw_bypass bypass = {0};
    for (size_t i = ROUNDS; i > 0; i--) {
        assert_false(slw_bypass_choose(&bypass, i * BYTES));
        slw_bypass_record(&bypass, i * BYTES, (double)i);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_faster_way_wins_and_the_other_is_still_tried),
                                       cmocka_unit_test(one_odd_trial_changes_nothing),
                                       cmocka_unit_test(rounds_of_other_sizes_are_not_compared)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
