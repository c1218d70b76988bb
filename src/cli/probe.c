#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include <slimwire/mpi.h>

#include <slimwire/cuda.h>

#include "cli/cli.h"
#include "cli/link_table.h"
#include "comm/comm.h"
#include "comm/probe/codecs.h"
#include "comm/probe/probe.h"
#include "core/error.h"
#include "core/util.h"
#include "link/profile.h"

static const char usage[] =
    "usage: mpirun slimwire probe [OPTION]...\n\n"
    "Measures the links between the ranks and the speed of each codec, and shows where each codec\n"
    "starts to pay. Launch it as you launch the job, on an idle cluster.\n\n"
    "  -o, --output FILE  save the profile here, for SLW_PROFILE or --profile\n"
    "  --seconds S        measure for about this long (2), or longer on a long link\n"
    "  --device NAME      cpu (the default), or cuda to measure the GPUs, their links and NCCL too\n"
    "  --name TEXT        the profile's name\n";

enum { SMALLEST = 256, LARGE = 16 << 20, LARGEST = 1 << 30 };

typedef struct settings {
    const char *output, *name;
    double seconds;
    bool help, on_gpu;
} settings;

/* With NCCL, the break-even figures are for buffers on the GPUs. */
static bool has_nccl(const slw_comm *comm)
{
    return comm->device.memory == SLW_MEMORY_DEVICE;
}

/* Whether an all-reduce of `bytes` would choose the codec over "none". */
static slw_status would_pay(const slw_profile *profile, const slw_comm *comm, const char *codec, size_t bytes,
                            bool *pays)
{
    char list[8 + SLW_CODEC_TEXT_CAPACITY];
    snprintf(list, sizeof list, "none/%s", codec);
    slw_report report = SLW_REPORT_INIT;
    int nodes = slw_comm_nodes(comm);
    SLW_TRY(slw_explain(profile,
                        SLW_QUERY(.count = bytes / sizeof(float), .nodes = nodes,
                                  .ranks_per_node = (slw_comm_ranks(comm) + nodes - 1) / nodes, .codec = list,
                                  .feedback = 1, .on_device = has_nccl(comm)),
                        &report, NULL, NULL));
    *pays = strcmp(report.codec, "none") != 0;
    return SLW_OK;
}

static slw_status print_break_even_size(const slw_profile *profile, const slw_comm *comm, const char *codec)
{
    size_t smallest = 0;
    bool pays = true;
    for (size_t bytes = LARGEST; pays && bytes >= SMALLEST; bytes /= 2) {
        SLW_TRY(would_pay(profile, comm, codec, bytes, &pays));
        smallest = pays ? bytes : smallest;
    }
    printf(" %12s", smallest ? cli_bytes((double)smallest).text : "never");
    return SLW_OK;
}

static slw_status print_break_even_speed(slw_profile profile, const slw_comm *comm, const char *codec)
{
    static const double slowest = 1e3, fastest = 1e12;
    slw_link *link = &profile.links[slw_comm_nodes(comm) > 1 ? SLW_LINK_INTER_NODE
                                    : has_nccl(comm)         ? SLW_LINK_DEVICE_DEVICE
                                                             : SLW_LINK_INTRA_NODE];
    link->cpu_bandwidth = 0;
    slw_profile_drop_timings(&profile);
    double low = slowest, high = fastest;
    while (high > 1.02 * low) {
        bool pays;
        link->bandwidth = sqrt(low * high);
        SLW_TRY(would_pay(&profile, comm, codec, LARGE, &pays));
        *(pays ? &low : &high) = link->bandwidth;
    }
    printf(" %14s\n", low == slowest    ? "never"
                      : high == fastest ? "any speed"
                                        : cli_bit_rate(slw_round_digits(8 * low, 2) / 8).text);
    return SLW_OK;
}

