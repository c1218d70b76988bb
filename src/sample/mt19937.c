/* The 32-bit Mersenne Twister. It regenerates its state one word at a time, not 624 at once. */
#include <stdlib.h>

#include "sample/sampler.h"

enum { WORDS = 624, LAG = 397 };

typedef struct twister {
    uint32_t words[WORDS], next;
} twister;

struct slw_mt19937 {
    twister now, marked;
};

slw_status slw_mt19937_create(uint32_t seed, slw_mt19937 **generator)
{
    SLW_REQUIRE(generator);
    *generator = calloc(1, sizeof **generator);
    if (!*generator)
        return slw_fail(SLW_ERR_MEMORY, "no memory for an mt19937 generator");
    for (uint32_t i = 0; i < WORDS; i++) {
        (*generator)->now.words[i] = seed;
        seed = 1812433253u * (seed ^ seed >> 30) + i + 1;
    }
    return SLW_OK;
}

void slw_mt19937_destroy(slw_mt19937 *generator)
{
    free(generator);
}

static uint32_t next_word(twister *state)
{
    uint32_t at = state->next, *words = state->words;
    state->next = (at + 1) % WORDS;
    uint32_t joined = (words[at] & 0x80000000u) | (words[state->next] & 0x7fffffffu);
    uint32_t word = words[at] = words[(at + LAG) % WORDS] ^ joined >> 1 ^ (joined & 1) * 0x9908b0dfu;
    word ^= word >> 11;
    word ^= word << 7 & 0x9d2c5680u;
    word ^= word << 15 & 0xefc60000u;
    return word ^ word >> 18;
}

double slw_mt19937_uniform(slw_mt19937 *generator)
{
    double low = next_word(&generator->now), high = next_word(&generator->now);
    return fmin((low + high * 0x1p32) * 0x1p-64, 1 - 0x1p-53);
}

void slw_mt19937_mark(slw_mt19937 *generator)
{
    generator->marked = generator->now;
}

void slw_mt19937_rewind(slw_mt19937 *generator)
{
    generator->now = generator->marked;
}
