/* The command line, the table and its JSON. Lines that are not rows begin with '#'. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <slimwire/codec.h>

#include "bench/codec/measure.h"
#include "cli/cli.h"
#include "core/buffer.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/util.h"

static const char help[] =
    "      --zeros FRACTION   set this fraction of the values to zero, at random (0)\n\n"
    "Times frames on one core: slw_encode() without and with error feedback, slw_decode() and "
    "slw_decode_add().\n"
    "The defaults are -b 16M -e 16M, and a codec of each kind.\n";

static const bench_names usual_codecs = {
    {"bfloat16", "fp8", "int8", "rot8", "rot4", "rot2", "int4", "sign", "topk_int8:ratio=0.01"}, 9};
static const char *const task_names[CODEC_TASK_COUNT] = {"encode", "feedback", "decode", "add"};

enum { ZEROS = BENCH_OWN_OPTION };

typedef struct command {
    bench_options options;
    tensor data;
    double zeros;
    bool help;
    slw_buffer input;
    json_t *rows;
    char verdict[400];
} command;

static slw_status parse(command *self, int argc, char **argv)
{
    static const struct option long_options[] = {BENCH_LONG_OPTIONS, {"zeros", 1, NULL, ZEROS}, {0}};
    bench_options *options = &self->options;
    for (int option; (option = getopt_long(argc, argv, BENCH_SHORT_OPTIONS, long_options, NULL)) != -1;) {
        self->help = option == 'h';
        if (self->help)
            return SLW_OK;
        SLW_TRY(option == ZEROS ? cli_parse_real("--zeros", optarg, &self->zeros)
                                : bench_options_parse(options, option, argv));
    }
    if (self->zeros < 0 || self->zeros > 1)
        return slw_fail(SLW_ERR_ARG, "--zeros is %g, but must be from 0 to 1", self->zeros);
    SLW_TRY(bench_options_finish(options, argc, argv, &self->data));
    if (options->codecs.count == 0)
        options->codecs = slw_dtype_is_float(options->dtype) ? usual_codecs : (bench_names){{"none"}, 1};
    size_t most = options->max_bytes / slw_dtype_size(options->dtype), size;
    for (int i = 0; i < options->codecs.count; i++)
        SLW_TRY(slw_frame_size(options->codecs.names[i], most, options->dtype, &size));
    return SLW_OK;
}

static slw_status make_input(command *self, size_t count)
{
    slw_dtype dtype = self->options.dtype;
    SLW_TRY(slw_buffer_reserve(&self->input, count * slw_dtype_size(dtype), 0));
    bench_fill(&self->data, 0, self->input.data, count, dtype);
    unsigned short seed[3] = {1, 2, 3};
    for (size_t i = 0; i < count && self->zeros > 0; i++)
        if (erand48(seed) < self->zeros)
            tensor_store(self->input.data, i, dtype, 0);
    return SLW_OK;
}

static int codec_width(const bench_names *codecs)
{
    size_t width = strlen("codec");
    for (int i = 0; i < codecs->count; i++)
        width = slw_max(width, strlen(codecs->names[i]));
    return (int)width;
}

static void print_heading(const command *self)
{
    const bench_options *options = &self->options;
    int width = codec_width(&options->codecs);
    printf("# slimwire %s (%s): frames on one core, %s data", slw_version(), slw_cpu_name(),
           options->data_path ? options->data_path : "Gaussian");
    if (self->zeros > 0)
        printf(" with %g%% zeros", 100 * self->zeros);
    printf(", medians of %ld round%s\n#\n", options->timer.rounds, options->timer.rounds == 1 ? "" : "s");
    printf("#%10s %8s  %-*s %10s %8s %8s %7s", "size", "type", width, "codec", "frame", "smaller", "error",
           "memcpy");
    for (int task = 0; task < CODEC_TASK_COUNT; task++)
        printf(" %8s", task_names[task]);
    printf("\n#%10s %*s %10s %17s %7s  %s\n", "(B)", 10 + width, "", "(B)", "", "(GB/s)",
           "(------ times memcpy's speed -----)");
}

static void print_cell(const char *format, double value)
{
    char text[32] = "-";
    if (!isnan(value))
        snprintf(text, sizeof text, format, value);
    printf(" %8s", text);
}

static slw_status report_row(command *self, size_t count, const codec_row *row)
{
    const char *type = slw_dtype_name(self->options.dtype);
    size_t size = count * slw_dtype_size(self->options.dtype);
    json_t *json =
        json_pack("{sI sI ss ss sI so so}", "size", (json_int_t)size, "count", (json_int_t)count, "type",
                  type, "codec", row->codec, "frame_bytes", (json_int_t)row->frame_size, "error",
                  bench_json_real(row->error), "memcpy_seconds", bench_json_real(row->copy_seconds));
    printf("%11zu %8s  %-*s %10zu", size, type, codec_width(&self->options.codecs), row->codec,
           row->frame_size);
    print_cell("%.2fx", (double)size / (double)row->frame_size);
    print_cell(row->error == 0 ? "%.0f" : "%.1e", row->error);
    printf(" %7.1f", 1e-9 * (double)size / row->copy_seconds);
    int failed = 0;
    for (int task = 0; task < CODEC_TASK_COUNT; task++) {
        double speed = row->copy_seconds / row->seconds[task];
        print_cell("%.2fx", speed);
        failed |= json_object_set_new(json, task_names[task],
                                      json_pack("{so so}", "seconds", bench_json_real(row->seconds[task]),
                                                "vs_memcpy", bench_json_real(speed)));
    }
    putchar('\n');
    fflush(stdout);
    failed |= json_array_append_new(self->rows, json);
    return failed ? slw_fail(SLW_ERR_MEMORY, "cannot allocate the results") : SLW_OK;
}

/* The link speed, in bits a second, below which encoding,
 * sending and decoding in turn beats sending the tensor. */
