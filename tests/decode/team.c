#include "decode/team.h"

#include <stdio.h>
#include <string.h>

static void run_member(slw_comm *comm, void *arg)
{
    struct team *team = arg;
    int rank = slw_comm_rank(comm);
    struct member *member = &team->members[rank];
    *member = (struct member){.rank = rank, .shard = team->shards[rank], .context = team->context};
    for (int before = 0; before < rank; before++)
        member->first += team->shards[before];
    slw_worker_options options = team->options;
    options.struct_size = sizeof options;
    options.shard = member->shard;
    if (team->adjust)
        team->adjust(rank, &options);
    member->comm = comm;
    member->status = slw_worker_create(comm, &options, &member->worker);
    if (member->status == SLW_OK && team->body)
        member->status = team->body(member);
    snprintf(member->error, sizeof member->error, "%s", slw_last_error());
    slw_worker_destroy(member->worker);
}

static void run(struct team *team)
{
    char profile[200];
    snprintf(profile, sizeof profile,
             "{\"version\": 1, \"links\": {\"inter_node\": {\"bandwidth\": \"%.0f B/s\", \"rate\": 1, "
             "\"latency\": 0}}}",
             team->bandwidth > 0 ? team->bandwidth : 1e10);
    test_ranks(&(test_world){.ranks = team->ranks, .profile = profile}, run_member, team);
}

void team_succeeds(struct team *team)
{
    run(team);
    for (int rank = 0; rank < team->ranks; rank++)
        if (team->members[rank].status != SLW_OK)
            test_fail("rank %d of %d failed: %s", rank, team->ranks, team->members[rank].error);
}

void team_fails(struct team *team, slw_status status, const char *words)
{
    run(team);
    for (int rank = 0; rank < team->ranks; rank++) {
        const struct member *member = &team->members[rank];
        if (member->status != status || !strstr(member->error, words))
            test_fail("rank %d gave %s (%s), but should give %s (%s)", rank, slw_status_name(member->status),
                      member->error, slw_status_name(status), words);
        assert_string_equal(member->error, team->members[0].error);
    }
}
