/* The library's use of memory, seen through the linker's wrappers around the allocator. */
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "comm/trial.h"
#include "core/util.h"

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size), *__wrap_calloc(size_t count, size_t size);
void *__real_aligned_alloc(size_t alignment, size_t size),
    *__wrap_aligned_alloc(size_t alignment, size_t size);
void __real_free(void *block), __wrap_free(void *block);

/* Only while `is_armed` are allocations counted, and does number `doomed` of them fail. */
static _Thread_local struct {
    bool is_armed;
    long count, doomed;
    long long bytes, peak;
} heap;

static bool refuses(void)
{
    return heap.is_armed && ++heap.count == heap.doomed;
}

static void *tally(void *block)
{
    heap.bytes += (long long)malloc_usable_size(block);
    heap.peak = heap.bytes > heap.peak ? heap.bytes : heap.peak;
    return block;
}

void *__wrap_malloc(size_t size)
{
    return refuses() ? NULL : tally(__real_malloc(size));
}

void *__wrap_calloc(size_t count, size_t size)
{
    return refuses() ? NULL : tally(__real_calloc(count, size));
}

void *__wrap_aligned_alloc(size_t alignment, size_t size)
{
    return refuses() ? NULL : tally(__real_aligned_alloc(alignment, size));
}

void __wrap_free(void *block)
{
    heap.bytes -= (long long)malloc_usable_size(block);
    __real_free(block);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static const int node_of[] = {0, 0, 1};
static const test_world world = {.ranks = 3, .node_of = node_of, .chunk_bytes = 1024};

static void repeat(slw_comm *comm, void *arg)
{
    (void)arg;
    uint64_t seed = 1;
    for (int i = 0; i < 300; i++) {
        test_trial trial = trial_random(&seed, world.ranks, 5000);
        trial_open(&trial, comm, node_of);
        for (int time = 0; time < 3; time++) {
            slw_request *request = NULL;
            heap.count = 0;
            heap.is_armed = time > 0;
            rank_ok(trial_call(&trial, i % 2 ? &request : NULL));
            rank_ok(slw_request_wait(request));
            heap.is_armed = false;
            rank_assert(heap.count == 0);
        }
        trial_close(&trial);
    }
}

static void a_repeated_call_allocates_nothing(void **state)
{
    (void)state;
    test_ranks(&world, repeat, NULL);
}

static void vary(slw_comm *comm, void *arg)
{
    (void)arg;
    long long held[2];
    for (int half = 0; half < 2; half++) {
        trial_run_random(comm, node_of, (uint64_t)half, 600, 300);
        held[half] = heap.bytes;
    }
    rank_assert(held[0] > 0 && held[1] - held[0] < 128 << 10);
}

static void memory_stays_flat_over_calls_of_new_shapes(void **state)
{
    (void)state;
    test_ranks(&world, vary, NULL);
}

enum { LARGE = 20 << 20 };

static void large(slw_comm *comm, void *arg)
{
    float *x = (float *)arg + (size_t)slw_comm_rank(comm) * LARGE;
    heap.bytes = heap.peak = 0;
    for (const char *const *algorithm = trial_algorithms(SLW_ALLREDUCE); *algorithm; algorithm++)
        rank_ok(slw_allreduce(x, x, LARGE, SLW_FLOAT32, SLW_SUM, comm,
                              SLW_CALL(.codec = "float32", .algorithm = *algorithm)));
    rank_assert(heap.peak > 0 && heap.peak < 64 << 20);
}

/* A link that holds more than the tensor, and chunks as large, invite the deepest pipeline. */
static void scratch_stays_under_64_mib(void **state)
{
    (void)state;
    float *x = test_alloc(2 * sizeof(float) * LARGE);
    test_ranks(&(test_world){.ranks = 2,
                             .chunk_bytes = 1 << 30,
                             .profile = "{\"version\": 1, \"links\": {\"inter_node\": "
                                        "{\"bandwidth\": \"100 Gbit/s\", \"latency\": \"50 ms\"}}}"},
               large, x);
    free(x);
}

struct scene {
    oracle_call call;
    bool probes;
    long doomed;
    atomic_bool struck;
};

/* A peer's wait ends once the victim has left, where a real transport would time out. */
static atomic_bool victim_left;
static _Thread_local slw_transport inner;

static slw_status wait_for_victim(void *context, void *transfer, double seconds)
{
    (void)seconds;
    slw_status status = SLW_ERR_TIMEOUT;
    for (int grace = 5; status != SLW_OK && grace > 0; grace -= victim_left)
        status = inner.wait(context, transfer, 1e-3);
    return status;
}

static slw_status live(struct scene *scene, const slw_transport *transport, const slw_comm_options *options,
                       slw_comm **comm, test_trial *trials)
{
    bool is_victim = transport->rank == 0;
    heap.is_armed = is_victim;
    slw_status status = slw_comm_from_transport(transport, options, comm);
    if (status == SLW_OK && scene->probes)
        status = slw_comm_probe(*comm, 1e-4);
    heap.is_armed = false;
    if (status != SLW_OK || scene->probes)
        return status;

    for (int i = 0; i < 2; i++)
        trial_open(&trials[i], *comm, node_of);
    heap.is_armed = is_victim;
    rank_ok(slw_group_start(*comm));
    for (int i = 0; i < 2 && status == SLW_OK; i++)
        status = trial_call(&trials[i], NULL);
    status = slw_group_end(*comm, NULL);
    heap.is_armed = false;
    for (int i = 0; i < 2; i++)
        if (status == SLW_OK)
            trial_check(&trials[i]);
        else if (is_victim && scene->call.collective != SLW_SENDRECV)
            trial_check_residual(&trials[i]);
    return status;
}

static void starve(const slw_transport *transport, const slw_comm_options *options, void *arg)
{
    struct scene *scene = arg;
    slw_transport outer = inner = *transport;
    outer.wait = wait_for_victim;
    outer.test = NULL;
    test_trial trials[2] = {{.call = scene->call, .has_feedback = true},
                            {.call = scene->call, .has_feedback = true}};
    trials[1].call.codec = "topk_int8:ratio=0.01";
    slw_comm *comm = NULL;
    heap.doomed = scene->doomed;
    slw_status status = live(scene, &outer, options, &comm, trials);
    if (transport->rank == 0) {
        scene->struck = heap.count >= heap.doomed;
        rank_fails(status, scene->struck ? SLW_ERR_MEMORY : SLW_OK, scene->struck ? "cannot allocate" : "");
        victim_left = scene->struck;
    } else {
        rank_assert(status == SLW_OK || strstr(slw_last_error(), "cannot allocate") ||
                    strstr(slw_last_error(), "timed out"));
    }
    test_ranks_barrier();
    slw_comm_destroy(comm);
    for (int i = 0; i < 2; i++)
        trial_close(&trials[i]);
}

static void each_allocation_may_fail(void **state)
{
    (void)state;
    static struct scene scenes[] = {
        {.call = {.count = 3000, .codec = "int8", .algorithm = "hierarchical"}},
        {.call = {SLW_SENDRECV, .count = 3000, .target = 2, .codec = "int4:block=7"}},
        {.probes = true}};
    for (struct scene *scene = scenes; scene < scenes + SLW_COUNT_OF(scenes); scene++) {
        do {
            scene->doomed++;
            victim_left = false;
            test_transports(&world, starve, scene);
        } while (scene->struck);
        print_message("%ld allocations failed in turn\n", scene->doomed - 1);
        assert_true(scene->doomed > 20);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_repeated_call_allocates_nothing),
                                       cmocka_unit_test(memory_stays_flat_over_calls_of_new_shapes),
                                       cmocka_unit_test(scratch_stays_under_64_mib),
                                       cmocka_unit_test(each_allocation_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
