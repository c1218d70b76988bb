#include "support/golden.h"

#include <stdlib.h>
#include <string.h>

#include <slimwire/link.h>

#include "core/error.h"

typedef struct sender {
    json_t *actions;
    double *done, end;
} sender;

static slw_link read_link(const json_t *json)
{
    return (slw_link){.struct_size = sizeof(slw_link),
                      .bandwidth = golden_real(json_object_get(json, "bandwidth")),
                      .rate = golden_real(json_object_get(json, "rate"))};
}

static void assert_time(double got, const json_t *want)
{
    if (!(got == golden_real(want)))
        test_fail("the time is %a, not %s", got, json_string_value(want));
}

static void check_transfer(const golden_case *test)
{
    slw_link link = read_link(test->in);
    uint64_t bytes = (uint64_t)json_integer_value(json_object_get(test->in, "bytes"));
    double seconds = 0;
    if (golden_succeeded(test, slw_link_transfer_time(&link, bytes, &seconds)))
        assert_time(seconds, json_object_get(test->want, "seconds"));
}

static slw_status note_time(void *time, slw_sim *sim)
{
    *(double *)time = slw_sim_now(sim);
    return SLW_OK;
}

static slw_status act(slw_sim *sim, const json_t *action, double *done)
{
    const char *verb = json_string_value(json_array_get(action, 0));
    if (strcmp(verb, "sleep") == 0) {
        SLW_TRY(slw_sim_sleep(sim, golden_real(json_array_get(action, 1))));
        return note_time(done, sim);
    }
    bool from_host = strcmp(json_string_value(json_array_get(action, 1)), "h2d") == 0;
    slw_link_class channel = from_host ? SLW_LINK_HOST_DEVICE : SLW_LINK_DEVICE_DEVICE;
    uint64_t bytes = (uint64_t)json_integer_value(json_array_get(action, 2));
    if (strcmp(verb, "async") == 0)
        return slw_sim_send_async(sim, channel, bytes, note_time, done);
    SLW_TRY(slw_sim_send(sim, channel, bytes));
    return note_time(done, sim);
}

static slw_status run_sender(void *context, slw_sim *sim)
{
    sender *self = context;
    for (size_t i = 0; i < json_array_size(self->actions); i++)
        SLW_TRY(act(sim, json_array_get(self->actions, i), &self->done[i]));
    return note_time(&self->end, sim);
}

static slw_status simulate(const json_t *in, slw_profile *profile, slw_sim **sim, sender *senders,
                           size_t count)
{
    slw_link h2d = read_link(json_object_get(in, "h2d")), d2d = read_link(json_object_get(in, "d2d"));
    SLW_TRY(slw_profile_set_link(profile, SLW_LINK_HOST_DEVICE, &h2d));
    SLW_TRY(slw_profile_set_link(profile, SLW_LINK_DEVICE_DEVICE, &d2d));
    SLW_TRY(slw_sim_create(profile, sim));
    for (size_t i = 0; i < count; i++)
        SLW_TRY(slw_sim_spawn(*sim, run_sender, &senders[i]));
    return slw_sim_run(*sim);
}

static void check_simulate(const golden_case *test)
{
    json_t *lists = json_object_get(test->in, "senders");
    size_t count = json_array_size(lists);
    sender *senders = test_alloc(count * sizeof *senders);
    for (size_t i = 0; i < count; i++) {
        senders[i].actions = json_array_get(lists, i);
        senders[i].done = test_alloc(json_array_size(senders[i].actions) * sizeof(double));
    }
    slw_profile *profile;
    slw_sim *sim = NULL;
    assert_ok(slw_profile_create(&profile));
    bool ran = golden_succeeded(test, simulate(test->in, profile, &sim, senders, count));
    slw_sim_destroy(sim);
    slw_profile_destroy(profile);

    for (size_t i = 0; i < count; i++) {
        json_t *done = json_array_get(json_object_get(test->want, "done"), i);
        for (size_t j = 0; ran && j < json_array_size(senders[i].actions); j++)
            assert_time(senders[i].done[j], json_array_get(done, j));
        if (ran)
            assert_time(senders[i].end, json_array_get(json_object_get(test->want, "sender_end"), i));
        free(senders[i].done);
    }
    free(senders);
}

int main(void)
{
    static const golden_op ops[] = {{"transfer", check_transfer}, {"simulate", check_simulate}};
    return golden_run("link.json", ops, sizeof ops / sizeof *ops);
}
