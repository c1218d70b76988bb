/* Defaults for the figures that a profile leaves out. They are typical values, not measurements. */
#include <string.h>

#include "codec/ops.h"
#include "link/profile.h"

static const slw_link typical_links[SLW_LINK_CLASS_COUNT] = {
    /* PCIe 4.0 x16. */
    [SLW_LINK_HOST_DEVICE] = {sizeof(slw_link), .latency = 10e-6, .bandwidth = 31.5e9, .rate = 0.8},
    [SLW_LINK_DEVICE_DEVICE] = {sizeof(slw_link), .latency = 10e-6, .bandwidth = 31.5e9, .rate = 0.6},
    /* Shared memory, where the CPU does the copying. */
    [SLW_LINK_INTRA_NODE] = {sizeof(slw_link), .latency = 0.5e-6, .bandwidth = 6e9, .rate = 1,
                             .overhead = 0.3e-6, .cpu_bandwidth = 6e9},
    /* TCP over 10 Gbit/s Ethernet. */
    [SLW_LINK_INTER_NODE] = {sizeof(slw_link), .latency = 30e-6, .bandwidth = 1.25e9, .rate = 0.94,
                             .overhead = 8e-6, .cpu_bandwidth = 2e9},
};

void slw_profile_init(slw_profile *profile)
{
    memset(profile, 0, sizeof *profile);
    profile->cpu.launch_seconds = 50e-9;
    profile->gpu.launch_seconds = 5e-6;
    profile->nccl.kernel_enqueue = 4e-6;
    profile->nccl.group_enqueue = 10e-6;
}

slw_link slw_profile_link_or_default(const slw_profile *profile, slw_link_class link_class)
{
    return slw_profile_has_link(profile, link_class) ? profile->links[link_class] : typical_links[link_class];
}

static void fill_gaps(slw_codec_speed *speed, double encode, double decode, double accumulate)
{
    speed->encode = speed->encode > 0 ? speed->encode : encode;
    speed->decode = speed->decode > 0 ? speed->decode : decode;
    speed->accumulate = speed->accumulate > 0 ? speed->accumulate : accumulate;
}

static void fill_from(slw_codec_speed *speed, const slw_processor *processor, const char *codec)
{
    for (const slw_codec_speed *row = processor->codecs; row < processor->codecs + processor->codec_count;
         row++)
        if (strcmp(row->name, codec) == 0)
            fill_gaps(speed, row->encode, row->decode, row->accumulate);
}

slw_codec_speed slw_profile_speed_or_default(const slw_profile *profile, int on_gpu, const slw_codec *codec)
{
    slw_codec_speed speed = {0};
    if (profile) {
        /* Try the codec's full name first, and then its family's: all top-k variants share one row, unless
         * the profile lists them separately. */
        fill_from(&speed, on_gpu ? &profile->gpu : &profile->cpu, slw_codec_name(codec));
        fill_from(&speed, on_gpu ? &profile->gpu : &profile->cpu, codec->ops->name);
    }
    const slw_typical_speed *typical = on_gpu ? &codec->ops->gpu : &codec->ops->cpu;
    fill_gaps(&speed, 1e9 * typical->encode, 1e9 * typical->decode, 1e9 * typical->accumulate);
    return speed;
}
