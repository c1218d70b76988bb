/* Splits a job's log into lines of words, and strips any prefix that a launcher or log collector added to
 * each line. */
#ifndef SLW_LINK_IMPORT_LINES_H
#define SLW_LINK_IMPORT_LINES_H

#include <stdbool.h>

enum { SLW_LINE_CAPACITY = 2048, SLW_LINE_MAX_WORDS = 32 };

/* A line as lower-case words, without its prefix or a leading '#'. Words past `count` are "". */
typedef struct slw_line {
    int number;
    bool comment;
    bool unfinished; /* The text ends without a newline. */
    int count;
    const char *words[SLW_LINE_MAX_WORDS];
    char text[SLW_LINE_CAPACITY];
} slw_line;

/* A prefix may change from line to line, as a timestamp does, so it is recognized by its shape. It ends at
 * the `count`th occurrence of `mark` or, if `mark` is 0, after `count` words. */
typedef struct slw_prefix {
    char mark;
    int count;
} slw_prefix;

typedef struct slw_lines {
    const char *next, *end;
    slw_prefix prefix; /* The prefix found on the most recent heading. */
    slw_line line;
} slw_lines;

/* NULL at the end. */
const slw_line *slw_lines_next(slw_lines *lines);

/* Whether the words from `first` on are those of `phrase`. */
bool slw_line_has(const slw_line *line, int first, const char *phrase);

/* The index of `word`, or -1. */
int slw_line_find(const slw_line *line, const char *word);

/* Whether the whole word is a finite number without a sign. */
bool slw_word_number(const char *word, double *value);

#endif
