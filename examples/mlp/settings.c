#include <getopt.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <slimwire/codec.h>

#include "train.h"

/* Whether a codec, or any of a list, loses so much of each gradient that it must be carried into the next
 * step. "auto" has no traits of its own, and never picks such a codec. */
int needs_feedback(const char *list)
{
    for (size_t length; *list; list += length + (list[length] == '/')) {
        char codec[256];
        slw_codec_info info = SLW_CODEC_INFO_INIT;
        length = strcspn(list, "/");
        snprintf(codec, sizeof codec, "%.*s", (int)length, list);
        if (slw_codec_inspect(codec, &info) == SLW_OK && info.needs_feedback)
            return 1;
    }
    return 0;
}

static int parse_number(const char *option, int limit)
{
    char *end;
    long value = strtol(optarg, &end, 10);
    if (*end || value < 1 || value > limit)
        die("%s is \"%s\", but must be a whole number from 1 to %d", option, optarg, limit);
    return (int)value;
}

settings parse_settings(int argc, char **argv, int speaks)
{
    static const char usage[] =
        "usage: mpirun train_mlp [OPTION]...\n\n"
        "  --codec CODEC        a codec, a list or auto; may be repeated. Speed-ups are over the first\n"
        "  --epochs N           how long to train (2); or --steps N\n"
        "  --hidden N           the width of both hidden layers (1024)\n"
        "  --seed N             for the weights and the order of the images (1)\n"
        "  --data FOLDER        with Fashion-MNIST's four IDX files, gzipped or not (Debian's copy)\n"
        "  --history FILE.csv   write codec,step,seconds,accuracy 24 times a run; the clock stops for that\n"
        "  --gradient FILE.npy  write one batch's gradient, flat, for `slimwire bench --data`\n\n"
        "In the closing table, \"in exchange\" is the time in the all-reduce, and MB/step what rank 0 sends.";
    static const struct option options[] = {{"data", 1, NULL, 'd'},    {"codec", 1, NULL, 'c'},
                                            {"epochs", 1, NULL, 'e'},  {"steps", 1, NULL, 'n'},
                                            {"hidden", 1, NULL, 'w'},  {"seed", 1, NULL, 's'},
                                            {"history", 1, NULL, 't'}, {"gradient", 1, NULL, 'g'},
                                            {"help", 0, NULL, 'h'},    {0}};
    settings set = {.folder = "/usr/share/datasets/fashion-mnist",
                    .codecs = {"none", "auto", "rot4", "topk_int8:ratio=0.01"},
                    .epochs = 2,
                    .hidden = 1024,
                    .seed = 1};
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 'd')
            set.folder = optarg;
        else if (option == 'c' && set.runs == MAX_RUNS)
            die("--codec may be given at most %d times", MAX_RUNS);
        else if (option == 'c')
            set.codecs[set.runs++] = optarg;
        else if (option == 'e')
            set.epochs = parse_number("--epochs", 10000);
        else if (option == 'n')
            set.steps = parse_number("--steps", 100000000);
        else if (option == 'w')
            set.hidden = parse_number("--hidden", 16384);
        else if (option == 's')
            set.seed = parse_number("--seed", 1000000000);
        else if (option == 't')
            set.history = optarg;
        else if (option == 'g')
            set.gradient = optarg;
        else if (option != 'h')
            die("%s", usage);
        else {
            if (speaks)
                puts(usage);
            exit(MPI_Finalize());
        }
    }
    if (optind < argc)
        die("unexpected argument \"%s\"\n%s", argv[optind], usage);
    set.runs = set.runs ? set.runs : 4;
    return set;
}
