#ifndef SLW_COMM_COMM_H
#define SLW_COMM_COMM_H

#include <slimwire/comm.h>

#include "comm/device.h"
#include "comm/host/queue.h"
#include "comm/select.h"
#include "link/profile.h"

/* The calls recorded since slw_group_start(). */
typedef struct slw_group {
    int depth;
    slw_array jobs;
    slw_array parts;               /* The sends and receives of its slw_alltoallv() calls. */
    slw_job place;                 /* A placeholder job that holds the memory kind and stream of `parts`. */
    uint64_t sums[SLW_VOTE_WORDS]; /* The result of the checksum all-reduce that precedes `parts`. */
    uint8_t barrier;               /* The result of a barrier, which nobody reads. */
    bool has_collective;
    slw_status refusal;
    char refusal_text[SLW_ERROR_CAPACITY];
} slw_group;

struct slw_comm {
    slw_transport transport;
    slw_layout layout;
    slw_profile profile;
    slw_cluster cluster;
    slw_selector selector;
    slw_queue queue;
    slw_group group;
    slw_host host;
    slw_device device; /* All NULL without a GPU. */
    uint32_t sequence;
    uint64_t site; /* A hash of the set of nodes and the kind of transport: the key of the profile cache. */
    bool has_given_profile;
    bool is_silent; /* Set during the library's internal calls, so that they are not logged. */
};

/* For a communicator that is being destroyed: forgets the recorded calls, and releases their feedback. */
void slw_group_discard(slw_group *group);

/* Gives every rank the profile of `root`. Collective. */
slw_status slw_comm_share_profile(slw_comm *comm, const slw_profile *profile, int root);

/* Reuses a profile that some rank's process has already measured on these nodes, or else measures one.
 * Collective. */
slw_status slw_comm_probe_once(slw_comm *comm);

/* Fails inside a group. For callers that need each result at once: a group would defer the call, and write
 * the result through pointers that are no longer valid. */
slw_status slw_comm_check_ungrouped(const slw_comm *comm, const char *what);

/* Waits for the communicator's outstanding requests. Fails if it is NULL, has failed or is inside a group. */
slw_status slw_comm_settle(slw_comm *comm);

#endif
