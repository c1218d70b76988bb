/* An all-gather that also carries each rank's status, so that all ranks succeed or fail together.
 *
 * Each function takes this rank's status so far, with its text in slw_last_error(). A rank that has failed
 * still makes the calls, and all then return the status and text of the first rank that failed. */
#ifndef SLW_DECODE_EXCHANGE_H
#define SLW_DECODE_EXCHANGE_H

#include <stdbool.h>

#include <slimwire/comm.h>

#include "core/buffer.h"
#include "decode/digest.h"

/* The communicator, and counters of the traffic on it. */
typedef struct slw_peers {
    slw_comm *comm;
    int rank, ranks;
    uint64_t bytes, exchanges;
} slw_peers;

/* Refuses a communicator that is in a group. */
slw_status slw_peers_check(const slw_peers *peers);

slw_status slw_agree(slw_peers *peers, slw_status status);

/* Starts zeroed, but for `peers`. */
typedef struct slw_exchange {
    slw_peers *peers;
    slw_buffer memory;
    size_t agreed; /* Every rank's `memory` holds this much. */
    size_t stride; /* From one rank's payload to the next. */
    /* Results of slw_exchange_run(). `complete` says that all payloads arrived with the same digest, even if
     * a rank reported a failure. `claim` is the highest of the ranks' claims, and `claimant` the lowest rank
     * that made it. */
    bool complete;
    int claim, claimant;
} slw_exchange;

/* Makes room for a payload of `size` bytes from each rank, and `spare` bytes more, and zeroes this rank's
 * payload. It communicates only if the memory must grow, so it may succeed even though `status` is a
 * failure. */
slw_status slw_exchange_open(slw_exchange *exchange, slw_status status, size_t size, size_t spare);

/* Both are aligned to 8 bytes. */
void *slw_exchange_payload(const slw_exchange *exchange, int rank);
void *slw_exchange_spare(const slw_exchange *exchange);

/* Gathers the other ranks' payloads. `claim` is this rank's priority in electing one rank, the `claimant`.
 * `digest` is a hash of whatever must be equal on all ranks, and `what` names that in the error message. */
slw_status slw_exchange_run(slw_exchange *exchange, slw_status status, int claim, uint64_t digest,
                            const char *what);

/* Mixes bytes into a digest. */
uint64_t slw_digest(uint64_t digest, const void *data, size_t size);

#endif
