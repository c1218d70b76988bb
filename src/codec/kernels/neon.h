/* The AArch64 part of vector.h. It loads and stores vectors of bytes, because those need no alignment. */
#ifndef SLW_CODEC_KERNELS_NEON_H
#define SLW_CODEC_KERNELS_NEON_H

#include <arm_neon.h>

SLW_INLINE ints round_to_int(floats values)
{
    return vcvtnq_s32_f32(values);
}

SLW_INLINE floats canonical(floats values)
{
    return vbslq_f32(vceqq_f32(values, values), values, vdupq_n_f32(slw_bits_float(SLW_NAN_BITS)));
}

SLW_INLINE ints max_int(ints a, ints b)
{
    return vmaxq_s32(a, b);
}

SLW_INLINE ints min_int(ints a, ints b)
{
    return vminq_s32(a, b);
}

SLW_INLINE ints floor_to_int(floats values)
{
    return vcvtmq_s32_f32(values);
}

SLW_INLINE floats square_root(floats values)
{
    return vsqrtq_f32(values);
}

SLW_INLINE floats add_signed(floats a, floats b, floats signs)
{
    return vfmaq_f32(a, b, signs);
}

SLW_INLINE words lane_numbers(void)
{
    return (words){0, 1, 2, 3};
}

SLW_INLINE floats exchange(floats values, unsigned stride)
{
    return stride == 1 ? vrev64q_f32(values) : vextq_f32(values, values, 2);
}

SLW_INLINE floats interleave(floats a, floats b, unsigned stride)
{
    return vbslq_f32((words)((lane_numbers() & stride) != 0), b, a);
}

SLW_INLINE words pick_bytes(const uint8_t *first, const uint8_t *second, words indices)
{
    (void)second;
    return (words)vqtbl1q_u8(vcombine_u8(vld1_u8(first), vdup_n_u8(0)), (uint8x16_t)indices);
}

SLW_INLINE uint32_t largest_lane(ints values)
{
    return (uint32_t)vmaxvq_s32(values);
}

SLW_INLINE uint32_t sum_of_lanes(words values)
{
    return vaddvq_u32(values);
}

SLW_INLINE floats read_float64(const uint8_t *codes, size_t i)
{
    return vcvt_high_f32_f64(vcvt_f32_f64(vreinterpretq_f64_u8(vld1q_u8(codes + 8 * i))),
                             vreinterpretq_f64_u8(vld1q_u8(codes + 8 * i + 16)));
}

SLW_INLINE floats read_float16(const uint8_t *codes, size_t i)
{
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(codes + 2 * i)));
}

SLW_INLINE words read_halves(const uint8_t *codes, size_t i)
{
    return vmovl_u16(vreinterpret_u16_u8(vld1_u8(codes + 2 * i)));
}

SLW_INLINE ints read_bytes(const uint8_t *codes, size_t i)
{
    return (ints)(vdupq_n_u32(*(const slw_u32 *)(codes + i)) << (words){24, 16, 8, 0}) >> 24;
}

SLW_INLINE floats read_bytes_as_float16(const uint8_t *codes, size_t i)
{
    int16x4_t halves = vget_low_s16(vshll_n_s8(vcreate_s8(*(const slw_u32 *)(codes + i)), 7));
    return vcvt_f32_f16(vreinterpret_f16_s16(vbic_s16(halves, vdup_n_s16(0x4000))));
}

SLW_INLINE ints read_nibbles(const uint8_t *codes, size_t i)
{
    return (ints)(vdupq_n_u32(*(const slw_u16 *)(codes + i / 2)) << (words){28, 24, 20, 16}) >> 28;
}

SLW_INLINE floats read_sign(const uint8_t *codes, size_t i)
{
    words top = vdupq_n_u32(codes[i / 8]) << ((words){31, 30, 29, 28} - (uint32_t)(i % 8));
    return (floats)((top & 0x80000000) | 0x3f800000);
}

SLW_INLINE void write_float64(uint8_t *codes, floats values)
{
    vst1q_u8(codes, vreinterpretq_u8_f64(vcvt_f64_f32(vget_low_f32(values))));
    vst1q_u8(codes + 16, vreinterpretq_u8_f64(vcvt_high_f64_f32(values)));
}

SLW_INLINE void write_float16(uint8_t *codes, floats values)
{
    vst1_u8(codes, vreinterpret_u8_f16(vcvt_f16_f32(values)));
}

SLW_INLINE void write_halves(uint8_t *codes, words values)
{
    vst1_u8(codes, vreinterpret_u8_u16(vmovn_u32(values)));
}

/* Narrows four vectors to signed bytes with saturation, keeping the order of the lanes. */
SLW_INLINE uint8x16_t pack_bytes(const ints group[4])
{
    int16x8_t low = vqmovn_high_s32(vqmovn_s32(group[0]), group[1]),
              high = vqmovn_high_s32(vqmovn_s32(group[2]), group[3]);
    return vreinterpretq_u8_s8(vqmovn_high_s16(vqmovn_s16(low), high));
}

SLW_INLINE void write_bytes(uint8_t *codes, const ints group[4])
{
    vst1q_u8(codes, pack_bytes(group));
}

SLW_INLINE void write_nibbles(uint8_t *codes, const ints group[4])
{
    uint16x8_t pairs = vreinterpretq_u16_u8(pack_bytes(group));
    vst1_u8(codes, vsli_n_u8(vmovn_u16(pairs), vshrn_n_u16(pairs, 8), 4));
}

SLW_INLINE uint64_t sign_bits(const ints group[4])
{
    uint8x16_t places = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    uint8x16_t bits = vandq_u8(vcltzq_s8(vreinterpretq_s8_u8(pack_bytes(group))), places);
    return vaddv_u8(vget_low_u8(bits)) | (uint64_t)vaddv_u8(vget_high_u8(bits)) << 8;
}

/* An ordinary store is enough: AArch64 CPUs detect when whole cache lines are being overwritten. */
SLW_INLINE void stream_floats(slw_f32 *out, floats values)
{
    vst1q_u8((uint8_t *)out, vreinterpretq_u8_f32(values));
}

SLW_INLINE uint32_t lowest_bit(uint64_t word)
{
    return (uint32_t)__builtin_ctzll(word | 1ull << 63);
}

#endif
