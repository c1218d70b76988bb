/* A fuzz target gives any bytes to one parser, and aborts if what comes back breaks a promise.
 * An input is a file as a user would have it, with nothing added for the fuzzer's sake. */
#ifndef TESTS_FUZZ_TARGET_H
#define TESTS_FUZZ_TARGET_H

#include <stdbool.h>

#include <slimwire/slimwire.h>

#include "cli/tensor_file.h"

typedef void (*fuzz_sink)(const void *data, size_t size);

/* What a mutation must keep whole to get past the parser's first checks. */
typedef enum fuzz_syntax { FUZZ_BYTES, FUZZ_JSON, FUZZ_ENVELOPE, FUZZ_SAFETENSORS, FUZZ_PACKED } fuzz_syntax;

typedef struct fuzz_target {
    const char *name;
    fuzz_syntax syntax;
    /* True if the parser took the input. */
    bool (*run)(const uint8_t *data, size_t size);
    /* Gives inputs that it takes. */
    void (*seed)(fuzz_sink sink);
} fuzz_target;

extern const fuzz_target fuzz_codec, fuzz_frame, fuzz_plain, fuzz_checkpoint;
extern const fuzz_target fuzz_profile, fuzz_log, fuzz_table, fuzz_confidences;
extern const fuzz_target fuzz_npy, fuzz_safetensors, fuzz_packed;

/* Ends with NULL. */
extern const fuzz_target *const fuzz_targets[];

/* A small sparse frame may hold any number of values. More than this are not decoded. */
enum { FUZZ_MAX_VALUES = 1 << 16 };

#define fuzz_check(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
#define fuzz_ok(call) fuzz_check((call) == SLW_OK)
void fuzz_fail(const char *file, int line, const char *condition) __attribute__((noreturn));

/* True for SLW_OK. Anything else must be a refusal with a sentence. */
bool fuzz_accepted(slw_status status);

/* Gives each file that matches `pattern`, a path from tests/. */
void fuzz_seed_files(const char *pattern, fuzz_sink sink);

/* Gives the field `key` of each golden case of `op` that succeeds:
 * its text, or the bytes that its `hex` spells. */
void fuzz_seed_golden(const char *file, const char *op, const char *key, bool hex, fuzz_sink sink);

/* What `write` would put in a file, for the caller to free. It goes through a pipe, so it must be small. */
enum { FUZZ_MAX_WRITTEN = 1 << 14 };
char *fuzz_write(slw_status (*write)(const char *, const tensor_file *), const tensor_file *file,
                 size_t *size);

/* Gives the new size, which is at most `capacity`. */
size_t fuzz_mutate(fuzz_syntax syntax, uint8_t *data, size_t size, size_t capacity, uint64_t seed);

#endif
