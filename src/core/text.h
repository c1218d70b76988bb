/* Names as people type them. Unlike strcasecmp(), nothing here depends on the locale. */
#ifndef SLW_CORE_TEXT_H
#define SLW_CORE_TEXT_H

#include <stdbool.h>
#include <string.h>

static inline char slw_lower(char c)
{
    return c >= 'A' && c <= 'Z' ? (char)(c - 'A' + 'a') : c;
}

/* For the keys and units in files: whether `text` spells the lower-case `name`, in any letter case, and with
 * '-' or ' ' for '_'. */
static inline bool slw_spells(const char *text, const char *name)
{
    for (; *name; text++, name++)
        if (slw_lower(*text) != *name && !(*name == '_' && (*text == '-' || *text == ' ')))
            return false;
    return !*text;
}

/* For a name chosen from a list: like slw_spells(), but ignores blanks, '-' and '_' wherever they are. */
static inline bool slw_is_name(const char *text, const char *name)
{
    for (;; text++, name++) {
        text += strspn(text, " \t-_");
        name += strspn(name, "_");
        if (slw_lower(*text) != *name)
            return false;
        if (!*name)
            return true;
    }
}

#endif
