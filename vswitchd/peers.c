/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "vswitchd/peers.h"

#include <errno.h>

#include "conntrack/datapath.h"
#include "openvswitch/poll-loop.h"
#include "openvswitch/vlog.h"
#include "reconnect.h"
#include "seq.h"
#include "smap.h"
#include "socket-util.h"
#include "state/snapshot.h"
#include "stream-ssl.h"
#include "stream.h"
#include "timeval.h"
#include "vswitchd/keys.h"
#include "vswitchd/peer-keys.h"

VLOG_DEFINE_THIS_MODULE(peers);

#define RETRY_MS 1000
#define MAX_LISTEN_RETRY_MS 8000

/* The database does not tell ovs-vswitchd when the zones' owners change. */
#define ZONES_MS 100

#define MAX_ACCEPTS 16          /* In a turn of the main loop. */

#define NO_CERTIFICATES "TLS has no key or certificates (ovs-vsctl set-ssl)"
#define BAD_CERTIFICATES "the key or the certificates of TLS cannot be used"
#define FAILED_HANDSHAKE "the TLS handshake has failed; the log says why"

struct peer {
    struct peer_address address;
    struct reconnect *reconnect;        /* Null if this place is free. */
    struct stream *outgoing, *incoming; /* Until they are connected. */
    char *error;                        /* Of the last try to connect. */
};

/* A key's last text, and what is wrong with it. */
struct key {
    char *text, *error;
};

static struct key listen_key, peers_key;
static struct peer_list wanted;

static struct sync *sync_;
static bool is_needed;          /* Even with no peers. */
static struct peer peers[SYNC_MAX_PEERS];
static uint64_t seqno;
static long long int zones_due;

static struct {
    char *name;
    struct pstream *pstream;
    char *error;
    long long int retry_at;
    int retry_ms;
    char *stranger;
    uint64_t n_strangers;
} listener;

/* Returns the first peer from 'peer' on, or null. */
static struct peer *
skip_free(struct peer *peer)
{
    while (peer < &peers[SYNC_MAX_PEERS] && !peer->reconnect) {
        peer++;
    }
    return peer < &peers[SYNC_MAX_PEERS] ? peer : NULL;
}

#define FOR_EACH_PEER(PEER)                             \
    for (struct peer *PEER = skip_free(peers); (PEER);  \
         (PEER) = skip_free((PEER) + 1))

static void
set_text(char **place, char *text)
{
    free(*place);
    *place = text;
}

static bool
lacks_certificates(const char *name)
{
    return (!strncmp(name + (*name == 'p'), "ssl:", 4)
            && !stream_ssl_is_configured());
}

static struct peer *
find_peer(const struct in6_addr *ip)
{
    FOR_EACH_PEER (peer) {
        if (ipv6_addr_equals(ip, &peer->address.ip)) {
            return peer;
        }
    }
    return NULL;
}

/* Connecting. */

static void
connect_failed(struct peer *peer, int error, const char *cause)
{
    stream_close(peer->outgoing);
    peer->outgoing = NULL;
    set_text(&peer->error,
             cause ? xstrdup(cause)
             : error == EPROTO ? xstrdup(FAILED_HANDSHAKE)
             : error == ENOPROTOOPT ? xstrdup(BAD_CERTIFICATES)
             : xasprintf("cannot connect (%s)", ovs_strerror(error)));
    reconnect_connect_failed(peer->reconnect, time_msec(), error);
}

static void
start_connecting(struct peer *peer)
{
    const char *name = peer->address.name;
    int error;

    reconnect_connecting(peer->reconnect, time_msec());
    if (lacks_certificates(name)) {
        connect_failed(peer, ENOPROTOOPT, NO_CERTIFICATES);
    } else if ((error = stream_open(name, &peer->outgoing, DSCP_DEFAULT))) {
        connect_failed(peer, error, NULL);
    }
}

static void
run_outgoing(struct peer *peer)
{
    int error;

    switch (reconnect_run(peer->reconnect, time_msec())) {
    case RECONNECT_CONNECT:
        start_connecting(peer);
        break;
    case RECONNECT_DISCONNECT:
        connect_failed(peer, ETIMEDOUT, NULL);
        break;
    case RECONNECT_PROBE:
    default:
        break;
    }

    error = peer->outgoing ? stream_connect(peer->outgoing) : EAGAIN;
    if (!error) {
        reconnect_connected(peer->reconnect, time_msec());
        set_text(&peer->error, NULL);
        sync_send_on(sync_, peer - peers, peer->outgoing);
        peer->outgoing = NULL;
    } else if (error != EAGAIN) {
        connect_failed(peer, error, NULL);
    } else if (peer->outgoing) {
        stream_connect_wait(peer->outgoing);
    }
    reconnect_wait(peer->reconnect, time_msec());
}

