/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/ftp.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>

#define MAX_LINE 256
#define DIGITS "0123456789"

/* Reads a number up to 'max' at '*s', and advances past it. */
static bool
parse_number(const char **s, unsigned int max, unsigned int *value)
{
    size_t n = strspn(*s, DIGITS);

    *value = n && n <= 5 ? strtoul(*s, NULL, 10) : UINT_MAX;
    *s += n;
    return *value <= max;
}

/* "h1,h2,h3,h4,p1,p2".  Returns its end, or null. */
static const char *
parse_numbers(const char *s, struct ftp_offer *offer)
{
    uint8_t bytes[6];

    for (size_t i = 0; i < ARRAY_SIZE(bytes); i++) {
        unsigned int value;

        if ((i && *s++ != ',') || !parse_number(&s, UINT8_MAX, &value)) {
            return NULL;
        }
        bytes[i] = value;
    }
    offer->form = FTP_NUMBERS;
    memcpy(&offer->address.ipv4, bytes, sizeof offer->address.ipv4);
    offer->port = bytes[4] << 8 | bytes[5];
    return s;
}

/* "port|".  Returns the end of the port, or null. */
static const char *
parse_port(const char *s, struct ftp_offer *offer)
{
    unsigned int port;

    if (!parse_number(&s, UINT16_MAX, &port) || *s != offer->delimiter) {
        return NULL;
    }
    offer->port = port;
    return s;
}

/* "address|port|".  Likewise. */
static const char *
parse_extended(const char *s, bool ipv6, struct ftp_offer *offer)
{
    const char *end = strchr(s, offer->delimiter);
    char address[INET6_ADDRSTRLEN];

    if (!end || end - s >= sizeof address) {
        return NULL;
    }
    ovs_strlcpy(address, s, end - s + 1);
    offer->form = FTP_EXTENDED;
    return (inet_pton(ipv6 ? AF_INET6 : AF_INET, address, &offer->address) == 1
            ? parse_port(end + 1, offer) : NULL);
}

static bool
is_delimiter(char c)
{
    return isgraph((unsigned char) c) && !isdigit((unsigned char) c);
}

static bool
parse_line(const char *line, bool ipv6, struct ftp_offer *offer)
{
    const char *s = line + strnlen(line, 4), *end = NULL;

    memset(offer, 0, sizeof *offer);
    if (!ipv6 && (!strncasecmp(line, "PORT ", 5)
                  || !strncmp(line, "227 ", 4))) {
        s += strcspn(s, DIGITS);
        end = parse_numbers(s, offer);
    } else if (!strncasecmp(line, "EPRT ", 5)) {
        s += strspn(s, " ");
        offer->delimiter = *s;
        if (is_delimiter(*s) && s[1] == (ipv6 ? '2' : '1') && s[2] == *s) {
            s += 3;
            end = parse_extended(s, ipv6, offer);
        }
    } else if (!strncmp(line, "229 ", 4) && (s = strchr(s, '('))) {
        offer->delimiter = s[1];
        offer->form = FTP_PORT_ONLY;
        if (is_delimiter(s[1]) && s[2] == s[1] && s[3] == s[1]) {
            s += 4;
            end = parse_port(s, offer);
        }
    }
    if (!end) {
        return false;
    }
    offer->start = s - line;
    offer->end = end - line;
    return offer->port != 0;
}

/* Looks for the first offer in the 'size' bytes at 'data'. */
bool
ftp_find_offer(const char *data, size_t size, bool ipv6,
               struct ftp_offer *offer)
{
    for (size_t start = 0, length; start < size; start += length) {
        const char *newline = memchr(data + start, '\n', size - start);
        char line[MAX_LINE];

        length = (newline ? newline + 1 - data : size) - start;
        ovs_strlcpy(line, data + start, MIN(length + 1, sizeof line));

        /* A number at the very end may go on in the next segment. */
        if (parse_line(line, ipv6, offer) && line[offer->end]) {
            offer->start += start;
            offer->end += start;
            return true;
        }
    }
    return false;
}

/* Writes what goes from the start of 'offer' to its end, and returns its
 * length. */
size_t
ftp_format_offer(const struct ftp_offer *offer, bool ipv6,
                 char text[FTP_MAX_OFFER])
{
    const uint8_t *a = (const uint8_t *) &offer->address;
    char address[INET6_ADDRSTRLEN];

    switch (offer->form) {
    case FTP_NUMBERS:
        return snprintf(text, FTP_MAX_OFFER, "%u,%u,%u,%u,%u,%u", a[0], a[1],
                        a[2], a[3], offer->port >> 8, offer->port & 0xff);
    case FTP_EXTENDED:
        inet_ntop(ipv6 ? AF_INET6 : AF_INET, a, address, sizeof address);
        return snprintf(text, FTP_MAX_OFFER, "%s%c%u", address,
                        offer->delimiter, offer->port);
    case FTP_PORT_ONLY:
    default:
        return snprintf(text, FTP_MAX_OFFER, "%u", offer->port);
    }
}
