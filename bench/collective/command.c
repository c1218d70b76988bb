/* The command line, and the sweep over its cases. */
#include <limits.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "bench/collective/collective.h"
#include "cli/cli.h"
#include "core/error.h"
#include "core/util.h"

static const bench_backend *const backends[] = {
    &bench_backend_host,
#ifdef CLI_WITH_CUDA
    &bench_backend_cuda,
#endif
};

static const char help[] =
    "  -o, --op OP            sum (the default), avg, max or min\n"
    "  -r, --root RANK        who broadcasts (0). -d, -o and -r also take \"all\"\n"
    "  -T, --timeout S        how long a peer may make no progress\n"
    "      --algorithm NAME   time each codec by this plan, not the chosen one; may be repeated\n"
    "      --intra-codec C    the codec within a node, under the hierarchical plan\n"
    "      --feedback         give each lossy row an error-feedback residual\n"
    "      --chunk SIZE       cut calls into messages of this size\n"
    "      --profile FILE     choose by this link profile, or a built-in one, and measure none\n"
    "      --device NAME      where the buffers are: cpu (the default) or cuda\n\n"
    "The defaults are -b 4K -e 16M -f 16 --codec int8 --codec auto. Each size also gets a row for MPI's own\n"
    "call and one for slimwire's exact plan. The exit status is 1 if a result is wrong.\n"
    "The other options of nccl-tests 2.19 are taken, and named as ignored.\n";

enum { ALGORITHM = BENCH_OWN_OPTION, INTRA_CODEC, FEEDBACK, CHUNK, PROFILE, DEVICE };

/* clang-format off */
static const struct option long_options[] = {
    BENCH_LONG_OPTIONS,
    {"op", 1, NULL, 'o'}, {"root", 1, NULL, 'r'}, {"timeout", 1, NULL, 'T'}, {"nthreads", 1, NULL, 't'},
    {"algorithm", 1, NULL, ALGORITHM}, {"intra-codec", 1, NULL, INTRA_CODEC}, {"feedback", 0, NULL, FEEDBACK},
    {"chunk", 1, NULL, CHUNK}, {"profile", 1, NULL, PROFILE}, {"device", 1, NULL, DEVICE},
    /* nccl-tests' other options are taken, so that a pasted command runs, and named as ignored. */
    {"agg_iters", 1, NULL, 'm'}, {"run_cycles", 1, NULL, 'N'}, {"parallel_init", 1, NULL, 'p'},
    {"blocking", 1, NULL, 'z'}, {"stream_null", 1, NULL, 'y'}, {"cudagraph", 1, NULL, 'G'},
    {"report_cputime", 1, NULL, 'C'}, {"average", 1, NULL, 'a'}, {"local_register", 1, NULL, 'R'},
    {"report_timestamps", 1, NULL, 'S'}, {"cta_policy", 1, NULL, 'x'}, {"device_implementation", 1, NULL, 'D'},
    {"device_cta_count", 1, NULL, 'V'}, {"memory", 1, NULL, 'M'}, {"unalign", 1, NULL, 'u'},
    {"per_iter_timing", 1, NULL, 'I'}, {"per_iter_skip", 1, NULL, 'K'},
    {0},
};
/* clang-format on */
#define IGNORED_OPTIONS "m:N:p:z:y:G:C:a:R:S:x:D:V:M:u:I:K:"

enum { ALL = -1 };

typedef struct command {
    bench_job job;
    slw_comm_options comm_options;
    long op, root; /* Or ALL. */
    bool all_dtypes, help;
    char ignored[256];
} command;

static slw_status parse_op(const char *name, long *op)
{
    slw_op parsed = SLW_SUM;
    bool all = strcasecmp(name, "all") == 0;
    if (!all && slw_op_parse(name, &parsed) != SLW_OK)
        return slw_fail(SLW_ERR_ARG, "-o is \"%s\", but must be sum, avg, max, min or all", name);
    *op = all ? ALL : (long)parsed;
    return SLW_OK;
}

static slw_status parse_device(const char *name, const bench_backend **backend)
{
    for (size_t i = 0; i < SLW_COUNT_OF(backends); i++)
        if (strcasecmp(name, backends[i]->device) == 0) {
            *backend = backends[i];
            return SLW_OK;
        }
    return slw_fail(SLW_ERR_ARG, "--device is \"%s\", but this build has only cpu%s", name,
                    SLW_COUNT_OF(backends) > 1 ? " and cuda" : "");
}

