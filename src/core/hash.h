/* A fast 64-bit hash, for cache keys and for detecting that ranks disagree. It is not cryptographic. */
#ifndef SLW_CORE_HASH_H
#define SLW_CORE_HASH_H

#include <stdint.h>

static inline uint64_t slw_hash_word(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15 + 1;
    return hash ^ (hash >> 29);
}

/* NULL hashes as the empty text. */
static inline uint64_t slw_hash_text(uint64_t hash, const char *text)
{
    for (; text && *text; text++)
        hash = slw_hash_word(hash, (unsigned char)*text);
    return slw_hash_word(hash, 0);
}

#endif
