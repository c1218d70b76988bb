/* Loads and stores at any alignment, as wide as the alignment allows. */
#ifndef SLW_CUDA_KERNELS_MEMORY_CUH
#define SLW_CUDA_KERNELS_MEMORY_CUH

#include "cuda/kernels/threads.cuh"

/* The encoded form of one thread's run. */
template <int BYTES> struct Words {
    uint32_t at[(BYTES + 3) / 4];
};

SLW_DEVICE bool is_aligned(const void *pointer, unsigned bytes)
{
    return (uintptr_t)pointer % bytes == 0;
}

template <typename Unsigned> SLW_DEVICE Unsigned load_scalar(const uint8_t *from)
{
    if (is_aligned(from, sizeof(Unsigned)))
        return *(const Unsigned *)from;
    Unsigned value = 0;
#pragma unroll 1
    for (unsigned i = 0; i < sizeof value; i++)
        value |= (Unsigned)from[i] << 8 * i;
    return value;
}

template <typename Unsigned> SLW_DEVICE void store_scalar(uint8_t *to, Unsigned value)
{
    if (is_aligned(to, sizeof value)) {
        *(Unsigned *)to = value;
        return;
    }
#pragma unroll 1
    for (unsigned i = 0; i < sizeof value; i++)
        to[i] = (uint8_t)(value >> 8 * i);
}

/* `from` is aligned to 4 bytes, or to 2 for runs of 16-bit values and of signs. */
template <int BYTES> SLW_DEVICE Words<BYTES> load_words(const uint8_t *from)
{
    /* The compiler cannot infer the address space of a pointer from the table, and would use
     * generic loads. */
    __builtin_assume(__isGlobal(from));
    Words<BYTES> words;
    if constexpr (BYTES == 2) {
        words.at[0] = *(const uint16_t *)from;
    } else if (BYTES >= 16 && is_aligned(from, 16)) {
#pragma unroll
        for (int i = 0; i < BYTES / 16; i++) {
            uint4 vector = ((const uint4 *)from)[i];
            words.at[4 * i] = vector.x, words.at[4 * i + 1] = vector.y;
            words.at[4 * i + 2] = vector.z, words.at[4 * i + 3] = vector.w;
        }
    } else if (BYTES != 2 * SLW_RUN || is_aligned(from, 4)) {
#pragma unroll
        for (int i = 0; i < BYTES / 4; i++)
            words.at[i] = ((const uint32_t *)from)[i];
    } else {
#pragma unroll
        for (int i = 0; i < BYTES / 4; i++)
            words.at[i] = ((const uint16_t *)from)[2 * i] | (uint32_t)((const uint16_t *)from)[2 * i + 1]
                                                                << 16;
    }
    return words;
}

/* `from` is aligned to BYTES, or to 16 if that is less. Unlike load_words(), it does not branch on the
 * alignment, so the loads of several calls can be in flight at once. */
template <int BYTES> SLW_DEVICE Words<BYTES> load_aligned(const uint8_t *from)
{
    __builtin_assume(__isGlobal(from));
    Words<BYTES> words;
    if constexpr (BYTES == 2) {
        words.at[0] = *(const uint16_t *)from;
    } else if constexpr (BYTES == 4) {
        words.at[0] = *(const uint32_t *)from;
    } else if constexpr (BYTES == 8) {
        uint2 pair = *(const uint2 *)from;
        words.at[0] = pair.x, words.at[1] = pair.y;
    } else {
#pragma unroll
        for (int i = 0; i < BYTES / 16; i++) {
            uint4 vector = ((const uint4 *)from)[i];
            words.at[4 * i] = vector.x, words.at[4 * i + 1] = vector.y;
            words.at[4 * i + 2] = vector.z, words.at[4 * i + 3] = vector.w;
        }
    }
    return words;
}

/* A run of fp32 takes four 16-byte vectors. The fifth is padding, which avoids bank conflicts. */
constexpr int SLOT_VECTORS = 5;

/* This thread's slot of shared memory. A run is staged there when it must be indexed by a variable, which
 * registers do not allow. */
SLW_DEVICE uint4 *own_slot()
{
    __shared__ uint4 slots[SLW_THREADS * SLOT_VECTORS];
    return slots + threadIdx.x * SLOT_VECTORS;
}

/* Copies `size` bytes to `to` from consecutive slots, each of which holds `per_slot` bytes. `team` threads
 * share the copy, and this one is number `member`. */
SLW_DEVICE void drain_slots(uint8_t *to, const uint4 *slots, unsigned per_slot, unsigned size,
                            unsigned member, unsigned team)
{
    unsigned misfit = (unsigned)(uintptr_t)to | size, unit = misfit % 2 ? 1 : misfit % 4 ? 2 : 4;
#pragma unroll 1
    for (unsigned at = member * unit; at < size; at += team * unit) {
        const uint32_t *slot = (const uint32_t *)(slots + at / per_slot * SLOT_VECTORS);
        uint32_t word = slot[at % per_slot / 4] >> 8 * (at % 4);
        if (unit == 4)
            *(uint32_t *)(to + at) = word;
        else if (unit == 2)
            *(uint16_t *)(to + at) = (uint16_t)word;
        else
            to[at] = (uint8_t)word;
    }
}

template <int BYTES> SLW_DEVICE void store_aligned(void *to, const Words<BYTES> &words)
{
    if constexpr (BYTES == 2) {
        *(uint16_t *)to = (uint16_t)words.at[0];
    } else if constexpr (BYTES == 4) {
        *(uint32_t *)to = words.at[0];
    } else if constexpr (BYTES == 8) {
        *(uint2 *)to = uint2{words.at[0], words.at[1]};
    } else {
#pragma unroll
        for (int i = 0; i < BYTES / 16; i++)
            ((uint4 *)to)[i] =
                uint4{words.at[4 * i], words.at[4 * i + 1], words.at[4 * i + 2], words.at[4 * i + 3]};
    }
}

/* Stores the first `size` bytes. `warp_is_full` says that all lanes are storing whole, consecutive runs. Runs
 * of several vectors are then transposed through shared memory so that the stores coalesce. Otherwise each
 * 16-byte store would fill only half of a 32-byte sector. */
template <int BYTES>
SLW_DEVICE void store_words(uint8_t *to, const Words<BYTES> &words, unsigned size, bool warp_is_full)
{
    __builtin_assume(__isGlobal(to));
    constexpr int VECTORS = BYTES / 16;
    bool trades = VECTORS > 1 && warp_is_full;
    if (!trades && size == BYTES && is_aligned(to, smaller(BYTES, 16))) {
        store_aligned(to, words);
        return;
    }

    uint4 *slot = own_slot();
    if constexpr (BYTES <= 4)
        slot->x = words.at[0];
    else if constexpr (BYTES == 8)
        slot->x = words.at[0], slot->y = words.at[1];
    else
        store_aligned(slot, words);
    if (!trades) {
        drain_slots(to, slot, BYTES, size, 0, 1);
    } else if constexpr (VECTORS > 1) {
        to -= lane() * BYTES;
        slot -= lane() * SLOT_VECTORS;
        __syncwarp();
        if (is_aligned(to, 16)) {
#pragma unroll
            for (unsigned i = 0; i < VECTORS; i++) {
                unsigned vector = i * SLW_WARP + lane();
                ((uint4 *)to)[vector] = slot[vector / VECTORS * SLOT_VECTORS + vector % VECTORS];
            }
        } else {
            drain_slots(to, slot, BYTES, SLW_WARP * BYTES, lane(), SLW_WARP);
        }
        __syncwarp();
    }
}

#endif
