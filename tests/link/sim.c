#include <math.h>
#include <stdio.h>
#include <string.h>

#include <slimwire/link.h>

#include "support/test.h"

#define FAST SLW_LINK_HOST_DEVICE /* 1 s a byte. */
#define SLOW SLW_LINK_INTER_NODE  /* 3 s, and 2 s a byte. */

static char history[256];

static int create(void **state)
{
    slw_profile *profile;
    assert_ok(slw_profile_create(&profile));
    assert_ok(slw_profile_set_link(profile, FAST, SLW_OPTIONS(slw_link, .bandwidth = 1, .rate = 1)));
    assert_ok(slw_profile_set_link(profile, SLOW,
                                   SLW_OPTIONS(slw_link, .latency = 3, .bandwidth = 1, .rate = 0.5)));
    slw_sim *sim;
    assert_ok(slw_sim_create(profile, &sim));
    slw_profile_destroy(profile);
    *history = 0;
    *state = sim;
    return 0;
}

static int destroy(void **state)
{
    slw_sim_destroy(*state);
    return 0;
}

static slw_status note(void *name, slw_sim *sim)
{
    size_t used = strlen(history);
    snprintf(history + used, sizeof history - used, "%s@%g ", (const char *)name, slw_sim_now(sim));
    return SLW_OK;
}

static slw_status send_and_note(void *name, slw_sim *sim)
{
    slw_status status = slw_sim_send(sim, FAST, 2);
    note(status == SLW_OK ? name : "refused", sim);
    return status;
}

static slw_status send_more(void *name, slw_sim *sim)
{
    return slw_sim_send_async(sim, FAST, 1, note, name);
}

static slw_status give_up(void *reason, slw_sim *sim)
{
    (void)sim;
    return slw_set_error(SLW_ERR_IO, "%s", (const char *)reason);
}

static slw_status run_inside(void *context, slw_sim *sim)
{
    (void)context;
    return slw_sim_run(sim);
}

static void each_transfer_pays_the_latency(void **state)
{
    slw_sim *sim = *state;
    assert_ok(slw_sim_send_async(sim, SLOW, 1, note, "a"));
    assert_ok(slw_sim_send_async(sim, SLOW, 2, note, "b"));
    assert_true(slw_sim_now(sim) == 0);
    assert_ok(slw_sim_run(sim));
    assert_string_equal(history, "a@5 b@12 ");
}

static void a_blocking_send_ends_at_its_own_finish(void **state)
{
    slw_sim *sim = *state;
    assert_ok(slw_sim_send_async(sim, FAST, 1, send_more, "early"));
    assert_ok(slw_sim_send_async(sim, SLOW, 1, NULL, NULL));
    assert_ok(slw_sim_spawn(sim, send_and_note, "sender"));
    assert_ok(slw_sim_send(sim, SLOW, 1));
    note("owner", sim);
    assert_string_equal(history, "sender@3 early@4 owner@10 ");
}

static void simultaneous_events_keep_their_order(void **state)
{
    slw_sim *sim = *state;
    assert_ok(slw_sim_send_async(sim, SLOW, 1, note, "a"));
    assert_ok(slw_sim_send_async(sim, FAST, 5, note, "b"));
    assert_ok(slw_sim_sleep(sim, 5));
    assert_ok(slw_sim_send_async(sim, FAST, 5, note, "c"));
    assert_ok(slw_sim_send_async(sim, SLOW, 1, note, "d"));
    assert_string_equal(history, "a@5 b@5 ");
    assert_ok(slw_sim_run(sim));
    assert_string_equal(history, "a@5 b@5 c@10 d@10 ");
}

static void a_failing_callback_is_reported_and_the_channel_lives(void **state)
{
    slw_sim *sim = *state;
    assert_ok(slw_sim_send_async(sim, FAST, 1, give_up, "disk full"));
    assert_ok(slw_sim_send_async(sim, FAST, 1, give_up, "later"));
    assert_ok(slw_sim_send_async(sim, FAST, 1, note, "a"));
    assert_fails(slw_sim_send(sim, FAST, 1), SLW_ERR_IO, "a callback failed at 1 s: disk full");
    assert_ok(send_and_note("owner", sim));
    assert_string_equal(history, "a@3 owner@6 ");
    assert_ok(slw_sim_spawn(sim, give_up, "on another thread"));
    assert_fails(slw_sim_run(sim), SLW_ERR_IO, "a sender failed at 6 s: on another thread");
}

