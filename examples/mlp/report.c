#include <errno.h>
#include <string.h>
#include <strings.h>

#include "train.h"

void print_table(const settings *set, const result *results)
{
    printf("\n%-21s %-8s %8s %11s %9s %9s %9s\n", "codec", "feedback", "ms/step", "in exchange", "speed-up",
           "MB/step", "accuracy");
    for (int run = 0; run < set->runs; run++) {
        const result *r = &results[run];
        printf("%-21s %-8s %8.1f %11.1f %8.2fx %9.3f %8.2f%%\n", set->codecs[run],
               needs_feedback(set->codecs[run]) ? "yes" : "no", 1e3 * r->step_seconds,
               1e3 * r->exchange_seconds, results[0].step_seconds / r->step_seconds, 1e-6 * r->step_bytes,
               r->accuracy);
    }
    for (int run = 0; run < set->runs; run++) {
        if (strncasecmp(set->codecs[run], "auto", 4) != 0 && !strchr(set->codecs[run], '/'))
            continue;
        printf("\n%s chose", set->codecs[run]);
        for (int l = 0; l < LAYERS; l++) {
            const slw_report *weights = &results[run].reports[2 * l], *biases = weights + 1;
            printf("%s for layer %d: %s by %s (biases: %s)\n", l ? "          " : "", l + 1, weights->codec,
                   weights->algorithm, biases->codec);
        }
    }
}

static FILE *create(const char *path)
{
    FILE *file = path ? fopen(path, "wb") : NULL;
    if (path && !file)
        die("cannot create %s: %s", path, strerror(errno));
    return file;
}

static void finish(FILE *file, const char *path)
{
    if (file && (ferror(file) || fclose(file) != 0))
        die("cannot write %s: %s", path, strerror(errno));
}

outputs outputs_open(const settings *set)
{
    outputs files = {create(set->history), create(set->gradient)};
    if (files.history)
        fputs("codec,step,seconds,accuracy\n", files.history);
    return files;
}

void outputs_close(const outputs *files, const settings *set)
{
    finish(files->history, set->history);
    finish(files->gradient, set->gradient);
}

void write_history(FILE *file, const char *codec, int step, double seconds, double accuracy)
{
    fprintf(file, "\"%s\",%d,%.3f,%.2f\n", codec, step, seconds, accuracy);
}

void write_gradient(FILE *file, const model *net)
{
    enum { HEADER = 118 }; /* Puts the data at byte 128. */
    int count = 0;
    for (int t = 0; t < TENSORS; t++)
        count += net->tensors[t].count;
    char header[HEADER];
    snprintf(header, sizeof header, "{'descr': '%cf4', 'fortran_order': False, 'shape': (%d,), }",
             __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? '>' : '<', count);
    fprintf(file, "\x93NUMPY%c%c%c%c%-*s\n", 1, 0, HEADER, 0, HEADER - 1, header);
    for (int t = 0; t < TENSORS; t++)
        fwrite(net->tensors[t].velocity, sizeof(float), net->tensors[t].count, file);
}
