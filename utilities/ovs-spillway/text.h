/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef TEXT_H
#define TEXT_H 1

/* Names come from a database that anyone may have filled.  These make them
 * safe to show.  The caller frees what they return. */

struct json;

char *text_printable(const char *);
char *text_shell_word(const char *);
void text_print_json(const struct json *);

#endif /* text.h */
