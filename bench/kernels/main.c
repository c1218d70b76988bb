/* The command line, the table and its JSON. Lines that are not rows begin with '#'. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <slimwire/cuda.h>

#include "bench/kernels/measure.h"
#include "cli/cli.h"
#include "codec/layout.h"
#include "core/buffer.h"
#include "core/dtype.h"
#include "core/error.h"
#include "cuda/kernels/status.h"

static const char help[] =
    "\nTimes the codecs' kernels on the first visible GPU, beside a device-to-device copy of the tensor, "
    "and\n"
    "compares their bytes with the host's. The defaults are -b 256M -e 256M, and a codec of each kind.\n";

static const bench_names usual_codecs = {
    {"bfloat16", "fp8", "int8", "rot4", "int4", "sign", "topk:ratio=0.01", "topk_int8:ratio=0.01"}, 8};
static const char *const task_names[KERNEL_TASK_COUNT] = {"encode", "feedback", "decode", "owner"};

typedef struct command {
    bench_options options;
    tensor data;
    bool help;
    slw_codec codecs[BENCH_MAX_NAMES];
    struct cudaDeviceProp device;
    slw_buffer input;
    json_t *rows;
    size_t wrong;
} command;

static slw_status parse(command *self, int argc, char **argv)
{
    static const struct option long_options[] = {BENCH_LONG_OPTIONS, {0}};
    bench_options *options = &self->options;
    for (int option; (option = getopt_long(argc, argv, BENCH_SHORT_OPTIONS, long_options, NULL)) != -1;) {
        self->help = option == 'h';
        if (self->help)
            return SLW_OK;
        SLW_TRY(bench_options_parse(options, option, argv));
    }
    SLW_TRY(bench_options_finish(options, argc, argv, &self->data));
    if (!slw_dtype_is_float(options->dtype))
        return slw_fail(SLW_ERR_ARG, "the type is %s, but only floats are encoded",
                        slw_dtype_name(options->dtype));
    if (options->min_bytes < slw_dtype_size(options->dtype))
        return slw_fail(SLW_ERR_ARG, "-b is %zu bytes, which holds no %s", options->min_bytes,
                        slw_dtype_name(options->dtype));
    if (options->codecs.count == 0)
        options->codecs = usual_codecs;
    for (int i = 0; i < options->codecs.count; i++)
        SLW_TRY(
            slw_codec_parse(options->codecs.names[i], strlen(options->codecs.names[i]), &self->codecs[i]));
    return SLW_OK;
}

static void print_heading(const command *self)
{
    const bench_options *options = &self->options;
    printf("# slimwire %s: kernels on %s (sm_%d%d), %s data, medians of %ld round%s\n", slw_version(),
           self->device.name, self->device.major, self->device.minor,
           options->data_path ? options->data_path : "Gaussian", options->timer.rounds,
           options->timer.rounds == 1 ? "" : "s");
    printf("# A rate counts the bytes that must be read and written. The owner's step is for %d ranks.\n#\n",
           KERNEL_OWNER_RANKS);
    printf("#%10s %8s  %-24s %-8s %10s %8s %8s %8s %7s\n", "size", "type", "codec", "task", "time", "rate",
           "copy", "of copy", "#wrong");
    printf("#%10s %43s %10s %8s %8s\n", "(B)", "", "(us)", "(GB/s)", "(GB/s)");
}

static double rate(const kernel_result *result)
{
    return (double)result->bytes / result->seconds;
}

/* How many values one selection from the whole tensor keeps, or null. */
static json_t *kept_of(const slw_codec *codec, size_t count)
{
    if (!slw_codec_is_sparse(codec) || slw_span_length(codec, count) < count)
        return json_null();
    return json_integer((json_int_t)slw_topk_count(count, codec->ratio));
}

static slw_status report(command *self, size_t count, int codec, kernel_task task,
                         const kernel_results *results)
{
    const bench_options *options = &self->options;
    const kernel_result *result = &results->tasks[task];
    const char *type = slw_dtype_name(options->dtype), *name = options->codecs.names[codec];
    size_t size = count * slw_dtype_size(options->dtype);
    double share = rate(result) / rate(&results->copy);
    printf("%11zu %8s  %-24s %-8s %10.1f %8.1f %8.1f %7.1f%% ", size, type, name, task_names[task],
           1e6 * result->seconds, 1e-9 * rate(result), 1e-9 * rate(&results->copy), 100 * share);
    if (options->check)
        printf("%7zu\n", result->wrong);
    else
        printf("%7s\n", "-");
    fflush(stdout);
    self->wrong += result->wrong;

    json_t *row = json_pack("{sI sI ss ss ss so sI so so so so}", "size", (json_int_t)size, "count",
                            (json_int_t)count, "type", type, "codec", name, "task", task_names[task], "kept",
                            kept_of(&self->codecs[codec], count), "bytes", (json_int_t)result->bytes,
                            "seconds", bench_json_real(result->seconds), "copy_seconds",
                            bench_json_real(results->copy.seconds), "of_copy", bench_json_real(share),
                            "wrong", options->check ? json_integer((json_int_t)result->wrong) : json_null());
    return json_array_append_new(self->rows, row) ? slw_fail(SLW_ERR_MEMORY, "cannot allocate the results")
                                                  : SLW_OK;
}

static slw_status measure_count(command *self, size_t count)
{
    const bench_options *options = &self->options;
    SLW_TRY(slw_buffer_reserve(&self->input, count * slw_dtype_size(options->dtype), 0));
    bench_fill(&self->data, 0, self->input.data, count, options->dtype);
    for (int codec = 0; codec < options->codecs.count; codec++) {
        kernel_results results;
        SLW_TRY(kernel_measure(options, &self->codecs[codec], self->input.data, count, &results));
        for (kernel_task task = 0; task < KERNEL_TASK_COUNT; task++)
            SLW_TRY(report(self, count, codec, task, &results));
    }
    return SLW_OK;
}

static slw_status run(command *self)
{
    const bench_options *options = &self->options;
    int devices;
    SLW_TRY(slw_cuda_device_count(&devices));
    SLW_TRY(slw_cuda_status(cudaGetDeviceProperties(&self->device, 0), "describe the GPU"));
    print_heading(self);
    for (size_t size = options->min_bytes; size <= options->max_bytes; size = bench_next_size(options, size))
        SLW_TRY(measure_count(self, size / slw_dtype_size(options->dtype)));
    SLW_TRY(bench_json_save(options->json_path, "kernels",
                            json_pack("{ss ss? sO}", "device", self->device.name, "data", options->data_path,
                                      "rows", self->rows)));
    if (self->wrong)
        return slw_fail(SLW_ERR_DEVICE, "%zu bytes differ from the host's", self->wrong);
    return SLW_OK;
}

int main(int argc, char **argv)
{
    command self = {.options = BENCH_OPTIONS_INIT(256 << 20, 256 << 20, 16), .rows = json_array()};
    slw_status status = parse(&self, argc, argv);
    if (self.help)
        printf("usage: slimwire-bench-kernels [OPTION]...\n\n%s%s", bench_options_help, help);
    else if (status == SLW_OK)
        status = run(&self);
    json_decref(self.rows);
    slw_buffer_free(&self.input);
    free(self.data.data);
    return cli_finish(status);
}
