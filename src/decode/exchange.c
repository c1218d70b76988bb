#include "decode/exchange.h"

#include <stdio.h>
#include <string.h>

#include "comm/comm.h"
#include "core/error.h"
#include "core/util.h"

struct header {
    uint32_t digest;
    uint16_t status, claim;
};

/* A rank's own status and error text, saved because calls on the communicator may overwrite the last
 * error. */
struct outcome {
    slw_status status;
    char text[SLW_ERROR_CAPACITY];
};

static void keep(struct outcome *own, slw_status status)
{
    own->status = status;
    if (status != SLW_OK)
        strncpy(own->text, slw_last_error(), sizeof own->text - 1);
}

/* Adds a finished collective to the statistics, or returns its error. A rank that had already failed may have
 * used the wrong size and so caused that error, so its own message is put first. */
static slw_status account(slw_peers *peers, slw_status status, const slw_report *report,
                          const struct outcome *own)
{
    if (status != SLW_OK && own->status != SLW_OK)
        return slw_fail(status, "%s; and then: %s", own->text, slw_last_error());
    SLW_TRY(status);
    peers->bytes += report->wire_bytes;
    peers->exchanges++;
    return SLW_OK;
}

static slw_status fail_together(slw_peers *peers, int culprit, struct outcome *own)
{
    if (peers->ranks == 1)
        return slw_fail(own->status, "%s", own->text);
    SLW_TRY(slw_broadcast(own, own, sizeof *own, SLW_UINT8, culprit, peers->comm, NULL));
    return slw_fail(own->status, "rank %d: %.*s", culprit, (int)sizeof own->text, own->text);
}

slw_status slw_peers_check(const slw_peers *peers)
{
    return slw_comm_check_ungrouped(peers->comm, "a worker cannot be used");
}

slw_status slw_agree(slw_peers *peers, slw_status status)
{
    SLW_TRY(slw_peers_check(peers));
    struct outcome own = {0};
    keep(&own, status);
    slw_report report = SLW_REPORT_INIT;
    int32_t culprit = status == SLW_OK ? peers->ranks : peers->rank;
    status =
        slw_allreduce(&culprit, &culprit, 1, SLW_INT32, SLW_MIN, peers->comm, SLW_CALL(.report = &report));
    SLW_TRY(account(peers, status, &report, &own));
    return culprit == peers->ranks ? SLW_OK : fail_together(peers, culprit, &own);
}

static struct header *header_of(const slw_exchange *exchange, int rank)
{
    return (void *)((char *)exchange->memory.data + (size_t)rank * exchange->stride);
}

void *slw_exchange_payload(const slw_exchange *exchange, int rank)
{
    return header_of(exchange, rank) + 1;
}

void *slw_exchange_spare(const slw_exchange *exchange)
{
    return header_of(exchange, exchange->peers->ranks);
}

slw_status slw_exchange_open(slw_exchange *exchange, slw_status status, size_t size, size_t spare)
{
    slw_peers *peers = exchange->peers;
    exchange->complete = false;
    SLW_TRY(slw_peers_check(peers));
    exchange->stride = sizeof(struct header) + slw_round_up(size, sizeof(struct header));
    size_t total = exchange->stride <= SIZE_MAX / 4 / (size_t)peers->ranks
                       ? exchange->stride * (size_t)peers->ranks + spare
                       : SIZE_MAX / 2;
    if (total > exchange->agreed) {
        /* A rank that cannot allocate could not join the exchange, so first agree that all ranks
         * succeeded. */
        size_t ample = total + total / 2;
        SLW_TRY(
            slw_agree(peers, status == SLW_OK ? slw_buffer_reserve(&exchange->memory, ample, 0) : status));
        exchange->agreed = ample;
    }
    memset(header_of(exchange, peers->rank), 0, exchange->stride);
    return SLW_OK;
}

slw_status slw_exchange_run(slw_exchange *exchange, slw_status status, int claim, uint64_t digest,
                            const char *what)
{
    slw_peers *peers = exchange->peers;
    struct outcome own = {0};
    keep(&own, status);
    struct header *mine = header_of(exchange, peers->rank), *first = header_of(exchange, 0);
    *mine = (struct header){(uint32_t)digest, (uint16_t)status, (uint16_t)claim};
    slw_report report = SLW_REPORT_INIT;
    status =
        slw_allgather(mine, first, exchange->stride, SLW_UINT8, peers->comm, SLW_CALL(.report = &report));
    SLW_TRY(account(peers, status, &report, &own));

    int culprit = -1, stranger = -1;
    exchange->claim = 0;
    for (int rank = peers->ranks - 1; rank >= 0; rank--) {
        const struct header *header = header_of(exchange, rank);
        if (header->status != SLW_OK)
            culprit = rank;
        if (header->digest != first->digest)
            stranger = rank;
        if (header->claim >= exchange->claim) {
            exchange->claim = header->claim;
            exchange->claimant = rank;
        }
    }
    exchange->complete = stranger < 0;
    if (culprit >= 0)
        return fail_together(peers, culprit, &own);
    if (stranger >= 0)
        return slw_fail(SLW_ERR_MISMATCH, "ranks 0 and %d differ in %s", stranger, what);
    return SLW_OK;
}

uint64_t slw_digest(uint64_t digest, const void *data, size_t size)
{
    /* Sum independent hashes of the words rather than chain them, so that the CPU can compute them in
     * parallel. */
    uint64_t sum = 0, word;
    size_t at = 0;
    for (; at + sizeof word <= size; at += sizeof word) {
        memcpy(&word, (const char *)data + at, sizeof word);
        sum += slw_digest_word(at, word);
    }
    word = 0;
    if (at < size)
        memcpy(&word, (const char *)data + at, size - at);
    return slw_digest_word(slw_digest_word(digest, sum + size), word);
}
