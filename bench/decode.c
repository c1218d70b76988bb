/* Sampling from a sharded vocabulary:
 * the worker against MPI_Allgather of the logits and then slw_sample(). */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <slimwire/decode.h>
#include <slimwire/mpi.h>

#include "bench/collective/collective.h"
#include "cli/cli.h"
#include "core/error.h"
#include "core/util.h"
#include "sample/shard.h"

static const char help[] = "usage: mpirun slimwire bench decode [OPTION]...\n\n"
                           "Samples from a vocabulary sharded over the ranks: by the decode worker, and by "
                           "gathering all logits with\n"
                           "MPI. The exit status is 1 if the two draw different tokens.\n\n"
                           "  --vocab N       tokens in the vocabulary (128256)\n"
                           "  --batch N       rows in a call (8)\n"
                           "  --datatype T    float32, float16 or bfloat16 (float32)\n"
                           "  --top-k N       (50)\n"
                           "  --rounds N      timings to take the median of (5)\n"
                           "  --profile FILE  use this link profile, and measure none\n"
                           "  --json FILE     also write the results there\n";

struct job {
    long vocab, batch, top_k, rounds;
    slw_dtype dtype;
    const char *profile_path, *json_path;
    bool help;

    int rank, ranks;
    size_t shard, stride; /* This rank's logits in a row, and the most that any has. */
    slw_comm *comm;
    slw_worker *worker;
    slw_sampler *sampler;
    char *own, *gathered, *whole;
    slw_sampling *settings;
    int32_t *tokens, *plain_tokens;
    json_t *rows;
};

static size_t shard_start(const struct job *job, int rank)
{
    return slw_min((size_t)rank * job->stride, (size_t)job->vocab);
}

static slw_status run_worker(void *context, long calls)
{
    struct job *job = context;
    for (long call = 0; call < calls; call++)
        SLW_TRY(slw_worker_sample(job->worker,
                                  SLW_LOGITS(.data = job->own, .rows = (size_t)job->batch,
                                             .dtype = job->dtype, .stride = job->stride),
                                  job->settings, job->tokens));
    return SLW_OK;
}

static slw_status run_plain(void *context, long calls)
{
    struct job *job = context;
    size_t rows = (size_t)job->batch, ranks = (size_t)job->ranks,
           piece = job->stride * slw_dtype_size(job->dtype);
    int bytes = (int)(rows * piece);
    for (long call = 0; call < calls; call++) {
        MPI_Allgather(job->own, bytes, MPI_BYTE, job->gathered, bytes, MPI_BYTE, MPI_COMM_WORLD);
        for (size_t row = 0; rows > 1 && row < rows; row++)
            for (size_t rank = 0; rank < ranks; rank++)
                memcpy(job->whole + (row * ranks + rank) * piece, job->gathered + (rank * rows + row) * piece,
                       piece);
        SLW_TRY(slw_sample(job->sampler,
                           SLW_LOGITS(.data = rows > 1 ? job->whole : job->gathered, .rows = rows,
                                      .dtype = job->dtype, .stride = ranks * job->stride),
                           job->settings, job->plain_tokens));
    }
    return SLW_OK;
}

