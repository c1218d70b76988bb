/* Parts that lie a stride apart give the bytes and residuals that dense ones give, on every path. */
#include <stdlib.h>
#include <string.h>

#include "core/util.h"
#include "cuda/comm/world.h"

/* As FSDP2 lays out its buffers: for each rank, one shard of every tensor in turn, and here a gap after each.
 */
enum { TENSORS = 5, GAP = 3, ROW = 700 + 1 + 64 + 300 + 513 + TENSORS * GAP };
static const size_t counts[TENSORS] = {700, 1, 64, 300, 513};
static const char *const codecs[TENSORS] = {"int4", "none", "none", "topk:ratio=0.1", "rot6"};

typedef struct variant {
    slw_collective collective;
    bool has_levels, on_host, in_place;
} variant;

/* Without a name, an exact call is NCCL's own. */
static const char *algorithm_of(const variant *v, size_t tensor)
{
    return v->has_levels ? "hierarchical" : strcmp(codecs[tensor], "none") == 0 ? NULL : "direct";
}

static void *place(const variant *v, const float *values, size_t count)
{
    return v->on_host ? memcpy(test_alloc(count * sizeof *values), values, count * sizeof *values)
                      : gpu_upload(values, count * sizeof *values);
}

static void take_back(const variant *v, float *values, void *placed, size_t count)
{
    if (v->on_host) {
        memcpy(values, placed, count * sizeof *values);
        free(placed);
    } else {
        gpu_download(values, placed, count * sizeof *values);
        cudaFree(placed);
    }
}

static void issue(const variant *v, slw_comm *comm, float *all, float *one, size_t count,
                  const slw_call *call)
{
    rank_ok(v->collective == SLW_ALLGATHER
                ? slw_allgather(one, all, count, SLW_FLOAT32, comm, call)
                : slw_reduce_scatter(all, one, count, SLW_FLOAT32, SLW_SUM, comm, call));
}

/* Each tensor is made dense, and goes alone over the host's communicator. */
static void work_out(const gpu_member *self, const variant *v, float *all, float *one,
                     slw_feedback **feedbacks)
{
    float dense[SOCKETS_MOST_RANKS * ROW];
    for (size_t t = 0, start = 0; t < TENSORS; start += counts[t++] + GAP) {
        size_t size = counts[t] * sizeof(float);
        for (int rank = 0; rank < self->ranks; rank++)
            memcpy(dense + rank * counts[t], all + (size_t)rank * ROW + start, size);
        issue(v, self->host, dense, one + start, counts[t],
              SLW_CALL(codecs[t], algorithm_of(v, t), feedbacks[t]));
        for (int rank = 0; rank < self->ranks && v->collective == SLW_ALLGATHER; rank++)
            memcpy(all + (size_t)rank * ROW + start, dense + rank * counts[t], size);
    }
}

