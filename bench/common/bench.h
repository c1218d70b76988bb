/* What the benchmarks share: nccl-tests' options, input data, interleaved timing and JSON output. */
#ifndef SLW_BENCH_COMMON_BENCH_H
#define SLW_BENCH_COMMON_BENCH_H

#include <getopt.h>
#include <jansson.h>

#include "cli/tensor.h"

enum { BENCH_MAX_NAMES = 32, BENCH_MAX_ROUNDS = 99 };

/* The values of an option that may be repeated. */
typedef struct bench_names {
    const char *names[BENCH_MAX_NAMES];
    int count;
} bench_names;

slw_status bench_names_add(bench_names *list, const char *option, const char *name);

typedef struct bench_timer {
    long warmups;         /* Untimed calls of each candidate. One is always made. */
    long iterations;      /* The least number of timed calls, over all rounds. */
    long rounds;          /* Each round times every candidate once. */
    double round_seconds; /* The least time for one candidate's calls in a round. */
    /* For several ranks: waits for all, and gives the largest of their values. May be NULL. */
    double (*agree)(double value);
} bench_timer;

#define BENCH_TIMER_INIT {.warmups = 1, .iterations = 1, .rounds = 5, .round_seconds = 0.04}

typedef struct bench_candidate {
    /* Makes `calls` calls back to back, and returns when they are complete. */
    slw_status (*run)(void *context, long calls);
    void *context;
    /* Results: the time of one call, as the median over the rounds and as the best; the calls in a round. */
    double seconds, best_seconds;
    long calls;
    double samples[BENCH_MAX_ROUNDS];
} bench_candidate;

/* Times the candidates in turn, round after round, so that a drift in the machine touches all alike. */
slw_status bench_time(const bench_timer *timer, bench_candidate *candidates, int count);

typedef struct bench_options {
    size_t min_bytes, max_bytes, step_bytes; /* The step is added if it is not 0. */
    double step_factor;
    bool has_min, has_max, has_dtype; /* Whether the user gave them. */
    slw_dtype dtype;
    bool check;
    bench_timer timer;
    bench_names codecs;
    const char *data_path, *json_path;
} bench_options;

/* The sweep that the command makes if the user names none. */
#define BENCH_OPTIONS_INIT(min, max, factor)                                                                 \
    {.min_bytes = (min),                                                                                     \
     .max_bytes = (max),                                                                                     \
     .step_factor = (factor),                                                                                \
     .check = true,                                                                                          \
     .timer = BENCH_TIMER_INIT}

/* A command numbers its own long options from BENCH_OWN_OPTION. */
enum { BENCH_JSON = 'J', BENCH_CODEC = 256, BENCH_DATA, BENCH_ROUNDS, BENCH_ROUND_TIME, BENCH_OWN_OPTION };

#define BENCH_SHORT_OPTIONS ":b:e:i:f:n:w:d:c:g:J:h"
/* clang-format off */
#define BENCH_LONG_OPTIONS                                                                                   \
    {"minbytes", 1, NULL, 'b'}, {"maxbytes", 1, NULL, 'e'}, {"stepbytes", 1, NULL, 'i'},                     \
    {"stepfactor", 1, NULL, 'f'}, {"iters", 1, NULL, 'n'}, {"warmup_iters", 1, NULL, 'w'},                   \
    {"datatype", 1, NULL, 'd'}, {"check", 1, NULL, 'c'}, {"ngpus", 1, NULL, 'g'}, {"help", 0, NULL, 'h'},    \
    {"codec", 1, NULL, BENCH_CODEC}, {"data", 1, NULL, BENCH_DATA}, {"json", 1, NULL, BENCH_JSON},           \
    {"output_file", 1, NULL, BENCH_JSON}, {"rounds", 1, NULL, BENCH_ROUNDS},                                 \
    {"round-time", 1, NULL, BENCH_ROUND_TIME}
/* clang-format on */

/* The lines of --help for these options. */
extern const char bench_options_help[];

/* Takes any result of getopt_long() that the command does not handle itself, as it must 'h'. */
slw_status bench_options_parse(bench_options *options, int option, char **argv);

/* Call it after the last option. Refuses stray arguments and an empty sweep, and reads --data into `data` as
 * float32, for the caller to free. Unless the user gave them, the file also sets the size and the type. */
slw_status bench_options_finish(bench_options *options, int argc, char **argv, tensor *data);

/* for (size_t size = options.min_bytes; size <= options.max_bytes; size = bench_next_size(&options, size)) */
size_t bench_next_size(const bench_options *options, size_t size);

/* Value `index` of the input numbered `stream` (a rank, say), exactly as `dtype` holds it. It comes from
 * `data`, repeated and rotated by the stream, or is Gaussian if `data` is NULL or empty.
 * Integers are small. */
double bench_input(const tensor *data, int stream, size_t index, slw_dtype dtype);

/* The first `count` of those values. */
void bench_fill(const tensor *data, int stream, void *values, size_t count, slw_dtype dtype);

/* JSON has no NaN or Inf, so they become null. */
json_t *bench_json_real(double value);

/* Writes {"version", "benchmark", "slimwire", "cpu", the keys of `results`}, and releases `results`, which
 * may be the NULL of a failed json_pack(). A NULL `path` writes nothing. */
slw_status bench_json_save(const char *path, const char *benchmark, json_t *results);

#endif
