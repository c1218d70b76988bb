#include <math.h>
#include <stdlib.h>

#include "bench/common/bench.h"
#include "cli/cli.h"
#include "cli/npy.h"
#include "core/error.h"
#include "core/util.h"

const char bench_options_help[] =
    "  -b, --minbytes SIZE    the first size, such as 4096, 64K or 16M\n"
    "  -e, --maxbytes SIZE    the last size\n"
    "  -f, --stepfactor X     multiply the size by X at each step\n"
    "  -i, --stepbytes SIZE   or add SIZE at each step\n"
    "  -n, --iters N          time at least N calls for each row, over all rounds\n"
    "  -w, --warmup_iters N   untimed calls before them (1)\n"
    "  -d, --datatype TYPE    float (the default), half, bfloat16, double, int32, int64 or uint8\n"
    "  -c, --check 0|1        measure the error of the results (1)\n"
    "  -g, --ngpus 1          as in nccl-tests; run one process for each device\n"
    "      --codec CODEC      a codec to time; may be repeated\n"
    "      --data FILE.npy    use these values, not Gaussian ones; sets the default size and type\n"
    "      --rounds N         time all rows in turn N times, and show medians (5)\n"
    "      --round-time S     give a row at least S seconds in each round (0.04)\n"
    "  -J, --json FILE        also write the results to FILE\n";

slw_status bench_names_add(bench_names *list, const char *option, const char *name)
{
    if (list->count == BENCH_MAX_NAMES)
        return slw_fail(SLW_ERR_ARG, "%s may be given at most %d times", option, BENCH_MAX_NAMES);
    list->names[list->count++] = name;
    return SLW_OK;
}

static slw_status parse_real_in(const char *option, double low, double high, double *value)
{
    SLW_TRY(cli_parse_real(option, optarg, value));
    if (*value < low || *value > high)
        return slw_fail(SLW_ERR_ARG, "%s is \"%s\", but must be from %g to %g", option, optarg, low, high);
    return SLW_OK;
}

slw_status bench_options_parse(bench_options *options, int option, char **argv)
{
    long number;
    switch (option) {
    case 'b':
        options->has_min = true;
        return cli_parse_size("-b", optarg, &options->min_bytes);
    case 'e':
        options->has_max = true;
        return cli_parse_size("-e", optarg, &options->max_bytes);
    case 'i':
        return cli_parse_size("-i", optarg, &options->step_bytes);
    case 'f':
        SLW_TRY(parse_real_in("-f", 1, 1e6, &options->step_factor));
        /* As in nccl-tests, a factor of 1 asks for steps of -i bytes, which is 1M unless it is given. */
        options->step_bytes = options->step_factor > 1 ? 0
                              : options->step_bytes    ? options->step_bytes
                                                       : 1 << 20;
        return SLW_OK;
    case 'n':
        return cli_parse_int("-n", optarg, 1, 1000000000, &options->timer.iterations);
    case 'w':
        return cli_parse_int("-w", optarg, 0, 1000000000, &options->timer.warmups);
    case 'd':
        options->has_dtype = true;
        return slw_dtype_parse(optarg, &options->dtype);
    case 'c':
        SLW_TRY(cli_parse_int("-c", optarg, 0, 1000000000, &number));
        options->check = number > 0;
        return SLW_OK;
    case 'g':
        if (cli_parse_int("-g", optarg, 1, 1, &number) != SLW_OK)
            return slw_fail(SLW_ERR_ARG, "-g is \"%s\", but must be 1: start one process for each device",
                            optarg);
        return SLW_OK;
    case BENCH_CODEC:
        return bench_names_add(&options->codecs, "--codec", optarg);
    case BENCH_DATA:
        options->data_path = optarg;
        return SLW_OK;
    case BENCH_JSON:
        options->json_path = optarg;
        return SLW_OK;
    case BENCH_ROUNDS:
        return cli_parse_int("--rounds", optarg, 1, BENCH_MAX_ROUNDS, &options->timer.rounds);
    case BENCH_ROUND_TIME:
        return parse_real_in("--round-time", 0, 3600, &options->timer.round_seconds);
    default:
        return cli_bad_option(option, argv);
    }
}

static slw_status read_data(bench_options *options, tensor *data)
{
    SLW_TRY(npy_read(options->data_path, data));
    if (data->count == 0)
        return slw_fail(SLW_ERR_FORMAT, "%s holds no values", options->data_path);
    if (!options->has_dtype && data->type->dtype >= 0)
        options->dtype = (slw_dtype)data->type->dtype;
    if (!options->has_min && !options->has_max)
        options->min_bytes = options->max_bytes = data->count * slw_dtype_size(options->dtype);
    return tensor_to_floats(data, options->data_path);
}

slw_status bench_options_finish(bench_options *options, int argc, char **argv, tensor *data)
{
    *data = (tensor){0};
    if (optind < argc)
        return slw_fail(SLW_ERR_ARG, "unexpected argument \"%s\"; see --help", argv[optind]);
    if (!options->has_max)
        options->max_bytes = slw_max(options->min_bytes, options->max_bytes);
    if (!options->has_min)
        options->min_bytes = slw_min(options->min_bytes, options->max_bytes);
    if (options->min_bytes > options->max_bytes)
        return slw_fail(SLW_ERR_ARG, "-b is %zu bytes, which is more than the %zu of -e", options->min_bytes,
                        options->max_bytes);
    slw_status status = options->data_path ? read_data(options, data) : SLW_OK;
    if (status != SLW_OK) {
        free(data->data);
        *data = (tensor){0};
    }
    return status;
}

size_t bench_next_size(const bench_options *options, size_t size)
{
    if (options->step_bytes)
        return size + options->step_bytes;
    return slw_max(size + 1, (size_t)fmin((double)size * options->step_factor, 0x1p60));
}