static void try_variant(const gpu_member *self, const variant *v)
{
    enum { MOST = (SOCKETS_MOST_RANKS + 1) * ROW };
    size_t ranks = (size_t)self->ranks, total = (ranks + 1) * ROW;
    size_t own = (v->in_place ? (size_t)self->rank : ranks) * ROW;
    slw_feedback *feedbacks[2][TENSORS];
    for (size_t i = 0; i < 2 * (size_t)TENSORS; i++)
        rank_ok(slw_feedback_create(counts[i / 2] * (v->collective == SLW_ALLGATHER ? 1 : ranks), NULL,
                                    &feedbacks[i % 2][i / 2]));
    uint64_t seed = (uint64_t)self->rank;
    for (int step = 0; step < 2; step++) {
        /* Whole numbers, so that the order of NCCL's sums does not matter. */
        float want[MOST], got[MOST];
        for (size_t i = 0; i < total; i++)
            want[i] = (float)(test_random(&seed) % 2001) - 1000;
        float *placed = place(v, want, total);
        rank_ok(slw_group_start(self->comm));
        for (size_t t = 0, start = 0; t < TENSORS; start += counts[t++] + GAP)
            issue(v, self->comm, placed + start, placed + own + start, counts[t],
                  SLW_CALL(codecs[t], algorithm_of(v, t), feedbacks[1][t], v->on_host ? NULL : self->stream,
                           .part_stride = ROW));
        rank_ok(slw_group_end(self->comm, NULL));
        take_back(v, got, placed, total);
        work_out(self, v, want, want + own, feedbacks[0]);
        rank_assert(memcmp((char *)got, (char *)want, total * sizeof(float)) == 0);
        for (size_t t = 0; t < TENSORS; t++) {
            size_t count = slw_feedback_count(feedbacks[0][t]);
            rank_ok(slw_feedback_read(feedbacks[0][t], want, count));
            rank_ok(slw_feedback_read(feedbacks[1][t], got, count));
            rank_assert(memcmp((char *)got, (char *)want, count * sizeof(float)) == 0);
        }
    }
    for (size_t i = 0; i < 2 * (size_t)TENSORS; i++)
        slw_feedback_destroy(feedbacks[i % 2][i / 2]);
}

static void try_variants(gpu_member *self)
{
    for (int i = 0; i < 16; i++)
        try_variant(self, &(variant){i & 1 ? SLW_ALLGATHER : SLW_REDUCE_SCATTER, .has_levels = i & 2,
                                     .on_host = i & 4, .in_place = i & 8});
}

static void interleaved_tensors_give_what_dense_ones_give(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){3, GPU_UNIQUE_ID, .node_of = {0, 0, 1}}, try_variants);
    gpu_run_world(&(gpu_world){2, GPU_ATTACHED, .chunk_bytes = 256}, try_variants);
    gpu_run_world(&(gpu_world){2, .way = GPU_STAGED}, try_variants);
}

static void misuse(gpu_member *self)
{
    float x[40] = {0};
    slw_comm *comm = self->host;
    const slw_call *call = SLW_CALL(.part_stride = 10);
    rank_fails(slw_allreduce(x, x, 4, SLW_FLOAT32, SLW_SUM, comm, call), SLW_ERR_ARG,
               "only reduce_scatter and");
    rank_fails(slw_alltoallv(x, (size_t[]){1, 1}, x + 20, (size_t[]){1, 1}, SLW_FLOAT32, comm, call),
               SLW_ERR_ARG, "only reduce_scatter and");
    rank_fails(slw_allgather(x + 25, x, 11, SLW_FLOAT32, comm, call), SLW_ERR_ARG, "from the count, 11");
    rank_fails(slw_allgather(x + 25, x, 4, SLW_FLOAT32, comm, SLW_CALL(.part_stride = SIZE_MAX)), SLW_ERR_ARG,
               "from the count, 4");
    /* The parts are at 10 and 20. */
    static const int overlapping[] = {7, 13, 17, 23}, apart[] = {6, 14, 16, 24};
    for (size_t i = 0; i < SLW_COUNT_OF(apart); i++) {
        rank_fails(slw_allgather(x + overlapping[i], x + 10, 4, SLW_FLOAT32, comm, call), SLW_ERR_ARG,
                   "overlap");
        rank_ok(slw_reduce_scatter(x + 10, x + apart[i], 4, SLW_FLOAT32, SLW_SUM, comm, call));
    }
    rank_fails(slw_allgather(self->rank ? x + 10 : x + 20, x + 10, 4, SLW_FLOAT32, comm, call), SLW_ERR_ARG,
               "overlap");
}

static void bad_strides_are_refused(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .way = GPU_NOT_YET}, misuse);
}

int main(void)
{
    gpu_require_for_ranks();
    const struct CMUnitTest tests[] = {cmocka_unit_test(interleaved_tensors_give_what_dense_ones_give),
                                       cmocka_unit_test(bad_strides_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
