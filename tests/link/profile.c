#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "codec/ops.h"
#include "core/file.h"
#include "core/util.h"
#include "link/profile.h"
#include "link/units.h"
#include "support/test.h"

#define LINK(fields) "{\"links\": {\"inter_node\": {" fields "}}}"
#define BANDWIDTH "\"bandwidth\": \"1 GB/s\""
#define BESIDE_LINK(fields) "{\"links\": {\"inter_node\": {" BANDWIDTH "}}, " fields "}"

static slw_profile *parse(const char *text)
{
    slw_profile *profile;
    assert_ok(slw_profile_parse(text, strlen(text), &profile));
    return profile;
}

static slw_link link_of(const slw_profile *profile, slw_link_class link_class)
{
    slw_link link = SLW_LINK_INIT;
    assert_ok(slw_profile_get_link(profile, link_class, &link));
    return link;
}

static slw_speed speed_of(const slw_profile *profile, slw_processor_kind kind, const char *codec)
{
    slw_speed speed = SLW_SPEED_INIT;
    assert_ok(slw_profile_get_speed(profile, kind, codec, &speed));
    return speed;
}

static void units_are_read_as_people_write_them(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        slw_unit unit;
        double want;
    } cases[] = {
        {"25 Gbit/s", SLW_UNIT_BYTE_RATE, 3.125e9},
        {"3 GB/s", SLW_UNIT_BYTE_RATE, 3e9},
        {"100mbit", SLW_UNIT_BYTE_RATE, 12.5e6},
        {"400 Gbps", SLW_UNIT_BYTE_RATE, 50e9},
        {" 1.5\xc2\xa0GiB / s ", SLW_UNIT_BYTE_RATE, 1610612736},
        {"2e3 KBYTES/S", SLW_UNIT_BYTE_RATE, 2e6},
        {"8 bit/s", SLW_UNIT_BYTE_RATE, 1},
        {"10 us", SLW_UNIT_SECONDS, 1e-5},
        {"2.3\xc2\xb5s", SLW_UNIT_SECONDS, 2.3e-6},
        {".5 MS", SLW_UNIT_SECONDS, 5e-4},
        {"0", SLW_UNIT_SECONDS, 0},
        {"94.1 %", SLW_UNIT_FRACTION, 0.941},
        {"0.9", SLW_UNIT_FRACTION, 0.9},
        {"450 Mvalues/s", SLW_UNIT_VALUE_RATE, 4.5e8},
    };
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        double got;
        assert_ok(slw_quantity_parse("x", cases[i].text, cases[i].unit, &got));
        if (!(got == cases[i].want))
            test_fail("\"%s\" gives %.17g", cases[i].text, got);
    }
    assert_true(slw_round_digits(1234567.8, 4) == 1235000 && slw_round_digits(9.9996e-6, 4) == 1e-5);
}

#define TIMING "{\"bytes\": 64, \"nccl\": \"1 s\", \"fp8\": \"1 s\"}"

