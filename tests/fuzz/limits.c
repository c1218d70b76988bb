/* Input just within each limit of docs/limits.md is taken.
 * Input past it is refused, under a cap on memory. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include <slimwire/slimwire.h>

#include "cli/confidences.h"
#include "cli/tensor_file.h"
#include "codec/codec.h"
#include "core/util.h"
#include "link/profile.h"
#include "support/test.h"

enum { MIB = 1 << 20, MEMORY_CAP = 48 * MIB };

/* Input is followed by a zero byte. */
typedef slw_status (*parser)(const char *input, size_t size);

static slw_status profile(const char *input, size_t size)
{
    slw_profile *made;
    slw_status status = slw_profile_parse(input, size, &made);
    slw_profile_destroy(made);
    return status;
}

static slw_status benchmark_log(const char *input, size_t size)
{
    slw_profile made;
    slw_profile_init(&made);
    return slw_profile_import(&made, input, size, "inter_node");
}

static slw_status codec_list(const char *input, size_t size)
{
    (void)size;
    slw_profile links;
    slw_profile_init(&links);
    return slw_explain(&links, SLW_QUERY(.count = 9, .nodes = 2, .codec = input), NULL, NULL, NULL);
}

static slw_status table(const char *input, size_t size)
{
    slw_cost_table *made;
    slw_status status = slw_cost_table_parse(input, size, &made);
    slw_cost_table_destroy(made);
    return status;
}

static slw_status confidences(const char *input, size_t size)
{
    slw_confidences made;
    slw_status status = confidences_parse(input, size, "the input", &made);
    confidences_free(&made);
    return status;
}

static slw_status tensors(const char *input, size_t size)
{
    tensor_file file;
    slw_status status = tensor_file_parse(input, size, "the input", &file);
    for (size_t i = 0; status == SLW_OK && file.packed && i < file.count; i++)
        status = packed_decode(&file.tensors[i], "the input");
    tensor_file_free(&file);
    return status;
}

/* These two put the header's length before it, in place of the dots that the input starts with. */
static slw_status safetensors(const char *input, size_t size)
{
    memcpy((char *)input, &(uint64_t){size - 8}, 8);
    return tensors(input, size);
}

static slw_status npy(const char *input, size_t size)
{
    memcpy((char *)input, (uint8_t[]){0x93, 'N', 'U', 'M', 'P', 'Y', 2, 0}, 8);
    memcpy((char *)input + 8, &(uint32_t){(uint32_t)size - 12}, 4);
    return tensors(input, size);
}

static void refuses(parser parse, const char *input, size_t size, const char *words)
{
    char pages[32] = "";
    FILE *usage = fopen("/proc/self/statm", "r");
    assert_true(usage && fgets(pages, sizeof pages, usage) && fclose(usage) == 0);
    struct rlimit before, capped;
    assert_int_equal(getrlimit(RLIMIT_AS, &before), 0);
    capped = (struct rlimit){strtoul(pages, NULL, 10) * (rlim_t)sysconf(_SC_PAGESIZE) + MEMORY_CAP,
                             before.rlim_max};
    assert_int_equal(setrlimit(RLIMIT_AS, &capped), 0);
    slw_status status = parse(input, size);
    assert_int_equal(setrlimit(RLIMIT_AS, &before), 0);
    if (status == SLW_OK || !strstr(slw_last_error(), words))
        test_fail("got %s (%s), but want \"%s\"", slw_status_name(status), slw_last_error(), words);
}

/* The input is `head`, n times `open`, n times `close`, and `tail`. The limit is where n is `most`. */
struct limit {
    parser parse;
    const char *head, *open, *close, *tail;
    size_t most;
    const char *words;
};

static char *repeat(char *end, const char *text, size_t times)
{
    size_t total = strlen(text) * times;
    if (total > 0)
        stpcpy(end, text);
    for (size_t done = strlen(text); done < total; done *= 2)
        memcpy(end + done, end, slw_min(done, total - done));
    return end + total;
}

