/* libFuzzer's entry points.
 *
 *     fuzz                            lists the targets
 *     fuzz TARGET FOLDER [-OPTION]... adds the target's seeds to the folder, and fuzzes from there
 *     fuzz TARGET FILE...             runs the files */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "fuzz/target.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);

static const fuzz_target *target;
static const char *corpus;
static unsigned long inputs, accepted;

static void save_seed(const void *data, size_t size)
{
    static int count;
    char path[4096];
    snprintf(path, sizeof path, "%s/seed-%d", corpus, count++);
    FILE *file = fopen(path, "wb");
    fuzz_check(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
}

static void report(void)
{
    fprintf(stderr, "%s: %lu inputs, %lu accepted, no fault\n", target->name, inputs, accepted);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    char **words = *argv;
    for (size_t i = 0; fuzz_targets[i]; i++) {
        if (*argc == 1)
            puts(fuzz_targets[i]->name);
        else if (strcmp(words[1], fuzz_targets[i]->name) == 0)
            target = fuzz_targets[i];
    }
    if (!target && *argc > 1)
        fprintf(stderr, "There is no target \"%s\". With no arguments, %s lists them.\n", words[1], words[0]);
    if (!target)
        exit(*argc > 1);

    struct stat info;
    corpus = words[2];
    if (corpus && stat(corpus, &info) == 0 && S_ISDIR(info.st_mode))
        target->seed(save_seed);
    atexit(report);
    words[1] = words[0];
    ++*argv;
    --*argc;
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    inputs++;
    accepted += target->run(data, size);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed)
{
    return fuzz_mutate(target->syntax, data, size, capacity, seed);
}
