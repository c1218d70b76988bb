#include "fuzz/target.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/error.h"
#include "core/file.h"
#include "support/golden.h"

const fuzz_target *const fuzz_targets[] = {
    &fuzz_codec, &fuzz_frame,       &fuzz_plain, &fuzz_checkpoint,  &fuzz_profile, &fuzz_log,
    &fuzz_table, &fuzz_confidences, &fuzz_npy,   &fuzz_safetensors, &fuzz_packed,  NULL,
};

static char last_refusal[SLW_ERROR_CAPACITY];

void fuzz_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: %s is false; the last error was: %s\n", file, line, condition,
            *slw_last_error() ? slw_last_error() : last_refusal);
    abort();
}

bool fuzz_accepted(slw_status status)
{
    if (status == SLW_OK)
        return true;
    fuzz_check((status == SLW_ERR_FORMAT || status == SLW_ERR_ARG) && *slw_last_error());
    snprintf(last_refusal, sizeof last_refusal, "%s", slw_last_error());
    /* So that the next refusal cannot pass with this one's sentence. */
    slw_set_error(status, "%s", "");
    return false;
}

void fuzz_seed_files(const char *pattern, fuzz_sink sink)
{
    glob_t found;
    char *here = getcwd(NULL, 0);
    fuzz_check(here && chdir(TEST_SOURCE_DIR) == 0 && glob(pattern, 0, NULL, &found) == 0 &&
               chdir(here) == 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char path[4096], *data;
        size_t size;
        snprintf(path, sizeof path, "%s/%s", TEST_SOURCE_DIR, found.gl_pathv[i]);
        fuzz_ok(slw_file_read(path, FUZZ_MAX_WRITTEN, &data, &size));
        sink(data, size);
        free(data);
    }
    globfree(&found);
    free(here);
}

void fuzz_seed_golden(const char *file, const char *op, const char *key, bool hex, fuzz_sink sink)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/golden/%s", TEST_SOURCE_DIR, file);
    json_t *root = json_load_file(path, 0, NULL), *cases = json_object_get(root, "cases");
    fuzz_check(cases);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        json_t *test = json_array_get(cases, i), *want = json_object_get(test, "want");
        want = want ? want : json_object_get(test, "ref");
        if (strcmp(json_string_value(json_object_get(test, "op")), op) != 0 || json_object_get(want, "error"))
            continue;
        json_t *value = json_object_get(json_object_get(test, "in"), key);
        value = value ? value : json_object_get(want, key);
        size_t size = json_string_length(value);
        uint8_t *bytes = hex ? golden_bytes(value, &size) : NULL;
        sink(hex ? (const void *)bytes : json_string_value(value), size);
        free(bytes);
    }
    json_decref(root);
}

char *fuzz_write(slw_status (*write)(const char *, const tensor_file *), const tensor_file *file,
                 size_t *size)
{
    int ends[2];
    char path[32], *bytes;
    fuzz_check(pipe(ends) == 0);
    snprintf(path, sizeof path, "/dev/fd/%d", ends[1]);
    fuzz_ok(write(path, file));
    close(ends[1]);
    snprintf(path, sizeof path, "/dev/fd/%d", ends[0]);
    fuzz_ok(slw_file_read(path, SIZE_MAX / 2, &bytes, size));
    close(ends[0]);
    return bytes;
}
