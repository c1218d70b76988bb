/* The counter-based random numbers, for both C and CUDA.
 *
 * A draw is an exponential race, which is equivalent to the Gumbel-max trick. Each token gets a random 32-bit
 * word, which gives it an exponentially distributed "wait". Its "rank" is its probability divided by its
 * wait, and the token with the highest rank wins. */
#ifndef SLW_SAMPLE_NOISE_H
#define SLW_SAMPLE_NOISE_H

#include <slimwire/sample.h>

#include "sample/arith.h"

/* Independent streams of random numbers: for the draw, for accepting a draft token, and for the redraw after
 * a rejection. The stream is ORed into the token before hashing, above the bits that a token can use. */
enum { SLW_STREAM_DRAW = 0, SLW_STREAM_COIN = 1 << 29, SLW_STREAM_REDRAW = 1 << 30 };

/* One round of MurmurHash3_x86_32. */
SLW_PORTABLE uint32_t slw_hash_absorb(uint32_t state, uint32_t word)
{
    word *= 0xcc9e2d51u;
    state ^= (word << 15 | word >> 17) * 0x1b873593u;
    return (state << 13 | state >> 19) * 5 + 0xe6546b64u;
}

SLW_PORTABLE uint32_t slw_hash_prefix(uint64_t seed, uint64_t position)
{
    uint32_t state = slw_hash_absorb(slw_hash_absorb(0, (uint32_t)seed), (uint32_t)(seed >> 32));
    return slw_hash_absorb(state, (uint32_t)position);
}

SLW_PORTABLE uint32_t slw_hash_token(uint32_t prefix, uint32_t token)
{
    uint32_t hash = slw_hash_absorb(prefix, token) ^ 4 * (uint32_t)sizeof token;
    hash = (hash ^ hash >> 16) * 0x85ebca6bu;
    hash = (hash ^ hash >> 13) * 0xc2b2ae35u;
    return hash ^ hash >> 16;
}

/* The lowest and highest hashes are special cases. Their waits would be infinite and zero, so their tokens
 * would never or always win. */
SLW_PORTABLE double slw_gumbel_wait(uint32_t hash)
{
    return hash == 0 ? 23 : hash == UINT32_MAX ? 0x1p-32 : -slw_ln(hash / 4294967295.0);
}

/* A cheap lower bound on slw_gumbel_wait() and slw_philox_wait(), in units of 2^-24. It follows from -ln u >=
 * 1 - u. */
SLW_PORTABLE float slw_least_wait(uint32_t word)
{
    int32_t units = (int32_t)(~word >> 8) - 2;
    return (float)(units > 0 ? units : 0);
}

/* A cheap test that rules most tokens out: a token can beat the rank `best` only if its probability is above
 * this times its slw_least_wait(). */
SLW_PORTABLE float slw_race_bar(double best)
{
    return best > 0x1p-80 ? (float)(best * 0x1.ffp-25) : 0;
}

/* Whether to accept a draft token that has the probability `q` under the draft model and `p` under the
 * target. */
SLW_PORTABLE bool slw_coin_accepts(uint32_t prefix, float p, float q)
{
    return slw_hash_token(prefix, SLW_STREAM_COIN) * 0x1p-32 * q < p;
}

/* A Philox4x32-10 key and counter for the tokens from `first` on. Each token stands for one thread of
 * PyTorch's CUDA kernel, and takes output word number `word` of that thread's counter. */
typedef struct slw_philox {
    uint64_t seed, offset;
    uint32_t first, word;
} slw_philox;

/* The number of threads that PyTorch would launch for a row: a block for each 256 tokens, up to the number of
 * blocks that can be resident on the GPU. */
SLW_PORTABLE uint32_t slw_philox_span(const slw_sampling *settings, uint32_t vocab)
{
    const uint32_t block = 256, needed = (vocab + block - 1) / block;
    uint64_t each = (uint32_t)settings->threads_per_multiprocessor / block;
    uint64_t resident = (uint32_t)settings->multiprocessors * (each ? each : 1);
    return block * (needed < resident ? needed : (uint32_t)resident);
}

/* The Philox state for `token`. Each run of `span` consecutive tokens shares one. */
SLW_PORTABLE slw_philox slw_philox_locate(const slw_sampling *settings, uint32_t vocab, uint32_t span,
                                          uint32_t token)
{
    uint32_t chunk = token / span, calls = (vocab + 4 * span - 1) / (4 * span);
    slw_philox counter = {settings->seed, settings->position * calls + chunk / 4, chunk * span, chunk % 4};
    return counter;
}

SLW_PORTABLE uint32_t slw_philox_word(slw_philox philox, uint32_t token)
{
    uint32_t a = (uint32_t)philox.offset, b = (uint32_t)(philox.offset >> 32), c = token - philox.first,
             d = 0;
    for (uint32_t round = 0; round < 10; round++) {
        uint64_t left = (uint64_t)a * 0xd2511f53u, right = (uint64_t)c * 0xcd9e8d57u;
        a = (uint32_t)(right >> 32) ^ b ^ ((uint32_t)philox.seed + round * 0x9e3779b9u);
        b = (uint32_t)right;
        c = (uint32_t)(left >> 32) ^ d ^ ((uint32_t)(philox.seed >> 32) + round * 0xbb67ae85u);
        d = (uint32_t)left;
    }
    return philox.word == 0 ? a : philox.word == 1 ? b : philox.word == 2 ? c : d;
}

SLW_PORTABLE double slw_philox_wait(uint32_t word)
{
    float uniform = (float)word * 0x1p-32f + 0x1p-33f;
    return uniform >= 1 - 0x1p-24f ? 0x1p-24f : (float)-slw_ln(uniform);
}

#endif
