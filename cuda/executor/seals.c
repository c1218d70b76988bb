#include "cuda/executor/seals.h"

#include <stdio.h>
#include <string.h>

#include "core/error.h"
#include "core/hash.h"
#include "core/util.h"

struct note {
    uint64_t owner;
    size_t calls;
    slw_shape shape;
    const char *algorithm;
    char codec_text[SLW_CODEC_TEXT_CAPACITY];
};

static slw_seal *seal_at(const slw_seal_ring *ring, uint64_t position)
{
    return (slw_seal *)ring->seals.data + position % ring->capacity;
}

static struct note *note_at(const slw_seal_ring *ring, uint64_t position)
{
    return (struct note *)ring->notes.data + position % ring->capacity;
}

static size_t count_collectives(const slw_sealed_call *call)
{
    size_t count = 0;
    while (count < call->job_count && call->jobs[count].shape.collective != SLW_SENDRECV)
        count++;
    return count;
}

size_t slw_seals_needed(const slw_sealed_call *call)
{
    size_t count = count_collectives(call) > 0;
    for (size_t i = 0; i < call->job_count; i++)
        count += slw_job_has_header(&call->jobs[i]);
    return count;
}

slw_status slw_seals_reserve(slw_seal_ring *ring, slw_pool *pool, size_t capacity)
{
    SLW_TRY(slw_pool_reserve(pool, &ring->seals, capacity * sizeof(slw_seal), SLW_PINNED));
    SLW_TRY(slw_buffer_reserve(&ring->notes, capacity * sizeof(struct note), 0));
    ring->capacity = capacity;
    ring->first = ring->end = 0;
    return SLW_OK;
}

void slw_seals_free(slw_seal_ring *ring)
{
    slw_buffer_free(&ring->notes);
}

/* The seal holds the signature and its complement. An all-reduce by maximum leaves both unchanged only if
 * every rank has the same signature. */
static void add(slw_seal_ring *ring, const slw_job *jobs, size_t count, uint64_t signature, uint64_t owner)
{
    for (size_t i = 0; i < count; i++)
        signature = slw_hash_word(signature, jobs[i].choice.digest);
    *seal_at(ring, ring->end) = (slw_seal){{signature, ~signature}, {signature, ~signature}};
    struct note *note = note_at(ring, ring->end++);
    *note = (struct note){owner, count, jobs->shape, .algorithm = slw_choice_algorithm_name(&jobs->choice)};
    memcpy(note->codec_text, jobs->choice.codec_text, sizeof note->codec_text);
}

slw_seal *slw_seals_add(slw_seal_ring *ring, const slw_sealed_call *call, uint64_t owner)
{
    size_t needed = slw_seals_needed(call), collectives = count_collectives(call);
    size_t left = ring->capacity - ring->end % ring->capacity, skipped = needed > left ? left : 0;
    if (ring->end - (ring->holder ? ring->held : ring->first) + skipped + needed > ring->capacity)
        return NULL;
    for (; skipped > 0; skipped--, ring->end++) {
        *seal_at(ring, ring->end) = (slw_seal){{0}, {0}};
        note_at(ring, ring->end)->owner = owner;
    }
    slw_seal *seals = seal_at(ring, ring->end);
    if (collectives > 0)
        add(ring, call->jobs, collectives, call->sequence, owner);
    for (size_t i = collectives; i < call->job_count; i++)
        if (slw_job_has_header(&call->jobs[i]))
            add(ring, &call->jobs[i], 1, 0, owner);
    return seals;
}

void slw_seals_hold(slw_seal_ring *ring, uint64_t holder, slw_seal *runs[2], size_t counts[2])
{
    ring->holder = holder;
    ring->held = ring->first;
    runs[0] = seal_at(ring, ring->first);
    runs[1] = seal_at(ring, 0);
    counts[0] = slw_min(ring->end - ring->first, ring->capacity - ring->first % ring->capacity);
    counts[1] = ring->end - ring->first - counts[0];
}

slw_seal *slw_seals_find(const slw_seal_ring *ring, uint64_t owner)
{
    for (uint64_t position = 0; position < ring->end; position++)
        if (note_at(ring, position)->owner == owner)
            return seal_at(ring, position);
    return NULL;
}

slw_status slw_seals_check(slw_seal_ring *ring, uint64_t owner, bool releases, int self)
{
    uint64_t position = ring->first;
    for (; position < ring->end && note_at(ring, position)->owner == owner; position++)
        if (slw_seal_is_broken(seal_at(ring, position)))
            return slw_seals_blame(ring, seal_at(ring, position), self);
    if (releases)
        ring->first = position;
    if (releases && owner == ring->holder)
        ring->holder = 0;
    return SLW_OK;
}

slw_status slw_seals_blame(const slw_seal_ring *ring, const slw_seal *seal, int self)
{
    const struct note *note = note_at(ring, (uint64_t)(seal - seal_at(ring, 0)));
    char call[160], group[64] = "";
    slw_shape_describe(&note->shape, call, sizeof call);
    if (note->calls > 1)
        snprintf(group, sizeof group, "a group of %zu calls that starts with ", note->calls);
    return slw_fail(
        SLW_ERR_MISMATCH,
        "rank %d called %s%s with %s by %s, but a peer made another call, or refused or left out an "
        "earlier one; SLW_CHECK=1 gives both sides",
        self, group, call, note->codec_text, note->algorithm);
}
