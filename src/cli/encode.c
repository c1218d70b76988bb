/* `slimwire encode` and `slimwire decode`. They report on stderr, so that the output may be /dev/stdout. */
#include <fnmatch.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include <slimwire/codec.h>

#include "cli/cli.h"
#include "cli/compress.h"
#include "cli/npy.h"
#include "cli/tensor_file.h"
#include "core/error.h"
#include "core/json.h"

static const char encode_help[] =
    "usage: slimwire encode INPUT OUTPUT --codec CODEC [--exact PATTERN]... [--gradients]\n\n"
    "Compresses the float tensors of a .npy or .safetensors file. Small tensors, statistics and all other\n"
    "types stay exact.\n\n"
    "  -c, --codec CODEC     such as bfloat16, int8 or int4; `slimwire inspect` compares them\n"
    "      --exact PATTERN   keep the tensors with these names exact, as in '*.bias'; may be repeated\n"
    "      --gradients       the file holds gradients or updates, not weights, so allow top-k and sign\n"
    "  -o, --output OUTPUT   another way to name the output\n";

static const char decode_help[] = "usage: slimwire decode INPUT OUTPUT\n\n"
                                  "Restores what `slimwire encode` wrote, or a bare frame. An OUTPUT that "
                                  "ends in .npy or .safetensors gets\n"
                                  "that format; any other gets the original's.\n\n"
                                  "  -o, --output OUTPUT   another way to name the output\n";

enum { MAX_PATTERNS = 256 };

typedef struct arguments {
    const char *input, *output, *codec, *patterns[MAX_PATTERNS];
    int pattern_count;
    bool gradients, help;
} arguments;

static slw_status take_files(int argc, char **argv, arguments *args)
{
    int wanted = args->output ? 1 : 2;
    if (argc - optind != wanted)
        return slw_fail(SLW_ERR_ARG, "%s takes one input file and one output file; see --help", argv[0]);
    args->input = argv[optind];
    args->output = args->output ? args->output : argv[optind + 1];
    struct stat in, out;
    if (stat(args->input, &in) == 0 && stat(args->output, &out) == 0 && S_ISREG(in.st_mode) &&
        in.st_dev == out.st_dev && in.st_ino == out.st_ino)
        return slw_fail(SLW_ERR_ARG, "%s is both the input and the output; name another output", args->input);
    return SLW_OK;
}

static slw_status parse(int argc, char **argv, bool encoding, arguments *args)
{
    /* `decode` accepts only the last two options. */
    static const struct option options[] = {{"codec", 1, NULL, 'c'},     {"exact", 1, NULL, 'x'},
                                            {"gradients", 0, NULL, 'g'}, {"output", 1, NULL, 'o'},
                                            {"help", 0, NULL, 'h'},      {0}};
    for (int option; (option = getopt_long(argc, argv, encoding ? ":c:o:h" : ":o:h",
                                           options + (encoding ? 0 : 3), NULL)) != -1;) {
        if (option == 'h') {
            args->help = true;
            fputs(encoding ? encode_help : decode_help, stdout);
            return SLW_OK;
        }
        if (option == 'c')
            args->codec = optarg;
        else if (option == 'g')
            args->gradients = true;
        else if (option == 'o')
            args->output = optarg;
        else if (option != 'x')
            return cli_bad_option(option, argv);
        else if (args->pattern_count == MAX_PATTERNS)
            return slw_fail(SLW_ERR_ARG, "--exact may be given at most %d times", MAX_PATTERNS);
        else
            args->patterns[args->pattern_count++] = optarg;
    }
    return SLW_OK;
}

/* Tries a literal match too, because names such as "h[0].weight" contain glob characters. */
static bool matches(const char *pattern, const char *name)
{
    return strcmp(pattern, name) == 0 || fnmatch(pattern, name, 0) == 0;
}

/* Rejects an --exact pattern that matches nothing: a typo would otherwise leave a tensor silently
 * compressed. */
static slw_status check_patterns(const arguments *args, const tensor_file *file)
{
    for (int p = 0; p < args->pattern_count; p++) {
        bool used = false;
        for (size_t i = 0; i < file->count; i++)
            used |= matches(args->patterns[p], file->tensors[i].name);
        if (!used)
            return slw_fail(SLW_ERR_ARG, "--exact \"%s\" matches no tensor in %s", args->patterns[p],
                            args->input);
    }
    return SLW_OK;
}