static slw_status parse_option(command *self, int option, char **argv)
{
    long threads;
    switch (option) {
    case 'h':
        self->help = true;
        return SLW_OK;
    case 'd':
        self->all_dtypes = strcasecmp(optarg, "all") == 0;
        return self->all_dtypes ? SLW_OK : bench_options_parse(&self->job.options, option, argv);
    case 'o':
        return parse_op(optarg, &self->op);
    case 'r':
        self->root = ALL;
        return strcasecmp(optarg, "all") == 0 ? SLW_OK
                                              : cli_parse_int("-r", optarg, ALL, INT_MAX, &self->root);
    case 't':
        return cli_parse_int("-t", optarg, 1, 1, &threads);
    case 'T':
        return cli_parse_real("-T", optarg, &self->comm_options.timeout_seconds);
    case ALGORITHM:
        return bench_names_add(&self->job.algorithms, "--algorithm", optarg);
    case INTRA_CODEC:
        self->job.intra_codec = optarg;
        return SLW_OK;
    case FEEDBACK:
        self->job.feedback = true;
        return SLW_OK;
    case CHUNK:
        return cli_parse_size("--chunk", optarg, &self->comm_options.chunk_bytes);
    case PROFILE:
        self->comm_options.profile_path = optarg;
        return SLW_OK;
    case DEVICE:
        return parse_device(optarg, &self->job.backend);
    default:
        if (option == ':' || option > CHAR_MAX || !strchr(IGNORED_OPTIONS, option))
            return bench_options_parse(&self->job.options, option, argv);
        size_t used = strlen(self->ignored);
        snprintf(self->ignored + used, sizeof self->ignored - used, " -%c %s", option, optarg);
        return SLW_OK;
    }
}

static slw_status parse(command *self, int argc, char **argv)
{
    const char *short_options = BENCH_SHORT_OPTIONS "o:r:t:T:" IGNORED_OPTIONS;
    for (int option;
         !self->help && (option = getopt_long(argc, argv, short_options, long_options, NULL)) != -1;)
        SLW_TRY(parse_option(self, option, argv));
    self->job.skip_lossy = self->all_dtypes || self->op == ALL;
    self->job.options.timer.agree = bench_largest;
    return self->help ? SLW_OK : bench_options_finish(&self->job.options, argc, argv, &self->job.data);
}

static slw_status sweep_sizes(const bench_job *job, bench_call call, bench_table *table)
{
    const bench_options *options = &job->options;
    call.count = 1;
    size_t unit = bench_call_bytes(&call), last_count = 0;
    for (size_t size = options->min_bytes; size <= options->max_bytes;
         size = bench_next_size(options, size)) {
        call.count = size / unit;
        if (call.count > last_count)
            SLW_TRY(bench_measure(job, call, table));
        last_count = call.count;
    }
    return SLW_OK;
}

static slw_status sweep(const command *self, bench_kind kind, bench_table *table)
{
    const bench_job *job = &self->job;
    bench_call call = {kind, .rank = slw_comm_rank(job->comm), .ranks = slw_comm_ranks(job->comm)};
    long only_op = bench_collectives[kind].reduces ? self->op : SLW_SUM;
    long only_root = kind == BENCH_BROADCAST ? self->root : 0;
    if (only_root >= call.ranks)
        return slw_fail(SLW_ERR_ARG, "-r is %ld, but the ranks are 0 to %d", only_root, call.ranks - 1);
    if (call.rank == 0 && self->ignored[0])
        printf("# Ignored:%s\n", self->ignored);
    for (call.dtype = SLW_FLOAT32; call.dtype <= SLW_UINT8; call.dtype++)
        for (call.op = SLW_SUM; call.op <= SLW_MIN; call.op++)
            for (call.root = 0; call.root < call.ranks; call.root++)
                if ((self->all_dtypes || call.dtype == job->options.dtype) &&
                    (only_op == ALL || call.op == only_op) && (only_root == ALL || call.root == only_root))
                    SLW_TRY(sweep_sizes(job, call, table));
    return call.rank == 0 ? bench_table_finish(table, job, kind) : SLW_OK;
}

static slw_status run(command *self, bench_kind kind)
{
    bench_job *job = &self->job;
    bench_table table = {0};
    SLW_TRY(bench_together(job->backend->open(&self->comm_options, &job->comm, &job->stream)));
    slw_status status = bench_together(sweep(self, kind, &table));
    json_decref(table.rows);
    job->backend->close(job->comm);
    return status;
}

static int bench(bench_kind kind, int argc, char **argv)
{
    command self = {.job = {BENCH_OPTIONS_INIT(4 << 10, 16 << 20, 16), .backend = backends[0]},
                    .comm_options = {.struct_size = sizeof(slw_comm_options)}};
    slw_status status = parse(&self, argc, argv);
    if (self.help) {
        printf("usage: mpirun slimwire bench %s [OPTION]...\n\n%s%s", bench_collectives[kind].name,
               bench_options_help, help);
        return CLI_OK;
    }
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    status = bench_together(status);
    if (status == SLW_OK)
        status = run(&self, kind);
    /* Rank 0 speaks for all, and before any can exit and have mpirun end the rest. */
    int result = (int)bench_largest(rank == 0 ? cli_finish(status) : CLI_OK);
    free(self.job.data.data);
    MPI_Finalize();
    return result;
}

#define COMMAND(function, kind)                                                                              \
    int function(int argc, char **argv)                                                                      \
    {                                                                                                        \
        return bench(kind, argc, argv);                                                                      \
    }

COMMAND(bench_allreduce, BENCH_ALLREDUCE)
COMMAND(bench_reduce_scatter, BENCH_REDUCE_SCATTER)
COMMAND(bench_allgather, BENCH_ALLGATHER)
COMMAND(bench_alltoall, BENCH_ALLTOALL)
COMMAND(bench_broadcast, BENCH_BROADCAST)
COMMAND(bench_sendrecv, BENCH_SENDRECV)