static char *build(const struct limit *limit, size_t n, size_t *size)
{
    *size = strlen(limit->head) + n * (strlen(limit->open) + strlen(limit->close)) + strlen(limit->tail);
    char *input = test_alloc(*size + 1);
    stpcpy(repeat(repeat(stpcpy(input, limit->head), limit->open, n), limit->close, n), limit->tail);
    return input;
}

#define PROFILE "{\"links\":{\"inter_node\":{\"bandwidth\":\"1 GB/s\"}}"
#define TABLE "{\"sample_batch_tokens\":[1],\"sample_steps_per_sec\":[1],\"max_batch_tokens\":1"
#define LOG "# OSU MPI Bandwidth Test\n# Size\n1048576 100.00\n"
#define TENSOR "........{\"t\":{\"dtype\":\"U8\",\"data_offsets\":[0,0],\"shape\":[0"
#define ARRAY "............{'descr':'<f4','fortran_order':False,'shape':(0,"
#define ROOM(limit, text) ((limit) - (sizeof(text) - 1))

static const struct limit limits[] = {
    {codec_list, "int8:block=", "0", "", "", ROOM(255, "int8:block="), "longer than 255"},
    {codec_list, "none", "/int8", "", "", 7, "more than 8 codecs"},
    {profile, PROFILE "}", " ", "", "", ROOM(4 * MIB, PROFILE "}"), "the limit is 4194304"},
    {profile, PROFILE ",\"comment\":", "[", "]", "}", 63, "limit of 64 levels"},
    {profile, PROFILE ",\"name\":\"", "[", "", "\"}", 63, "63"},
    {benchmark_log, LOG, "#", "", "", ROOM(4 * MIB, LOG), "the limit is 4194304"},
    {table, TABLE "}", "\n", "", "", ROOM(16 * MIB, TABLE "}"), "limit of 16777216 bytes"},
    {table, TABLE ",\"a\\\"]]\":", "[", "]", "}", 63, "limit of 64 levels"},
    {table, TABLE ",\"a\":[true", ",true", "", "]}", MIB - 7, "limit of 1048576 JSON values"},
    {confidences, "", "1 ", "", "", MIB, "limit of 1048576 values"},
    {confidences, "", "1\n", "", "", MIB, "limit of 1048576 values"},
    {confidences, "", "1 ", "\n1", "", 1023, "limit of 1048576 values"},
    {safetensors, TENSOR, ",1", "", "]}}", 63, "the limit is 64"},
    {safetensors, TENSOR "],\"a\":", "[", "]", "}}", 62, "limit of 64 levels"},
    {npy, ARRAY, "1,", "", ")}", 63, "limit of 64 dimensions"},
    {npy, ARRAY ")}", " ", "", "", ROOM(65536 + 12, ARRAY ")}"), "the limit is 65536"},
};

static void each_limit_is_where_the_docs_put_it(void **state)
{
    (void)state;
    for (const struct limit *limit = limits; limit < limits + SLW_COUNT_OF(limits); limit++) {
        size_t size;
        char *input = build(limit, limit->most, &size);
        assert_ok(limit->parse(input, size));
        free(input);
        input = build(limit, limit->most + 1, &size);
        refuses(limit->parse, input, size, limit->words);
        free(input);
    }
}

