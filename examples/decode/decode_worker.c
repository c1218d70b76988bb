/* Speculative decoding with a toy model whose hidden state and vocabulary are split over the ranks.
 *
 *     mpirun -n 3 decode_worker [CODEC [MAX_DRAFT]]
 *
 * Under a codec that rounds each value by itself, such as the default bfloat16, the tokens are the same for
 * any number of ranks, any link and any MAX_DRAFT. Only the number of steps changes. */
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include <slimwire/decode.h>
#include <slimwire/mpi.h>

enum { VOCAB = 4096, HIDDEN = 128, REQUESTS = 4, LENGTH = 24, DRAFT = 5, ROWS = REQUESTS * (DRAFT + 1) };

static void check(slw_status status)
{
    if (status != SLW_OK) {
        fprintf(stderr, "decode_worker: %s\n", slw_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

/* The model expects each token to be followed by the next number,
 * and is surer after some than after others. */
static float sureness(int32_t token)
{
    return 5 + 0.7f * (float)(token * 7 % 11);
}

static float embedding(int32_t token, int unit)
{
    uint32_t bits = (uint32_t)(token * HIDDEN + unit) * 0x9e3779b1u;
    return ((bits ^ bits >> 15) * 0x85ebca6bu) >> 31 ? 1.0f : -1.0f;
}

/* This rank's part of the model. */
struct model {
    slw_worker *worker;
    int rank, width, first, shard;
    float *hidden, *logits;
};

static void forward(const struct model *model, const int32_t *inputs, int rows)
{
    int width = model->width;
    float *own = model->hidden + model->rank * rows * width;
    for (int row = 0; row < rows; row++)
        for (int i = 0; i < width; i++)
            own[row * width + i] = sureness(inputs[row]) * embedding(inputs[row], model->rank * width + i);
    check(slw_worker_allgather(model->worker, own, model->hidden, (size_t)rows));

    for (int row = 0; row < rows; row++) {
        float hidden[HIDDEN];
        for (int unit = 0; unit < HIDDEN; unit++)
            hidden[unit] = model->hidden[(unit / width * rows + row) * width + unit % width];
        for (int i = 0; i < model->shard; i++) {
            float sum = 0;
            for (int unit = 0; unit < HIDDEN; unit++)
                sum += hidden[unit] * embedding((model->first + i + VOCAB - 1) % VOCAB, unit);
            model->logits[row * model->shard + i] = sum / HIDDEN;
        }
    }
}

struct request {
    int32_t tokens[LENGTH];
    int count;
};

/* The draft model guesses the next numbers, and has a rough idea of how often it is right. */
static int32_t guess(const struct request *request, int ahead)
{
    return (request->tokens[request->count - 1] + ahead) % VOCAB;
}

static void choose_lengths(slw_worker *worker, struct request **active, int count, int32_t *lengths)
{
    float confidences[REQUESTS][DRAFT];
    int32_t room[REQUESTS];
    for (int r = 0; r < count; r++) {
        int left = LENGTH - active[r]->count - 1;
        room[r] = left < DRAFT ? left : DRAFT;
        for (int j = 0; j < DRAFT; j++)
            confidences[r][j] = 1 / (1 + 300 * expf(-sureness(guess(active[r], j))));
    }
    check(slw_worker_schedule(
        worker,
        SLW_CONFIDENCES(.values = confidences[0], .requests = (size_t)count, .width = DRAFT, .counts = room),
        lengths, NULL));
}

/* False once every request is complete. */
static bool step(const struct model *model, struct request *requests)
{
    struct request *active[REQUESTS];
    int count = 0, rows = 0, drafted = 0;
    for (int r = 0; r < REQUESTS; r++)
        if (requests[r].count < LENGTH)
            active[count++] = &requests[r];
    if (count == 0)
        return false;

    int32_t lengths[REQUESTS], inputs[ROWS], drafts[ROWS], tokens[ROWS], counts[REQUESTS];
    slw_sampling settings[ROWS];
    choose_lengths(model->worker, active, count, lengths);
    for (int r = 0; r < count; r++) {
        for (int j = 0; j <= lengths[r]; j++, rows++) {
            inputs[rows] = guess(active[r], j);
            if (j > 0)
                drafts[drafted++] = inputs[rows];
            settings[rows] = (slw_sampling)SLW_SAMPLING_INIT;
            settings[rows].top_k = 50;
            settings[rows].seed = slw_worker_sequence_seed(model->worker, (uint64_t)(active[r] - requests));
            settings[rows].position = (uint64_t)active[r]->count + (uint64_t)j;
        }
    }

    forward(model, inputs, rows);
    check(slw_worker_verify(model->worker, SLW_LOGITS(.data = model->logits, .rows = (size_t)rows), settings,
                            SLW_DRAFTS(.requests = (size_t)count, .lengths = lengths, .tokens = drafts),
                            tokens, counts));
    for (int r = 0, row = 0; r < count; row += lengths[r++] + 1)
        for (int j = 0; j < counts[r]; j++)
            active[r]->tokens[active[r]->count++] = tokens[row + j];
    return true;
}

static void report(const slw_worker *worker, const struct request *requests, int steps)
{
    for (int r = 0; r < REQUESTS; r++) {
        printf("request %d:", r);
        for (int i = 0; i < LENGTH; i++)
            printf(" %d", requests[r].tokens[i]);
        putchar('\n');
    }
    slw_worker_stats stats = SLW_WORKER_STATS_INIT;
    check(slw_worker_get_stats(worker, &stats));
    printf("%d steps for %d tokens a request; rank 0 sent %llu bytes of activations and %llu of decisions\n",
           steps, LENGTH - 1, (unsigned long long)stats.activation_bytes,
           (unsigned long long)stats.decision_bytes);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    slw_comm *comm;
    check(slw_comm_from_mpi(MPI_COMM_WORLD, NULL, &comm));
    int rank = slw_comm_rank(comm), ranks = slw_comm_ranks(comm);
    struct model model = {.rank = rank, .width = (HIDDEN + ranks - 1) / ranks, .first = VOCAB * rank / ranks};
    model.shard = VOCAB * (rank + 1) / ranks - model.first;
    model.hidden = calloc((size_t)ranks * ROWS * (size_t)model.width, sizeof(float));
    model.logits = calloc(ROWS * (size_t)model.shard + 1, sizeof(float));
    if (!model.hidden || !model.logits)
        check(slw_set_error(SLW_ERR_MEMORY, "cannot allocate the model"));

    /* A real engine would time its own step with slw_cost_table_measure(). */
    slw_cost_table *table;
    check(slw_cost_table_create_curve((int64_t[]){1, ROWS}, (double[]){100, 60}, 2, &table));
    int32_t max_draft = argc > 2 ? atoi(argv[2]) : DRAFT;
    check(slw_worker_create(
        comm,
        SLW_WORKER_OPTIONS(.vocab = VOCAB, .shard = (size_t)model.shard, .seed = 1,
                           .scheduler =
                               SLW_SCHEDULER_OPTIONS(.table = table,
                                                     .max_draft = max_draft ? max_draft : SLW_SCHEDULER_ZERO),
                           .width = (size_t)model.width, .codec = argc > 1 ? argv[1] : "bfloat16",
                           .gathers_per_step = 1),
        &model.worker));
    slw_cost_table_destroy(table);

    struct request requests[REQUESTS];
    for (int r = 0; r < REQUESTS; r++)
        requests[r] = (struct request){.tokens = {1000 * r}, .count = 1};
    int steps = 0;
    while (step(&model, requests))
        steps++;
    if (rank == 0)
        report(model.worker, requests, steps);

    slw_worker_destroy(model.worker);
    slw_comm_destroy(comm);
    free(model.hidden);
    free(model.logits);
    MPI_Finalize();
    return 0;
}
