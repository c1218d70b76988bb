#include <getopt.h>
#include <stdio.h>

#include <slimwire/link.h>

#include "cli/cli.h"
#include "core/buffer.h"
#include "core/error.h"

static const char usage[] =
    "usage: slimwire import [OPTION]... FILE...\n\n"
    "Makes a link profile from the saved output of nccl-tests, or of osu_latency, osu_bw,\n"
    "osu_bibw and osu_mbw_mr.\n\n"
    "  --link CLASS       what was measured: inter_node, intra_node, device_device or\n"
    "                     host_device (needed for OSU; nccl-tests output shows it)\n"
    "  --profile FILE     start from this profile, and keep what the runs do not measure\n"
    "  --name TEXT        the profile's name\n"
    "  -o, --output FILE  save the profile here (default: standard output)\n";

typedef struct settings {
    const char *link_class, *base, *name, *output;
} settings;

static slw_status print_profile(const slw_profile *profile)
{
    size_t length;
    slw_buffer text = {0};
    SLW_TRY(slw_profile_format(profile, NULL, 0, &length));
    SLW_TRY(slw_buffer_reserve(&text, length + 1, 0));
    slw_status status = slw_profile_format(profile, text.data, text.capacity, &length);
    if (status == SLW_OK)
        fputs(text.data, stdout);
    slw_buffer_free(&text);
    return status;
}

static slw_status import(const settings *given, char **paths, int count, slw_profile **profile)
{
    if (count == 0)
        return slw_fail(SLW_ERR_ARG, "import needs at least one file; see --help");
    SLW_TRY(given->base ? slw_profile_load(given->base, profile) : slw_profile_create(profile));
    SLW_TRY(slw_profile_set_description(*profile, given->name, NULL));
    SLW_TRY(slw_profile_import_files(*profile, (const char *const *)paths, (size_t)count, given->link_class));
    return given->output ? slw_profile_save(*profile, given->output) : print_profile(*profile);
}

int cli_import(int argc, char **argv)
{
    static const struct option options[] = {
        {"link", required_argument, NULL, 'l'}, {"profile", required_argument, NULL, 'p'},
        {"name", required_argument, NULL, 'n'}, {"output", required_argument, NULL, 'o'},
        {"help", no_argument, NULL, 'h'},       {0}};
    settings given = {0};
    for (int option; (option = getopt_long(argc, argv, ":o:h", options, NULL)) != -1;) {
        switch (option) {
        case 'l':
            given.link_class = optarg;
            break;
        case 'p':
            given.base = optarg;
            break;
        case 'n':
            given.name = optarg;
            break;
        case 'o':
            given.output = optarg;
            break;
        case 'h':
            fputs(usage, stdout);
            return CLI_OK;
        default:
            return cli_finish(cli_bad_option(option, argv));
        }
    }
    slw_profile *profile = NULL;
    slw_status status = import(&given, argv + optind, argc - optind, &profile);
    slw_profile_destroy(profile);
    return cli_finish(status);
}
