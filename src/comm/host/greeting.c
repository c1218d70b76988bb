#include "comm/host/greeting.h"

#include <stdio.h>
#include <string.h>

#include "core/error.h"
#include "core/hash.h"
#include "core/util.h"

/* Increment this whenever plans or messages change, since ranks on either side of such a change cannot work
 * together. */
enum { PROTOCOL = 3 };

_Static_assert(sizeof(slw_greeting) == SLW_GREETING_CAPACITY, "a greeting has no padding");

static void end_text(slw_greeting *greeting, const char *end)
{
    size_t used = (size_t)(end - (char *)greeting);
    greeting->size = (uint16_t)slw_round_up(used + 1, 16);
    memset((char *)greeting + used, 0, greeting->size - used);
}

void slw_greeting_make(slw_greeting *greeting, const slw_job *jobs, size_t job_count, uint32_t sequence)
{
    const slw_shape *shape = &jobs[0].shape;
    greeting->protocol = PROTOCOL;
    greeting->failure = SLW_OK;
    greeting->sequence = sequence;
    greeting->count = shape->count;
    greeting->calls = (uint32_t)job_count;
    greeting->root = shape->root;
    greeting->collective = (uint8_t)shape->collective;
    greeting->dtype = (uint8_t)shape->dtype;
    greeting->op = (uint8_t)shape->op;
    greeting->memory = (uint8_t)shape->memory;
    greeting->digest = greeting->total_count = 0;
    for (size_t i = 0; i < job_count; i++) {
        greeting->digest = slw_hash_word(greeting->digest, jobs[i].choice.digest);
        greeting->total_count += jobs[i].shape.count;
    }

    const slw_choice *choice = &jobs[0].choice;
    char *end =
        stpcpy(stpcpy(stpcpy(greeting->text, choice->codec_text), " by "), slw_choice_algorithm_name(choice));
    if (!slw_codec_is_none(&choice->intra)) {
        end = stpcpy(end, ", and within nodes ");
        slw_codec_format(&choice->intra, end);
        end += strlen(end);
    }
    end_text(greeting, end);
}

void slw_greeting_make_notice(slw_greeting *greeting, slw_status failure, const char *text)
{
    *greeting = (slw_greeting){.protocol = PROTOCOL, .failure = (uint8_t)failure};
    size_t length = strnlen(text, sizeof greeting->text - 1);
    memcpy(greeting->text, text, length);
    end_text(greeting, greeting->text + length);
}

static void describe(const slw_greeting *greeting, int from, int to, char *text, size_t capacity)
{
    slw_shape shape = {.collective = greeting->collective,
                       .dtype = greeting->dtype,
                       .op = greeting->op,
                       .memory = greeting->memory,
                       .count = greeting->count,
                       .root = greeting->root,
                       .target = greeting->root == from ? to : from};
    char call[160], group[96] = "";
    slw_shape_describe(&shape, call, sizeof call);
    if (greeting->calls > 1)
        snprintf(group, sizeof group, "a group of %u calls and %zu values that starts with ", greeting->calls,
                 (size_t)greeting->total_count);
    snprintf(text, capacity, "%s%s with %.230s", group, call, greeting->text);
}

slw_status slw_greeting_check(const slw_greeting *ours, int self, const void *received, int peer)
{
    if (memcmp(ours, received, ours->size) == 0)
        return SLW_OK;
    slw_greeting theirs;
    memcpy(&theirs, received, sizeof theirs);
    theirs.text[sizeof theirs.text - 1] = 0;
    if (theirs.protocol != PROTOCOL)
        return slw_fail(
            SLW_ERR_MISMATCH,
            "rank %d speaks protocol %d, but rank %d speaks %d; run one release of slimwire on every rank",
            self, PROTOCOL, peer, theirs.protocol);
    if (theirs.failure != SLW_OK) {
        slw_status status = theirs.failure == SLW_ERR_MISMATCH || theirs.failure == SLW_ERR_TIMEOUT
                                ? theirs.failure
                                : SLW_ERR_TRANSPORT;
        return slw_fail(status, "rank %d gave up: %s", peer, theirs.text);
    }

    char here[500], there[500];
    describe(ours, self, peer, here, sizeof here);
    describe(&theirs, peer, self, there, sizeof there);
    if (strcmp(here, there) != 0)
        return slw_fail(SLW_ERR_MISMATCH, "rank %d called %s, but rank %d called %s", self, here, peer,
                        there);
    if (ours->sequence != theirs.sequence)
        return slw_fail(SLW_ERR_MISMATCH,
                        "rank %d is at collective number %u, but rank %d is at number %u; one of them "
                        "refused a call that the other made",
                        self, ours->sequence, peer, theirs.sequence);
    return slw_fail(SLW_ERR_MISMATCH, "ranks %d and %d both called %s, but a later call in it differs", self,
                    peer, here);
}
