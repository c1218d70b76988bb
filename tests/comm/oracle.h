/* What a call must give on every rank, worked out from docs/collectives.md on whole tensors, with the
 * reference codecs. It knows no chunks, messages or vector code. */
#ifndef TESTS_COMM_ORACLE_H
#define TESTS_COMM_ORACLE_H

#include <stdbool.h>

#include <slimwire/explain.h>

enum { ORACLE_MAX_RANKS = 40 };

/* Every codec that the oracle knows, in its canonical spelling, from "none" on. Then NULL. */
extern const char *const oracle_codecs[];

typedef struct oracle_call {
    slw_collective collective;
    slw_dtype dtype;
    slw_op op;
    size_t count;
    int root, target;
    const char *codec, *algorithm, *intra_codec;
    int ranks;
    const int *node_of; /* Nodes are numbered in the order of their lowest ranks. */

    /* By rank. Inputs and outputs are values of `dtype`. */
    double *inputs[ORACLE_MAX_RANKS], *outputs[ORACLE_MAX_RANKS];
    double *residuals[ORACLE_MAX_RANKS]; /* NULL without feedback. */
} oracle_call;

/* Fills the outputs and updates the residuals. */
void oracle_run(const oracle_call *call);

/* The nearest value of a float type; for an integer type, `value` without its fraction. */
double oracle_round(double value, slw_dtype dtype);

#endif
