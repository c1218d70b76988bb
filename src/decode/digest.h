/* The mixing step of the digests by which ranks compare their calls, for both C and CUDA. */
#ifndef SLW_DECODE_DIGEST_H
#define SLW_DECODE_DIGEST_H

#include <stdint.h>

#include "core/portable.h"

/* One step of SplitMix64. It is not cryptographic. */
SLW_PORTABLE uint64_t slw_digest_word(uint64_t digest, uint64_t word)
{
    uint64_t z = digest + (word + 1) * 0x9e3779b97f4a7c15u;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9u;
    z = (z ^ z >> 27) * 0x94d049bb133111ebu;
    return z ^ z >> 31;
}

/* The seed of a call that has no settings, after `draws` calls that sampled or verified. Using ~draws counts
 * down from 2^64 - 1, to avoid the sequence numbers that callers pass to slw_worker_sequence_seed(). */
SLW_PORTABLE uint64_t slw_default_seed(uint64_t worker_seed, uint64_t draws)
{
    return slw_digest_word(worker_seed, ~draws);
}

#endif
