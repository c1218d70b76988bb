/* Drafts under penalties, and the tokens that plain decoding writes in their place. */
#ifndef TESTS_SAMPLE_PENALISED_H
#define TESTS_SAMPLE_PENALISED_H

#include <slimwire/sample.h>

enum { PENALISED_VOCAB = 90, PENALISED_REQUESTS = 4, PENALISED_DRAFT = 4, PENALISED_PROMPT = 3 };
enum { PENALISED_ROWS = PENALISED_REQUESTS * (PENALISED_DRAFT + 1) };

/* How a caller gives the rows of a request their histories. Those before GROWING lack the draft. */
typedef enum history_style {
    ONE_ARRAY,
    EQUAL_COPIES,
    NO_PROMPT,
    GROWING,
    WINDOW,
    STUCK_WINDOW, /* Of one token, which is written again and again. */
    HISTORY_STYLES
} history_style;

typedef struct penalised {
    size_t rows;
    float logits[PENALISED_ROWS][PENALISED_VOCAB];
    slw_sampling settings[PENALISED_ROWS];
    slw_drafts drafts;
    int32_t want[PENALISED_ROWS], want_counts[PENALISED_REQUESTS];

    int32_t lengths[PENALISED_REQUESTS], draft_tokens[PENALISED_ROWS];
    int32_t texts[PENALISED_REQUESTS][PENALISED_PROMPT + PENALISED_DRAFT + 1];
    int32_t copies[PENALISED_ROWS][PENALISED_PROMPT];
} penalised;

/* The caller frees it. */
penalised *penalised_make(history_style style, uint64_t *seed);

#endif
