/* What goes wrong on one rank reaches all of them, and the worker goes on. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/util.h"
#include "cuda/decode/pair.h"

#ifdef SLW_EMULATED
#include "cuda/emu/emu.h"
#endif

enum { VOCAB = 601, LIMIT = 8, ROWS = 4 };

static const size_t sharded[] = {200, 0, 401}, pipeline[] = {0, 0, VOCAB};

/* Good rows, each with one of every array. As drafts, they are one request. */
static problem *make_plain(slw_worker_call call)
{
    uint64_t seed = 2;
    problem *given = problem_make(call, VOCAB, ROWS, SLW_FLOAT32, LIMIT, &seed);
    memset(given->edits, 0, sizeof given->edits);
    memset(given->rest, 0xff, slw_div_up(VOCAB, 32) * sizeof *given->rest);
    for (size_t row = 0; row < ROWS; row++) {
        slw_sampling *settings = &given->settings[row];
        *settings = (slw_sampling){sizeof *settings,
                                   .temperature = 1,
                                   .top_p = 1,
                                   .repetition_penalty = 1,
                                   .top_k = LIMIT,
                                   .position = row,
                                   .history = settings->history,
                                   .history_count = 2,
                                   .bias_tokens = settings->bias_tokens,
                                   .bias_values = settings->bias_values,
                                   .bias_count = 2,
                                   .allowed = given->rest};
        for (size_t token = 0; token < VOCAB; token++)
            problem_set_logit(given, row, token, test_gaussian(&seed));
    }
    return given;
}

static void run_plain(const pair *both)
{
    problem *given = make_plain(SLW_CALL_SAMPLE);
    rank_ok(pair_run(both, given));
    free(given);
}

static void spoil_rows(gpu_member *self)
{
    pair both = pair_open(self, self->world->arg, (slw_worker_options){.vocab = VOCAB});
    for (size_t limit = 0; limit <= LIMIT; limit += LIMIT) {
        rank_ok(slw_worker_set_top_k_limit(both.gpu, limit));
        problem *given = make_plain(SLW_CALL_SAMPLE);
        problem_set_logit(given, 1, 555, NAN);
        given->settings[3].history = NULL;
        rank_fails(pair_run(&both, given), SLW_ERR_ARG,
                   "row 1: the logit of token 555 is NaN (the first of 2 bad rows)");
        rank_assert(given->outputs[0][0] < VOCAB && (int32_t)given->outputs[0][1] == SLW_NO_TOKEN);
        free(given);

        given = make_plain(SLW_CALL_VERIFY);
        given->lengths[0] = 1 << 30;
        rank_fails(pair_run(&both, given), SLW_ERR_ARG, "the drafts need");
        free(given);
        run_plain(&both);
    }
    pair_close(&both);
}

static void bad_rows_fail_every_rank_as_on_the_host(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){3, GPU_UNIQUE_ID, .arg = sharded}, spoil_rows);
    gpu_run_world(&(gpu_world){3, GPU_UNIQUE_ID, .arg = pipeline}, spoil_rows);
}

static void disagree(gpu_member *self)
{
    pair both = pair_open(self, sharded, (slw_worker_options){.vocab = VOCAB});
    for (size_t which = 0; which < 8; which++) {
        problem *given = make_plain(which == 7 ? SLW_CALL_LOGPROBS : SLW_CALL_VERIFY);
        uint32_t *words[] = {(uint32_t *)&given->settings[2].seed,
                             (uint32_t *)&given->edits[3].history[1],
                             (uint32_t *)&given->edits[0].bias_tokens[1],
                             (uint32_t *)&given->edits[1].bias_values[1],
                             &given->rest[3],
                             &given->rest[VOCAB / 32],
                             (uint32_t *)&given->tokens[2],
                             (uint32_t *)&given->tokens[3]};
        *words[which] ^= self->rank == 2;
        rank_ok(slw_worker_set_top_k_limit(both.gpu, which % 2 * LIMIT));
        rank_fails(pair_run(&both, given), SLW_ERR_MISMATCH, "ranks 0 and 2 differ");
        free(given);
    }
    /* Bits past the vocabulary mean nothing. */
    problem *given = make_plain(SLW_CALL_SAMPLE);
    given->rest[VOCAB / 32] ^= (uint32_t)self->rank << 30;
    rank_ok(pair_run(&both, given));
    free(given);
    pair_close(&both);
}

static void ranks_that_disagree_get_no_tokens(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){3, .way = GPU_UNIQUE_ID}, disagree);
}

static void expect_no_tokens(const problem *device, size_t first, size_t count)
{
    int32_t tokens[ROWS];
    gpu_download(tokens, device->outputs[0], sizeof tokens);
    for (size_t row = 0; row < ROWS; row++)
        rank_assert((tokens[row] == SLW_NO_TOKEN) == (row - first < count));
}