static slw_status report(const settings *given, const slw_comm *comm, const slw_link_evidence *evidence)
{
    slw_profile profile = *slw_comm_profile(comm);
    SLW_TRY(slw_profile_set_description(&profile, given->name, NULL));
    printf("Profile: %s, with %s\n", profile.source, slw_cpu_name());
    bool is_noisy = cli_print_measured_links(stdout, &profile, evidence);

    printf("\n%-22s %12s %12s %12s %14s\n", "codec", "encode GB/s", "decode GB/s", "pays from", "pays below");
    for (size_t id = SLW_CODEC_FLOAT32 + 1; id < SLW_NAMED_CODECS; id++) {
        slw_codec codec = slw_probe_codec(id);
        char text[SLW_CODEC_TEXT_CAPACITY];
        slw_codec_format(&codec, text);
        slw_codec_speed speed = slw_profile_speed_or_default(&profile, has_nccl(comm), &codec);
        printf("%-22s %12.1f %12.1f", text, speed.encode * 4e-9, speed.decode * 4e-9);
        SLW_TRY(print_break_even_size(&profile, comm, text));
        SLW_TRY(print_break_even_speed(profile, comm, text));
    }
    puts("\nSpeeds are of float32, on the slowest rank. A codec pays where it is predicted to make an "
         "all-reduce\n"
         "10% faster: from that size on, over these links; and at 16 MiB, over a link of up to that speed\n"
         "that costs no CPU time.");
    if (given->on_gpu)
        puts(has_nccl(comm) ? "The table is for buffers on the GPUs, over NCCL."
                            : "The ranks share GPUs or lack NCCL, so the table is for host buffers. The "
                              "profile covers both.");
    if (given->output)
        SLW_TRY(slw_profile_save(&profile, given->output));
    if (is_noisy) {
        fflush(stdout);
        fprintf(stderr,
                "slimwire: warning: the measurement was noisy, so the links may be faster than %s, and "
                "compression may pay less. Probe again with a free core for each rank, on idle links.\n",
                given->output ? "the saved profile says" : "shown");
    }
    return SLW_OK;
}

static slw_status measure(const settings *given, slw_comm *comm, slw_link_evidence *evidence)
{
    if (slw_comm_ranks(comm) == 1)
        return slw_fail(SLW_ERR_ARG, "one rank has no link to measure; run probe under mpirun");
#ifdef CLI_WITH_CUDA
    if (given->on_gpu)
        SLW_TRY(slw_comm_attach_cuda(comm, NULL));
#else
    if (given->on_gpu)
        return slw_fail(SLW_ERR_UNSUPPORTED, "--device is \"cuda\", but this build has only cpu");
#endif
    return slw_probe_comm(comm, given->seconds, evidence);
}

static slw_status probe(const settings *given, int rank)
{
    /* Passing a profile, even an empty one, stops the communicator from probing the links when it is
     * created. */
    slw_profile empty;
    slw_profile_init(&empty);
    slw_comm *comm;
    SLW_TRY(slw_comm_from_mpi(MPI_COMM_WORLD, SLW_COMM_OPTIONS(.profile = &empty), &comm));
    slw_link_evidence evidence[SLW_LINK_CLASS_COUNT] = {0};
    slw_status status = measure(given, comm, evidence);
    if (status == SLW_OK && rank == 0)
        status = report(given, comm, evidence);
    slw_comm_destroy(comm);
    return status;
}

static slw_status parse(int argc, char **argv, settings *given)
{
    static const struct option options[] = {{"output", 1, NULL, 'o'}, {"seconds", 1, NULL, 's'},
                                            {"name", 1, NULL, 'n'},   {"device", 1, NULL, 'd'},
                                            {"help", 0, NULL, 'h'},   {0}};
    for (int option; (option = getopt_long(argc, argv, ":o:h", options, NULL)) != -1;) {
        if (option == 'o')
            given->output = optarg;
        else if (option == 'n')
            given->name = optarg;
        else if (option == 'd' && (strcasecmp(optarg, "cpu") == 0 || strcasecmp(optarg, "cuda") == 0))
            given->on_gpu = strcasecmp(optarg, "cuda") == 0;
        else if (option == 'd')
            return slw_fail(SLW_ERR_ARG, "--device is \"%s\", but must be cpu or cuda", optarg);
        else if (option == 'h')
            given->help = true;
        else
            SLW_TRY(option == 's' ? cli_parse_real("--seconds", optarg, &given->seconds)
                                  : cli_bad_option(option, argv));
    }
    if (optind < argc)
        return slw_fail(SLW_ERR_ARG, "probe takes no argument \"%s\"; name the output with -o", argv[optind]);
    return SLW_OK;
}

int cli_probe(int argc, char **argv)
{
    settings given = {.seconds = 2};
    slw_status status = parse(argc, argv, &given);
    if (given.help) {
        fputs(usage, stdout);
        return CLI_OK;
    }
    int rank;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (status == SLW_OK)
        status = probe(&given, rank);
    if (status == SLW_ERR_TIMEOUT || status == SLW_ERR_TRANSPORT)
        MPI_Abort(MPI_COMM_WORLD, cli_finish(status));
    int result = rank == 0 ? cli_finish(status) : CLI_OK;
    MPI_Bcast(&result, 1, MPI_INT, 0, MPI_COMM_WORLD);
    MPI_Finalize();
    return result;
}
