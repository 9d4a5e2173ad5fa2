/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "vswitchd/peer-keys.h"

#include <ctype.h>

#include "socket-util.h"
#include "vswitchd/keys.h"

#define BLANKS " \t\r\n"

/* Returns a copy of the 'n' bytes at 'text', with its method in lower case. */
static char *
normalize(const char *text, size_t n)
{
    char *name = xmemdup0(text, n);

    for (char *c = name; *c && *c != ':'; c++) {
        *c = (char) tolower((unsigned char) *c);
    }
    return name;
}

/* 'host' may end in a scope, and 'port' may be null, which is bad. */
static bool
parse_ip(const char *host, const char *port, struct in6_addr *ip)
{
    char *bare = xmemdup0(host, strcspn(host, "%"));
    struct sockaddr_storage address;
    bool ok = spillway_key_parse_host_port(bare, port, 0, &address);

    if (ok) {
        *ip = ss_get_address(&address);
    }
    free(bare);
    return ok;
}

/* Returns true if 'name' is tcp:IP:PORT or ssl:IP:PORT. */
bool
peer_keys_parse_ip(const char *name, struct in6_addr *ip)
{
    char *copy, *host, *port;
    bool ok;

    if (strncmp(name, "tcp:", 4) != 0 && strncmp(name, "ssl:", 4) != 0) {
        return false;
    }
    copy = xstrdup(name + 4);
    inet_parse_host_port_tokens(copy, &host, &port);
    ok = host && parse_ip(host, port, ip);
    free(copy);
    return ok;
}

/* Stores in '*name' a string for pstream_open(), which the caller must free,
 * or null. */
char *
peer_keys_parse_listen(const char *text, char **name)
{
    char *copy, *host, *port;
    struct in6_addr ip;
    bool ok = false;
    size_t n;

    text += strspn(text, BLANKS);
    n = strcspn(text, BLANKS);
    *name = n ? normalize(text, n) : NULL;
    if (!n) {
        return NULL;
    } else if (!strncmp(*name, "ptcp:", 5) || !strncmp(*name, "pssl:", 5)) {
        copy = xstrdup(*name + 5);
        inet_parse_port_host_tokens(copy, &port, &host);
        ok = (parse_ip(host ? host : "::", port, &ip)
              && !text[n + strspn(text + n, BLANKS)]);
        free(copy);
    }
    if (!ok) {
        free(*name);
        *name = NULL;
        return xstrdup("is not pssl:PORT[:IP] or ptcp:PORT[:IP], with a PORT "
                       "from 1 to 65535");
    }
    return NULL;
}

static char *
add_peer(struct peer_list *list, const char *name)
{
    struct peer_address peer;

    if (strlen(name) >= sizeof peer.name
        || !peer_keys_parse_ip(name, &peer.ip)) {
        return xasprintf("has '%.100s', which is not ssl:IP:PORT or "
                         "tcp:IP:PORT, with a PORT from 1 to 65535", name);
    }
    for (size_t i = 0; i < list->n; i++) {
        if (ipv6_addr_equals(&peer.ip, &list->at[i].ip)) {
            return xasprintf("has the address of %s twice", name);
        }
    }
    if (list->n == SYNC_MAX_PEERS) {
        return xasprintf("has more than %d peers", SYNC_MAX_PEERS);
    }
    ovs_strlcpy(peer.name, name, sizeof peer.name);
    list->at[list->n++] = peer;
    return NULL;
}

char *
peer_keys_parse_peers(const char *text, struct peer_list *list)
{
    char *error = NULL;

    list->n = 0;
    while (!error && *(text += strspn(text, BLANKS","))) {
        size_t n = strcspn(text, BLANKS",");
        char *name = normalize(text, n);

        error = add_peer(list, name);
        free(name);
        text += n;
    }
    return error;
}
