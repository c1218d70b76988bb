#include "cuda/kernels/removal.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>

#include "cuda/emu/emu.h"
#include "cuda/gpu.h"
#include "cuda/ranks.h"

typedef struct barrier {
    const char *file;
    int line;
    void (*work)(void);
} barrier;

static void run_without(const gpu_rank *self)
{
    const barrier *removed = self->context;
    emu_remove_barrier(removed->file, removed->line);
    removed->work();
}

static int try_barriers_of(const char *path, void (*work)(void))
{
    FILE *source = fopen(path, "r");
    assert_non_null(source);
    barrier removed = {strrchr(path, '/') + 1, 0, work};
    char text[1 << 16], output[256];
    size_t size = fread(text, 1, sizeof text - 1, source);
    assert_true(feof(source));
    fclose(source);
    text[size] = '\0';

    int count = 0;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        removed.line++;
        if ((!strstr(line, "__syncthreads(") && !strstr(line, "__syncwarp(")) || strstr(line, "Defensive"))
            continue;
        if (gpu_try_ranks(1, run_without, &removed, output, sizeof output))
            test_fail("nothing fails without the barrier at %s:%d", removed.file, removed.line);
        count++;
    }
    return count;
}

void assert_every_barrier_is_missed(const char *pattern, void (*work)(void))
{
    gpu_run_ranks(1, run_without, &(barrier){"", 0, work});
    glob_t sources;
    assert_int_equal(glob(pattern, 0, NULL, &sources), 0);
    int count = 0;
    for (size_t i = 0; i < sources.gl_pathc; i++)
        count += try_barriers_of(sources.gl_pathv[i], work);
    globfree(&sources);
    print_message("%d barriers\n", count);
    assert_true(count > 0);
}
