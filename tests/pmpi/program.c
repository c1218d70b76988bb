/* An MPI program that knows nothing of slimwire. Its arguments name the scenes to run. It tells a compressed
 * sum from an untouched one by comparing with PMPI_Allreduce. */
#include <math.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LARGE = 100000, SMALLEST_LARGE = 16384, THREADS = 2 };
typedef enum fate { UNTOUCHED, COMPRESSED } fate;

static int rank, ranks;

#define require(condition) ((condition) ? (void)0 : give_up(__LINE__, #condition))

__attribute__((noreturn)) static void give_up(int line, const char *condition)
{
    fprintf(stderr, "rank %d, line %d: %s is false\n", rank, line, condition);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

/* From 1 to 2, and different on each rank. */
static float *make_values(int count)
{
    float *values = malloc(count * sizeof *values);
    require(values);
    for (int i = 0; i < count; i++)
        values[i] = 1 + (float)((i * 37 + rank * 101) % 997) / 997;
    return values;
}

static void require_same_on_all(const float *values, int count, MPI_Comm comm)
{
    float *least = make_values(count);
    PMPI_Allreduce(values, least, count, MPI_FLOAT, MPI_MIN, comm);
    for (int i = 0; i < count; i++)
        require(least[i] == values[i]);
    free(least);
}

/* Takes `input`. */
static fate reduce_values(float *input, int count, MPI_Op op, int in_place, MPI_Comm comm)
{
    float *want = make_values(count), *got = in_place ? input : make_values(count);
    PMPI_Allreduce(input, want, count, MPI_FLOAT, op, comm);
    require(MPI_Allreduce(in_place ? MPI_IN_PLACE : input, got, count, MPI_FLOAT, op, comm) == MPI_SUCCESS);

    /* int8 errs by 1/254 of the largest value at each of up to three roundings. */
    int size, moved = 0;
    MPI_Comm_size(comm, &size);
    for (int i = 0; i < count; i++) {
        require(fabsf(got[i] - want[i]) <= 3 * 2.0 * size / 254);
        moved += got[i] != want[i];
    }
    require(moved == 0 || moved > count / 2);
    if (moved)
        require_same_on_all(got, count, comm);
    if (!in_place)
        free(got);
    free(want);
    free(input);
    return moved ? COMPRESSED : UNTOUCHED;
}

static fate sum(int count, MPI_Comm comm)
{
    return reduce_values(make_values(count), count, MPI_SUM, 0, comm);
}

static void untouched(void)
{
    require(sum(LARGE, MPI_COMM_WORLD) == UNTOUCHED);
}

static void compressed(void)
{
    require(sum(LARGE, MPI_COMM_WORLD) == COMPRESSED);
    require(reduce_values(make_values(LARGE), LARGE, MPI_SUM, 1, MPI_COMM_WORLD) == COMPRESSED);
}

static void other_calls(void)
{
    require(sum(SMALLEST_LARGE, MPI_COMM_WORLD) == COMPRESSED);
    require(sum(SMALLEST_LARGE - 1, MPI_COMM_WORLD) == UNTOUCHED);
    require(sum(LARGE, MPI_COMM_SELF) == UNTOUCHED);
    require(reduce_values(make_values(LARGE), LARGE, MPI_MAX, 0, MPI_COMM_WORLD) == UNTOUCHED);
    require(MPI_Allreduce(MPI_IN_PLACE, &(float){0}, 0, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD) == MPI_SUCCESS);

    static double doubles[LARGE];
    for (int i = 0; i < LARGE; i++)
        doubles[i] = i;
    MPI_Allreduce(MPI_IN_PLACE, doubles, LARGE, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < LARGE; i++)
        require(doubles[i] == (double)i * ranks);
}

/* Neighbours differ by up to 2^120, which no block's scale spans. bfloat16 rounds at most twice. */
static void small_beside_large(void)
{
    static float values[LARGE];
    for (int i = 0; i < LARGE; i++)
        values[i] = ldexpf(1 + (float)(i % 997) / 997, i * 7 % 121 - 60);
    MPI_Allreduce(MPI_IN_PLACE, values, LARGE, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < LARGE; i++)
        require(fabs(values[i] / ldexp(ranks * (1 + (i % 997) / 997.0), i * 7 % 121 - 60) - 1) <= 0.008);
}

static int forbid_copy(MPI_Comm comm, int key, void *extra, void *in, void *out, int *copied)
{
    (void)comm, (void)key, (void)extra, (void)in, (void)out, (void)copied;
    give_up(__LINE__, "the program's attributes are left alone");
}

/* MPI gives a freed communicator's handle to the next, which here has other ranks. */
static void communicators(void)
{
    int key;
    MPI_Comm_create_keyval(forbid_copy, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    for (int left_out = 0; left_out < ranks; left_out++) {
        MPI_Comm part, copy;
        fate expected = rank == left_out ? UNTOUCHED : COMPRESSED;
        MPI_Comm_split(MPI_COMM_WORLD, rank == left_out, -rank, &part);
        MPI_Comm_set_attr(part, key, NULL);
        require(sum(LARGE, part) == expected);
        MPI_Comm_delete_attr(part, key);
        MPI_Comm_dup(part, &copy);
        MPI_Comm_free(&part);
        require(sum(LARGE, copy) == expected);
        if (left_out > 0) /* The first is never freed. */
            MPI_Comm_free(&copy);
    }
}

static void intercommunicator(void)
{
    MPI_Comm side, both;
    MPI_Comm_split(MPI_COMM_WORLD, rank == 0, rank, &side);
    MPI_Intercomm_create(side, 0, MPI_COMM_WORLD, rank == 0, 0, &both);
    require(sum(LARGE, both) == UNTOUCHED);
    MPI_Comm_free(&both);
    MPI_Comm_free(&side);
}

/* A receive for any message must not catch the library's. */
static void pending_receive(void)
{
    MPI_Request request;
    int got = -1;
    MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
    require(sum(LARGE, MPI_COMM_WORLD) == COMPRESSED);
    MPI_Send(&rank, 1, MPI_INT, rank, 0, MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    require(got == rank);
}

static void *sum_repeatedly(void *comm)
{
    for (int i = 0; i < 3; i++)
        require(sum(SMALLEST_LARGE + i, *(MPI_Comm *)comm) == COMPRESSED);
    MPI_Comm_free((MPI_Comm *)comm);
    return NULL;
}

static void threads(void)
{
    MPI_Comm comms[THREADS];
    pthread_t ids[THREADS];
    for (int t = 0; t < THREADS; t++)
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[t]);
    for (int t = 0; t < THREADS; t++)
        require(pthread_create(&ids[t], NULL, sum_repeatedly, (void *)&comms[t]) == 0);
    for (int t = 0; t < THREADS; t++)
        pthread_join(ids[t], NULL);
}

static void late_rank(void)
{
    static float zeros[LARGE];
    if (rank == 1)
        usleep(100000);
    require(MPI_Allreduce(MPI_IN_PLACE, zeros, LARGE, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD) == MPI_SUCCESS);
}

static int sum_on_deletion(MPI_Comm comm, int key, void *value, void *extra)
{
    (void)comm, (void)key, (void)value, (void)extra;
    untouched();
    return MPI_SUCCESS;
}

static void in_finalize(void)
{
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, sum_on_deletion, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
}

/* See driver.c. */
static void on_gpu(void)
{
    float *values = make_values(LARGE);
    if (rank == 1)
        values[0] = -1;
    require(reduce_values(values, LARGE, MPI_SUM, 0, MPI_COMM_WORLD) == UNTOUCHED);
}

static void refused(void)
{
    static float zeros[LARGE];
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (int i = 0; i < 2; i++)
        require(MPI_Allreduce(MPI_IN_PLACE, zeros, LARGE, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD) != MPI_SUCCESS);
    require(sum(1, MPI_COMM_WORLD) == UNTOUCHED);
}

int main(int argc, char **argv)
{
#define SCENE(name) {#name, name}
    static const struct scene {
        const char *name;
        void (*run)(void);
    } scenes[] = {SCENE(untouched),
                  SCENE(compressed),
                  SCENE(other_calls),
                  SCENE(communicators),
                  SCENE(intercommunicator),
                  SCENE(pending_receive),
                  SCENE(threads),
                  SCENE(late_rank),
                  SCENE(in_finalize),
                  SCENE(on_gpu),
                  SCENE(refused),
                  SCENE(small_beside_large),
                  {0}};
    int level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int i = 1; i < argc; i++) {
        const struct scene *scene = scenes;
        while (scene->name && strcmp(scene->name, argv[i]) != 0)
            scene++;
        require(scene->name);
        scene->run();
    }
    return MPI_Finalize();
}
