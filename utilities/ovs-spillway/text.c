/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "text.h"

#include <stdio.h>
#include <stdlib.h>

#include "openvswitch/dynamic-string.h"
#include "openvswitch/json.h"
#include "util.h"

static bool
is_printable(char c)
{
    return c >= 0x20 && c < 0x7f;
}

/* Returns 's' as printable ASCII, with octal escapes for all else. */
char *
text_printable(const char *s)
{
    struct ds ds = DS_EMPTY_INITIALIZER;

    for (; *s; s++) {
        if (is_printable(*s)) {
            ds_put_char(&ds, *s);
        } else {
            ds_put_format(&ds, "\\%03o", (unsigned char) *s);
        }
    }
    return ds_steal_cstr(&ds);
}

/* Returns printable ASCII that Bash reads as the one word 's'. */
char *
text_shell_word(const char *s)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyz0123456789"
                                "ABCDEFGHIJKLMNOPQRSTUVWXYZ_-.,:/=+@";
    struct ds ds = DS_EMPTY_INITIALIZER;

    if (*s && !s[strspn(s, plain)]) {
        return xstrdup(s);
    }
    ds_put_cstr(&ds, "$'");
    for (; *s; s++) {
        if (is_printable(*s) && !strchr("'\\!", *s)) {
            ds_put_char(&ds, *s);
        } else {
            ds_put_format(&ds, "\\%03o", (unsigned char) *s);
        }
    }
    ds_put_char(&ds, '\'');
    return ds_steal_cstr(&ds);
}

/* JSON must escape only the first 32 control characters.  Terminals act on
 * the others too. */
void
text_print_json(const struct json *json)
{
    char *text = json_to_string(json, JSSF_PRETTY | JSSF_SORT);

    for (const unsigned char *c = (unsigned char *) text; *c; c++) {
        if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0) {
            printf("\\u%04x", *++c);
        } else if (*c == 0x7f) {
            fputs("\\u007f", stdout);
        } else {
            putchar(*c);
        }
    }
    putchar('\n');
    free(text);
}
