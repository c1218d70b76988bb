#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <slimwire/explain.h>

#include "cli/cli.h"
#include "cli/link_table.h"
#include "core/error.h"
#include "link/profile.h"

static const char usage[] =
    "usage: slimwire explain COLLECTIVE --size SIZE [OPTION]...\n\n"
    "Prices every way to make a call on a cluster, and marks the one that slimwire would choose.\n"
    "COLLECTIVE is allreduce, reduce_scatter, allgather, alltoall, broadcast or sendrecv.\n\n"
    "  --size SIZE        bytes in the call's larger buffer, such as 4K or 64M\n"
    "  --nodes N          nodes in the job (2)\n"
    "  --per-node N       ranks on each node (1)\n"
    "  --profile FILE     the cluster's link profile, or a built-in one such as pcie-25gbe\n"
    "                     (default: SLW_PROFILE, or else typical figures)\n"
    "  -c, --codec TEXT   a codec, a list a/b/c, auto (the default) or auto:error=E\n"
    "  --token-width N    the values are activations, in tokens of N values\n"
    "  --algorithm NAME   price only this plan\n"
    "  --intra-codec C    the codec within a node, under the hierarchical plan (none)\n"
    "  --feedback         the call has error feedback\n"
    "  --device NAME      where the buffers are: cpu (the default) or cuda\n"
    "  -d, --datatype T   float32 (the default), float16, bfloat16, float64, int32, int64 or uint8\n"
    "  -o, --op OP        sum (the default), avg, max or min\n";

typedef struct settings {
    slw_query query;
    size_t size;
    const char *size_text, *profile_path;
} settings;

static void print_candidate(void *context, const slw_report *report, double error_bound, int chosen)
{
    if ((*(int *)context)++ == 0)
        printf("\n  %-24s %-13s %12s %12s %12s %15s %12s\n", "codec", "algorithm", "predicted", "sent a rank",
               "chunk", "expected error", "error bound");
    printf("%c %-24s %-13s %12s %12s %12s %15.2g %12.2g\n", chosen ? '*' : ' ', report->codec,
           report->algorithm, slw_seconds_text(report->predicted_seconds).text,
           cli_bytes((double)report->wire_bytes).text,
           strcmp(report->algorithm, "nccl") == 0 ? "-" : cli_bytes((double)report->chunk_bytes).text,
           report->expected_error, error_bound);
}

static void print_buffers(const slw_profile *profile, bool on_device)
{
    puts(on_device ? "Buffers: in GPU memory, with the codecs on the GPU"
                   : "Buffers: in CPU memory, with the codecs on one core");
    if (!on_device && (slw_profile_has_link(profile, SLW_LINK_DEVICE_DEVICE) ||
                       slw_profile_has_link(profile, SLW_LINK_HOST_DEVICE)))
        puts("  This profile describes GPUs, which these prices leave out. Add --device cuda for them.");
}

/* Returns whether the profile has timings of whole calls for these ranks and nodes, which then affect the
 * prices. */
static bool print_nccl_costs(const slw_profile *profile, const slw_query *query)
{
    printf("Launches: the host takes %s to enqueue a kernel, and %s for an NCCL group; groups run in turn\n",
           slw_seconds_text(profile->nccl.kernel_enqueue).text,
           slw_seconds_text(profile->nccl.group_enqueue).text);
    bool is_timed =
        slw_profile_timing(profile, query->nodes * query->ranks_per_node, query->nodes, 0, &(slw_timing){0});
    if (is_timed)
        cli_print_timings(stdout, profile);
    else
        puts("  No whole calls were timed on these ranks and nodes, so NCCL's own time is modelled too.");
    return is_timed;
}

