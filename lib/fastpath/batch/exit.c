/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/batch/exit.h"

#include "fastpath/batch/handoff.h"
#include "fastpath/batch/tunnel.h"
#include "netlink.h"
#include "ovs/batch.h"

static void
hand_off(struct fastpath *fp, struct dp_packet_batch *batch,
         const struct fastpath_exit_id *id)
{
    spillway_counter_add(&fp->stats.handoffs, batch->count);
    spillway_counter_add(&fp->stats.tails[id->blocker], batch->count);
    if (!fp->n_handoffs_running++) {
        spillway_counter_add(&fp->stats.partial, batch->count);
    }
    fastpath_execute(fp, batch, &id->tail->context, id->tail->actions,
                     id->tail->size);
    fp->n_handoffs_running--;
}

/* Runs the last action of 'exit', which is 'spec'.  Where stock would only
 * pass 'batch' on to a device, this does so itself. */
static void
output(struct fastpath *fp, struct fastpath_exit *exit,
       struct fastpath_exit_spec spec, struct dp_packet_batch *batch)
{
    struct {
        struct nlattr header;
        uint32_t arg;
    } action = { { sizeof action, spec.type }, spec.arg };
    odp_port_t port = u32_to_odp(spec.arg);

    if (spec.type == OVS_ACTION_ATTR_OUTPUT && !spillway_has_detour(port)) {
        if (OVS_UNLIKELY(exit->reload != fp->n_reloads)) {
            exit->tx_port = dp_netdev_pmd_tx_port(fp->pmd, port);
            exit->reload = fp->n_reloads;
        }
        if (exit->tx_port
            && dp_netdev_pmd_send(fp->pmd, exit->tx_port, batch)) {
            return;
        }
    }
    dp_netdev_pmd_execute(fp->pmd, batch, NULL, 0, &action.header,
                          spec.type ? sizeof action : 0);
}

/* Runs the tunnel of 'exit', which starts with a push. */
static void
push(struct fastpath *fp, struct fastpath_exit *exit,
     struct dp_packet_batch *batch)
{
    const struct fastpath_tail *tail = exit->id.tunnel;
    const struct nlattr *rest = nl_attr_next(tail->actions);
    size_t size = tail->size - NLA_ALIGN(tail->actions->nla_len);

    if (!fastpath_tunnel_push(fp, batch, nl_attr_get(tail->actions))) {
        fastpath_execute(fp, batch, &tail->context, tail->actions, tail->size);
    } else if (nl_attr_type(rest) == OVS_ACTION_ATTR_OUTPUT
               && rest->nla_len == size) {
        output(fp, exit, (struct fastpath_exit_spec) {
                   OVS_ACTION_ATTR_OUTPUT, nl_attr_get_u32(rest) }, batch);
    } else {
        dp_netdev_pmd_execute(fp->pmd, batch, NULL, 0, rest, size);
    }
}

/* Sends the first 'n' packets of 'exit'. */
static void
send_packets(struct fastpath *fp, struct fastpath_exit *exit, size_t n)
{
    const size_t size = FASTPATH_BURST * sizeof *exit->packets;
    struct dp_packet_batch batch;

    dp_packet_batch_init(&batch);
    batch.count = n;
    exit->n_packets -= n;
    memcpy(batch.packets, exit->packets, size);
    if (exit->n_packets) {
        memcpy(exit->packets, &exit->packets[FASTPATH_BURST], size);
    }

    if (exit->id.tail) {
        hand_off(fp, &batch, &exit->id);
    } else if (!exit->id.tunnel) {
        output(fp, exit, exit->id.spec, &batch);
    } else if (nl_attr_type(exit->id.tunnel->actions)
               == OVS_ACTION_ATTR_TUNNEL_POP) {
        fastpath_tunnel_pop(fp, &batch, exit->id.tunnel);
    } else {
        push(fp, exit, &batch);
    }
    spillway_batch_destroy(&batch);
}

static void
send_all(struct fastpath *fp, struct fastpath_exit *exit)
{
    while (exit->n_packets) {
        send_packets(fp, exit, MIN(exit->n_packets, FASTPATH_BURST));
    }
}

/* Sends the packets in 'exits' that only wait for 'output'.  None comes back,
 * so this is safe in the middle of a walk. */
void
fastpath_exits_send_to(struct fastpath *fp, struct fastpath_exits *exits,
                       struct fastpath_exit_spec output)
{
    for (size_t i = 0; i < exits->n; i++) {
        const struct fastpath_exit_id *id = &exits->at[i]->id;

        if (id->spec.type == output.type && id->spec.arg == output.arg
            && !id->tail && !id->tunnel) {
            send_all(fp, exits->at[i]);
        }
    }
}

/* Sends every packet in 'exits'. */
void
fastpath_exits_flush(struct fastpath *fp, struct fastpath_exits *exits)
{
    for (size_t i = 0; i < exits->n; i++) {
        send_all(fp, exits->at[i]);
        exits->at[i]->is_open = false;
    }
    exits->n = 0;
    exits->traits = 0;
}

/* Each send has a fixed cost, so this holds back what would not fill one. */
void
fastpath_exits_send_full(struct fastpath *fp, struct fastpath_exits *exits)
{
    for (size_t i = 0; i < exits->n; i++) {
        if (exits->at[i]->n_packets >= FASTPATH_BURST) {
            send_packets(fp, exits->at[i], FASTPATH_BURST);
        }
    }
    if (OVS_UNLIKELY(exits->n > ARRAY_SIZE(exits->at) - FASTPATH_BURST)) {
        fastpath_exits_flush(fp, exits);
    }
}
