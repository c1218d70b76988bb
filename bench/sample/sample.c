#include <stdio.h>
#include <stdlib.h>

#include "bench/common/bench.h"
#include "bench/sample/baselines.h"
#include "cli/cli.h"
#include "cli/npy.h"
#include "core/util.h"
#include "sample/sampler.h"

static const char usage[] =
    "usage: slimwire bench sample [OPTION]...\n\n"
    "      --vocab N          tokens (128256)\n"
    "      --rows N           go round N rows of logits; one stays in cache (16)\n"
    "      --spread X         the standard deviation of the Gaussian logits (3)\n"
    "      --data FILE.npy    use these rows of logits instead\n"
    "  -d, --datatype TYPE    float (the default), half or bfloat16; baselines always get float\n"
    "      --rounds N         time all lines in turn N times, and show medians (5)\n"
    "      --round-time S     give a line at least S seconds in each round (0.04)\n"
    "      --json FILE        also write the results to FILE\n";

static const struct recipe {
    const char *name;
    float temperature, top_p, min_p;
    int32_t top_k;
    slw_draw draw;
} recipes[] = {
    {"greedy", 0, .top_p = 1},           {"top-k 50, top-p 0.9", 1, 0.9f, .top_k = 50},
    {"top-p 0.9", 1, .top_p = 0.9f},     {"min-p 0.05", 1, 1, .min_p = 0.05f},
    {"whole vocabulary", 1, .top_p = 1}, {"whole vocabulary, philox", 1, 1, .draw = SLW_DRAW_PHILOX},
};

typedef enum method { ARGMAX, QSORT, RADIX_SORT, SLIMWIRE, LLAMA } method;
enum { MOST_LINES = SLIMWIRE + 2 * SLW_COUNT_OF(recipes) };

typedef struct workload {
    long vocab, rows;
    double spread;
    bench_options options;
    float *floats;
    void *typed;
    slw_sampler *sampler;
} workload;

typedef struct line {
    const workload *work;
    method method;
    const char *name;
    slw_sampling settings;
    baseline_llama *llama;
    int32_t token;
} line;

static slw_status run_line(void *context, long calls)
{
    line *self = context;
    const workload *work = self->work;
    for (long call = 0; call < calls; call++) {
        size_t vocab = (size_t)work->vocab, start = self->settings.position++ % (size_t)work->rows * vocab;
        const float *floats = work->floats + start;
        slw_dtype dtype = work->options.dtype;
        if (self->method == SLIMWIRE)
            SLW_TRY(slw_sample(
                work->sampler,
                SLW_LOGITS(.data = slw_logit_address(work->typed, dtype, start), .rows = 1, .dtype = dtype),
                &self->settings, &self->token));
        else if (self->method == ARGMAX)
            self->token = baseline_argmax(floats, vocab);
        else if (self->method == QSORT)
            self->token = baseline_qsort(work->sampler, floats);
        else if (self->method == RADIX_SORT)
            self->token = baseline_radix_sort(work->sampler, floats);
#ifdef BENCH_WITH_LLAMA
        else
            self->token = baseline_llama_sample(self->llama, floats);
#endif
    }
    return SLW_OK;
}

static slw_status list_lines(const workload *work, line *lines, int *count)
{
    lines[(*count)++] = (line){work, ARGMAX, .name = "argmax"};
    lines[(*count)++] = (line){work, QSORT, .name = "qsort"};
    lines[(*count)++] = (line){work, RADIX_SORT, .name = "radix sort"};
    for (const struct recipe *recipe = recipes; recipe < recipes + SLW_COUNT_OF(recipes); recipe++) {
        slw_sampling settings = SLW_SAMPLING_INIT;
        settings.temperature = recipe->temperature;
        settings.top_p = recipe->top_p;
        settings.min_p = recipe->min_p;
        settings.top_k = recipe->top_k;
        settings.draw = recipe->draw;
        settings.multiprocessors = 132;
        settings.threads_per_multiprocessor = 2048;
        lines[(*count)++] = (line){work, SLIMWIRE, recipe->name, .settings = settings};
#ifdef BENCH_WITH_LLAMA
        if (recipe->draw != SLW_DRAW_GUMBEL)
            continue;
        baseline_llama *llama = baseline_llama_create(&settings, (size_t)work->vocab);
        if (!llama)
            return slw_fail(SLW_ERR_MEMORY, "no memory for llama.cpp's candidates");
        lines[(*count)++] = (line){work, LLAMA, recipe->name, .llama = llama};
#endif
    }
    return SLW_OK;
}

/* A baseline that found the wrong maximum would be no baseline. */
static slw_status check_baselines(line *lines)
{
    for (int i = SLIMWIRE; i >= 0; i--) {
        SLW_TRY(run_line(&lines[i], 1));
        if (lines[i].work->floats[lines[i].token] != lines[i].work->floats[lines[SLIMWIRE].token])
            return slw_fail(SLW_ERR_MISMATCH, "%s found token %d, but greedy found %d", lines[i].name,
                            lines[i].token, lines[SLIMWIRE].token);
    }
    return SLW_OK;
}

