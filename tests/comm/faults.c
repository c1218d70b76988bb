/* A rank that never arrives, goes silent or loses its transport:
 * the others get the right result or an error. */
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "comm/trial.h"
#include "core/util.h"

enum { RANKS = 3, VICTIM = 1 };
static const int node_of[RANKS] = {0, 0, 1};
static const test_world world = {.ranks = RANKS, .node_of = node_of, .chunk_bytes = 512};

/* Timeouts are simulated, so that a busy machine cannot cause one: when no rank can move, the
 * shortest wait ends. */
static atomic_int stuck;
static atomic_uint moves;

/* After `left` more sends, the transport reports an error, or else drops what it is given. */
struct faulty {
    slw_transport inner;
    int left;
    bool is_silent;
};

static slw_status faulty_send(void *context, const void *data, size_t size, int peer, int tag,
                              void **transfer)
{
    struct faulty *self = context;
    moves++;
    if (self->left != 0) {
        self->left--;
        return self->inner.send(self->inner.context, data, size, peer, tag, transfer);
    }
    *transfer = NULL;
    return self->is_silent ? SLW_OK : slw_set_error(SLW_ERR_TRANSPORT, "the cable is cut");
}

static slw_status faulty_recv(void *context, void *data, size_t size, int peer, int tag, void **transfer)
{
    struct faulty *self = context;
    moves++;
    return self->inner.recv(self->inner.context, data, size, peer, tag, transfer);
}

static atomic_uint looked[ORACLE_MAX_RANKS];
static _Atomic double patience[ORACLE_MAX_RANKS];

static bool is_first_to_time_out(const slw_transport *transport, unsigned now)
{
    bool is_first = stuck == transport->ranks;
    for (int rank = 0; rank < transport->ranks; rank++)
        is_first &= looked[rank] == UINT32_MAX ||
                    (looked[rank] == now && patience[rank] >= patience[transport->rank]);
    return is_first && moves == now;
}

static slw_status faulty_wait(void *context, void *transfer, double seconds)
{
    struct faulty *self = context;
    slw_status status = transfer ? SLW_ERR_TIMEOUT : SLW_OK;
    patience[self->inner.rank] = seconds;
    stuck++;
    for (unsigned now = moves; status != SLW_OK; now = moves) {
        status = self->inner.wait(self->inner.context, transfer, 2e-4);
        if (status != SLW_OK)
            looked[self->inner.rank] = now;
        if (status != SLW_OK && is_first_to_time_out(&self->inner, now))
            break;
    }
    stuck--;
    moves++;
    return status;
}

static void leave(int rank)
{
    looked[rank] = UINT32_MAX;
    stuck++;
}

struct scene {
    const test_world *world;
    oracle_call call;
    int victim;
    int sends; /* -1: the victim never arrives. */
    bool is_silent;
    atomic_int failures;
};

static void suffer(const slw_transport *transport, const slw_comm_options *options, void *arg)
{
    struct scene *scene = arg;
    struct faulty faulty = {*transport, -1, scene->is_silent};
    slw_transport outer = {sizeof outer,        &faulty,     transport->rank, transport->ranks,
                           .send = faulty_send, faulty_recv, faulty_wait};
    slw_comm *comm;
    rank_ok(slw_comm_from_transport(&outer, options, &comm));
    test_trial trial = {.call = scene->call, .has_feedback = true};
    trial_open(&trial, comm, scene->world->node_of);
    rank_ok(trial_call(&trial, NULL));
    trial_check(&trial);

    faulty.left = transport->rank == scene->victim ? scene->sends : -1;
    if (transport->rank != scene->victim || scene->sends >= 0) {
        slw_status status = trial_call(&trial, NULL);
        if (status == SLW_OK) {
            trial_check(&trial);
        } else {
            char absence[64];
            snprintf(absence, sizeof absence, "waiting for rank %d to join", scene->victim);
            scene->failures++;
            rank_assert(status == SLW_ERR_TIMEOUT || status == SLW_ERR_TRANSPORT);
            rank_assert(strstr(slw_last_error(), scene->sends < 0 ? absence : "rank") ||
                        strstr(slw_last_error(), "the cable is cut"));
            trial_check_residual(&trial);
            rank_fails(trial_call(&trial, NULL), status, "refuses calls");
        }
    }
    leave(transport->rank);
    slw_comm_destroy(comm);
    test_ranks_barrier();
    trial_close(&trial);
}

static int play(struct scene *scene)
{
    stuck = scene->failures = 0;
    for (int rank = 0; rank < scene->world->ranks; rank++)
        looked[rank] = 0;
    test_transports(scene->world, suffer, scene);
    return scene->failures;
}

