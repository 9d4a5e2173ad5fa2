/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/execute.h"

#include "conntrack/helper.h"
#include "conntrack/track.h"
#include "conntrack/translate.h"
#include "conntrack/untranslated.h"
#include "coverage.h"
#include "dp-packet.h"
#include "flow.h"
#include "openvswitch/dynamic-string.h"
#include "ovs/json-access.h"
#include "trace/hooks.h"

COVERAGE_DEFINE(conntrack_lookup_natted_miss);

static void
trace_verdict(const struct conn_action *action,
              const union conn_fields *fields, enum conn_refusal refusal)
{
    struct ds ds = DS_EMPTY_INITIALIZER;

    format_flags(&ds, ct_state_to_string, fields->state & ~CS_TRACKED, ',');
    if (refusal != CONN_ADMITTED) {
        ds_put_format(&ds, "; refused: %s", conn_refusal_name(refusal));
    } else if (action->commit) {
        ds_put_cstr(&ds, "; commit");
    }
    put_integer(trace_step("conntrack", "zone %d: %s", action->zone,
                           ds_cstr(&ds)), "zone", action->zone);
    ds_destroy(&ds);
}

/* Starts 'pass' for a packet that has 'md' and 'tuple'. */
static void
look_up(const struct conn_thread *t, const struct pkt_metadata *md,
        const struct conn_tuple *tuple, struct conn_pass *pass)
{
    uint8_t state = conn_fields_state(pass->fields, pass->action);
    const struct conn *conn;

    pass->entry = conn_entry_of(md, t->all);
    conn = conn_at(t->all, pass->entry);
    pass->is_cached = (state && !pass->action->force && conn_is_live(conn)
                       && conn->sides->key.zone == pass->action->zone);
    if (pass->is_cached) {
        return;
    } else if (state & CONN_STATE_NAT) {
        /* It now looks like the answer to a packet of the other side. */
        struct conn_tuple reverse = *tuple;

        conn_tuple_reverse(&reverse);
        pass->entry = conn_find(t, &reverse);
        if (pass->entry) {
            pass->entry ^= 1;
            return;
        }
        COVERAGE_INC(conntrack_lookup_natted_miss);
        pass->fields->state &= ~CONN_STATE_NAT;
    }
    pass->entry = conn_find(t, tuple);
}

static void
translate(const struct conn_thread *t, const struct conn_pass *pass,
          struct dp_packet *packet, const struct conn_packet *p,
          const struct conn_quote *quote)
{
    struct conn_tuple other;

    conn_get_tuple(t->all, pass->entry ^ 1, conn_key_is_ipv6(&p->tuple.key),
                   &other);
    conn_translate(packet, p, quote, &other, pass->fields->state & CS_SRC_NAT);
    if (trace_is_following()) {
        trace_step_with_flow("nat", "now ", packet);
    }
}

/* Returns false if 'packet' is to be dropped. */
static bool
execute(struct conn_thread *t, struct dp_packet *packet, ovs_be16 dl_type,
        const struct conn_action *action)
{
    union conn_fields fields;
    struct conn_pass pass = { .action = action, .fields = &fields };
    enum conn_refusal refusal = CONN_ADMITTED;
    enum conn_outcome outcome;
    struct conn_quote quote;
    struct conn_packet p;
    uint32_t found;
    bool translates;
    uint8_t old;

    if (OVS_UNLIKELY(!conn_parse(packet, dl_type, action->zone, &p, &quote))) {
        fields = (union conn_fields) { .state = CS_INVALID | CS_TRACKED,
                                       .zone = action->zone };
        conn_fields_store(&fields, t->all, 0, &packet->md);
        if (trace_is_following()) {
            trace_verdict(action, &fields, refusal);
        }
        return conn_invalid_may_pass(t->ct, action, packet);
    }

    fields.words[0] = 0;
    if (packet->md.ct_state) {
        conn_fields_load(&fields, &packet->md);
    }
    look_up(t, &packet->md, &p.tuple, &pass);
    old = conn_fields_state(&fields, action);
    found = pass.entry;
    outcome = conn_track(t, &pass, &p, true, &refusal);
    if (trace_is_following()) {
        trace_verdict(action, &fields, refusal);
    }
    if (OVS_UNLIKELY(outcome == CONN_UNTRANSLATED)
        && !conn_refused_may_pass(action, packet, refusal)) {
        return false;
    }

    old = pass.entry == found ? old : 0;
    translates = conn_pass_translates(t, &pass, old);
    if (translates) {
        translate(t, &pass, packet, &p, &quote);
    }
    if (pass.entry
        && OVS_UNLIKELY(conn_at(t->all, pass.entry)->traits & CONN_HELPED)
        && !p.is_error && !(fields.state & CS_INVALID)
        && (translates || !(pass.is_cached || old & CONN_STATE_NAT))) {
        conn_helper_run(t, pass.entry, packet, translates);
    }
    conn_fields_store(&fields, t->all, pass.entry, &packet->md);
    return (OVS_LIKELY(!(fields.state & CS_INVALID)) || pass.entry
            || conn_invalid_may_pass(t->ct, action, packet));
}

/* Takes the packets in 'batch' through 'action', and drops those that NAT must
 * not let go as they are. */
void
conn_execute(struct conntrack *ct, struct dp_packet_batch *batch,
             ovs_be16 dl_type, const struct conn_action *action,
             long long int now)
{
    struct conn_thread *t = conn_begin(ct, now);
    size_t i, n = dp_packet_batch_size(batch);
    struct dp_packet *packet;

    DP_PACKET_BATCH_REFILL_FOR_EACH (i, n, packet, batch) {
        if (execute(t, packet, dl_type, action)) {
            dp_packet_batch_add(batch, packet);
        } else {
            spillway_note_drop(conn_last_drop_cause(), packet);
            dp_packet_delete(packet);
        }
    }
}

/* Does to 'packet' what 'action' would have done, if it had found 'entry' and
 * made 'fields'.  Changes no connection.  Returns false if it could not have
 * had that result. */
bool
conn_replay(const struct conn_thread *t, struct dp_packet *packet,
            ovs_be16 dl_type, const struct conn_action *action, uint32_t entry,
            const union conn_fields *fields)
{
    union conn_fields own = { .words = { 0 } };
    struct conn_pass pass = { action, &own, entry, false };
    struct conn_quote quote;
    struct conn_packet p;
    uint8_t old;

    if (packet->md.ct_state) {
        conn_fields_load(&own, &packet->md);
    }
    old = conn_fields_state(&own, action);
    if (!conn_parse(packet, dl_type, action->zone, &p, &quote)
        || (entry && !(old && entry == conn_entry_of(&packet->md, t->all))
            && !conn_has_tuple(t->all, conn_side_at(t->all, entry), &p.tuple,
                               conn_key_is_ipv6(&p.tuple.key)))) {
        return false;
    }

    conn_pass_set_state(t, &pass, ((fields->state & ~CONN_STATE_NAT)
                                   | (old & CONN_STATE_NAT)));
    if (trace_is_following()) {
        trace_verdict(action, fields, CONN_ADMITTED);
    }
    if (conn_pass_translates(t, &pass, old)) {
        translate(t, &pass, packet, &p, &quote);
    }
    conn_fields_store(fields, t->all, entry, &packet->md);
    return (own.state == fields->state && own.zone == fields->zone
            && (!entry
                || (fields->mark & action->mark_mask) == action->mark));
}
