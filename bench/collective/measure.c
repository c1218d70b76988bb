/* One case: which rows it has, and their checking and timing. */
#include <math.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#include <slimwire/codec.h>

#include "bench/collective/collective.h"
#include "cli/cli.h"
#include "codec/codec.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/util.h"

typedef struct workspace {
    bench_row *rows;
    bench_candidate *candidates;
    int count;
    void *host; /* Stages the input, then each result. */
    bench_reference reference;
    bench_call halved; /* For the baseline in bf16. */
} workspace;

/* Every rank refuses a bad codec or algorithm alike. After any other failure the ranks are out of step. */
static slw_status abort_if_alone(slw_status status)
{
    if (status != SLW_OK && status != SLW_ERR_ARG && status != SLW_ERR_UNSUPPORTED)
        MPI_Abort(MPI_COMM_WORLD, cli_finish(status));
    return status;
}

static slw_status run_row(void *context, long calls)
{
    bench_row *row = context;
    const bench_job *job = row->job;
    slw_call how = {.struct_size = sizeof how,
                    .codec = row->codec,
                    .algorithm = row->algorithm,
                    .feedback = row->feedback,
                    .stream = job->stream,
                    .report = &row->report,
                    .intra_codec = row->exact ? NULL : job->intra_codec};
    for (long i = 0; i < calls; i++) {
        SLW_TRY(abort_if_alone(row->codec ? bench_call_slimwire(row->call, job->comm, &how)
                                          : job->backend->run_baseline(row->call)));
        how.report = NULL;
    }
    return job->backend->synchronize ? abort_if_alone(job->backend->synchronize()) : SLW_OK;
}

static void add_row(const bench_job *job, const bench_call *call, const char *codec, const char *algorithm,
                    bool exact, workspace *work)
{
    bench_row *row = &work->rows[work->count];
    *row = (bench_row){codec,        algorithm,  exact,       .report = SLW_REPORT_INIT,
                       .error = NAN, .job = job, .call = call};
    work->candidates[work->count++] = (bench_candidate){.run = run_row, .context = row};
}

static void list_rows(const bench_job *job, const bench_call *call, workspace *work)
{
    bool may_lose = slw_dtype_is_float(call->dtype) && (call->op == SLW_SUM || call->op == SLW_AVG);
    bench_names codecs = job->options.codecs;
    if (codecs.count == 0 && may_lose)
        codecs = (bench_names){{"int8", "auto"}, 2};
    else if (codecs.count == 0)
        codecs = (bench_names){{"none"}, 1};
    /* On NCCL, "none" is the baseline itself, while "float32" is always a plan of ours. */
    const char *our_exact = may_lose && call->dtype == SLW_FLOAT32 ? "float32" : "none";
    add_row(job, call, NULL, NULL, true, work);
    if (job->backend->has_bfloat16 && may_lose && call->dtype == SLW_FLOAT32) {
        work->halved = *call;
        work->halved.dtype = SLW_BFLOAT16;
        add_row(job, &work->halved, NULL, NULL, false, work);
    }
    add_row(job, call, our_exact, NULL, true, work);

    for (int c = 0; c < codecs.count; c++) {
        slw_codec codec;
        bool single = slw_codec_parse(codecs.names[c], strlen(codecs.names[c]), &codec) == SLW_OK;
        bool is_our_exact = single && strcmp(slw_codec_name(&codec), our_exact) == 0;
        bool exact = is_our_exact || (single && slw_codec_is_none(&codec));
        if (single && !exact && !may_lose && job->skip_lossy)
            continue;
        for (int a = 0; a < job->algorithms.count; a++)
            add_row(job, call, codecs.names[c], job->algorithms.names[a], exact, work);
        if (job->algorithms.count == 0 && !is_our_exact)
            add_row(job, call, codecs.names[c], NULL, exact, work);
    }
}

static slw_status prepare(const bench_job *job, bench_call *call, workspace *work)
{
    size_t most_rows = 3 + slw_max(job->options.codecs.count, 2) * slw_max(job->algorithms.count, 1);
    size_t size = slw_dtype_size(call->dtype), send_count = bench_send_count(call);
    work->rows = calloc(most_rows, sizeof *work->rows);
    work->candidates = calloc(most_rows, sizeof *work->candidates);
    work->host = malloc(bench_call_bytes(call));
    if (!work->rows || !work->candidates || !work->host)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate %zu bytes", bench_call_bytes(call));
    SLW_TRY(job->backend->allocate(send_count * size, &call->send));
    SLW_TRY(job->backend->allocate(bench_recv_count(call) * size, &call->recv));
    list_rows(job, call, work);
    for (int i = 0; i < work->count; i++)
        if (job->feedback && work->rows[i].codec && !work->rows[i].exact && slw_dtype_is_float(call->dtype) &&
            call->op <= SLW_AVG)
            SLW_TRY(slw_feedback_create(send_count, NULL, &work->rows[i].feedback));
    bench_fill(&job->data, call->rank, work->host, send_count, call->dtype);
    return job->backend->copy(call->send, work->host, send_count * size);
}

static slw_status check_rows(const bench_job *job, const bench_call *call, workspace *work)
{
    size_t size = bench_recv_count(call) * slw_dtype_size(call->dtype);
    SLW_TRY(bench_reference_make(job, call, &work->reference));
    for (int i = 0; i < work->count; i++) {
        if (work->rows[i].call != call)
            continue;
        /* All ones are NaN in every float type, so a value that the call leaves out is noticed. */
        memset(work->host, 0xff, size);
        SLW_TRY(abort_if_alone(job->backend->copy(call->recv, work->host, size)));
        SLW_TRY(run_row(&work->rows[i], 1));
        SLW_TRY(abort_if_alone(job->backend->copy(work->host, call->recv, size)));
        bench_check(&work->reference, work->host, &work->rows[i]);
    }
    return SLW_OK;
}

static slw_status measure(const bench_job *job, bench_call *call, workspace *work)
{
    SLW_TRY(bench_together(prepare(job, call, work)));
    if (job->options.check)
        SLW_TRY(check_rows(job, call, work));
    SLW_TRY(bench_time(&job->options.timer, work->candidates, work->count));
    for (int i = 0; i < work->count; i++) {
        bench_row *row = &work->rows[i];
        row->seconds = work->candidates[i].seconds;
        row->calls = work->candidates[i].calls * job->options.timer.rounds;
        row->report.wire_bytes = (uint64_t)bench_largest((double)row->report.wire_bytes);
    }
    return SLW_OK;
}

slw_status bench_measure(const bench_job *job, bench_call call, bench_table *table)
{
    workspace work = {0};
    slw_status status = measure(job, &call, &work);
    if (status == SLW_OK && call.rank == 0)
        bench_table_add(table, work.rows, work.count);
    for (int i = 0; i < work.count; i++)
        slw_feedback_destroy(work.rows[i].feedback);
    job->backend->release(call.send);
    job->backend->release(call.recv);
    free(work.reference.values);
    free(work.host);
    free(work.candidates);
    free(work.rows);
    return status;
}
