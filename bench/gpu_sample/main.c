/* The command line, the table and its JSON. Lines that are not rows begin with '#'. */
#include <stdio.h>

#include <slimwire/cuda.h>

#include "bench/gpu_sample/measure.h"
#include "cli/cli.h"
#include "core/buffer.h"
#include "core/dtype.h"
#include "core/error.h"
#include "cuda/kernels/status.h"
#include "sample/arguments.h"

static const char usage[] = "usage: slimwire-bench-sampler [OPTION]...\n\n"
                            "Times the sampler on the first visible GPU, from logits to tokens, beside a "
                            "device-to-device copy of the\n"
                            "logits, and compares its tokens with the host's.\n\n"
                            "      --vocab N          tokens (128256)\n"
                            "      --rows N           rows in a call; may be repeated (1, 32 and 128)\n"
                            "      --positions N      go round N positions, each with its own noise (16)\n"
                            "      --spread X         the standard deviation of the Gaussian logits (3)\n"
                            "  -d, --datatype TYPE    float (the default), half or bfloat16\n"
                            "      --rounds N         time all lines in turn N times, and show medians (5)\n"
                            "      --round-time S     give a line at least S seconds in each round (0.04)\n"
                            "      --json FILE        also write the results to FILE\n";

static const bench_names usual_rows = {{"1", "32", "128"}, 3};

typedef struct command {
    bench_options options;
    long vocab, positions, rows[BENCH_MAX_NAMES];
    bench_names row_names;
    double spread;
    bool help;
    slw_buffer logits;
    json_t *lines;
    size_t wrong;
} command;

static slw_status parse(command *self, int argc, char **argv)
{
    enum { VOCAB = BENCH_OWN_OPTION, ROWS, POSITIONS, SPREAD };
    static const struct option long_options[] = {{"vocab", 1, NULL, VOCAB},
                                                 {"rows", 1, NULL, ROWS},
                                                 {"positions", 1, NULL, POSITIONS},
                                                 {"spread", 1, NULL, SPREAD},
                                                 {"datatype", 1, NULL, 'd'},
                                                 {"rounds", 1, NULL, BENCH_ROUNDS},
                                                 {"round-time", 1, NULL, BENCH_ROUND_TIME},
                                                 {"json", 1, NULL, BENCH_JSON},
                                                 {"help", 0, NULL, 'h'},
                                                 {0}};
    for (int option; (option = getopt_long(argc, argv, ":d:h", long_options, NULL)) != -1;) {
        self->help = option == 'h';
        if (self->help)
            return SLW_OK;
        if (option == VOCAB)
            SLW_TRY(cli_parse_int("--vocab", optarg, 1, SLW_MAX_VOCAB, &self->vocab));
        else if (option == ROWS)
            SLW_TRY(bench_names_add(&self->row_names, "--rows", optarg));
        else if (option == POSITIONS)
            SLW_TRY(cli_parse_int("--positions", optarg, 1, 1024, &self->positions));
        else if (option == SPREAD)
            SLW_TRY(cli_parse_real("--spread", optarg, &self->spread));
        else
            SLW_TRY(bench_options_parse(&self->options, option, argv));
    }
    if (optind < argc)
        return slw_fail(SLW_ERR_ARG, "unexpected argument \"%s\"; see --help", argv[optind]);
    if (self->row_names.count == 0)
        self->row_names = usual_rows;
    for (int i = 0; i < self->row_names.count; i++)
        SLW_TRY(cli_parse_int("--rows", self->row_names.names[i], 1, 65536, &self->rows[i]));
    return slw_check_logit_dtype(self->options.dtype);
}

