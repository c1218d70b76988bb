/* The command line, the table and its JSON. Lines that are not rows begin with '#'. */
#include <stdio.h>
#include <stdlib.h>

#include <slimwire/link.h>

#include "bench/gpu_call/measure.h"
#include "cli/cli.h"
#include "core/buffer.h"
#include "cuda/executor/machine.h"

static const char help[] =
    "\nTimes a compressed all-reduce on the first visible GPU, as one rank of eight on a stand-in link that\n"
    "costs nothing, and gives the link speed below which the bytes that it saves would take longer than "
    "that.\n"
    "The defaults are -b 16K -e 256M -f 4, and a codec of each kind. Results are not checked.\n";

enum { RANKS = 8 };

static const bench_names usual_codecs = {{"bfloat16", "fp8", "rot8", "rot4", "topk_int8:ratio=0.01"}, 5};

/* Plans and chunks are chosen as they would be for GPUs that are this far apart. */
static const char profile_text[] =
    "{\"links\": {\"device_device\": {\"bandwidth\": \"25 Gbit/s\", \"latency\": \"25 us\"}}}";

typedef struct command {
    bench_options options;
    tensor data;
    bool help;
    struct cudaDeviceProp device;
    slw_buffer input;
    void *send;
    /* For codecs without and with feedback. Once a communicator has had a residual, its other calls take one
     * more kernel. */
    slw_comm *comms[2];
    timed_call call;
    json_t *rows;
} command;

static slw_status parse(command *self, int argc, char **argv)
{
    static const struct option long_options[] = {BENCH_LONG_OPTIONS, {0}};
    for (int option; (option = getopt_long(argc, argv, BENCH_SHORT_OPTIONS, long_options, NULL)) != -1;) {
        self->help = option == 'h';
        if (self->help)
            return SLW_OK;
        SLW_TRY(bench_options_parse(&self->options, option, argv));
    }
    if (self->options.codecs.count == 0)
        self->options.codecs = usual_codecs;
    return bench_options_finish(&self->options, argc, argv, &self->data);
}

static slw_status make_communicator(slw_comm **comm)
{
    slw_unique_id id;
    slw_profile *profile;
    SLW_TRY(slw_unique_id_create(&id));
    SLW_TRY(slw_profile_parse(profile_text, sizeof profile_text - 1, &profile));
    slw_status status = slw_comm_from_unique_id(&id, 0, RANKS, SLW_COMM_OPTIONS(.profile = profile), comm);
    slw_profile_destroy(profile);
    return status;
}

static slw_status set_up(command *self)
{
    const bench_options *options = &self->options;
    size_t size = options->max_bytes;
    SLW_TRY(make_communicator(&self->comms[0]));
    SLW_TRY(make_communicator(&self->comms[1]));
    SLW_TRY_CUDA(cudaGetDeviceProperties(&self->device, 0), "describe the GPU");
    SLW_TRY(slw_buffer_reserve(&self->input, size, 0));
    bench_fill(&self->data, 0, self->input.data, size / slw_dtype_size(options->dtype), options->dtype);
    SLW_TRY(slw_cuda_allocate(size, &self->send));
    SLW_TRY(slw_cuda_allocate(size, &self->call.recv));
    SLW_TRY(slw_cuda_fill(self->send, self->input.data, size));
    self->call.send = self->send;
    self->call.dtype = options->dtype;
    return slw_cuda_make_stream(&self->call.stream);
}

static void print_heading(const command *self)
{
    printf("# slimwire %s: all-reduce of %s on %s, as one rank of %d on a link that costs nothing\n",
           slw_version(), slw_dtype_name(self->options.dtype), self->device.name, RANKS);
    printf("# \"pays below\" assumes that nothing overlaps, and leaves out NCCL's own latencies.\n#\n");
    printf("#%10s  %-22s %-9s %7s %6s %9s %9s %9s %11s\n", "size", "codec", "algorithm", "kernels", "groups",
           "host", "device", "in a row", "pays below");
    printf("#%10s %58s %9s %9s %11s\n", "(B)", "(us)", "(us)", "(us)", "(Gbit/s)");
}

static slw_status report(command *self, size_t size, const call_cost *cost)
{
    double ring_bytes = 2.0 * (RANKS - 1) / RANKS * (double)size;
    double saved = ring_bytes - (double)cost->report.wire_bytes;
    double pays_below = saved > 0 ? saved / cost->seconds : 0;
    printf("%11zu  %-22s %-9s %7d %6d %9.1f %9.1f %9.1f %11.1f\n", size, self->call.codec,
           cost->report.algorithm, (int)cost->kernels, (int)cost->groups, 1e6 * cost->host_seconds,
           1e6 * cost->device_seconds, 1e6 * cost->seconds, 8e-9 * pays_below);
    fflush(stdout);
    json_t *row = json_pack(
        "{sI ss ss si si sI so so so so}", "size", (json_int_t)size, "codec", self->call.codec, "algorithm",
        cost->report.algorithm, "kernels", (int)cost->kernels, "groups", (int)cost->groups, "wire_bytes",
        (json_int_t)cost->report.wire_bytes, "host_seconds", bench_json_real(cost->host_seconds),
        "device_seconds", bench_json_real(cost->device_seconds), "seconds", bench_json_real(cost->seconds),
        "pays_below_bytes_per_second", bench_json_real(pays_below));
    return json_array_append_new(self->rows, row) ? slw_fail(SLW_ERR_MEMORY, "cannot allocate the results")
                                                  : SLW_OK;
}

static slw_status run(command *self)
{
    const bench_options *options = &self->options;
    SLW_TRY(set_up(self));
    print_heading(self);
    for (size_t size = options->min_bytes; size <= options->max_bytes;
         size = bench_next_size(options, size)) {
        self->call.count = size / slw_dtype_size(options->dtype);
        for (int codec = 0; codec < options->codecs.count; codec++) {
            call_cost cost = {0};
            self->call.codec = options->codecs.names[codec];
            slw_codec_info info = SLW_CODEC_INFO_INIT;
            SLW_TRY(slw_codec_inspect(self->call.codec, &info));
            self->call.needs_feedback = info.needs_feedback;
            self->call.comm = self->comms[self->call.needs_feedback];
            SLW_TRY(call_measure(&options->timer, &self->call, &cost));
            SLW_TRY(report(self, size, &cost));
        }
    }
    return bench_json_save(options->json_path, "call",
                           json_pack("{ss si ss sO}", "device", self->device.name, "ranks", RANKS, "type",
                                     slw_dtype_name(options->dtype), "rows", self->rows));
}

int main(int argc, char **argv)
{
    command self = {.options = BENCH_OPTIONS_INIT(16 << 10, 256 << 20, 4), .rows = json_array()};
    slw_status status = parse(&self, argc, argv);
    if (self.help)
        printf("usage: slimwire-bench-call [OPTION]...\n\n%s%s", bench_options_help, help);
    else if (status == SLW_OK)
        status = run(&self);
    int exit_status = cli_finish(status);
    slw_comm_destroy(self.comms[0]);
    slw_comm_destroy(self.comms[1]);
    if (self.call.stream)
        cudaStreamDestroy(self.call.stream);
    cudaFree(self.send);
    cudaFree(self.call.recv);
    json_decref(self.rows);
    slw_buffer_free(&self.input);
    free(self.data.data);
    return exit_status;
}