/* Each would take from a hundred megabytes to gigabytes if it were read before it was refused. */
static void input_far_past_a_limit_is_refused_as_cheaply(void **state)
{
    (void)state;
    static const struct limit floods[] = {
        {profile, "", "[", "", "", 4 * MIB, "64 levels"},
        {profile, "[", "{},", "", "", MIB, "JSON values"},
        {table, "[", "{},", "", "", 5 * MIB, "JSON values"},
        {safetensors, "........{\"t\":[", "{},", "", "", 8 * MIB, "JSON values"},
        {safetensors, "........{", " ", "", "", 100000000, "the limit is 100000000"},
        {safetensors,
         "........{\"t\":{\"dtype\":\"U8\",\"shape\":[1099511627776],\"data_offsets\":[0,1099511627776]}}",
         "", "", "", 0, "cut short"},
        {safetensors, TENSOR, ",65536", "", "]}}", 4, "2^48"},
        {npy, "............{'descr':'<f4','fortran_order':True,'shape':(", "65536,", "", ")}", 3,
         "cut short"},
        {npy, ARRAY, "65536,", "", ")}", 4, "2^48"},
        {confidences, "", "1 ", "", "", 16 * MIB, "limit of 1048576 values"},
        {confidences, "[", "[],", "", "", 8 * MIB, "limit of 1048576 values"},
        {confidences, "1", " ", "", "", 32 * MIB, "limit of 33554432 bytes"},
    };
    for (const struct limit *flood = floods; flood < floods + SLW_COUNT_OF(floods); flood++) {
        size_t size;
        char *input = build(flood, flood->most, &size);
        refuses(flood->parse, input, size, flood->words);
        free(input);
    }
}

static void a_table_may_have_65536_probes(void **state)
{
    (void)state;
    char *text = test_alloc(MIB);
    for (int probes = 65536; probes <= 65537; probes++) {
        char *end = stpcpy(text, "{\"slimwire_curve\":1,\"curve_batch_tokens\":[1");
        for (int at = 2; at <= probes; at++)
            end += sprintf(end, ",%d", at);
        end = stpcpy(repeat(stpcpy(end, "],\"curve_steps_per_sec\":[1"), ",1", (size_t)probes - 1), "]}");
        if (probes == 65536)
            assert_ok(table(text, (size_t)(end - text)));
        else
            refuses(table, text, (size_t)(end - text), "65537 entries, but must have from 1 to 65536");
    }
    free(text);
}

static void text_that_is_too_long_is_quoted_only_as_far_as_it_fits(void **state)
{
    (void)state;
    char folded[4] = {'?', '?', '?', '?'};
    assert_fails(slw_codec_fold("it", "ABCDE", 5, folded, sizeof folded), SLW_ERR_ARG,
                 "\"abc...\" is longer than 3");
}

static slw_status frame(const char *input, size_t size)
{
    return slw_decode(input, size, &(float){0}, 1, SLW_FLOAT32);
}

static slw_status plain(const char *input, size_t size)
{
    return slw_plain_decode("topk", input, size, &(float){0}, 1);
}

static slw_status checkpoint(const char *input, size_t size)
{
    slw_feedback *feedback;
    assert_ok(slw_feedback_create(1, NULL, &feedback));
    slw_status status = slw_feedback_restore(feedback, input, size);
    slw_feedback_destroy(feedback);
    return status;
}

static void a_count_in_a_header_is_not_believed(void **state)
{
    (void)state;
    char bytes[2][64];
    size_t sizes[2];
    slw_feedback *feedback;
    assert_ok(
        slw_encode(&(float){1}, 1, SLW_FLOAT32, bytes[0], 64, &sizes[0], SLW_CALL(.codec = "topk:block=1")));
    assert_ok(slw_feedback_create(1, NULL, &feedback));
    assert_ok(slw_feedback_save(feedback, bytes[1], 64, &sizes[1]));
    slw_feedback_destroy(feedback);
    for (int i = 0; i < 4; i++) {
        memcpy(bytes[i / 2] + 8, &(uint64_t){((uint64_t)1 << 48) + (uint64_t)i % 2}, 8);
        refuses(i / 2 ? checkpoint : frame, bytes[i / 2], sizes[i / 2], i % 2 ? "2^48" : "cut short");
    }
    memcpy(bytes[0] + 8, &(uint64_t){(uint64_t)1 << 48}, 8);
    refuses(tensors, bytes[0], sizes[0], "cut short");
    refuses(plain, (const char *)(int32_t[]){INT32_MAX, 0}, 8, "holds 2147483647 values");
    refuses(plain, (const char *)(int32_t[]){1, INT32_MAX}, 8, "keeps 2147483647");
}