static void a_bad_profile_names_its_field(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "is empty"},
        {"[]", "the top level is a list"},
        {"{}", "links must describe at least one link"},
        {"{\"version\": 3, \"new\": 1}", "version is 3"},
        {"{\"new\": 1, \"version\": 3}", "version is 3"},
        {"{\"link\": {}}", "link is not a known field; expected one of version, name, source, links"},
        {"{\"links\": {\"internode\": {}}}", "links.internode is not a known field"},
        {LINK(""), "links.inter_node.bandwidth is missing"},
        {LINK("\"bandwith\": \"1 GB/s\""), "links.inter_node.bandwith is not a known field"},
        {LINK("\"bandwidth\": \"25 Gb/s\""), "ambiguous: write Gbit/s for bits or GB/s for bytes"},
        {LINK("\"bandwidth\": \"25 Gb\""), "ambiguous"},
        {LINK("\"bandwidth\": \"25 GB/S\""), "ambiguous"},
        {LINK("\"bandwidth\": \"100 mbps\""), "ambiguous"},
        {LINK("\"bandwidth\": \"25 GB\""), "bandwidth is \"25 GB\", but must be a number and a unit"},
        {LINK("\"bandwidth\": 25"), "bandwidth is \"25\", but must be a number and a unit"},
        {LINK("\"bandwidth\": \"2,5 GB/s\""), "must be a number and a unit"},
        {LINK("\"bandwidth\": \"1 000 MB/s\""), "must be a number and a unit"},
        {LINK("\"bandwidth\": \"nan GB/s\""), "must be a number and a unit"},
        {LINK("\"bandwidth\": \"1e999 GB/s\""), "too large"},
        {LINK("\"bandwidth\": \"1e-300 B/s\""), "too slow"},
        {LINK("\"bandwidth\": \"0 GB/s\""), "links.inter_node.bandwidth is 0"},
        {LINK("\"bandwidth\": null"), "bandwidth is null"},
        {LINK(BANDWIDTH ", \"Bandwidth\": \"2 GB/s\""), "bandwidth is given twice"},
        {LINK(BANDWIDTH ", " BANDWIDTH), "duplicate"},
        {LINK(BANDWIDTH ", \"rate\": 90"), "links.inter_node.rate is 90, but must be in (0, 1]"},
        {LINK(BANDWIDTH ", \"rate\": 0"), "rate is 0"},
        {LINK(BANDWIDTH ", \"latency\": \"-1 us\""), "latency is \"-1 us\", but cannot be negative"},
        {LINK(BANDWIDTH ", \"latency\": \"1 GB/s\""), "such as \"10 us\""},
        {BESIDE_LINK("\"name\": 5"), "name is a number"},
        {BESIDE_LINK("\"name\": \"0123456789012345678901234567890123456789012345678901234567890123\""),
         "name has 64 bytes"},
        {BESIDE_LINK("\"nccl\": {\"group_enqueue\": 5}"), "nccl.group_enqueue is \"5\""},
        {BESIDE_LINK("\"nccl\": {\"allreduce\": {}}"), "nccl.allreduce is an object"},
        {BESIDE_LINK("\"nccl\": {\"allreduce\": [{\"bytes\": 64, \"nccl\": \"1 s\"}]}"),
         "nccl.allreduce.0.fp8 must be a time"},
        {BESIDE_LINK("\"nccl\": {\"allreduce\": [" TIMING "]}"), "needs the ranks and nodes"},
        {BESIDE_LINK("\"nccl\": {\"allreduce\": [" TIMING "," TIMING "]}"),
         "nccl.allreduce.1.bytes must be at least 68"},
        {BESIDE_LINK("\"nccl\": {\"allreduce\": [1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]}"), "has 17 entries"},
        {BESIDE_LINK("\"cpu\": {\"codecs\": []}"), "cpu.codecs is a list"},
        {BESIDE_LINK("\"cpu\": {\"codecs\": {\"in8\": {}}}"), "cpu.codecs.in8: "},
        {BESIDE_LINK("\"cpu\": {\"codecs\": {\"int8:block=64\": {}}}"), "cpu.codecs.int8:block=64: "},
        {BESIDE_LINK("\"cpu\": {\"codecs\": {\"int8\": {}, \"INT8\": {}}}"),
         "cpu.codecs.INT8 is given twice"},
        {BESIDE_LINK("\"gpu\": {\"codecs\": {\"int8\": {\"encode\": 0}}}"), "gpu.codecs.int8.encode is 0"},
        {BESIDE_LINK("\"gpu\": {\"codecs\": {\"int8\": {\"decode\": \"1 GB/s\"}}}"), "Gvalues/s"},
    };
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        slw_profile *profile = (slw_profile *)state;
        assert_fails(slw_profile_parse(cases[i][0], strlen(cases[i][0]), &profile), SLW_ERR_FORMAT,
                     cases[i][1]);
        assert_null(profile);
    }
}

static void one_bandwidth_is_enough(void **state)
{
    (void)state;
    slw_profile *profile =
        parse("\xef\xbb\xbf{\r\n\"Links\": {\"Inter-Node\": {\"comment\": 1, " BANDWIDTH "}}}");
    slw_link link = link_of(profile, SLW_LINK_INTER_NODE);
    assert_true(link.bandwidth == 1e9 && link.rate == 1 && link.latency == 0 && link.cpu_bandwidth == 0);
    assert_false(slw_profile_has_link(profile, SLW_LINK_INTRA_NODE));
    assert_true(link_of(profile, SLW_LINK_INTRA_NODE).bandwidth == 6e9);
    assert_true(speed_of(profile, SLW_PROCESSOR_GPU, "int8").encode >
                10 * speed_of(profile, SLW_PROCESSOR_CPU, "int8").encode);
    slw_profile_destroy(profile);
}

