/* What the ranks of a communicator know of their cluster, and how that cuts a message into transfers. */
#ifndef SLW_COMM_CLUSTER_H
#define SLW_COMM_CLUSTER_H

#include <slimwire/link.h>

#include "comm/layout.h"
#include "core/util.h"

enum {
    SLW_DEFAULT_CHUNK = 60 << 10,        /* Under the eager limit of MPI over TCP. */
    SLW_DEFAULT_INTRA_CHUNK = 256 << 10, /* Stays in a core's cache. */
    SLW_EAGER_PART = 3840,               /* Crosses shared memory with no handshake. */
    SLW_LARGEST_PART = 1 << 30
};

/* All that a price depends on. Every rank holds the same. */
typedef struct slw_cluster {
    const slw_profile *profile;
    const slw_layout *layout;
    size_t chunk_bytes, intra_chunk_bytes; /* The transport's largest good messages. */
    bool chunk_is_fixed;                   /* The caller named the chunk size. */
} slw_cluster;

static inline bool slw_goes_eagerly(bool within_node, size_t size)
{
    return within_node && size <= 3 * (size_t)SLW_EAGER_PART;
}

/* A message of a few chunks goes in parts that the transport likes; a longer one amortises its own start. */
static inline size_t slw_cluster_part_size(const slw_cluster *cluster, bool within_node, size_t size)
{
    size_t part = within_node ? cluster->intra_chunk_bytes : cluster->chunk_bytes;
    if (slw_goes_eagerly(within_node, size))
        part = slw_min(part, SLW_EAGER_PART);
    return size > 16 * part ? SLW_LARGEST_PART : part;
}

#endif
