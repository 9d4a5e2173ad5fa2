/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "vswitchd/nat-log-key.h"

#include "conntrack/datapath.h"
#include "conntrack/events.h"
#include "conntrack/nat-log.h"
#include "openvswitch/vlog.h"
#include "timeval.h"
#include "vswitchd/keys.h"

VLOG_DEFINE_THIS_MODULE(nat_log);

static char *last_text;
static bool is_on;

/* 'text' may be null. */
void
nat_log_configure(const char *text)
{
    const struct spillway_key *key = &spillway_keys[KEY_NAT_LOG_COLLECTOR];
    struct sockaddr_storage collector;

    if (nullable_string_is_equal(text, last_text)) {
        return;
    }
    free(last_text);
    last_text = nullable_xstrdup(text);

    nat_log_flush();
    is_on = text && spillway_key_parse_address(text, NAT_LOG_DEFAULT_PORT,
                                               &collector);
    if (is_on) {
        VLOG_INFO("%s is now %s", key->name, text);
    } else if (text) {
        VLOG_WARN("other_config:%s=\"%s\" is not "SPILLWAY_ADDRESS_RANGE
                  "; using none", key->name, text);
    }
    nat_log_set_collector(is_on ? &collector : NULL);
}

/* Returns null while there is no log. */
const char *
nat_log_collector(void)
{
    return is_on ? last_text : NULL;
}

/* Sends the events that wait, as before the daemon ends. */
void
nat_log_flush(void)
{
    struct conntrack *ct = conn_latest_tracker();

    if (ct && read_relaxed(&conn_has_listener)) {
        conn_events_deliver(conn_begin(ct, time_msec()));
    }
}