static slw_status encode_tensors(const arguments *args, tensor_file *file)
{
    size_t small = 0;
    exact_rule rule;
    compress_total total = {0};
    const char *worst = NULL;
    SLW_TRY(exact_rule_of(file, args->codec, &rule));
    for (named_tensor *entry = file->tensors; entry < file->tensors + file->count; entry++) {
        bool exact = false;
        for (int p = 0; p < args->pattern_count; p++)
            exact |= matches(args->patterns[p], entry->name);
        compress_result result;
        SLW_TRY(compress_tensor(exact ? &(exact_rule){.codec = "none"} : &rule, entry, &result));
        if (result.is_small)
            small++;
        else if (result.exact_because)
            fprintf(stderr, "\"%s\" stays exact: %s\n", entry->name, result.exact_because);
        if (compress_add(&total, entry, &result))
            worst = entry->name;
        free(entry->array.data);
        entry->array.data = NULL;
    }
    SLW_TRY(packed_write(args->output, file));
    if (small)
        fprintf(stderr, "small tensors that stay exact: %zu\n", small);
    fprintf(stderr, "%s: %zu bytes of tensors became %zu (%.2fx), with relative error %.2g\n", args->output,
            total.before, total.after, compress_ratio(total.before, total.after),
            compress_error(&total.loss));
    if (worst)
        fprintf(stderr, "the worst tensor is \"%s\", with relative error %.2g\n", worst, total.worst_error);
    return SLW_OK;
}

static slw_status encode(const arguments *args, tensor_file *file)
{
    slw_codec_info info = SLW_CODEC_INFO_INIT;
    if (!args->codec)
        return slw_fail(SLW_ERR_ARG, "name a codec, as in --codec int8; `slimwire inspect %s` compares them",
                        args->input);
    SLW_TRY(slw_codec_inspect(args->codec, &info));
    SLW_TRY(tensor_file_read(args->input, file));
    if (file->packed)
        return slw_fail(SLW_ERR_FORMAT, "%s is already encoded; decode it first", args->input);
    if (!args->gradients && !compress_suits(&info, file))
        return slw_fail(SLW_ERR_ARG,
                        "%s would ruin weights, since a file has no error feedback to send the rest later; "
                        "use a codec such as int8, or pass --gradients if %s holds no weights",
                        args->codec, args->input);
    SLW_TRY(check_patterns(args, file));
    return encode_tensors(args, file);
}

static bool ends_with(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

/* Rejects a federated publisher's file that does not hold every array in full. A publisher may send patches,
 * and stores equal (tied) arrays only once, listing the others as pairs of names. Decoding would omit
 * those. */
static slw_status check_whole(const char *path, const tensor_file *file)
{
    const char *text = json_string_value(json_object_get(file->metadata, "slimwire.names"));
    bool is_partial = json_object_get(file->metadata, "slimwire.patches") != NULL;
    json_t *names = NULL;
    if (text)
        SLW_TRY(slw_json_parse(text, strlen(text), 0, "the list of arrays", &names));
    for (size_t i = 0; i < json_array_size(names); i++)
        is_partial |= json_is_array(json_array_get(names, i));
    json_decref(names);
    if (is_partial)
        return slw_fail(SLW_ERR_FORMAT,
                        "%s holds a publisher's patches or tied arrays, which only "
                        "slimwire.federated.Replica can apply",
                        path);
    return SLW_OK;
}

static slw_status decode(const arguments *args, tensor_file *file)
{
    SLW_TRY(tensor_file_read(args->input, file));
    if (!file->packed)
        return slw_fail(SLW_ERR_FORMAT, "%s is not encoded: it is a plain %s file", args->input,
                        file->npy ? ".npy" : ".safetensors");
    SLW_TRY(check_whole(args->input, file));
    bool npy = ends_with(args->output, ".npy") || (file->npy && !ends_with(args->output, ".safetensors"));
    if (npy && file->count != 1)
        return slw_fail(SLW_ERR_ARG, "%s has %zu tensors, but a .npy file holds one; use .safetensors",
                        args->input, file->count);
    for (named_tensor *entry = file->tensors; entry < file->tensors + file->count; entry++) {
        if (!npy && strcmp(entry->array.type->name, "complex128") == 0)
            return slw_fail(SLW_ERR_ARG, "a .safetensors file cannot hold complex128; use .npy");
        SLW_TRY(packed_decode(entry, args->input));
        free(entry->frame);
        entry->frame = NULL;
    }
    return npy ? npy_write(args->output, &file->tensors->array) : safetensors_write(args->output, file);
}

static int convert(int argc, char **argv, bool encoding)
{
    arguments args = {0};
    tensor_file file = {0};
    slw_status status = parse(argc, argv, encoding, &args);
    if (status == SLW_OK && !args.help)
        status = take_files(argc, argv, &args);
    if (status == SLW_OK && !args.help)
        status = encoding ? encode(&args, &file) : decode(&args, &file);
    tensor_file_free(&file);
    return cli_finish(status);
}

int cli_encode(int argc, char **argv)
{
    return convert(argc, argv, true);
}

int cli_decode(int argc, char **argv)
{
    return convert(argc, argv, false);
}
