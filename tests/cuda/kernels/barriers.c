/* Removes each barrier of the kernels' own source in turn. The comparison with the host must notice. */
#include <glob.h>
#include <stdio.h>
#include <string.h>

#include "cuda/emu/emu.h"
#include "cuda/kernels/trial.h"
#include "cuda/ranks.h"

typedef struct barrier {
    const char *file;
    int line;
} barrier;

static void run_without(const gpu_rank *self)
{
    static const trial trials[] = {{.count = 5000, .codec = "sign:block=2048", .has_residual = true},
                                   {.count = 1024, .codec = "bfloat16", .has_residual = true},
                                   {.count = 777, .codec = "topk:ratio=0.1"},
                                   {.count = 5003, .codec = "topk:ratio=0.1"},
                                   {.count = 35001, .codec = "topk:ratio=0.1"}};
    const barrier *removed = self->context;
    emu_remove_barrier(removed->file, removed->line);
    batch b = {.seed = 1};
    FOR_EACH (t, trials) {
        batch_add(&b, trials[t]);
        batch_check(&b);
    }
}

static void all_is_well_with_every_barrier(void **state)
{
    (void)state;
    gpu_run_ranks(1, run_without, &(barrier){"", 0});
}

static int try_barriers_of(const char *path)
{
    FILE *source = fopen(path, "r");
    assert_non_null(source);
    barrier removed = {strrchr(path, '/') + 1, 0};
    char text[1 << 16], output[256];
    size_t size = fread(text, 1, sizeof text - 1, source);
    assert_true(feof(source));
    fclose(source);
    text[size] = '\0';

    int count = 0;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        removed.line++;
        if (!strstr(line, "__syncthreads(") && !strstr(line, "__syncwarp("))
            continue;
        if (gpu_try_ranks(1, run_without, &removed, output, sizeof output))
            test_fail("nothing fails without the barrier at %s:%d", removed.file, removed.line);
        count++;
    }
    return count;
}

static void every_barrier_is_missed(void **state)
{
    (void)state;
    glob_t sources;
    assert_int_equal(glob(TEST_SOURCE_DIR "/../cuda/kernels/*.cu*", 0, NULL, &sources), 0);
    int count = 0;
    for (size_t i = 0; i < sources.gl_pathc; i++)
        count += try_barriers_of(sources.gl_pathv[i]);
    globfree(&sources);
    print_message("%d barriers\n", count);
    assert_true(count > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_is_well_with_every_barrier),
        cmocka_unit_test(every_barrier_is_missed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