/* The mean over the ranks of what one call of the worker sends. */
static slw_status count_bytes(struct job *job, double *bytes)
{
    slw_worker_stats before = SLW_WORKER_STATS_INIT, after = SLW_WORKER_STATS_INIT;
    SLW_TRY(slw_worker_get_stats(job->worker, &before));
    SLW_TRY(run_worker(job, 1));
    SLW_TRY(slw_worker_get_stats(job->worker, &after));
    *bytes = (double)(after.decision_bytes - before.decision_bytes) / job->ranks;
    MPI_Allreduce(MPI_IN_PLACE, bytes, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return SLW_OK;
}

static slw_status measure(struct job *job, const char *name, int32_t top_k, float top_p)
{
    for (long row = 0; row < job->batch; row++) {
        job->settings[row] = (slw_sampling)SLW_SAMPLING_INIT;
        job->settings[row].top_k = top_k;
        job->settings[row].top_p = top_p;
        job->settings[row].seed = (uint64_t)row;
    }
    bench_timer timer = BENCH_TIMER_INIT;
    timer.rounds = job->rounds;
    timer.agree = bench_largest;
    bench_candidate timed[] = {{.run = run_worker, .context = job}, {.run = run_plain, .context = job}};
    SLW_TRY(bench_time(&timer, timed, 2));
    double bytes;
    SLW_TRY(count_bytes(job, &bytes));
    double plain_bytes =
        (double)job->batch * (double)(job->stride * slw_dtype_size(job->dtype)) * (job->ranks - 1);
    bool same =
        bench_largest(memcmp(job->tokens, job->plain_tokens, (size_t)job->batch * sizeof(int32_t)) != 0) == 0;

    if (job->rank == 0)
        printf("%-12s %11.0f %11.0f %8.1f %11.1f %11.1f %8.2f  %s\n", name, bytes, plain_bytes,
               bytes > 0 ? plain_bytes / bytes : 1, 1e6 * timed[0].seconds, 1e6 * timed[1].seconds,
               timed[1].seconds / timed[0].seconds, same ? "same" : "DIFFER");
    json_array_append_new(job->rows, json_pack("{ss sf sf sf sf}", "sampling", name, "bytes", bytes,
                                               "gather_bytes", plain_bytes, "seconds", timed[0].seconds,
                                               "gather_seconds", timed[1].seconds));
    return same ? SLW_OK
                : slw_fail(SLW_ERR_MISMATCH, "under %s, the worker drew other tokens than one rank would",
                           name);
}

static slw_status make_buffers(struct job *job)
{
    size_t rows = (size_t)job->batch, count = rows * job->stride, size = slw_dtype_size(job->dtype);
    if (count > INT32_MAX / size)
        return slw_fail(SLW_ERR_ARG, "MPI_Allgather cannot take %zu logits from each rank", count);
    job->own = calloc(count, size);
    job->gathered = calloc(count * (size_t)job->ranks, size);
    job->whole = calloc(count * (size_t)job->ranks, size);
    job->settings = calloc(rows, sizeof *job->settings);
    job->tokens = calloc(2 * rows, sizeof *job->tokens);
    if (!job->own || !job->gathered || !job->whole || !job->settings || !job->tokens)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate %zu rows of %ld logits", rows, job->vocab);
    job->plain_tokens = job->tokens + rows;
    for (size_t i = 0; i < count; i++)
        tensor_store(job->own, i, job->dtype, 3 * bench_input(NULL, job->rank, i, SLW_FLOAT32));
    return slw_sampler_create((size_t)job->vocab, &job->sampler);
}

static slw_status run(struct job *job)
{
    job->stride = slw_div_up((size_t)job->vocab, (size_t)job->ranks);
    job->shard = shard_start(job, job->rank + 1) - shard_start(job, job->rank);
    SLW_TRY(bench_together(make_buffers(job)));
    SLW_TRY(
        slw_comm_from_mpi(MPI_COMM_WORLD, SLW_COMM_OPTIONS(.profile_path = job->profile_path), &job->comm));
    SLW_TRY(slw_worker_create(job->comm, SLW_WORKER_OPTIONS(.vocab = (size_t)job->vocab, .shard = job->shard),
                              &job->worker));
    if (job->rank == 0)
        printf("# %d ranks, %ld rows of %ld %s logits, top-k %ld, top-p 0.9\n#%31s %31s\n%-12s %11s %11s %8s "
               "%11s %11s %8s  %s\n",
               job->ranks, job->batch, job->vocab, slw_dtype_name(job->dtype), job->top_k,
               "bytes that a rank sends", "time (us)", "# sampling", "worker", "gather", "ratio", "worker",
               "gather", "ratio", "tokens");
    job->rows = json_array();
    SLW_TRY(measure(job, "greedy", 1, 1));
    SLW_TRY(measure(job, "top-k", (int32_t)job->top_k, 1));
    SLW_TRY(measure(job, "top-k+top-p", (int32_t)job->top_k, 0.9f));
    SLW_TRY(measure(job, "top-p", 0, 0.9f));
    return bench_json_save(job->rank == 0 ? job->json_path : NULL, "decode",
                           json_pack("{si si si ss si sO}", "ranks", job->ranks, "batch", (int)job->batch,
                                     "vocab", (int)job->vocab, "dtype", slw_dtype_name(job->dtype), "top_k",
                                     (int)job->top_k, "rows", job->rows));
}

static slw_status parse_option(struct job *job, int option, char **argv)
{
    switch (option) {
    case 'v':
        return cli_parse_int("--vocab", optarg, 1, SLW_MAX_VOCAB, &job->vocab);
    case 'b':
        return cli_parse_int("--batch", optarg, 1, 65536, &job->batch);
    case 'k':
        return cli_parse_int("--top-k", optarg, 1, SLW_MAX_VOCAB, &job->top_k);
    case 'r':
        return cli_parse_int("--rounds", optarg, 1, BENCH_MAX_ROUNDS, &job->rounds);
    case 'd':
        SLW_TRY(slw_dtype_parse(optarg, &job->dtype));
        return slw_check_logit_dtype(job->dtype);
    case 'p':
    case 'j':
        *(option == 'p' ? &job->profile_path : &job->json_path) = optarg;
        return SLW_OK;
    case 'h':
        job->help = true;
        return SLW_OK;
    default:
        return cli_bad_option(option, argv);
    }
}

static slw_status parse_arguments(struct job *job, int argc, char **argv)
{
    static const struct option options[] = {
        {"vocab", 1, NULL, 'v'}, {"batch", 1, NULL, 'b'},  {"datatype", 1, NULL, 'd'},
        {"top-k", 1, NULL, 'k'}, {"rounds", 1, NULL, 'r'}, {"profile", 1, NULL, 'p'},
        {"json", 1, NULL, 'j'},  {"help", 0, NULL, 'h'},   {0},
    };
    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;)
        SLW_TRY(parse_option(job, option, argv));
    return optind < argc ? slw_fail(SLW_ERR_ARG, "unexpected argument \"%s\"; see --help", argv[optind])
                         : SLW_OK;
}

int bench_decode(int argc, char **argv)
{
    struct job job = {.vocab = 128256, .batch = 8, .top_k = 50, .rounds = 5};
    slw_status status = parse_arguments(&job, argc, argv);
    if (job.help) {
        fputs(help, stdout);
        return CLI_OK;
    }
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.ranks);
    status = bench_together(status);
    if (status == SLW_OK)
        status = bench_together(run(&job));
    int result = (int)bench_largest(job.rank == 0 ? cli_finish(status) : CLI_OK);
    slw_worker_destroy(job.worker);
    slw_comm_destroy(job.comm);
    slw_sampler_destroy(job.sampler);
    json_decref(job.rows);
    void *buffers[] = {job.own, job.gathered, job.whole, job.settings, job.tokens};
    for (size_t i = 0; i < SLW_COUNT_OF(buffers); i++)
        free(buffers[i]);
    MPI_Finalize();
    return result;
}
