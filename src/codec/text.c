/* Codecs as text. */
#include "codec/codec.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "codec/ops.h"
#include "core/cpu.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/float_mode.h"
#include "core/util.h"

enum { LONGEST_TEXT = 255 };

#define DIGITS "0123456789"

slw_status slw_codec_fold(const char *what, const char *text, size_t length, char *folded, size_t capacity)
{
    size_t used = 0;
    for (size_t i = length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0; i < length; i++) {
        unsigned char c = (unsigned char)text[i];
        if (c == ' ' || (c >= '\t' && c <= '\r'))
            continue;
        if (c < ' ' || c > '~')
            return slw_fail(SLW_ERR_ARG, "%s has the byte 0x%02x at offset %zu, but must be ASCII text", what,
                            c, i);
        if (used + 1 == capacity)
            return slw_fail(SLW_ERR_ARG, "%s \"%.*s...\" is longer than %zu characters", what,
                            (int)slw_min(used, 20), folded, used);
        folded[used++] = (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
    }
    folded[used] = '\0';
    return SLW_OK;
}

static bool is_word(const char *text, size_t length, const char *word)
{
    return word && strlen(word) == length && memcmp(text, word, length) == 0;
}

static slw_status parse_name(const char *text, size_t length, slw_codec *codec)
{
    size_t prefix = strncmp(text, "topk_", 5) == 0 ? 5 : 0;
    for (const slw_codec_ops *ops = slw_codecs; ops < slw_codecs + SLW_NAMED_CODECS; ops++) {
        if (!is_word(text + prefix, length - prefix, ops->name) &&
            !is_word(text + prefix, length - prefix, ops->alias))
            continue;
        if (prefix && !ops->sparse_name)
            return slw_fail(SLW_ERR_ARG,
                            "unknown codec \"%.*s\": top-k cannot keep its values in %s; try topk_int8",
                            (int)length, text, ops->name);
        *codec = slw_codec_of(prefix ? &slw_codecs[SLW_CODEC_TOPK] : ops);
        if (prefix)
            codec->values = ops;
        return SLW_OK;
    }
#define NAME(name, ...) #name ", "
    return slw_fail(SLW_ERR_ARG, "unknown codec \"%.*s\"; the codecs are %sand topk_int8 and the like",
                    (int)length, text, SLW_CODECS(NAME, NAME, NAME, NAME));
}

static bool parse_block(const char *text, size_t length, size_t *block)
{
    unsigned long long value = strtoull(text, NULL, 10);
    *block = (size_t)value;
    return length > 0 && strspn(text, DIGITS) == length && value <= SLW_MAX_COUNT;
}

/* strtod() expects the locale's decimal point, so the number is rewritten without one: 0.25 becomes
 * 025e-2. */
bool slw_parse_fraction(const char *text, size_t length, double *ratio)
{
    SLW_DEFAULT_FLOAT_MODE();
    size_t whole = strspn(text, DIGITS);
    const char *fraction = text + whole + (text[whole] == '.');
    size_t places = strspn(fraction, DIGITS);
    const char *end = fraction + places;
    long exponent = 0;
    if (*end == 'e') {
        const char *digits = end + 1 + (end[1] == '-' || end[1] == '+');
        size_t count = strspn(digits, DIGITS);
        if (count == 0 || count > 4)
            return false;
        exponent = strtol(end + 1, NULL, 10);
        end = digits + count;
    }
    char number[LONGEST_TEXT + 32];
    snprintf(number, sizeof number, "%.*s%.*se%ld", (int)whole, text, (int)places, fraction,
             exponent - (long)places);
    *ratio = strtod(number, NULL);
    return end == text + length && *ratio > 0 && *ratio <= 1;
}

static slw_status parse_keys(const char *text, const char *key, slw_codec *codec)
{
    bool seen[2] = {false, false};
    for (;;) {
        size_t key_length = strcspn(key, "=,");
        bool is_ratio = slw_codec_is_sparse(codec) && is_word(key, key_length, "ratio");
        const char *block_key = codec->ops->block_key;
        if (!is_ratio && !is_word(key, key_length, block_key))
            return slw_fail(SLW_ERR_ARG, "codec \"%s\": \"%.*s\" is not a key of %s, which takes %s%s%s",
                            text, (int)key_length, key, slw_codec_name(codec),
                            slw_codec_is_sparse(codec) ? "ratio=R and " : "", block_key ? block_key : "none",
                            block_key ? "=N" : "");
        if (seen[is_ratio])
            return slw_fail(SLW_ERR_ARG, "codec \"%s\": %.*s is given twice", text, (int)key_length, key);
        seen[is_ratio] = true;

        const char *value = key + key_length + (key[key_length] == '=');
        size_t length = strcspn(value, ",");
        if (is_ratio ? !slw_parse_fraction(value, length, &codec->ratio)
                     : !parse_block(value, length, &codec->block))
            return slw_fail(SLW_ERR_ARG, "codec \"%s\": %.*s is \"%.*s\", but must be %s", text,
                            (int)key_length, key, (int)length, value,
                            is_ratio ? "a number in (0, 1], such as 0.01" : "a whole number from 0 to 2^48");
        if (!value[length])
            return SLW_OK;
        key = value + length + 1;
    }
}

slw_status slw_codec_parse(const char *text, size_t length, slw_codec *codec)
{
    char folded[LONGEST_TEXT + 1] = "";
    SLW_TRY(slw_cpu_check());
    SLW_TRY(slw_codec_fold("the codec", text, length, folded, sizeof folded));
    if (is_word(folded, strcspn(folded, ":"), "auto") || strchr(folded, '/'))
        return slw_fail(SLW_ERR_ARG,
                        "codec \"%s\" is a choice, which only a communicator can make from its links; name a "
                        "single codec here, such as int8",
                        folded);
    slw_codec parsed;
    size_t name_length = strcspn(folded, ":");
    SLW_TRY(parse_name(folded, name_length, &parsed));
    if (folded[name_length])
        SLW_TRY(parse_keys(folded, folded + name_length + 1, &parsed));
    *codec = parsed;
    return SLW_OK;
}

/* Prints the fewest digits that parse back to `ratio`, with "." as the decimal point in any locale. */
static void format_ratio(double ratio, char *text, size_t capacity)
{
    SLW_DEFAULT_FLOAT_MODE();
    char printed[48];
    int places = -1;
    do
        snprintf(printed, sizeof printed, "%.*e", ++places, ratio);
    while (places < 16 && strtod(printed, NULL) != ratio);
    const char *mark = strrchr(printed, 'e');
    int exponent = (int)strtol(mark + 1, NULL, 10);
    if (exponent == 0)
        snprintf(text, capacity, "1");
    else if (exponent >= -6)
        snprintf(text, capacity, "0.%.*s%c%.*s", -exponent - 1, "00000", printed[0], places, mark - places);
    else
        snprintf(text, capacity, "%c%s%.*se%d", printed[0], places ? "." : "", places, mark - places,
                 exponent);
}

void slw_codec_format(const slw_codec *codec, char text[SLW_CODEC_TEXT_CAPACITY])
{
    char ratio[40] = "", block[32] = "";
    if (codec->ratio != slw_codec_of(codec->ops).ratio)
        format_ratio(codec->ratio, ratio, sizeof ratio);
    if (codec->block != codec->ops->default_block)
        snprintf(block, sizeof block, "%c%s=%zu", ratio[0] ? ',' : ':', codec->ops->block_key, codec->block);
    snprintf(text, SLW_CODEC_TEXT_CAPACITY, "%s%s%s%s", slw_codec_name(codec), ratio[0] ? ":ratio=" : "",
             ratio, block);
}
