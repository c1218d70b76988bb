/* What a link profile holds. It has no pointers, so ranks share it as bytes. */
#ifndef SLW_LINK_PROFILE_H
#define SLW_LINK_PROFILE_H

#include "codec/codec.h"
#include "link/link.h"

enum { SLW_PROFILE_VERSION = 2, SLW_PROFILE_MAX_CODECS = 32, SLW_PROFILE_MAX_TIMINGS = 16 };

/* Speeds in fp32 values a second, on one core or one GPU. 0 means that the typical speed is used. */
typedef struct slw_codec_speed {
    char name[24]; /* As slw_codec_name() gives it. */
    double encode;
    double decode;
    double accumulate; /* For adding each term of a sum after the first. */
} slw_codec_speed;

typedef struct slw_processor {
    double launch_seconds; /* The fixed cost of one encode or decode. */
    int codec_count;
    slw_codec_speed codecs[SLW_PROFILE_MAX_CODECS];
} slw_processor;

/* The seconds that one all-reduce of fp32 values took: NCCL's own, and a whole call with SLW_TIMED_CODEC. */
typedef struct slw_timing {
    double bytes, nccl, compressed;
} slw_timing;

#define SLW_TIMED_CODEC "fp8"

/* What calls over NCCL cost beyond their links and kernels. Version 1 has none of this. */
typedef struct slw_nccl_costs {
    double kernel_enqueue, group_enqueue; /* The host's time to put one on a stream. */
    int ranks, nodes;                     /* Of the communicator that was timed. */
    int timing_count;
    slw_timing timings[SLW_PROFILE_MAX_TIMINGS]; /* By rising size. */
} slw_nccl_costs;

struct slw_profile {
    char name[64];
    char source[256];                     /* Where the figures come from. */
    slw_link links[SLW_LINK_CLASS_COUNT]; /* A bandwidth of 0 means that the class is not described. */
    slw_processor cpu, gpu;
    slw_nccl_costs nccl;
};

/* Like slw_profile_create(), but in the caller's memory. */
void slw_profile_init(slw_profile *profile);

/* The profile's link of this class, or else a typical one. */
slw_link slw_profile_link_or_default(const slw_profile *profile, slw_link_class link_class);

/* The processor's speed for the codec, or else a typical one. The result's `name` is empty. */
slw_codec_speed slw_profile_speed_or_default(const slw_profile *profile, int on_gpu, const slw_codec *codec);

/* Interpolates the timings at `bytes`, or gives the nearest if that is outside them.
 * False if there are none for a communicator of this shape. */
bool slw_profile_timing(const slw_profile *profile, int ranks, int nodes, double bytes, slw_timing *timing);

/* Call when a profile's links change, since that invalidates its timings of whole calls. */
void slw_profile_drop_timings(slw_profile *profile);

#endif
