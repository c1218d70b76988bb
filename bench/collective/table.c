/* The printed table, its verdict, and the same as JSON. Lines that are not rows begin with '#'. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "bench/collective/collective.h"
#include "core/error.h"
#include "core/util.h"

typedef struct figures {
    double algbw, busbw, over_baseline, over_exact;
} figures;

static int codec_width(const bench_job *job)
{
    size_t width = strlen("bfloat16");
    for (int i = 0; i < job->options.codecs.count; i++)
        width = slw_max(width, strlen(job->options.codecs.names[i]));
    return (int)width;
}

static void print_heading(const bench_job *job, const bench_call *call)
{
    int width = codec_width(job), nodes = slw_comm_nodes(job->comm);
    char versus[16];
    snprintf(versus, sizeof versus, "vs %s", job->backend->baseline);
    printf("# slimwire %s (%s): %s on %d rank%s in %d node%s, %s data%s, medians of %ld round%s\n#\n",
           slw_version(), job->backend == &bench_backend_host ? slw_cpu_name() : job->backend->device,
           bench_collectives[call->kind].name, call->ranks, call->ranks == 1 ? "" : "s", nodes,
           nodes == 1 ? "" : "s", job->options.data_path ? job->options.data_path : "Gaussian",
           job->feedback ? ", error feedback" : "", job->options.timer.rounds,
           job->options.timer.rounds == 1 ? "" : "s");
    printf("#%10s %10s %8s %5s  %-*s %-*s %-12s %10s %10s %7s %7s %10s %8s %7s %8s\n", "size", "count",
           "type", call->kind == BENCH_BROADCAST ? "root" : "redop", width, "codec", width, "chosen",
           "algorithm", "time", "predicted", "algbw", "busbw", "wire", "error", versus, "vs exact");
    printf("#%10s %10s %*s %10s %10s %7s %7s %10s\n", "(B)", "(elements)", 30 + 2 * width, "", "(us)", "(us)",
           "(GB/s)", "(GB/s)", "(B)");
}

static void print_cell(int width, const char *format, bool known, double value)
{
    char text[32] = "-";
    if (known)
        snprintf(text, sizeof text, format, value);
    printf(" %*s", width, text);
}

static void print_row(const bench_row *row, figures derived)
{
    const bench_call *call = row->call;
    bool ours = row->codec != NULL;
    int width = codec_width(row->job);
    printf("%11zu %10zu %8s", bench_call_bytes(call), call->count, slw_dtype_name(call->dtype));
    if (bench_collectives[call->kind].reduces)
        printf(" %5s", slw_op_name(call->op));
    else
        print_cell(5, "%.0f", call->kind == BENCH_BROADCAST, call->root);
    printf("  %-*s %-*s %-12s %10.2f", width, ours ? row->codec : row->job->backend->baseline, width,
           ours ? row->report.codec : "-", ours ? row->report.algorithm : "-", 1e6 * row->seconds);
    print_cell(10, "%.2f", row->report.predicted_seconds > 0, 1e6 * row->report.predicted_seconds);
    printf(" %7.3f %7.3f", derived.algbw, derived.busbw);
    print_cell(10, "%.0f", ours, (double)row->report.wire_bytes);
    print_cell(8, row->error == 0 ? "%.0f" : "%.1e", row->job->options.check && (row->codec || row->exact),
               row->error);
    printf(" %6.2fx %7.2fx%s\n", derived.over_baseline, derived.over_exact, row->wrong ? "  WRONG" : "");
}

static json_t *row_json(const bench_row *row, figures derived)
{
    const bench_call *call = row->call;
    bool ours = row->codec != NULL;
    return json_pack("{sI sI ss ss? so ss ss? ss? so sI so so so so so so so so so}", "size",
                     (json_int_t)bench_call_bytes(call), "count", (json_int_t)call->count, "type",
                     slw_dtype_name(call->dtype), "redop",
                     bench_collectives[call->kind].reduces ? slw_op_name(call->op) : NULL, "root",
                     call->kind == BENCH_BROADCAST ? json_integer(call->root) : json_null(), "codec",
                     ours ? row->codec : row->job->backend->baseline, "chosen",
                     ours ? row->report.codec : NULL, "algorithm", ours ? row->report.algorithm : NULL,
                     "chunk_bytes", ours ? json_integer((json_int_t)row->report.chunk_bytes) : json_null(),
                     "calls", (json_int_t)row->calls, "seconds", bench_json_real(row->seconds),
                     "predicted_seconds", bench_json_real(ours ? row->report.predicted_seconds : NAN),
                     "algbw", bench_json_real(derived.algbw), "busbw", bench_json_real(derived.busbw),
                     "wire_bytes", ours ? json_integer((json_int_t)row->report.wire_bytes) : json_null(),
                     "error", bench_json_real(row->error), "wrong",
                     row->job->options.check ? json_boolean(row->wrong) : json_null(), "vs_baseline",
                     bench_json_real(derived.over_baseline), "vs_exact", bench_json_real(derived.over_exact));
}

static void write_verdict(bench_table *table, const bench_row *best, const bench_row *baseline,
                          const bench_row *exact)
{
    const char *rival = best->job->backend->baseline;
    size_t bytes = table->verdict_bytes = bench_call_bytes(best->call);
    int shift = bytes % (1 << 20) == 0 ? 20 : bytes % (1 << 10) == 0 ? 10 : 0;
    char where[64], error[32] = "";
    snprintf(where, sizeof where, "On %zu %s of %s", bytes >> shift,
             shift == 20 ? "MiB"
             : shift     ? "KiB"
                         : "bytes",
             slw_dtype_name(best->call->dtype));
    if (best->job->options.check)
        snprintf(error, sizeof error, ", with error %.2g", best->error);
    if (best == baseline)
        snprintf(table->verdict, sizeof table->verdict, "%s, %s's own call is the fastest.", where, rival);
    else
        snprintf(table->verdict, sizeof table->verdict,
                 "%s, %s by %s is the fastest: %.2fx %s and %.2fx the best exact call%s.", where,
                 best->report.codec, best->report.algorithm, baseline->seconds / best->seconds, rival,
                 exact->seconds / best->seconds, error);
}

void bench_table_add(bench_table *table, const bench_row *rows, int count)
{
    const bench_job *job = rows->job;
    const bench_call *call = rows->call;
    const bench_row *best = rows, *exact = rows;
    for (const bench_row *row = rows; row < rows + count; row++) {
        if (!row->wrong && row->call == call && row->seconds < best->seconds)
            best = row;
        if (!row->wrong && row->exact && row->seconds < exact->seconds)
            exact = row;
    }
    if (table->cases++ == 0) {
        table->rows = json_array();
        print_heading(job, call);
    } else {
        puts("#");
    }
    for (const bench_row *row = rows; row < rows + count; row++) {
        double algbw = 1e-9 * (double)bench_call_bytes(row->call) / row->seconds;
        figures derived = {algbw, algbw * bench_bus_factor(call), rows->seconds / row->seconds,
                           exact->seconds / row->seconds};
        print_row(row, derived);
        table->out_of_memory |= json_array_append_new(table->rows, row_json(row, derived)) != 0;
        table->checked += row->codec && job->options.check;
        table->wrong += row->codec && row->wrong;
    }
    fflush(stdout);
    if (bench_call_bytes(call) > table->verdict_bytes)
        write_verdict(table, best, rows, exact);
    if (!table->remark && job->backend->remark)
        table->remark = job->backend->remark(call);
}

slw_status bench_table_finish(bench_table *table, const bench_job *job, bench_kind kind)
{
    if (table->cases == 0)
        return slw_fail(SLW_ERR_ARG, "no size up to %zu bytes holds a value for each rank; raise -e",
                        job->options.max_bytes);
    if (table->wrong)
        snprintf(table->verdict, sizeof table->verdict, "%d of %d results are WRONG.", table->wrong,
                 table->checked);
    puts("#");
    if (table->remark)
        printf("# %s\n", table->remark);
    printf("# %s\n", table->verdict);
    json_t *results = json_pack("{ss ss si si ss? sb ss? sO ss}", "device", job->backend->device, "baseline",
                                job->backend->baseline, "ranks", slw_comm_ranks(job->comm), "nodes",
                                slw_comm_nodes(job->comm), "data", job->options.data_path, "feedback",
                                job->feedback, "intra_codec", job->intra_codec, "rows",
                                table->out_of_memory ? NULL : table->rows, "verdict", table->verdict);
    SLW_TRY(bench_json_save(job->options.json_path, bench_collectives[kind].name, results));
    if (table->wrong)
        return slw_fail(SLW_ERR_MISMATCH,
                        "%d results are outside their codec's error bound, or differ between ranks",
                        table->wrong);
    return SLW_OK;
}
