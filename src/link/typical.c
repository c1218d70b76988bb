/* What stands in for the figures that a profile leaves out. They are typical values, not measurements. */
#include <string.h>

#include "core/util.h"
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

/* One AVX2 core, and a data-centre GPU with about 2 TB/s of memory bandwidth. Top-k comes last. */
static const struct typical_codec {
    const char *name;
    double cpu[3], gpu[3]; /* Encode, decode, accumulate. */
} typical_codecs[] = {
    {"none", {3e9, 3e9, 2.5e9}, {200e9, 200e9, 140e9}},
    {"float32", {3e9, 3e9, 2.5e9}, {200e9, 200e9, 140e9}},
    {"float16", {3e9, 3e9, 3e9}, {260e9, 260e9, 170e9}},
    {"bfloat16", {2.5e9, 3e9, 3e9}, {260e9, 260e9, 170e9}},
    {"int8", {1.8e9, 3e9, 3e9}, {250e9, 300e9, 180e9}},
    {"int4", {1.6e9, 2.5e9, 2.5e9}, {250e9, 300e9, 180e9}},
    {"sign", {2.5e9, 3e9, 3e9}, {300e9, 350e9, 190e9}},
    {"topk", {0.4e9, 1.5e9, 3e9}, {30e9, 150e9, 200e9}},
};

enum { TOPK = SLW_COUNT_OF(typical_codecs) - 1 };
static const char topk_prefix[] = "topk_";

void slw_profile_init(slw_profile *profile)
{
    memset(profile, 0, sizeof *profile);
    profile->cpu.launch_seconds = 50e-9;
    profile->gpu.launch_seconds = 5e-6;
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

slw_codec_speed slw_profile_speed_or_default(const slw_profile *profile, int on_gpu, const char *codec)
{
    slw_codec_speed speed = {0};
    memcpy(speed.name, codec, strnlen(codec, sizeof speed.name - 1));
    const char *family = strncmp(codec, topk_prefix, strlen(topk_prefix)) == 0 ? "topk" : codec;
    if (profile) {
        fill_from(&speed, on_gpu ? &profile->gpu : &profile->cpu, codec);
        fill_from(&speed, on_gpu ? &profile->gpu : &profile->cpu, family);
    }
    /* A codec that the table lacks is priced as the slowest. */
    int row = 0;
    while (row < TOPK && strcmp(typical_codecs[row].name, family) != 0)
        row++;
    const double *typical = on_gpu ? typical_codecs[row].gpu : typical_codecs[row].cpu;
    fill_gaps(&speed, typical[0], typical[1], typical[2]);
    return speed;
}
