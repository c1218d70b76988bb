/* Finds the command that the first words name. The build lists the commands in commands.inc. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "core/cpu.h"
#include "core/error.h"

#define CLI_COMMAND(words, function, summary) int function(int argc, char **argv);
#define CLI_MPI_COMMAND CLI_COMMAND
#include "commands.inc"
#undef CLI_COMMAND
#undef CLI_MPI_COMMAND

static const struct command {
    const char *words, *summary;
    int (*run)(int argc, char **argv);
} commands[] = {
#ifdef CLI_WITH_MPI
#define CLI_COMMAND(words, function, summary)
#define CLI_MPI_COMMAND(words, function, summary) {words, summary, function},
#else
#define CLI_COMMAND(words, function, summary) {words, summary, function},
#define CLI_MPI_COMMAND(words, function, summary) {words, summary, NULL},
#endif
#include "commands.inc" // NOLINT(readability-duplicate-include)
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

/* How many arguments spell the command, or 0. "all-reduce" and "all_reduce" spell "allreduce". */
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

static slw_status hand_to_mpi_program(const char *words, char **argv)
{
    char self[PATH_MAX] = "", path[PATH_MAX + 16];
    char *slash = readlink("/proc/self/exe", self, sizeof self - 1) > 0 ? strrchr(self, '/') : NULL;
    snprintf(path, sizeof path, "%.*sslimwire-mpi", slash ? (int)(slash - self + 1) : 0, self);
    execvp(path, argv);
    return slw_fail(SLW_ERR_UNSUPPORTED, "\"%s\" needs a build with MPI, but %s cannot be run: %s", words,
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
                                : cli_finish(hand_to_mpi_program(command->words, argv));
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
