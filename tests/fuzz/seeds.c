/* Runs each fuzz target on its seeds, whole and cut short, in builds that have no fuzzer. */
#include <stdlib.h>
#include <string.h>

#include "fuzz/target.h"
#include "support/test.h"

static const fuzz_target *target;
static size_t seeds, accepted, refused;

/* Through a copy of the exact size, so that ASan sees any read past the end. */
static bool run(const void *data, size_t size)
{
    uint8_t *copy = memcpy(test_alloc(size), data, size);
    bool result = target->run(copy, size);
    free(copy);
    return result;
}

static void run_seed(const void *data, size_t size)
{
    seeds++;
    accepted += run(data, size);
    for (size_t cut = 1; cut <= size; cut += 1 + cut / 2)
        refused += !run(data, size - cut);
}

static void targets_take_their_seeds(void **state)
{
    (void)state;
    for (size_t i = 0; (target = fuzz_targets[i]); i++) {
        seeds = accepted = refused = 0;
        target->seed(run_seed);
        if (accepted != seeds || refused == 0)
            test_fail("%s took %zu of its %zu seeds, and refused %zu that were cut short", target->name,
                      accepted, seeds, refused);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(targets_take_their_seeds)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
