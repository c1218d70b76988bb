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
    slw_array parts;               /* The jobs of its calls to slw_alltoallv(). */
    slw_job place;                 /* Says where their buffers are. */
    uint64_t sums[SLW_VOTE_WORDS]; /* The result of the all-reduce that goes before them. */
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
    uint64_t site; /* Names the set of nodes and the kind of transport. */
    bool has_given_profile;
    bool is_silent; /* The library's own calls are not logged. */
};

/* For a communicator that is being destroyed: forgets the recorded calls, and releases their feedback. */
void slw_group_discard(slw_group *group);

/* Gives every rank the profile of `root`. Collective. */
slw_status slw_comm_share_profile(slw_comm *comm, const slw_profile *profile, int root);

/* Takes a profile that some rank's process has measured on these nodes, or else measures. Collective. */
slw_status slw_comm_probe_once(slw_comm *comm);

/* For callers that need each result at once. In a group it would come later, through their stale pointers. */
slw_status slw_comm_check_ungrouped(const slw_comm *comm, const char *what);

/* Refuses a communicator that is NULL, has failed or is in a group, and finishes its requests. */
slw_status slw_comm_settle(slw_comm *comm);

#endif