static void version_1_stays_readable(void **state)
{
    (void)state;
    static const char path[] = TEST_SOURCE_DIR "/link/data/profile-v1.json";
    slw_profile *profile;
    assert_ok(slw_profile_load(path, &profile));
    assert_string_equal(slw_profile_name(profile), "Sample");
    slw_link link = link_of(profile, SLW_LINK_INTER_NODE);
    assert_true(link.bandwidth == 3.125e9 && link.rate == 0.9415 && link.latency == 1.5e-3 &&
                link.overhead == 4e-6 && link.cpu_bandwidth == 9e8 && link.short_bytes == 1448 &&
                link.long_delay == 5e-6);
    slw_speed speed = speed_of(profile, SLW_PROCESSOR_CPU, "int8");
    assert_true(speed.encode == 1.9e9 && speed.decode == 3.1e9 && speed.accumulate == 2.7e9);
    double launch;
    assert_ok(slw_profile_get_launch(profile, SLW_PROCESSOR_GPU, &launch));
    assert_true(launch == 4e-6);
    assert_true(profile->nccl.kernel_enqueue > 0 && profile->nccl.group_enqueue > 0 &&
                !profile->nccl.timing_count);

    /* Each figure falls back by itself: to the profile's topk, then to a typical one. */
    speed = speed_of(profile, SLW_PROCESSOR_CPU, "topk_int4");
    assert_true(speed.encode == 450e6 && speed.decode == 1e9 * slw_codecs[SLW_CODEC_TOPK].cpu.decode);
    assert_true(speed_of(profile, SLW_PROCESSOR_GPU, "topk_int8").encode == 21e9);

    char *saved, text[2048];
    size_t size, length;
    assert_ok(slw_file_read(path, sizeof text, &saved, &size));
    assert_fails(slw_profile_format(profile, text, size, &length), SLW_ERR_ARG, "capacity");
    assert_ok(slw_profile_format(profile, text, size + 1, &length));
    assert_string_equal(text, saved);
    free(saved);
    slw_profile_destroy(profile);
}

static void version_2_stays_readable(void **state)
{
    (void)state;
    static const char path[] = TEST_SOURCE_DIR "/link/data/profile-v2.json";
    slw_profile *profile;
    assert_ok(slw_profile_load(path, &profile));
    const slw_nccl_costs *costs = &profile->nccl;
    assert_true(costs->kernel_enqueue == 3e-6 && costs->group_enqueue == 14e-6 && costs->ranks == 4 &&
                costs->nodes == 1);
    assert_true(costs->timing_count == 2 && costs->timings[1].bytes == 1 << 24 &&
                costs->timings[1].nccl == 1.3e-3 && costs->timings[1].compressed == 450e-6);

    char *saved, text[2048];
    size_t size, length;
    assert_ok(slw_file_read(path, sizeof text, &saved, &size));
    assert_ok(slw_profile_format(profile, text, sizeof text, &length));
    assert_string_equal(text, saved);
    free(saved);

    /* The timings say nothing of another link. */
    assert_ok(slw_profile_set_link(profile, SLW_LINK_DEVICE_DEVICE,
                                   &(slw_link){sizeof(slw_link), .bandwidth = 1e9, .rate = 1}));
    assert_int_equal(costs->timing_count, 0);
    slw_profile_destroy(profile);
}

static void shipped_profiles_say_where_they_come_from(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        double bits;
    } shipped[] = {{"nvlink-infiniband", 8 * 400e9}, {"pcie-25gbe", 25e9}, {"wan-100mbit", 100e6}};
    for (size_t i = 0; i < SLW_COUNT_OF(shipped); i++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/../profiles/%s.json", TEST_SOURCE_DIR, shipped[i].name);
        slw_profile *profile;
        assert_ok(slw_profile_load(path, &profile));
        assert_non_null(strstr(slw_profile_source(profile), "published specifications"));
        assert_true(8 * link_of(profile, SLW_LINK_INTER_NODE).bandwidth == shipped[i].bits);
        slw_profile *by_name;
        assert_ok(slw_profile_load(shipped[i].name, &by_name));
        assert_string_equal(slw_profile_name(by_name), slw_profile_name(profile));
        assert_true(8 * link_of(by_name, SLW_LINK_INTER_NODE).bandwidth == shipped[i].bits);
        slw_profile_destroy(by_name);
        slw_profile_destroy(profile);
    }
}