static void refuse(gpu_member *self)
{
    pair both = pair_open(self, self->world->arg, (slw_worker_options){.vocab = VOCAB});
    problem *given = make_plain(SLW_CALL_SAMPLE), *device = problem_upload(given);
    for (size_t limit = 0; limit <= LIMIT; limit += LIMIT) {
        rank_ok(slw_worker_set_top_k_limit(both.gpu, limit));
        if (self->rank == 2)
            rank_fails(slw_worker_sample(both.gpu, SLW_LOGITS(.data = device->rest, .rows = ROWS),
                                         given->settings, (int32_t *)device->outputs[0]),
                       SLW_ERR_ARG, "the settings are in plain host memory");
        else
            rank_ok(pair_call(&both, both.gpu, given, device));
        rank_fails(slw_worker_synchronize(both.gpu), SLW_ERR_ARG, "rank 2 refused a call");
        expect_no_tokens(device, 0, ROWS);
        run_plain(&both);
    }

    slw_status status = pair_call(&both, both.gpu, given, self->rank == 1 ? given : device);
    if (self->rank == 1)
        rank_fails(status, SLW_ERR_ARG, "the tokens are in plain host memory");
    /* The first failure waits to be collected. */
    rank_fails(slw_worker_sample(both.gpu, SLW_LOGITS(.rows = MOST_ROWS + 1), NULL, NULL), SLW_ERR_ARG,
               "made for 12 rows");
    rank_fails(slw_worker_synchronize(both.gpu), SLW_ERR_ARG, "rank 1 refused a call");
    run_plain(&both);
    free(given);
    assert_cuda(cudaFree(device));
    pair_close(&both);
}

static void a_call_that_one_rank_refuses_leaves_no_peer_waiting(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){3, GPU_UNIQUE_ID, .arg = sharded}, refuse);
    gpu_run_world(&(gpu_world){3, GPU_STAGED, .arg = pipeline}, refuse);
}

static void break_the_limit(gpu_member *self)
{
    pair both = pair_open(self, (size_t[]){300, 301}, (slw_worker_options){.vocab = VOCAB});
    rank_ok(slw_worker_set_top_k_limit(both.gpu, LIMIT));
    problem *given = make_plain(SLW_CALL_SAMPLE);
    given->settings[1].top_k = LIMIT + 1;
    given->settings[2].top_k = 0;
    problem *device = problem_upload(given);
    rank_ok(pair_call(&both, both.gpu, given, device));
    rank_fails(slw_worker_synchronize(both.gpu), SLW_ERR_ARG, "row 1: top_k is 9");
    expect_no_tokens(device, 1, 2);
    free(given);

    given = make_plain(SLW_CALL_VERIFY);
    given->has_probs = true;
    rank_fails(pair_call(&both, both.gpu, given, device), SLW_ERR_ARG, "set a top-k limit of 0");
    rank_fails(slw_worker_synchronize(both.gpu), SLW_ERR_ARG, "rank 0 refused a call");
    run_plain(&both);
    free(given);
    assert_cuda(cudaFree(device));
    pair_close(&both);
}

static void what_candidates_cannot_serve_is_refused(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .way = GPU_UNIQUE_ID}, break_the_limit);
}

static void create_badly(gpu_member *self)
{
    slw_worker *worker;
    rank_fails(slw_worker_create(self->host, SLW_WORKER_OPTIONS(.vocab = 2, .gpu_rows = 1), &worker),
               SLW_ERR_ARG, "its communicator has none");
    rank_fails(slw_worker_create(self->comm, SLW_WORKER_OPTIONS(.vocab = 2, .gpu_rows = (size_t)self->rank),
                                 &worker),
               SLW_ERR_MISMATCH, "gpu_rows is 0 on rank 0, but 1 on rank 1");
    rank_fails(slw_worker_create(self->comm, SLW_WORKER_OPTIONS(.vocab = 2, .gpu_rows = SIZE_MAX), &worker),
               SLW_ERR_ARG, "but the limit is");
#ifdef SLW_EMULATED
    for (int allocation = 0; allocation < 3; allocation++) {
        if (self->rank == 1)
            emu_fail_allocation_after(allocation);
        rank_fails(
            slw_worker_create(self->comm, SLW_WORKER_OPTIONS(.vocab = 2, .shard = 1, .gpu_rows = 1), &worker),
            SLW_ERR_MEMORY, "rank 1: cannot allocate");
    }
#endif
}

static void a_worker_that_one_rank_cannot_make_fails_on_all(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .way = GPU_ATTACHED}, create_badly);
}

int main(void)
{
    gpu_require_for_ranks();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_rows_fail_every_rank_as_on_the_host),
        cmocka_unit_test(ranks_that_disagree_get_no_tokens),
        cmocka_unit_test(a_call_that_one_rank_refuses_leaves_no_peer_waiting),
        cmocka_unit_test(what_candidates_cannot_serve_is_refused),
        cmocka_unit_test(a_worker_that_one_rank_cannot_make_fails_on_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