static double break_even(size_t size, const codec_row *row)
{
    return 8 * ((double)size - (double)row->frame_size) /
           (row->seconds[CODEC_ENCODE] + row->seconds[CODEC_DECODE]);
}

static slw_status measure_size(command *self, size_t count)
{
    const bench_names *codecs = &self->options.codecs;
    size_t size = count * slw_dtype_size(self->options.dtype);
    double best = 0;
    snprintf(self->verdict, sizeof self->verdict, "On %zu bytes, no frame is smaller than its input.", size);
    SLW_TRY(make_input(self, count));
    for (int i = 0; i < codecs->count; i++) {
        codec_row row = {.codec = codecs->names[i]};
        SLW_TRY(codec_measure(&self->options, self->input.data, count, &row));
        SLW_TRY(report_row(self, count, &row));
        if (break_even(size, &row) > best) {
            best = break_even(size, &row);
            snprintf(self->verdict, sizeof self->verdict,
                     "On %zu bytes, %s pays on the fastest links: its frames save time below %.3g Gbit/s.",
                     size, row.codec, 1e-9 * best);
        }
    }
    return SLW_OK;
}

static slw_status run(command *self)
{
    const bench_options *options = &self->options;
    size_t last_count = 0;
    for (size_t size = options->min_bytes; size <= options->max_bytes;
         size = bench_next_size(options, size)) {
        size_t count = size / slw_dtype_size(options->dtype);
        if (count > last_count && last_count == 0)
            print_heading(self);
        if (count > last_count)
            SLW_TRY(measure_size(self, count));
        last_count = count;
    }
    if (last_count == 0)
        return slw_fail(SLW_ERR_ARG, "no size up to %zu bytes holds a value; raise -e", options->max_bytes);
    printf("#\n# %s\n", self->verdict);
    return bench_json_save(options->json_path, "codec",
                           json_pack("{ss? sf sO ss}", "data", options->data_path, "zeros", self->zeros,
                                     "rows", self->rows, "verdict", self->verdict));
}

int bench_codec(int argc, char **argv)
{
    command self = {.options = BENCH_OPTIONS_INIT(16 << 20, 16 << 20, 16), .rows = json_array()};
    slw_status status = parse(&self, argc, argv);
    if (self.help)
        printf("usage: slimwire bench codec [OPTION]...\n\n%s%s", bench_options_help, help);
    else if (status == SLW_OK)
        status = run(&self);
    json_decref(self.rows);
    slw_buffer_free(&self.input);
    free(self.data.data);
    return cli_finish(status);
}
