/* `slimwire codecs`: the library's codecs and their traits. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/cli.h"
#include "codec/ops.h"
#include "core/error.h"

static const char help[] =
    "usage: slimwire codecs [CODEC]...\n\n"
    "Shows the size, error and needs of every codec, or of those that are named, such as\n"
    "int8:block=32 or topk_int8:ratio=0.01.\n";

static const char legend[] =
    "\nBits are for each fp32 value. The expected error is the L2 norm of one encoding's error over that of\n"
    "its input, for Gaussian or heavy-tailed values, whichever is worse. A codec that needs feedback loses "
    "too\n"
    "much of a gradient to train without a residual.";

static void print_row(const slw_codec_info *info)
{
    static const char *const kinds[] = {[SLW_BOUND_VALUE] = "of each value",
                                        [SLW_BOUND_PEAK] = "of its block's peak",
                                        [SLW_BOUND_BLOCK] = "of a block's norm"};
    printf("%-22s %7.4g %15.3g  %-8s  %-6s  ", info->codec, info->bits, info->expected_error,
           info->needs_feedback ? "needed" : "no", info->is_sparse ? "yes" : "no");
    if (info->error_bound == 0)
        puts("exact");
    else
        printf("%.3g %s\n", info->error_bound, kinds[info->bound_kind]);
}

static int widest_first(const void *first, const void *second)
{
    const slw_codec_info *a = first, *b = second;
    if (a->is_sparse != b->is_sparse)
        return a->is_sparse - b->is_sparse;
    if (a->bits != b->bits)
        return a->bits < b->bits ? 1 : -1;
    return a->expected_error != b->expected_error ? (a->expected_error > b->expected_error) * 2 - 1
                                                  : strcmp(b->codec, a->codec);
}

static slw_status print_table(char **named, size_t count, slw_codec_info *rows)
{
    for (size_t i = 0; i < count; i++) {
        rows[i] = (slw_codec_info)SLW_CODEC_INFO_INIT;
        SLW_TRY(slw_codec_inspect(named ? named[i] : slw_codecs[i].name, &rows[i]));
    }
    if (!named)
        qsort(rows, count, sizeof *rows, widest_first);
    printf("%-22s %7s %15s  %-8s  %-6s  %s\n", "codec", "bits", "expected error", "feedback", "sparse",
           "worst error");
    for (size_t i = 0; i < count; i++)
        print_row(&rows[i]);
    puts(legend);
    return SLW_OK;
}

int cli_codecs(int argc, char **argv)
{
    static const struct option options[] = {{"help", 0, NULL, 'h'}, {0}};
    int option = getopt_long(argc, argv, ":h", options, NULL);
    if (option == 'h') {
        fputs(help, stdout);
        return CLI_OK;
    }
    if (option != -1)
        return cli_finish(cli_bad_option(option, argv));
    size_t count = optind < argc ? (size_t)(argc - optind) : SLW_NAMED_CODECS;
    slw_codec_info *rows = calloc(count, sizeof *rows);
    slw_status status = rows ? print_table(optind < argc ? argv + optind : NULL, count, rows)
                             : slw_fail(SLW_ERR_MEMORY, "cannot allocate a table of %zu codecs", count);
    free(rows);
    return cli_finish(status);
}
