/* Codecs as people type them. */
#include <string.h>

#include "codec/codec.h"
#include "core/util.h"
#include "support/test.h"

static void spellings_become_canonical(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"fp32", "float32"},
        {"FP16", "float16"},
        {"\xef\xbb\xbf bf16\r\n", "bfloat16"},
        {"int8:block=256", "int8"},
        {" Int4 : Block = 0 ", "int4:block=0"},
        {"ROT4:Row=576", "rot4:row=576"},
        {"rot8:row=0", "rot8"},
        {"topk_FP8", "topk_fp8"},
        {"topk_fp32:ratio=0.50,block=0", "topk"},
        {"topk_bf16:block=4096,ratio=.1", "topk_bfloat16:ratio=0.1,block=4096"},
        {"TOPK_INT8:RATIO=1E-2", "topk_int8:ratio=0.01"},
        {"topk_sign:ratio=1.", "topk_sign:ratio=1"},
        {"topk:ratio=0.000000125", "topk:ratio=1.25e-7"},
        {"topk:ratio=0.30000000000000004", "topk:ratio=0.30000000000000004"},
    };
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++)
        for (int form = 0; form < 2; form++) {
            slw_codec codec;
            char text[SLW_CODEC_TEXT_CAPACITY];
            assert_ok(slw_codec_parse(cases[i][form], strlen(cases[i][form]), &codec));
            slw_codec_format(&codec, text);
            assert_string_equal(text, cases[i][1]);
        }
}

static void mistakes_are_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "unknown codec"},
        {"int16", "unknown codec \"int16\""},
        {"topk_none", "unknown codec"},
        {"topk_topk", "unknown codec"},
        {"auto", "only a communicator"},
        {"auto:error=0.1", "only a communicator"},
        {"rot7", "rot6, rot8"},
        {"topk_rot4", "cannot keep its values in rot4"},
        {"rot4:block=128", "takes row=N"},
        {"none/int8", "only a communicator"},
        {"int8:", "not a key"},
        {"int8:ratio=0.1", "\"ratio\" is not a key of int8"},
        {"bf16:block=4", "takes none"},
        {"int8:block=-1", "\"-1\""},
        {"int8:block=1k", "\"1k\""},
        {"int8:block=99999999999999999999", "2^48"},
        {"sign:block=1,block=2", "given twice"},
        {"topk:ratio", "(0, 1]"},
        {"topk:ratio=0", "(0, 1]"},
        {"topk:ratio=1.5", "\"1.5\""},
        {"topk:ratio=1%", "such as 0.01"},
        {"topk:ratio=0,01", "such as 0.01"},
        {"topk:ratio=nan", "\"nan\""},
        {"int8\xc2\xa0", "0xc2"},
    };
    slw_codec codec;
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++)
        assert_fails(slw_codec_parse(cases[i][0], strlen(cases[i][0]), &codec), SLW_ERR_ARG, cases[i][1]);
    char endless[1000];
    memset(endless, 'a', sizeof endless);
    assert_fails(slw_codec_parse(endless, sizeof endless, &codec), SLW_ERR_ARG, "longer than 255");
}

static void blocks_are_fitted_to_tokens(void **state)
{
    (void)state;
    static const struct {
        const char *codec;
        size_t width;
        const char *want;
    } cases[] = {
        {"bfloat16", 7, "bfloat16"},
        {"rot8", 576, "rot8"},
        {"rot8", 100, "rot8:row=100"},
        {"rot4:row=50", 100, "rot4:row=50"},
        {"int8", 4096, "int8"},
        {"int8", 576, "int8:block=64"},
        {"int8", 1000, "int8:block=250"},
        {"fp8", 100, "fp8:block=100"},
        {"fp8", 2062, "fp8:block=1031"},
        {"int4:block=0", 768, "int4:block=768"},
        {"topk:ratio=0.1", 768, "topk:ratio=0.1,block=768"},
    };
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        slw_codec codec;
        char text[SLW_CODEC_TEXT_CAPACITY];
        assert_ok(slw_codec_parse(cases[i].codec, strlen(cases[i].codec), &codec));
        slw_codec_fit_to_tokens(&codec, cases[i].width);
        slw_codec_format(&codec, text);
        assert_string_equal(text, cases[i].want);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spellings_become_canonical),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(blocks_are_fitted_to_tokens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
