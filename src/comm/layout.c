#include "comm/layout.h"

#include <stdlib.h>

#include "core/error.h"

/* Until the layout is finished, `members` holds each node's lowest rank. */
static int find_node(const slw_layout *layout, const uint64_t *ids, int rank)
{
    for (int node = layout->nodes - 1; node >= 0; node--)
        if (ids[layout->members[node]] == ids[rank])
            return node;
    return layout->nodes;
}

slw_status slw_layout_init(slw_layout *layout, int ranks, const uint64_t *ids, int ranks_per_node)
{
    size_t n = (size_t)ranks;
    int *block = calloc(4 * n + 1, sizeof *block);
    if (!block)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate the layout of %d ranks", ranks);
    *layout = (slw_layout){.ranks = ranks,
                           .node_of = block,
                           .local_of = block + n,
                           .members = block + 2 * n,
                           .first = block + 3 * n};

    int *sizes = layout->first + 1;
    for (int rank = 0; rank < ranks; rank++) {
        int node = ids ? find_node(layout, ids, rank) : rank / ranks_per_node;
        if (node == layout->nodes)
            layout->members[layout->nodes++] = rank;
        layout->node_of[rank] = node;
        layout->local_of[rank] = sizes[node]++;
    }
    for (int node = 0; node < layout->nodes; node++)
        if (sizes[node] > sizes[layout->largest_node])
            layout->largest_node = node;
    for (int node = 0; node < layout->nodes; node++)
        layout->first[node + 1] += layout->first[node];
    for (int rank = 0; rank < ranks; rank++)
        layout->members[layout->first[layout->node_of[rank]] + layout->local_of[rank]] = rank;
    return SLW_OK;
}

void slw_layout_free(slw_layout *layout)
{
    free(layout->node_of);
    *layout = (slw_layout){0};
}
