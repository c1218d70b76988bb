/* Data-parallel training of a perceptron, once for each codec, from the same weights. All that concerns
 * slimwire is average().
 *
 * It uses SGD with momentum, on batches of 128 a rank, with a learning rate that falls to 0. The exchange
 * follows the backward pass and does not overlap it. Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland
 * Vollgraf of Zalando Research. */
#include <cblas.h>
#include <stdarg.h>
#include <stdlib.h>

#include <slimwire/mpi.h>

#include "train.h"

enum { PROGRESS_LINES = 4, HISTORY_POINTS = 24 };
static const float LEARNING_RATE = 0.1f, MOMENTUM = 0.9f;

static int rank, ranks;

void die(const char *format, ...)
{
    char message[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "train_mlp: %s\n", message);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count, size);
    if (!memory)
        die("cannot allocate %zu bytes", count * size);
    return memory;
}

static void check(slw_status status)
{
    if (status != SLW_OK)
        die("%s", slw_last_error());
}

/* In a group the tensors share messages, but each keeps its own blocks and residual. The velocities travel,
 * not the gradients: top-k costs less accuracy when momentum comes before it. */
static void average(model *net, slw_comm *comm, const char *codec, slw_feedback **feedback,
                    slw_report *reports)
{
    /* The other plans select a second time, which costs accuracy. */
    const char *algorithm = feedback[0] ? "gather" : "auto";
    check(slw_group_start(comm));
    for (int t = 0; t < TENSORS; t++) {
        parameter *tensor = &net->tensors[t];
        reports[t] = (slw_report)SLW_REPORT_INIT;
        check(slw_allreduce(tensor->velocity, tensor->update, tensor->count, SLW_FLOAT32, SLW_AVG, comm,
                            SLW_CALL(.codec = codec, .algorithm = algorithm, .feedback = feedback[t],
                                     .report = &reports[t])));
    }
    check(slw_group_end(comm, NULL));
}

static double test_accuracy(model *net, const dataset *test, slw_comm *comm)
{
    int64_t count = test->count;
    int32_t right = model_test(net, test, (int)(count * rank / ranks), (int)(count * (rank + 1) / ranks));
    check(slw_allreduce(&right, &right, 1, SLW_INT32, SLW_SUM, comm, NULL));
    return 100.0 * right / test->count;
}

/* Whether `done` steps complete one of `parts` equal parts of the run. */
static int ends_part(int done, int steps, int64_t parts)
{
    return parts * done / steps > parts * (done - 1) / steps;
}

static result train(const settings *set, const char *codec, const dataset *data, const dataset *test,
                    slw_comm *comm, const outputs *files)
{
    model net = model_create(set->hidden, set->seed);
    slw_feedback *feedback[TENSORS] = {0};
    for (int t = 0; t < TENSORS && needs_feedback(codec); t++)
        check(slw_feedback_create(net.tensors[t].count, NULL, &feedback[t]));
    int *order = allocate(data->count, sizeof *order);
    int epoch_steps = data->count / (BATCH * ranks), shown = 0;
    result out = {0};
    double loss = 0;

    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int step = 0; step < set->steps; step++) {
        if (step % epoch_steps == 0)
            shuffle(order, data->count, (uint64_t)set->seed << 32 | step);
        loss += model_backward(&net, data, order + (step % epoch_steps * ranks + rank) * BATCH, MOMENTUM);
        double computed = MPI_Wtime();
        average(&net, comm, codec, feedback, out.reports);
        out.exchange_seconds += (MPI_Wtime() - computed) / set->steps;
        model_step(&net, LEARNING_RATE * (float)(set->steps - step) / (float)set->steps);

        if (set->history && ends_part(step + 1, set->steps, HISTORY_POINTS)) {
            double paused = MPI_Wtime(), accuracy = test_accuracy(&net, test, comm);
            if (files->history)
                write_history(files->history, codec, step + 1, paused - start, accuracy);
            start += MPI_Wtime() - paused;
        }
        if (rank == 0 && ends_part(step + 1, set->steps, PROGRESS_LINES)) {
            printf("%-21s step %4d/%d  loss %.3f  %5.1f s\n", codec, step + 1, set->steps,
                   loss / (step + 1 - shown), MPI_Wtime() - start);
            fflush(stdout);
            shown = step + 1;
            loss = 0;
        }
    }
    out.step_seconds = (MPI_Wtime() - start) / set->steps;
    out.accuracy = test_accuracy(&net, test, comm);
    if (files->gradient && codec == set->codecs[0]) {
        model_backward(&net, data, order, 0); /* Without momentum, the velocity is the gradient. */
        write_gradient(files->gradient, &net);
    }

    for (int t = 0; t < TENSORS; t++) {
        out.step_bytes += (double)out.reports[t].wire_bytes;
        slw_feedback_destroy(feedback[t]);
    }
    free(order);
    model_free(&net);
    return out;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    settings set = parse_settings(argc, argv, rank == 0);
#ifdef WITH_OPENBLAS
    openblas_set_num_threads(1); /* A rank is one core. */
    const char *blas = openblas_get_corename();
#else
    const char *blas = "unknown";
#endif
    dataset data = dataset_load(set.folder, "train"), test = dataset_load(set.folder, "t10k");
    if (data.count < BATCH * ranks)
        die("%d images are too few for a batch of %d on each of %d ranks", data.count, BATCH, ranks);
    if (!set.steps)
        set.steps = set.epochs * (data.count / (BATCH * ranks));

    slw_comm *comm;
    check(slw_comm_from_mpi(MPI_COMM_WORLD, NULL, &comm));
    /* A misspelt codec should fail now, not after the runs before it. */
    for (int run = 0; run < set.runs; run++)
        check(slw_allreduce(NULL, NULL, 0, SLW_FLOAT32, SLW_AVG, comm, SLW_CALL(.codec = set.codecs[run])));
    if (rank == 0)
        printf("Training a %d-%d-%d-%d MLP on %d images, in batches of %d a rank\n"
               "Ranks: %d, nodes: %d, instruction set: %s, BLAS kernels: %s\n\n",
               PIXELS, set.hidden, set.hidden, CLASSES, data.count, BATCH, ranks, slw_comm_nodes(comm),
               slw_cpu_name(), blas);

    outputs files = rank == 0 ? outputs_open(&set) : (outputs){0};
    result results[MAX_RUNS];
    for (int run = 0; run < set.runs; run++)
        results[run] = train(&set, set.codecs[run], &data, &test, comm, &files);
    if (rank == 0)
        print_table(&set, results);
    outputs_close(&files, &set);

    slw_comm_destroy(comm);
    dataset_free(&data);
    dataset_free(&test);
    return MPI_Finalize();
}
