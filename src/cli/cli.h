/* What the commands share. */
#ifndef SLW_CLI_CLI_H
#define SLW_CLI_CLI_H

#include <slimwire/core.h>

enum { CLI_OK = 0, CLI_FAILED = 1, CLI_USAGE = 2 };

/* A subcommand's entry point. argv[0] is the last word of its name, such as "codec" for "bench codec". main.c
 * has the table of them. */
typedef int cli_command(int argc, char **argv);
cli_command cli_codecs, cli_encode, cli_decode, cli_inspect, cli_probe, cli_import, cli_explain, cli_topology,
    cli_bind, cli_sample, cli_schedule;
cli_command bench_codec, bench_allreduce, bench_reduce_scatter, bench_allgather, bench_alltoall,
    bench_broadcast, bench_sendrecv, bench_decode, bench_sample, bench_sched;

/* Prints slw_last_error() unless `status` is SLW_OK, and gives the exit status for it. */
int cli_finish(slw_status status);

/* Each parser must consume all of `text`, and names `option` in its error message. */
slw_status cli_parse_int(const char *option, const char *text, long low, long high, long *value);
slw_status cli_parse_real(const char *option, const char *text, double *value);

/* "4096", "64K", "1.5M", "16MiB": the suffixes are powers of 1024, as in nccl-tests. */
slw_status cli_parse_size(const char *option, const char *text, size_t *bytes);

/* Turns getopt_long()'s results '?' and ':' into an error. Its option string must start with ':'. */
slw_status cli_bad_option(int result, char **argv);

#endif