static void
note_disconnection(struct peer *peer)
{
    struct sync_status status;

    sync_get_status(sync_, peer - peers, &status);
    if (status.sending == SYNC_SELF) {
        reconnect_disable(peer->reconnect, time_msec());
    } else if (!status.has_stream && reconnect_is_connected(peer->reconnect)) {
        reconnect_disconnected(peer->reconnect, time_msec(), 0);
    }
    free(status.missing_zone);
    free(status.error);
}

/* Accepting. */

static void
run_incoming(struct peer *peer)
{
    int error = stream_connect(peer->incoming);

    if (error == EAGAIN) {
        stream_connect_wait(peer->incoming);
        return;
    } else if (error) {
        stream_close(peer->incoming);
    } else {
        sync_receive_on(sync_, peer - peers, peer->incoming);
    }
    peer->incoming = NULL;
}

static void
take_incoming(struct stream *stream)
{
    static struct vlog_rate_limit rl = VLOG_RATE_LIMIT_INIT(1, 3);
    struct in6_addr ip = in6addr_any;
    struct peer *peer;

    peer_keys_parse_ip(stream_get_name(stream), &ip);
    peer = find_peer(&ip);
    if (peer) {
        stream_close(peer->incoming);
        peer->incoming = stream;
    } else {
        char text[INET6_ADDRSTRLEN];

        ipv6_string_mapped(text, &ip);
        VLOG_WARN_RL(&rl, "Refused a connection from %s, which is not in "
                     "other_config:state-sync-peers.", text);
        set_text(&listener.stranger, xstrdup(text));
        listener.n_strangers++;
        stream_close(stream);
    }
}

/* With no address, Open vSwitch listens for IPv4 alone. */
static bool
needs_ipv6(void)
{
    bool has_ipv6 = false;

    for (size_t i = 0; i < wanted.n; i++) {
        has_ipv6 |= !IN6_IS_ADDR_V4MAPPED(&wanted.at[i].ip);
    }
    return (has_ipv6 && listener.name
            && strchr(listener.name, ':') == strrchr(listener.name, ':'));
}

static void
close_listener(void)
{
    pstream_close(listener.pstream);
    listener.pstream = NULL;
    listener.retry_at = listener.retry_ms = 0;
    set_text(&listener.error, NULL);
}

static void
open_listener(void)
{
    char *name = xasprintf("%s%s", listener.name, needs_ipv6() ? ":[::]" : "");
    bool lacks = lacks_certificates(name);
    int error = (lacks ? ENOPROTOOPT
                 : pstream_open(name, &listener.pstream, DSCP_DEFAULT));

    free(name);
    set_text(&listener.error,
             !error ? NULL
             : xstrdup(lacks ? NO_CERTIFICATES : ovs_strerror(error)));
    listener.retry_ms = (lacks ? RETRY_MS
                         : MIN(listener.retry_ms + RETRY_MS,
                               MAX_LISTEN_RETRY_MS));
    listener.retry_at = time_msec() + listener.retry_ms;
}

static void
run_listener(void)
{
    struct stream *stream;

    if (!listener.pstream && time_msec() >= listener.retry_at) {
        open_listener();
    }
    if (!listener.pstream) {
        poll_timer_wait_until(listener.retry_at);
        return;
    }
    for (int i = 0;
         i < MAX_ACCEPTS && !pstream_accept(listener.pstream, &stream); i++) {
        take_incoming(stream);
    }
    pstream_wait(listener.pstream);
}

/* Configuration. */

/* Returns true if key 'id' has changed. */
static bool
read_key(struct key *key, enum spillway_key_id id, const struct smap *config)
{
    const char *text = smap_get_def(config, spillway_keys[id].name, "");

    if (nullable_string_is_equal(text, key->text)) {
        return false;
    }
    set_text(&key->text, xstrdup(text));
    return true;
}

/* Takes 'error', and returns true if that is null. */
static bool
judge_key(struct key *key, enum spillway_key_id id, char *error)
{
    set_text(&key->error,
             error ? xasprintf("other_config:%s='%.200s' %s",
                               spillway_keys[id].name, key->text, error)
                   : NULL);
    if (error) {
        VLOG_WARN("%s; the last good value stays", key->error);
    }
    free(error);
    return !key->error;
}