static void a_refused_change_changes_nothing(void **state)
{
    (void)state;
    slw_profile *profile = parse(LINK(BANDWIDTH)), *before;
    assert_ok(slw_profile_copy(profile, &before));
    assert_fails(slw_profile_set_link(profile, SLW_LINK_INTER_NODE,
                                      SLW_OPTIONS(slw_link, .latency = NAN, .bandwidth = 1, .rate = 1)),
                 SLW_ERR_ARG, "inter_node.latency is nan");
    assert_fails(slw_profile_set_link(profile, (slw_link_class)4, NULL), SLW_ERR_ARG,
                 "4 is not a link class");
    assert_fails(
        slw_profile_set_speed(profile, SLW_PROCESSOR_CPU, "int8", SLW_OPTIONS(slw_speed, .decode = INFINITY)),
        SLW_ERR_ARG, "int8.decode is inf");
    assert_fails(slw_profile_set_launch(profile, SLW_PROCESSOR_GPU, -1), SLW_ERR_ARG, "gpu.launch is -1");
    assert_fails(slw_profile_set_description(profile, "fine", "\xff"), SLW_ERR_ARG, "source is not UTF-8");
    assert_memory_equal(profile, before, sizeof *profile);

    size_t length;
    assert_ok(slw_profile_set_link(profile, SLW_LINK_INTER_NODE, NULL));
    assert_fails(slw_profile_format(profile, NULL, 0, &length), SLW_ERR_ARG, "describes no link");
    slw_profile_destroy(profile);
    slw_profile_destroy(before);
}

static double any_positive(uint64_t *seed, int round)
{
    int span = round % 4 ? 80 : 600;
    return ldexp(1 + test_uniform(seed), (int)(test_random(seed) % span) - span / 2);
}

static void any_doubles_come_back_exactly(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int round = 0; round < 400; round++) {
        slw_profile *profile, *back;
        assert_ok(slw_profile_create(&profile));
        assert_ok(slw_profile_set_description(profile, "Z\xc3\xbcrich \"B\"", "a\nb"));
        slw_link link = {.struct_size = sizeof link, .rate = 1 - test_uniform(&seed)};
        slw_speed speed = SLW_SPEED_INIT;
        double *figures[] = {&link.latency,    &link.bandwidth, &link.overhead, &link.cpu_bandwidth,
                             &link.long_delay, &speed.encode,   &speed.decode,  &speed.accumulate};
        for (size_t i = 0; i < sizeof figures / sizeof *figures; i++)
            *figures[i] = any_positive(&seed, round);
        assert_ok(slw_profile_set_link(profile, SLW_LINK_INTER_NODE, &link));
        assert_ok(slw_profile_set_link(profile, SLW_LINK_HOST_DEVICE, &link));
        assert_ok(slw_profile_set_speed(profile, SLW_PROCESSOR_GPU, "topk_int8", &speed));
        assert_ok(slw_profile_set_launch(profile, SLW_PROCESSOR_CPU, any_positive(&seed, round)));
        char text[2048];
        size_t length;
        assert_ok(slw_profile_format(profile, text, sizeof text, &length));
        assert_ok(slw_profile_parse(text, length, &back));
        assert_memory_equal(profile, back, sizeof *profile);
        slw_profile_destroy(profile);
        slw_profile_destroy(back);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(units_are_read_as_people_write_them),
        cmocka_unit_test(a_bad_profile_names_its_field),
        cmocka_unit_test(one_bandwidth_is_enough),
        cmocka_unit_test(version_1_stays_readable),
        cmocka_unit_test(version_2_stays_readable),
        cmocka_unit_test(shipped_profiles_say_where_they_come_from),
        cmocka_unit_test(a_refused_change_changes_nothing),
        cmocka_unit_test(any_doubles_come_back_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