static slw_status time_lines(const workload *work, line *lines, int count)
{
    static const char *const owners[] = {"baseline", "baseline", "baseline", "slimwire", "llama.cpp"};
    bench_candidate timed[MOST_LINES];
    for (int i = 0; i < count; i++)
        timed[i] = (bench_candidate){.run = run_line, .context = &lines[i]};
    SLW_TRY(check_baselines(lines));
    SLW_TRY(bench_time(&work->options.timer, timed, count));

    const char *dtype = slw_dtype_name(work->options.dtype);
    printf("# %ld rows of %ld %s logits, one core, %s\n", work->rows, work->vocab, dtype, slw_cpu_name());
    printf("%-10s %-25s %10s %12s %12s %12s\n", "", "", "us/token", "time/argmax", "qsort/time",
           "radix/time");
    json_t *results = json_array();
    for (int i = 0; i < count; i++) {
        double seconds = timed[i].seconds;
        printf("%-10s %-25s %10.1f %12.2f %12.1f %12.1f\n", owners[lines[i].method], lines[i].name,
               seconds * 1e6, seconds / timed[ARGMAX].seconds, timed[QSORT].seconds / seconds,
               timed[RADIX_SORT].seconds / seconds);
        json_array_append_new(results, json_pack("{ss ss sf}", "sampler", owners[lines[i].method], "name",
                                                 lines[i].name, "seconds", seconds));
    }
    return bench_json_save(work->options.json_path, "sample",
                           json_pack("{sI sI ss so}", "vocab", (json_int_t)work->vocab, "logit_rows",
                                     (json_int_t)work->rows, "dtype", dtype, "rows", results));
}

static slw_status make_logits(workload *work, const tensor *data)
{
    slw_dtype dtype = work->options.dtype;
    SLW_TRY(slw_check_logit_dtype(dtype));
    SLW_TRY(slw_sampler_create((size_t)work->vocab, &work->sampler));
    size_t count = (size_t)work->vocab * (size_t)work->rows, bytes = slw_round_up(count * sizeof(float), 64);
    work->floats = aligned_alloc(64, bytes);
    work->typed = dtype == SLW_FLOAT32 ? work->floats : aligned_alloc(64, bytes);
    if (!work->floats || !work->typed)
        return slw_fail(SLW_ERR_MEMORY, "no memory for %zu logits", count);
    for (size_t i = 0; i < count; i++) {
        tensor_store(work->typed, i, dtype,
                     bench_input(data, 0, i, SLW_FLOAT32) * (data->data ? 1 : work->spread));
        work->floats[i] = (float)tensor_load(work->typed, i, dtype);
    }
    return SLW_OK;
}

static slw_status measure(workload *work)
{
    tensor data = {0};
    if (work->options.data_path) {
        SLW_TRY(npy_read_floats(work->options.data_path, &data));
        work->vocab = data.dims && data.count ? (long)data.shape[data.dims - 1] : 0;
        work->rows = work->vocab ? (long)data.count / work->vocab : 0;
    }
    slw_status status = make_logits(work, &data);
    free(data.data);

    line lines[MOST_LINES];
    int count = 0;
    if (status == SLW_OK)
        status = list_lines(work, lines, &count);
    if (status == SLW_OK)
        status = time_lines(work, lines, count);
#ifdef BENCH_WITH_LLAMA
    for (int i = 0; i < count; i++)
        baseline_llama_destroy(lines[i].llama);
#endif
    return status;
}

static slw_status parse_and_measure(workload *work, int argc, char **argv)
{
    enum { VOCAB = BENCH_OWN_OPTION, ROWS, SPREAD };
    static const struct option long_options[] = {{"vocab", 1, NULL, VOCAB},
                                                 {"rows", 1, NULL, ROWS},
                                                 {"spread", 1, NULL, SPREAD},
                                                 {"data", 1, NULL, BENCH_DATA},
                                                 {"datatype", 1, NULL, 'd'},
                                                 {"rounds", 1, NULL, BENCH_ROUNDS},
                                                 {"round-time", 1, NULL, BENCH_ROUND_TIME},
                                                 {"json", 1, NULL, BENCH_JSON},
                                                 {"help", 0, NULL, 'h'},
                                                 {0}};
    for (int option; (option = getopt_long(argc, argv, ":d:h", long_options, NULL)) != -1;) {
        if (option == 'h') {
            fputs(usage, stdout);
            return SLW_OK;
        }
        if (option == VOCAB)
            SLW_TRY(cli_parse_int("--vocab", optarg, 1, SLW_MAX_VOCAB, &work->vocab));
        else if (option == ROWS)
            SLW_TRY(cli_parse_int("--rows", optarg, 1, 65536, &work->rows));
        else if (option == SPREAD)
            SLW_TRY(cli_parse_real("--spread", optarg, &work->spread));
        else
            SLW_TRY(bench_options_parse(&work->options, option, argv));
    }
    if (optind < argc)
        return slw_fail(SLW_ERR_ARG, "unexpected argument \"%s\"; see --help", argv[optind]);
    return measure(work);
}

int bench_sample(int argc, char **argv)
{
    workload work = {.vocab = 128256, .rows = 16, .spread = 3, .options = {.timer = BENCH_TIMER_INIT}};
    int result = cli_finish(parse_and_measure(&work, argc, argv));
    if (work.typed != work.floats)
        free(work.typed);
    free(work.floats);
    slw_sampler_destroy(work.sampler);
    return result;
}
