/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_FTP_H
#define CONNTRACK_FTP_H 1

/* The lines in which FTP offers a port for data: PORT and the reply to PASV,
 * from RFC 959, and EPRT and the reply to EPSV, from RFC 2428. */

#include "conntrack.h"

struct ftp_offer {
    enum { FTP_NUMBERS, FTP_EXTENDED, FTP_PORT_ONLY } form;
    size_t start, end;          /* Of the text that has the rest. */
    char delimiter;             /* For FTP_EXTENDED. */
    union ct_addr address;      /* Unless FTP_PORT_ONLY. */
    uint16_t port;
};

#define FTP_MAX_OFFER (INET6_ADDRSTRLEN + sizeof "|65535")

bool ftp_find_offer(const char *, size_t, bool ipv6, struct ftp_offer *);
size_t ftp_format_offer(const struct ftp_offer *, bool ipv6,
                        char text[FTP_MAX_OFFER]);

#endif /* conntrack/ftp.h */
