/* Which ranks share a node. */
#ifndef SLW_COMM_LAYOUT_H
#define SLW_COMM_LAYOUT_H

#include <stdbool.h>

#include <slimwire/core.h>

enum { SLW_MAX_RANKS = 1 << 20 };

/* Nodes are numbered in the order of their lowest ranks. */
typedef struct slw_layout {
    int ranks, nodes;
    int largest_node;
    int *node_of;  /* By rank. */
    int *local_of; /* By rank: its index among its node's ranks. */
    int *members;  /* The ranks, node by node. */
    int *first;    /* By node: where its ranks start in `members`. A final entry marks the end. */
} slw_layout;

/* Ranks with equal ids share a node. Without ids, each `ranks_per_node` consecutive ranks do. */
slw_status slw_layout_init(slw_layout *layout, int ranks, const uint64_t *ids, int ranks_per_node);
void slw_layout_free(slw_layout *layout);

static inline int slw_node_size(const slw_layout *layout, int node)
{
    return layout->first[node + 1] - layout->first[node];
}

static inline int slw_node_member(const slw_layout *layout, int node, int local)
{
    return layout->members[layout->first[node] + local];
}

static inline bool slw_same_node(const slw_layout *layout, int a, int b)
{
    return layout->node_of[a] == layout->node_of[b];
}

#endif
