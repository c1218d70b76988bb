#include "comm/exchange.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static uint64_t state_of(const test_exchange *exchange, int from, int to)
{
    return exchange->seed << 16 | (uint64_t)from << 8 | (uint64_t)to;
}

static size_t count_of(const test_exchange *exchange, int from, int to, size_t tokens)
{
    uint64_t state = ~state_of(exchange, from, to);
    bool is_idle = exchange->seed % 2 && (from == 0 || to == 0);
    return is_idle || test_random(&state) % 3 == 0 ? 0 : (1 + test_random(&state) % tokens) * EXCHANGE_TOKEN;
}

/* Each token's largest value is 127, so int8's scale is 1 and it rounds to integers. None is near a tie. */
static float value_of(uint64_t *state, size_t index)
{
    return index % EXCHANGE_TOKEN ? (float)(test_random(state) % 250) - 125 + 0.3f : 127;
}

test_exchange exchange_open(int rank, int ranks, uint64_t seed, size_t tokens)
{
    test_exchange exchange = {rank, ranks, .seed = seed};
    for (int peer = 0; peer < ranks; peer++) {
        exchange.sent += exchange.send_counts[peer] = count_of(&exchange, rank, peer, tokens);
        exchange.received += exchange.recv_counts[peer] = count_of(&exchange, peer, rank, tokens);
    }
    float *next = exchange.send = test_alloc(exchange.sent * sizeof(float));
    exchange.recv = test_alloc(exchange.received * sizeof(float));
    for (int peer = 0; peer < ranks; peer++) {
        uint64_t state = state_of(&exchange, rank, peer);
        for (size_t i = 0; i < exchange.send_counts[peer]; i++)
            *next++ = value_of(&state, i);
    }
    return exchange;
}

static float rounded(float value, const char *codec)
{
    int exponent;
    float fraction = frexpf(value, &exponent);
    if (strcmp(codec, "bfloat16") == 0)
        return ldexpf(rintf(fraction * 256), exponent - 8);
    return strcmp(codec, "none") == 0 ? value : rintf(value);
}

void exchange_close(test_exchange *exchange, const char *codec)
{
    const float *next = exchange->recv;
    for (int peer = 0; peer < exchange->ranks; peer++) {
        uint64_t state = state_of(exchange, peer, exchange->rank);
        for (size_t i = 0; i < exchange->recv_counts[peer]; i++, next++) {
            float want = rounded(value_of(&state, i), peer == exchange->rank ? "none" : codec);
            if (!(*next == want))
                rank_fail("with %s, value %zu from rank %d is %.9g, not %.9g", codec, i, peer, *next, want);
        }
    }
    free(exchange->send);
    free(exchange->recv);
}
