/* The benchmark's checker must tell right results from wrong ones. Runs on two ranks. */
#include <math.h>
#include <mpi.h>
#include <stdlib.h>

#include "bench/collective/collective.h"
#include "core/util.h"
#include "support/test.h"

enum { COUNT = 1000 };

static void spoilt_sums_are_wrong(void **state)
{
    static const struct {
        const char *name;
        slw_report report;
        size_t index;
        float offsets[2]; /* What each rank adds at `index`. */
        bool wrong;
    } cases[] = {
        {"untouched", {.codec = "float32"}, 0, {0, 0}, false},
        {"a small error under an exact codec", {.codec = "float32"}, 0, {1e-3f, 1e-3f}, true},
        {"the same under int8", {.codec = "int8"}, 0, {1e-3f, 1e-3f}, false},
        {"a large error in the last rank's share", {.codec = "int8"}, COUNT - 1, {1, 1}, true},
        {"a value left out", {.codec = "topk"}, 7, {NAN, NAN}, true},
        {"ranks differ, within the bound", {.codec = "int8"}, 0, {0, 1e-3f}, true},
    };
    bench_job job = {0};
    bench_call call = {BENCH_ALLREDUCE, .count = COUNT, .ranks = 2};
    bench_reference reference;
    (void)state;
    MPI_Comm_rank(MPI_COMM_WORLD, &call.rank);
    assert_ok(bench_reference_make(&job, &call, &reference));
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        float sum[COUNT];
        bench_fill(NULL, call.rank, sum, COUNT, SLW_FLOAT32);
        MPI_Allreduce(MPI_IN_PLACE, sum, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        sum[cases[i].index] += cases[i].offsets[call.rank];
        bench_row row = {cases[i].report.codec, .report = cases[i].report, .job = &job, .call = &call};
        bench_check(&reference, sum, &row);
        if (row.wrong != cases[i].wrong)
            test_fail("%s: wrong is %d", cases[i].name, row.wrong);
        /* The sum of two unit Gaussians has a norm of about sqrt(2 * COUNT). */
        if (cases[i].offsets[0] == 1 && !(fabs(row.error * sqrt(2 * COUNT) - 1) < 0.1))
            test_fail("%s: the error is %g", cases[i].name, row.error);
    }
    free(reference.values);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(spoilt_sums_are_wrong)};
    MPI_Init(NULL, NULL);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    return failures;
}
