/* Interprets SLW_CODEC for the preload, conservatively, since the program was not written with compression in
 * mind. */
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
    /* A buffer may mix values of very different magnitudes, such as counts and sums. Only a cast keeps each
     * value's relative precision, so "auto" leaves out the codecs that share a scale. */
    return is_auto ? "none/bfloat16" : text;
}

slw_status slw_pmpi_codec_check(const char *list)
{
    for (const char *item = list; *item; item += *item == '/') {
        size_t length = strcspn(item, "/");
        slw_codec codec;
        /* An item that does not parse as one codec, such as "auto:error=E", is left for the selector to
         * check. */
        if (slw_codec_parse(item, length, &codec) == SLW_OK) {
            char text[SLW_CODEC_TEXT_CAPACITY];
            slw_codec_info info = SLW_CODEC_INFO_INIT;
            slw_codec_format(&codec, text);
            SLW_TRY(slw_codec_inspect(text, &info));
            /* An error bound of 1 means that the codec can drop a value entirely. */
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
