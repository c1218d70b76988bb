/* A host transport between forked ranks, which stands in for MPI. */
#ifndef TESTS_CUDA_COMM_SOCKETS_H
#define TESTS_CUDA_COMM_SOCKETS_H

#include <slimwire/comm.h>

enum { SOCKETS_MOST_RANKS = 4 };

typedef struct sockets {
    int ranks;
    int ends[SOCKETS_MOST_RANKS][SOCKETS_MOST_RANKS][2]; /* By rank, peer and tag. */
} sockets;

/* Before the fork, and after the ranks have ended. */
void sockets_open(sockets *mesh, int ranks);
void sockets_close(const sockets *mesh);

slw_transport sockets_transport(const sockets *mesh, int rank);

#endif