static slw_status explain(settings *given, slw_profile **profile)
{
    slw_query *query = &given->query;
    bool per_rank = query->collective != SLW_ALLREDUCE && query->collective < SLW_BROADCAST;
    size_t ranks = (size_t)query->nodes * (size_t)query->ranks_per_node;
    query->count = given->size / slw_dtype_size(query->dtype) / (per_rank ? ranks : 1);
    if (query->token_width && query->count > query->token_width)
        query->count -= query->count % query->token_width;
    if (query->count == 0 && given->size > 0)
        return slw_fail(SLW_ERR_ARG, "--size is %s, which is less than one %s%s", given->size_text,
                        slw_dtype_name(query->dtype), per_rank ? " for each rank" : "");
    bool has_profile = given->profile_path && *given->profile_path;
    SLW_TRY(has_profile ? slw_profile_load(given->profile_path, profile) : slw_profile_create(profile));

    /* A bad query is refused before anything is printed. */
    SLW_TRY(slw_explain(*profile,
                        SLW_QUERY(query->collective, 0, query->dtype, query->op, .codec = query->codec,
                                  .algorithm = query->algorithm, .intra_codec = query->intra_codec),
                        NULL, NULL, NULL));
    printf("%s of %s of %s on %d node%s of %d rank%s, simulated\n", slw_collective_name(query->collective),
           cli_bytes((double)given->size).text, slw_dtype_name(query->dtype), query->nodes,
           query->nodes == 1 ? "" : "s", query->ranks_per_node, query->ranks_per_node == 1 ? "" : "s");
    if (*slw_profile_source(*profile))
        printf("Profile: %s\n", slw_profile_source(*profile));
    print_buffers(*profile, query->on_device);
    if (query->nodes > 1)
        cli_print_link(*profile, SLW_LINK_INTER_NODE);
    if (query->ranks_per_node > 1)
        cli_print_link(*profile, query->on_device ? SLW_LINK_DEVICE_DEVICE : SLW_LINK_INTRA_NODE);
    bool is_timed = query->on_device && print_nccl_costs(*profile, query);
    int rows = 0;
    SLW_TRY(slw_explain(*profile, query, NULL, print_candidate, &rows));
    puts("\n* The choice: the first codec of the list whose time is within 10% of the best.");
    if (is_timed)
        puts("  Prices are scaled to the timings, and nccl is kept at sizes where " SLW_TIMED_CODEC
             " did not beat it by 10%.");
    puts("  The expected error is an L2 norm, over that of the result or, where terms cancel, of the terms.\n"
         "  The error bound is a fraction of the largest input magnitude in a value's block.");
    return SLW_OK;
}

static slw_status parse_count(const char *option, int *count)
{
    long value;
    SLW_TRY(cli_parse_int(option, optarg, 1, 1 << 20, &value));
    *count = (int)value;
    return SLW_OK;
}

static slw_status parse_option(int option, char **argv, settings *given)
{
    slw_query *query = &given->query;
    switch (option) {
    case 's':
        given->size_text = optarg;
        return cli_parse_size("--size", optarg, &given->size);
    case 'N':
        return parse_count("--nodes", &query->nodes);
    case 'P':
        return parse_count("--per-node", &query->ranks_per_node);
    case 'p':
        given->profile_path = optarg;
        return SLW_OK;
    case 'c':
        query->codec = optarg;
        return SLW_OK;
    case 'a':
        query->algorithm = optarg;
        return SLW_OK;
    case 'i':
        query->intra_codec = optarg;
        return SLW_OK;
    case 'w':
        return cli_parse_size("--token-width", optarg, &query->token_width);
    case 'f':
        query->feedback = 1;
        return SLW_OK;
    case 'D':
        query->on_device = strcmp(optarg, "cuda") == 0;
        if (!query->on_device && strcmp(optarg, "cpu") != 0)
            return slw_fail(SLW_ERR_ARG, "--device is \"%s\", but must be cpu or cuda", optarg);
        return SLW_OK;
    case 'd':
        return slw_dtype_parse(optarg, &query->dtype);
    case 'o':
        return slw_op_parse(optarg, &query->op);
    default:
        return cli_bad_option(option, argv);
    }
}

int cli_explain(int argc, char **argv)
{
    static const struct option options[] = {{"size", 1, NULL, 's'},        {"nodes", 1, NULL, 'N'},
                                            {"per-node", 1, NULL, 'P'},    {"profile", 1, NULL, 'p'},
                                            {"codec", 1, NULL, 'c'},       {"algorithm", 1, NULL, 'a'},
                                            {"intra-codec", 1, NULL, 'i'}, {"token-width", 1, NULL, 'w'},
                                            {"feedback", 0, NULL, 'f'},    {"device", 1, NULL, 'D'},
                                            {"datatype", 1, NULL, 'd'},    {"op", 1, NULL, 'o'},
                                            {"help", 0, NULL, 'h'},        {0}};
    settings given = {.query = {sizeof given.query, .nodes = 2, .ranks_per_node = 1, .codec = "auto"},
                      .profile_path = getenv("SLW_PROFILE")};
    slw_status status = SLW_OK;
    for (int option;
         status == SLW_OK && (option = getopt_long(argc, argv, ":c:d:o:h", options, NULL)) != -1;) {
        if (option == 'h') {
            fputs(usage, stdout);
            return CLI_OK;
        }
        status = parse_option(option, argv, &given);
    }
    if (status == SLW_OK && (optind != argc - 1 || !given.size_text))
        status = slw_fail(SLW_ERR_ARG, "explain needs one collective and --size; see --help");
    if (status == SLW_OK)
        status = slw_collective_parse(argv[optind], &given.query.collective);
    slw_profile *profile = NULL;
    if (status == SLW_OK)
        status = explain(&given, &profile);
    slw_profile_destroy(profile);
    return cli_finish(status);
}
