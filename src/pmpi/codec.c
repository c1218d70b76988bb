/* What SLW_CODEC means for a program that never chose to be compressed. */
#include <stdio.h>
#include <string.h>

#include <slimwire/codec.h>

#include "codec/codec.h"
#include "core/error.h"
#include "pmpi/pmpi.h"

const char *slw_pmpi_codec_resolve(const char *text)
{
    char folded[256];
    bool is_auto = slw_codec_fold("SLW_CODEC", text, strlen(text), folded, sizeof folded) == SLW_OK &&
                   strcmp(folded, "auto") == 0;
    /* A buffer may hold counts beside sums of any size. Only a cast keeps each to its own precision. */
    return is_auto ? "none/bfloat16" : text;
}

slw_status slw_pmpi_codec_check(const char *list)
{
    for (const char *item = list; *item; item += *item == '/') {
        size_t length = strcspn(item, "/");
        slw_codec codec;
        /* What is no single codec is for the selector to take or refuse. */
        if (slw_codec_parse(item, length, &codec) == SLW_OK) {
            char text[SLW_CODEC_TEXT_CAPACITY];
            slw_codec_info info = SLW_CODEC_INFO_INIT;
            slw_codec_format(&codec, text);
            SLW_TRY(slw_codec_inspect(text, &info));
            /* A bound of 1 lets it lose a value whole. */
            if (info.needs_feedback && info.error_bound >= 1)
                return slw_fail(SLW_ERR_ARG,
                                "\"%s\" cannot work without error feedback, which MPI calls do not have; "
                                "for gradients, use a codec such as \"fp8\" or \"rot4\"",
                                text);
        }
        item += length;
    }
    return SLW_OK;
}