static void a_callback_cannot_wait(void **state)
{
    slw_sim *sim = *state;
    assert_ok(slw_sim_send_async(sim, FAST, 1, send_and_note, "never"));
    assert_fails(slw_sim_run(sim), SLW_ERR_ARG, "a callback cannot wait");
    assert_ok(send_and_note("owner", sim));
    assert_string_equal(history, "refused@1 owner@3 ");
    assert_ok(slw_sim_spawn(sim, run_inside, NULL));
    assert_fails(slw_sim_run(sim), SLW_ERR_ARG, "for the simulation's owner");
}

static void bad_calls_queue_nothing(void **state)
{
    slw_sim *sim = *state;
    assert_fails(slw_sim_send(sim, (slw_link_class)-1, 1), SLW_ERR_ARG, "not a link class");
    assert_fails(slw_sim_send_async(sim, FAST, (uint64_t)-8, note, "a"), SLW_ERR_ARG, "-8 bytes");
    assert_fails(slw_sim_sleep(sim, NAN), SLW_ERR_ARG, "cannot sleep");
    assert_ok(send_and_note("owner", sim));
    assert_string_equal(history, "owner@2 ");
    assert_ok(slw_sim_sleep(sim, 1e308));
    assert_fails(slw_sim_sleep(sim, 1e308), SLW_ERR_ARG, "overflow");
}

static void destroying_ends_the_senders(void **state)
{
    slw_sim *sim = *state;
    assert_ok(slw_sim_spawn(sim, send_and_note, "waiting"));
    assert_ok(slw_sim_sleep(sim, 1));
    assert_ok(slw_sim_spawn(sim, send_and_note, "unstarted"));
    assert_ok(slw_sim_send_async(sim, FAST, 1, note, "dropped"));
    slw_sim_destroy(sim);
    *state = NULL;
    assert_string_equal(history, "refused@1 ");
}

static slw_status check_time(void *want, slw_sim *sim)
{
    assert_true(slw_sim_now(sim) == *(double *)want);
    *(double *)want = -1;
    return SLW_OK;
}

static void many_transfers_finish_in_turn(void **state)
{
    slw_sim *sim = *state;
    double finish[2000], free_at[2] = {0};
    uint64_t seed = 7;
    for (size_t i = 0; i < sizeof finish / sizeof *finish; i++) {
        uint64_t bytes = 1 + test_random(&seed) % 100, slow = test_random(&seed) % 2;
        finish[i] = free_at[slow] += slow ? 3 + 2 * bytes : bytes;
        assert_ok(slw_sim_send_async(sim, slow ? SLOW : FAST, bytes, check_time, &finish[i]));
    }
    assert_ok(slw_sim_run(sim));
    assert_true(slw_sim_now(sim) == free_at[1]);
    for (size_t i = 0; i < sizeof finish / sizeof *finish; i++)
        assert_true(finish[i] == -1);
}

static void without_a_profile_the_channels_have_defaults(void **state)
{
    (void)state;
    slw_sim *sim;
    assert_ok(slw_sim_create(NULL, &sim));
    assert_ok(slw_sim_send(sim, SLW_LINK_HOST_DEVICE, 5000000000));
    assert_ok(slw_sim_send(sim, SLW_LINK_DEVICE_DEVICE, 4000000000));
    assert_true(slw_sim_now(sim) == 1 + 2);
    slw_sim_destroy(sim);
}

#define WITH_SIM(test) cmocka_unit_test_setup_teardown(test, create, destroy)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_SIM(each_transfer_pays_the_latency),
        WITH_SIM(a_blocking_send_ends_at_its_own_finish),
        WITH_SIM(simultaneous_events_keep_their_order),
        WITH_SIM(a_failing_callback_is_reported_and_the_channel_lives),
        WITH_SIM(a_callback_cannot_wait),
        WITH_SIM(bad_calls_queue_nothing),
        WITH_SIM(destroying_ends_the_senders),
        WITH_SIM(many_transfers_finish_in_turn),
        cmocka_unit_test(without_a_profile_the_channels_have_defaults),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