static void print_heading(const command *self, const struct cudaDeviceProp *device)
{
    long rounds = self->options.timer.rounds;
    printf("# slimwire %s: sampler on %s (sm_%d%d), rows of %ld Gaussian %s logits, medians of %ld round%s\n",
           slw_version(), device->name, device->major, device->minor, self->vocab,
           slw_dtype_name(self->options.dtype), rounds, rounds == 1 ? "" : "s");
    printf("# Calls run back to back on the same logits, which stay in the L2 cache if they fit.\n#\n");
    printf("#%5s  %-20s %10s %10s %10s %11s %7s\n", "rows", "recipe", "in a graph", "launched", "copy",
           "graph/copy", "#wrong");
    printf("#%27s %10s %10s %10s\n", "", "(us)", "(us)", "(us)");
}

static slw_status report(command *self, long rows, size_t recipe, const sampler_results *results)
{
    const sampler_result *result = &results->recipes[recipe];
    const char *name = sampler_recipes[recipe].name;
    double copies = result->seconds / results->copy.seconds;
    printf("%6ld  %-20s %10.1f %10.1f %10.1f %11.2f %7zu\n", rows, name, 1e6 * result->seconds,
           1e6 * result->launch_seconds, 1e6 * results->copy.seconds, copies, result->wrong);
    fflush(stdout);
    self->wrong += result->wrong;

    json_t *line =
        json_pack("{sI ss so so so so sI}", "rows", (json_int_t)rows, "recipe", name, "seconds",
                  bench_json_real(result->seconds), "launch_seconds", bench_json_real(result->launch_seconds),
                  "copy_seconds", bench_json_real(results->copy.seconds), "copies", bench_json_real(copies),
                  "wrong", (json_int_t)result->wrong);
    return json_array_append_new(self->lines, line) ? slw_fail(SLW_ERR_MEMORY, "cannot allocate the results")
                                                    : SLW_OK;
}

static slw_status measure_rows(command *self, long rows)
{
    slw_dtype dtype = self->options.dtype;
    size_t count = (size_t)rows * (size_t)self->vocab;
    SLW_TRY(slw_buffer_reserve(&self->logits, count * slw_dtype_size(dtype), 0));
    for (size_t i = 0; i < count; i++)
        tensor_store(self->logits.data, i, dtype, self->spread * bench_input(NULL, 0, i, SLW_FLOAT32));

    sampler_results results;
    SLW_TRY(sampler_measure(&self->options.timer,
                            SLW_LOGITS(.data = self->logits.data, .rows = (size_t)rows, .dtype = dtype,
                                       .stride = (size_t)self->vocab),
                            (size_t)self->positions, &results));
    for (size_t recipe = 0; recipe < SAMPLER_RECIPE_COUNT; recipe++)
        SLW_TRY(report(self, rows, recipe, &results));
    return SLW_OK;
}

static slw_status run(command *self)
{
    int devices;
    struct cudaDeviceProp device;
    SLW_TRY(slw_cuda_device_count(&devices));
    SLW_TRY(slw_cuda_status(cudaGetDeviceProperties(&device, 0), "describe the GPU"));
    print_heading(self, &device);
    for (int i = 0; i < self->row_names.count; i++)
        SLW_TRY(measure_rows(self, self->rows[i]));
    SLW_TRY(bench_json_save(self->options.json_path, "gpu-sampler",
                            json_pack("{ss sI ss so sI sO}", "device", device.name, "vocab",
                                      (json_int_t)self->vocab, "type", slw_dtype_name(self->options.dtype),
                                      "spread", bench_json_real(self->spread), "positions",
                                      (json_int_t)self->positions, "rows", self->lines)));
    if (self->wrong)
        return slw_fail(SLW_ERR_DEVICE, "%zu tokens differ from the host's", self->wrong);
    return SLW_OK;
}

int main(int argc, char **argv)
{
    command self = {.options = {.timer = BENCH_TIMER_INIT},
                    .vocab = 128256,
                    .positions = 16,
                    .spread = 3,
                    .lines = json_array()};
    slw_status status = parse(&self, argc, argv);
    if (self.help)
        fputs(usage, stdout);
    else if (status == SLW_OK)
        status = run(&self);
    json_decref(self.lines);
    slw_buffer_free(&self.logits);
    return cli_finish(status);
}
