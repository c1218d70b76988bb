#include "link/import_lines.h"

#include <math.h>
#include <string.h>

#include "core/text.h"
#include "core/util.h"
#include "link/units.h"

#define BLANKS " \t"

/* Turns a terminal's colour codes, a web page's no-break spaces and byte-order marks into spaces. */
static void blank_decoration(char *text)
{
    for (; *text; text++) {
        if (text[0] == '\xc2' && text[1] == '\xa0')
            memset(text, ' ', 2);
        if (strncmp(text, "\xef\xbb\xbf", 3) == 0)
            memset(text, ' ', 3);
        size_t code = text[0] == '\033' && text[1] == '[' ? 2 + strspn(text + 2, "0123456789;") : 0;
        if (code && text[code])
            memset(text, ' ', code + 1);
    }
}

/* The '#' of a heading that the readers know, or NULL. A prefix may hold a '#' of its own. */
static char *find_heading(char *text)
{
    static const char *const openings[] = {"collective test ", "using devices", "rank ", "size",
                                           "bytes ",           "avg bus ",      "osu ",  "[ pairs:"};
    for (; (text = strchr(text, '#')); text++) {
        const char *words = text + 1 + strspn(text + 1, BLANKS);
        for (size_t i = 0; i < SLW_COUNT_OF(openings); i++)
            if (strncmp(words, openings[i], strlen(openings[i])) == 0)
                return text;
    }
    return NULL;
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

static slw_prefix shape_of(const char *text, const char *end)
{
    while (end > text && is_blank(end[-1]))
        end--;
    slw_prefix prefix = {0};
    if (end > text && !(end[-1] >= '0' && end[-1] <= '9') && !(end[-1] >= 'a' && end[-1] <= 'z'))
        prefix.mark = end[-1];
    for (const char *c = text; c < end; c++)
        prefix.count += prefix.mark ? *c == prefix.mark : !is_blank(*c) && (c == text || is_blank(c[-1]));
    return prefix;
}

/* A line that lacks the prefix's marks is taken to have no prefix. */
static char *skip_prefix(char *text, slw_prefix prefix)
{
    char *at = text;
    for (int i = 0; i < prefix.count; i++) {
        if (prefix.mark) {
            at = strchr(at, prefix.mark);
            if (!at)
                return text;
            at++;
        } else {
            at += strspn(at, BLANKS);
            at += strcspn(at, BLANKS);
        }
    }
    return at;
}

/* mpirun --tag-output tags each separately flushed piece of a row, so tags also occur in the middle of a
 * line. */
static void blank_inner_tags(char *text)
{
    static const char tag[] = "<stdout>:";
    for (char *at = text; (at = strstr(at, tag));) {
        char *start = at;
        while (start > text && *start != '[' && !is_blank(*start))
            start--;
        at += strlen(tag);
        memset(start, ' ', (size_t)(at - start));
    }
}

/* Whatever stands before a heading is the prefix, of that line and of those that follow. */
static char *strip_prefix(char *text, slw_prefix *prefix)
{
    char *heading = find_heading(text);
    if (heading)
        *prefix = shape_of(text, heading);
    text = heading ? heading : skip_prefix(text, *prefix);
    blank_inner_tags(text);
    return text + strspn(text, BLANKS);
}

const slw_line *slw_lines_next(slw_lines *lines)
{
    if (lines->next == lines->end)
        return NULL;
    slw_line *line = &lines->line;
    size_t length = 0;
    const char *c = lines->next;
    for (; c < lines->end && *c != '\n' && *c != '\r'; c++)
        if (length < sizeof line->text - 1)
            line->text[length++] = slw_lower(*c);
    line->text[length] = 0;
    line->unfinished = c == lines->end;
    blank_decoration(line->text);
    c += lines->end - c >= 2 && c[0] == '\r' && c[1] == '\n';
    lines->next = c + (c < lines->end);
    line->number++;

    char *text = strip_prefix(line->text, &lines->prefix), *rest;
    line->comment = *text == '#';
    line->count = 0;
    for (int i = 0; i < SLW_LINE_MAX_WORDS; i++) {
        const char *word = strtok_r(i ? NULL : text + line->comment, BLANKS, &rest);
        line->words[i] = word ? word : "";
        line->count += word != NULL;
    }
    return line;
}

bool slw_line_has(const slw_line *line, int first, const char *phrase)
{
    for (int i = first; *phrase; i++) {
        size_t length = strcspn(phrase, " ");
        if (i >= line->count || strlen(line->words[i]) != length ||
            memcmp(line->words[i], phrase, length) != 0)
            return false;
        phrase += length + (phrase[length] == ' ');
    }
    return true;
}

int slw_line_find(const slw_line *line, const char *word)
{
    for (int i = 0; i < line->count; i++)
        if (strcmp(line->words[i], word) == 0)
            return i;
    return -1;
}

bool slw_word_number(const char *word, double *value)
{
    const char *end = slw_decimal_read(word, 0, value);
    return end && !*end && isfinite(*value);
}