static void
read_keys(const struct smap *config)
{
    struct peer_list list;
    char *name;

    if (read_key(&listen_key, KEY_STATE_SYNC_LISTEN, config)
        && judge_key(&listen_key, KEY_STATE_SYNC_LISTEN,
                     peer_keys_parse_listen(listen_key.text, &name))) {
        close_listener();
        set_text(&listener.name, name);
    }
    if (read_key(&peers_key, KEY_STATE_SYNC_PEERS, config)
        && judge_key(&peers_key, KEY_STATE_SYNC_PEERS,
                     peer_keys_parse_peers(peers_key.text, &list))) {
        bool had_ipv6 = needs_ipv6();

        wanted = list;
        if (needs_ipv6() != had_ipv6) {
            close_listener();
        }
        set_text(&listener.stranger, NULL);
    }
}

static void
remove_peer(struct peer *peer)
{
    sync_remove_peer(sync_, peer - peers);
    reconnect_destroy(peer->reconnect);
    stream_close(peer->outgoing);
    stream_close(peer->incoming);
    free(peer->error);
    *peer = (struct peer) { .reconnect = NULL };
}

static void
add_peer(const struct peer_address *address)
{
    struct peer *peer = peers;

    while (peer->reconnect) {
        peer++;
    }
    peer->address = *address;
    peer->reconnect = reconnect_create(time_msec());
    reconnect_set_name(peer->reconnect, address->name);
    reconnect_set_probe_interval(peer->reconnect, 0);
    reconnect_set_backoff(peer->reconnect, RETRY_MS, RETRY_MS);
    reconnect_enable(peer->reconnect, time_msec());
    sync_add_peer(sync_, peer - peers, address->name);
}

static void
apply_peers(void)
{
    FOR_EACH_PEER (peer) {
        bool is_wanted = false;

        for (size_t i = 0; i < wanted.n; i++) {
            is_wanted |= !strcmp(wanted.at[i].name, peer->address.name);
        }
        if (!is_wanted) {
            remove_peer(peer);
        }
    }
    for (size_t i = 0; i < wanted.n; i++) {
        if (!find_peer(&wanted.at[i].ip)) {
            add_peer(&wanted.at[i]);
        }
    }
}

/* Until the next call to peers_run(). */
void
peers_stop(void)
{
    FOR_EACH_PEER (peer) {
        remove_peer(peer);
    }
    sync_destroy(sync_);
    sync_ = NULL;
}

static void
update_sync(void)
{
    struct conntrack *ct = conn_latest_tracker();
    bool is_wanted = ct && (wanted.n || is_needed);

    if (sync_ && !(is_wanted && sync_has_tracker(sync_, ct))) {
        peers_stop();
    }
    if (!sync_ && is_wanted) {
        sync_ = sync_create(ct);
        zones_due = 0;
    }
}

/* While 'needed', the stream runs even with no peers.  Returns it, or null if
 * there is no userspace datapath. */
struct sync *
peers_need_sync(bool needed)
{
    is_needed = needed;
    update_sync();
    return sync_;
}

static void
run_zones(const struct ovsdb_idl *idl)
{
    if (time_msec() >= zones_due) {
        struct simap owners = SIMAP_INITIALIZER(&owners);

        state_get_zone_owners(idl, &owners);
        sync_set_zone_owners(sync_, &owners);
        simap_destroy(&owners);
        zones_due = time_msec() + ZONES_MS;
    }
    poll_timer_wait_until(zones_due);
}

/* Call this in each turn of the main loop, once the bridges are there. */
void
peers_run(const struct ovsdb_idl *idl, const struct smap *other_config)
{
    read_keys(other_config);
    update_sync();
    if (sync_) {
        apply_peers();
    }
    if (listener.name && (sync_ || !wanted.n)) {
        run_listener();
    }
    if (sync_ && wanted.n) {
        uint64_t last = seqno;

        seqno = seq_read(sync_get_seq(sync_));
        seq_wait(sync_get_seq(sync_), seqno);
        run_zones(idl);
        FOR_EACH_PEER (peer) {
            if (seqno != last) {
                note_disconnection(peer);
            }
            run_outgoing(peer);
            if (peer->incoming) {
                run_incoming(peer);
            }
        }
    }
}

void
peers_get_status(struct peers_status *status)
{
    *status = (struct peers_status) {
        .listen = listener.name,
        .listen_error = listener.error,
        .key_errors = { listen_key.error, peers_key.error },
        .stranger = listener.stranger,
        .n_strangers = listener.n_strangers,
        .n_peers = wanted.n,
    };
    for (size_t i = 0; i < wanted.n; i++) {
        const struct peer *peer = find_peer(&wanted.at[i].ip);
        struct sync_status *own = &status->peers[i].sync;

        status->peers[i].name = wanted.at[i].name;
        if (!peer) {
            own->error = xstrdup("no bridge has the userspace datapath");
        } else {
            sync_get_status(sync_, peer - peers, own);
            if (peer->error) {
                set_text(&own->error, xstrdup(peer->error));
            }
        }
    }
}