static void for_each_plan(void (*test)(struct scene *scene))
{
    for (slw_collective collective = SLW_ALLREDUCE; collective <= SLW_SENDRECV; collective++)
        for (const char *const *algorithm = trial_algorithms(collective); *algorithm; algorithm++)
            test(&(struct scene){.world = &world,
                                 .victim = VICTIM,
                                 .call = {collective, .count = 2000, .root = VICTIM, .codec = "int8",
                                          .algorithm = *algorithm}});
}

static void stay_away(struct scene *scene)
{
    scene->sends = -1;
    assert_int_equal(play(scene), scene->call.collective == SLW_SENDRECV ? 1 : scene->world->ranks - 1);
}

static void a_rank_that_never_arrives_is_named(void **state)
{
    (void)state;
    for_each_plan(stay_away);
}

static void ranks_that_agree_along_a_tree_all_name_it(void **state)
{
    (void)state;
    enum { MANY = 22 };
    int pairs[MANY];
    for (int rank = 0; rank < MANY; rank++)
        pairs[rank] = rank / 2;
    const test_world many = {.ranks = MANY, .node_of = pairs};
    /* The root, a leaf under it, a parent on each level, and the deepest leaf. */
    static const int victims[] = {0, 1, 4, 16, 21};
    static const char *const algorithms[] = {"tree", "hierarchical"};
    for (size_t i = 0; i < SLW_COUNT_OF(victims); i++)
        for (size_t j = 0; j < SLW_COUNT_OF(algorithms); j++)
            stay_away(&(struct scene){.world = &many,
                                      .victim = victims[i],
                                      .call = {.count = 100, .codec = "int8", .algorithm = algorithms[j]}});
}

static void cut_at_each_message(struct scene *scene)
{
    for (int is_silent = 0; is_silent <= 1; is_silent++) {
        scene->is_silent = is_silent;
        for (scene->sends = 0; play(scene) > 0;)
            scene->sends++;
        assert_true(scene->sends > 2);
    }
}

static void a_cut_at_any_message_leaves_the_residuals_intact(void **state)
{
    (void)state;
    for_each_plan(cut_at_each_message);
}

/* Two of three ranks outlive the third, and go on as a pair. */
static slw_feedback *kept[RANKS];

static void before(slw_comm *comm, void *arg)
{
    (void)arg;
    int self = slw_comm_rank(comm);
    float x[2] = {4, self == 0 ? 1 : 2};
    rank_ok(slw_feedback_create(2, NULL, &kept[self]));
    const slw_call *call = SLW_CALL(.codec = "topk", .algorithm = "gather", .feedback = kept[self]);
    rank_ok(slw_allreduce(x, x, 2, SLW_FLOAT32, SLW_SUM, comm, call));
    rank_assert(x[0] == 12 && x[1] == 0);
    rank_fails(slw_allreduce(x, x, 2, SLW_FLOAT32, self == 2 ? SLW_AVG : SLW_SUM, comm, call),
               SLW_ERR_MISMATCH, "avg");
}

static void after(slw_comm *comm, void *arg)
{
    (void)arg;
    float x[2] = {0, 0};
    rank_ok(slw_allreduce(
        x, x, 2, SLW_FLOAT32, SLW_SUM, comm,
        SLW_CALL(.codec = "topk", .algorithm = "gather", .feedback = kept[slw_comm_rank(comm)])));
    rank_assert(x[0] == 0 && x[1] == 3);
}

static void residuals_carry_over_to_a_new_communicator(void **state)
{
    (void)state;
    test_ranks(&world, before, NULL);
    test_ranks(&(test_world){.ranks = 2}, after, NULL);
    for (int rank = 0; rank < RANKS; rank++)
        slw_feedback_destroy(kept[rank]);
}

static void abandon(const slw_transport *transport, const slw_comm_options *options, void *arg)
{
    (void)arg;
    slw_comm *comm;
    slw_request *request;
    test_trial trial = {.call = {.count = 2000, .codec = "int8"}, .has_feedback = true};
    rank_ok(slw_comm_from_transport(transport, options, &comm));
    trial_open(&trial, comm, node_of);
    if (transport->rank == 0)
        rank_ok(trial_call(&trial, &request));
    slw_comm_destroy(comm);
    float residual[2000];
    rank_ok(slw_feedback_read(trial.feedback, residual, SLW_COUNT_OF(residual)));
    for (size_t i = 0; i < SLW_COUNT_OF(residual); i++)
        rank_assert(residual[i] == 0);
    trial_close(&trial);
}

static void destroying_abandons_a_request_without_waiting(void **state)
{
    (void)state;
    test_transports(&world, abandon, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_rank_that_never_arrives_is_named),
                                       cmocka_unit_test(ranks_that_agree_along_a_tree_all_name_it),
                                       cmocka_unit_test(a_cut_at_any_message_leaves_the_residuals_intact),
                                       cmocka_unit_test(residuals_carry_over_to_a_new_communicator),
                                       cmocka_unit_test(destroying_abandons_a_request_without_waiting)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
