/* The cluster description that all ranks of a communicator share, and the rule for splitting a message into
 * the parts that are posted to the transport. */
#ifndef SLW_COMM_CLUSTER_H
#define SLW_COMM_CLUSTER_H

#include <slimwire/link.h>

#include "comm/layout.h"
#include "core/util.h"

enum {
    SLW_DEFAULT_CHUNK = 60 << 10,        /* Under the eager limit of MPI over TCP. */
    SLW_DEFAULT_INTRA_CHUNK = 256 << 10, /* Stays in a core's cache. */
    SLW_EAGER_PART = 3840,               /* Small enough for MPI's eager protocol in shared memory. */
    SLW_LARGEST_PART = 1 << 30
};

/* Everything that the cost model needs besides the call itself. It is identical on every rank. */
typedef struct slw_cluster {
    const slw_profile *profile;
    const slw_layout *layout;
    /* The transport's preferred message sizes: between nodes, and within a node. */
    size_t chunk_bytes, intra_chunk_bytes;
    bool chunk_is_fixed; /* The caller named the chunk size. */
} slw_cluster;

static inline bool slw_goes_eagerly(bool within_node, size_t size)
{
    return within_node && size <= 3 * (size_t)SLW_EAGER_PART;
}

/* The size of the parts in which a message of `size` bytes is posted. A message of up to 16 parts is split at
 * the transport's preferred size. A longer one goes whole, since its start-up cost is small beside its
 * transfer time. */
static inline size_t slw_cluster_part_size(const slw_cluster *cluster, bool within_node, size_t size)
{
    size_t part = within_node ? cluster->intra_chunk_bytes : cluster->chunk_bytes;
    if (slw_goes_eagerly(within_node, size))
        part = slw_min(part, SLW_EAGER_PART);
    return size > 16 * part ? SLW_LARGEST_PART : part;
}

#endif
