/* What a link profile holds. It has no pointers, so ranks share it as bytes. */
#ifndef SLW_LINK_PROFILE_H
#define SLW_LINK_PROFILE_H

#include "codec/codec.h"
#include "link/link.h"

enum { SLW_PROFILE_VERSION = 1, SLW_PROFILE_MAX_CODECS = 32 };

/* fp32 values a second, on one core or one GPU. 0 stands for a typical speed. */
typedef struct slw_codec_speed {
    char name[24]; /* As slw_codec_name() gives it. */
    double encode;
    double decode;
    double accumulate; /* Each further term of a sum. */
} slw_codec_speed;

typedef struct slw_processor {
    double launch_seconds; /* The fixed cost of one encode or decode. */
    int codec_count;
    slw_codec_speed codecs[SLW_PROFILE_MAX_CODECS];
} slw_processor;

struct slw_profile {
    char name[64];
    char source[256];                     /* Where the figures come from. */
    slw_link links[SLW_LINK_CLASS_COUNT]; /* A bandwidth of 0 means that the class is not described. */
    slw_processor cpu, gpu;
};

/* What slw_profile_create() makes, in the caller's memory. */
void slw_profile_init(slw_profile *profile);

/* The profile's link of this class, or else a typical one. */
slw_link slw_profile_link_or_default(const slw_profile *profile, slw_link_class link_class);

/* The processor's speed for the codec, or else a typical one. It has no name. */
slw_codec_speed slw_profile_speed_or_default(const slw_profile *profile, int on_gpu, const slw_codec *codec);

#endif
