/* Dispatches to the subcommand that the first arguments name. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "core/cpu.h"
#include "core/error.h"

/* `slimwire` never links MPI. For commands that need it, it execs `slimwire-mpi` from the same directory.
 * That program is built from this file too, and has only those commands. */
#ifdef CLI_WITH_MPI
#define PLAIN(function) NULL
#define WITH_MPI(function) function
#define OTHER_PROGRAM "slimwire"
#define OTHER_BUILD "the main program"
#else
#define PLAIN(function) function
#define WITH_MPI(function) NULL
#define OTHER_PROGRAM "slimwire-mpi"
#define OTHER_BUILD "a build with MPI"
#endif

static const struct command {
    const char *words;
    cli_command *run; /* NULL if the other program has it. */
    const char *summary;
} commands[] = {
    {"codecs", PLAIN(cli_codecs), "List the codecs, with their sizes and errors"},
    {"encode", PLAIN(cli_encode), "Compress a .npy or .safetensors file"},
    {"decode", PLAIN(cli_decode), "Restore a compressed file"},
    {"inspect", PLAIN(cli_inspect), "Show each codec's size and error on a file's tensors"},
    {"probe", WITH_MPI(cli_probe), "Measure the links and codecs, and save a profile"},
    {"import", PLAIN(cli_import), "Make a profile from the output of nccl-tests or OSU"},
    {"explain", PLAIN(cli_explain), "Price each way to make a call on a cluster"},
    {"topology", PLAIN(cli_topology), "Show a node's cores, GPUs and NICs"},
    {"bind", PLAIN(cli_bind), "Run one rank on its own cores, GPU and NIC"},
    {"sample", PLAIN(cli_sample), "Draw tokens from logits in a .npy file"},
    {"schedule", PLAIN(cli_schedule), "Choose how many draft tokens to verify"},
    {"bench codec", PLAIN(bench_codec), "Time the codecs on one core, against memcpy"},
    {"bench allreduce", WITH_MPI(bench_allreduce), "Time and check a collective against MPI's own"},
    {"bench reduce_scatter", WITH_MPI(bench_reduce_scatter), "The same, for reduce_scatter"},
    {"bench allgather", WITH_MPI(bench_allgather), "The same, for allgather"},
    {"bench alltoall", WITH_MPI(bench_alltoall), "The same, for alltoall"},
    {"bench broadcast", WITH_MPI(bench_broadcast), "The same, for broadcast"},
    {"bench sendrecv", WITH_MPI(bench_sendrecv), "The same, for sendrecv"},
    {"bench decode", WITH_MPI(bench_decode), "Time sharded sampling against gathering the logits"},
    {"bench sample", PLAIN(bench_sample), "Time the sampler against an argmax, sorting and llama.cpp"},
    {"bench sched", PLAIN(bench_sched), "Time the schedulers, and compare them with the optimum"},
    {0},
};

static void print_usage(FILE *out)
{
    fputs("usage: slimwire COMMAND [OPTION]...\n\n", out);
    for (const struct command *command = commands; command->words; command++)
        fprintf(out, "  %-22s %s\n", command->words, command->summary);
    fputs("\n`slimwire COMMAND --help` lists a command's options, and `slimwire --version` the release.\n",
          out);
}

/* The number of arguments that match the command's `words`, or 0 if they do not. Hyphens and underscores are
 * ignored, so "all-reduce" and "all_reduce" match "allreduce". */
static int match(const char *words, int argc, char **argv)
{
    for (int used = 1; used < argc && argv[used][0] != '-'; used++, words++) {
        for (const char *letter = argv[used]; *letter; letter++) {
            if (*letter == '-' || *letter == '_')
                continue;
            words += *words == '_' || *words == '-';
            if (*letter != *words++)
                return 0;
        }
        if (*words != ' ')
            return *words ? 0 : used;
    }
    return 0;
}

static slw_status hand_over(const char *words, char **argv)
{
    char self[PATH_MAX] = "", path[PATH_MAX + 16];
    char *slash = readlink("/proc/self/exe", self, sizeof self - 1) > 0 ? strrchr(self, '/') : NULL;
    snprintf(path, sizeof path, "%.*s" OTHER_PROGRAM, slash ? (int)(slash - self + 1) : 0, self);
    execvp(path, argv);
    return slw_fail(SLW_ERR_UNSUPPORTED, "\"%s\" needs " OTHER_BUILD ", but %s cannot be run: %s", words,
                    path, strerror(errno));
}

static int dispatch(int argc, char **argv)
{
    if (slw_cpu_check() != SLW_OK)
        return cli_finish(SLW_ERR_ARG);
    for (const struct command *command = commands; command->words; command++) {
        int used = match(command->words, argc, argv);
        if (used)
            return command->run ? command->run(argc - used, argv + used)
                                : cli_finish(hand_over(command->words, argv));
    }
    const char *last = argv[argc - 1];
    if (argc == 2 && strcmp(last, "--version") == 0) {
        printf("slimwire %s (%s)\n", slw_version(), slw_cpu_name());
        return CLI_OK;
    }
    if (argc > 1 && (strcmp(last, "--help") == 0 || strcmp(last, "-h") == 0 || strcmp(last, "help") == 0)) {
        print_usage(stdout);
        return CLI_OK;
    }
    if (argc > 1)
        fprintf(stderr, "slimwire: unknown command \"%s%s%s\"\n", argv[1], argc > 2 ? " " : "",
                argc > 2 ? argv[2] : "");
    print_usage(stderr);
    return CLI_USAGE;
}

int main(int argc, char **argv)
{
    int result = dispatch(argc, argv);
    if ((fflush(stdout) != 0 || ferror(stdout)) && result == CLI_OK)
        return cli_finish(slw_fail(SLW_ERR_IO, "cannot write the output: %s", strerror(errno)));
    return result;
}
