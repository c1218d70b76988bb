/* Removes each barrier of the kernels' own source in turn. The comparison with the host must notice. */
#include "cuda/kernels/removal.h"
#include "cuda/kernels/trial.h"

static void combine(void)
{
    static const trial trials[] = {{.count = 5000, .codec = "sign:block=2048", .has_residual = true},
                                   {.count = 1024, .codec = "bfloat16", .has_residual = true},
                                   {.count = 777, .codec = "topk:ratio=0.1"},
                                   {.count = 5003, .codec = "topk:ratio=0.1"},
                                   {.count = 35001, .codec = "topk:ratio=0.1"}};
    batch b = {.seed = 1};
    FOR_EACH (t, trials) {
        batch_add(&b, trials[t]);
        batch_check(&b);
    }
}

static void every_barrier_is_missed(void **state)
{
    (void)state;
    assert_every_barrier_is_missed(TEST_SOURCE_DIR "/../cuda/kernels/*.cu*", combine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_barrier_is_missed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