static void a_tiny_frame_of_a_huge_tensor_is_not_decoded(void **state)
{
    (void)state;
    const char *codec = "topk:ratio=1e-20";
    size_t count = (size_t)1 << 48, size;
    char bytes[100] = {0};
    assert_ok(slw_encode(&(float){1}, 1, SLW_FLOAT32, bytes, sizeof bytes, NULL, SLW_CALL(.codec = codec)));
    assert_ok(slw_frame_size(codec, count, SLW_FLOAT32, &size));
    assert_in_range(size, 1, sizeof bytes);
    memcpy(bytes + 8, &count, sizeof count);
    refuses(tensors, bytes, size, "do not fit in memory");

    /* No other format could hold this shape, though it has no values. */
    assert_ok(slw_encode(NULL, 0, SLW_FLOAT32, bytes, sizeof bytes, &size, NULL));
    assert_ok(slw_frame_add_shape(bytes, sizeof bytes, &size, (size_t[]){0, count, 2}, 3));
    refuses(tensors, bytes, size, "more than 2^48 values");
}

static slw_status load_profile(const char *path, size_t size)
{
    (void)size;
    return slw_profile_load(path, &(slw_profile *){NULL});
}

static slw_status load_log(const char *path, size_t size)
{
    (void)size;
    return slw_profile_import_files(&(slw_profile){0}, &path, 1, NULL);
}

static slw_status load_table(const char *path, size_t size)
{
    (void)size;
    return slw_cost_table_load(path, &(slw_cost_table *){NULL});
}

static slw_status load_confidences(const char *path, size_t size)
{
    (void)size;
    return confidences_read(path, &(slw_confidences){0});
}

static void a_huge_or_endless_file_is_not_read_to_its_end(void **state)
{
    (void)state;
    char path[] = "/tmp/slimwire-limits-XXXXXX";
    int file = mkstemp(path);
    assert_int_equal(ftruncate(file, (off_t)1 << 33), 0);
    const parser loaders[] = {load_profile, load_log, load_table, load_confidences};
    for (size_t i = 0; i < SLW_COUNT_OF(loaders); i++)
        refuses(loaders[i], path, 0, "larger than the limit");
    close(file);
    unlink(path);
    refuses(load_profile, "/dev/zero", 0, "larger than the limit");
}

/* Each would make a price infinite. */
static void figures_stay_within_range(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {PROFILE ",\"cpu\":{\"launch\":\"1e308 s\"}}", "cpu.launch is 1e+308"},
        {PROFILE ",\"gpu\":{\"codecs\":{\"int8\":{\"encode\":\"1e-320 values/s\"}}}}", "int8.encode is"},
        {"{\"links\":{\"inter_node\":{\"bandwidth\":\"1 GB/s\",\"latency\":\"1e308 s\"}}}",
         "latency is 1e+308"},
        {"{\"links\":{\"inter_node\":{\"bandwidth\":\"1 GB/s\",\"cpu_bandwidth\":\"1e-320 B/s\"}}}",
         "cpu_bandwidth is"},
    };
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++)
        assert_fails(profile(cases[i][0], strlen(cases[i][0])), SLW_ERR_FORMAT, cases[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_limit_is_where_the_docs_put_it),
        cmocka_unit_test(input_far_past_a_limit_is_refused_as_cheaply),
        cmocka_unit_test(a_table_may_have_65536_probes),
        cmocka_unit_test(text_that_is_too_long_is_quoted_only_as_far_as_it_fits),
        cmocka_unit_test(a_count_in_a_header_is_not_believed),
        cmocka_unit_test(a_tiny_frame_of_a_huge_tensor_is_not_decoded),
        cmocka_unit_test(a_huge_or_endless_file_is_not_read_to_its_end),
        cmocka_unit_test(figures_stay_within_range),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
