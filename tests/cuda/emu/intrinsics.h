/* CUDA's device functions, under their own names. */
#ifndef TESTS_CUDA_EMU_INTRINSICS_H
#define TESTS_CUDA_EMU_INTRINSICS_H

#include <limits>
#include <type_traits>

#include <math.h>
#include <string.h>

#include "cuda/emu/kernel.h"

constexpr int warpSize = 32;

namespace emu
{

template <typename To, typename From> To bits_as(From from)
{
    To to{};
    memcpy(static_cast<void *>(&to), &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

/* `source` counts from the start of the lane's segment. Outside the segment, the lane keeps its value. */
template <typename T> T shuffle(unsigned mask, T value, int source, int width)
{
    static_assert(sizeof(T) <= 8);
    unsigned from = source >= 0 && source < width ? (lane & -width) + source : lane;
    return bits_as<T>(warp_collective(WarpOp::shuffle, mask, bits_as<int64_t>(value), from));
}

/* Conversions to integers saturate, and take NaN to 0. */
template <typename To, typename From> To saturate(From value)
{
    using limits = std::numeric_limits<To>;
    if (value != value)
        return 0;
    return value <= From(limits::min())   ? limits::min()
           : value >= From(limits::max()) ? limits::max()
                                          : To(value);
}

template <typename T> using Same = std::common_type_t<T>;

template <typename T> T replace(T *address, Same<T> value)
{
    T old = *address;
    *address = value;
    return old;
}

} // namespace emu

// clang-format off
inline void __syncthreads(int line = __builtin_LINE(), const char *file = __builtin_FILE())
{ if (!emu::is_removed(file, line)) emu::barrier(true, line); }
inline int __syncthreads_count(int vote, int line = __builtin_LINE()) { return emu::barrier(vote, line).yes; }
inline int __syncthreads_or(int vote, int line = __builtin_LINE()) { return emu::barrier(vote, line).yes > 0; }
inline int __syncthreads_and(int vote, int line = __builtin_LINE()) { return emu::barrier(vote, line).no == 0; }
inline void __syncwarp(unsigned mask = ~0u, int line = __builtin_LINE(), const char *file = __builtin_FILE())
{ if (!emu::is_removed(file, line)) emu::warp_collective(emu::WarpOp::sync, mask, 0); }
inline void __threadfence() {}
inline void __threadfence_block() {}
#define __builtin_assume(fact) ((void)0)

template <typename T> T __shfl_sync(unsigned mask, T value, int source, int width = warpSize)
{ return emu::shuffle(mask, value, source & (width - 1), width); }
template <typename T> T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize)
{ return emu::shuffle(mask, value, int(emu::lane % width - delta), width); }
template <typename T> T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize)
{ return emu::shuffle(mask, value, int(emu::lane % width + delta), width); }
template <typename T> T __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize)
{ return emu::shuffle(mask, value, int(emu::lane ^ flip), int(emu::lane ^ flip) < int(emu::lane & -width) + width ? warpSize : 0); }

inline unsigned __ballot_sync(unsigned mask, int vote)
{ return emu::warp_collective(emu::WarpOp::ballot, mask, int64_t{vote != 0} << emu::lane); }
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }
template <typename T> unsigned __match_any_sync(unsigned mask, T value)
{ return emu::warp_collective(emu::WarpOp::match, mask, emu::bits_as<int64_t>(value)); }

#define EMU_REDUCE(name, op, T) \
    inline T name(unsigned mask, T value) { return T(emu::warp_collective(emu::WarpOp::op, mask, value)); }
EMU_REDUCE(__reduce_add_sync, add, unsigned) EMU_REDUCE(__reduce_add_sync, add, int)
EMU_REDUCE(__reduce_min_sync, min, unsigned) EMU_REDUCE(__reduce_min_sync, min, int)
EMU_REDUCE(__reduce_max_sync, max, unsigned) EMU_REDUCE(__reduce_max_sync, max, int)
EMU_REDUCE(__reduce_and_sync, bit_and, unsigned)
EMU_REDUCE(__reduce_or_sync, bit_or, unsigned)
EMU_REDUCE(__reduce_xor_sync, bit_xor, unsigned)

/* Integers only: a sum of floats would depend on the order of threads. */
#define EMU_ATOMIC(name, result) \
    template <typename T, typename = std::enable_if_t<std::is_integral_v<T>>> \
    T name(T *address, emu::Same<T> value) { return emu::replace(address, T(result)); }
EMU_ATOMIC(atomicAdd, std::make_unsigned_t<T>(*address) + value)
EMU_ATOMIC(atomicSub, std::make_unsigned_t<T>(*address) - value)
EMU_ATOMIC(atomicMin, value < *address ? value : *address)
EMU_ATOMIC(atomicMax, value > *address ? value : *address)
EMU_ATOMIC(atomicAnd, *address & value)
EMU_ATOMIC(atomicOr, *address | value)
EMU_ATOMIC(atomicXor, *address ^ value)
EMU_ATOMIC(atomicInc, *address >= value ? 0 : *address + 1)
EMU_ATOMIC(atomicExch, value)
template <typename T> T atomicCAS(T *address, emu::Same<T> expected, emu::Same<T> value)
{ return emu::replace(address, *address == expected ? value : *address); }

template <typename T> T __ldg(const T *address) { return *address; }
template <typename T> T __ldca(const T *address) { emu::count_load(address, sizeof(T)); return *address; }
template <typename T> T __ldcs(const T *address) { return *address; }
template <typename T> T __ldcg(const T *address) { return *address; }
template <typename T> void __stcs(T *address, emu::Same<T> value) { *address = value; }
template <typename T> void __stcg(T *address, emu::Same<T> value) { *address = value; }

template <typename A, typename B> std::common_type_t<A, B> min(A a, B b)
{ if constexpr (std::is_floating_point_v<A>) return fmin(a, b); else return emu::Same<decltype(a + b)>(a) < emu::Same<decltype(a + b)>(b) ? a : b; }
template <typename A, typename B> std::common_type_t<A, B> max(A a, B b)
{ if constexpr (std::is_floating_point_v<A>) return fmax(a, b); else return emu::Same<decltype(a + b)>(a) > emu::Same<decltype(a + b)>(b) ? a : b; }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift)
{ return (uint64_t{high} << 32 | low) << (shift & 31) >> 32; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift)
{ return unsigned((uint64_t{high} << 32 | low) >> (shift & 31)); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector)
{
    unsigned result = 0;
    for (int i = 0; i < 4; i++)
        result |= unsigned((uint64_t{high} << 32 | low) >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}

inline unsigned __float_as_uint(float x) { return emu::bits_as<unsigned>(x); }
inline int __float_as_int(float x) { return emu::bits_as<int>(x); }
inline float __uint_as_float(unsigned x) { return emu::bits_as<float>(x); }
inline float __int_as_float(int x) { return emu::bits_as<float>(x); }
inline long long __double_as_longlong(double x) { return emu::bits_as<long long>(x); }
inline double __longlong_as_double(long long x) { return emu::bits_as<double>(x); }

inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __frcp_rn(float a) { return 1 / a; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dsub_rn(double a, double b) { return a - b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline double __ddiv_rn(double a, double b) { return a / b; }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }

inline int __float2int_rn(float x) { return emu::saturate<int>(rintf(x)); }
inline int __float2int_rz(float x) { return emu::saturate<int>(x); }
inline unsigned __float2uint_rn(float x) { return emu::saturate<unsigned>(rintf(x)); }
inline unsigned __float2uint_rz(float x) { return emu::saturate<unsigned>(x); }
inline unsigned long long __float2ull_rn(float x) { return emu::saturate<unsigned long long>(rintf(x)); }
inline unsigned long long __float2ull_rz(float x) { return emu::saturate<unsigned long long>(x); }
inline unsigned long long __double2ull_rz(double x) { return emu::saturate<unsigned long long>(x); }
inline float __int2float_rn(int x) { return float(x); }
inline float __uint2float_rn(unsigned x) { return float(x); }
inline float __ull2float_rn(unsigned long long x) { return float(x); }
inline double __ull2double_rn(unsigned long long x) { return double(x); }
inline float __double2float_rn(double x) { return float(x); }
// clang-format on

#endif
