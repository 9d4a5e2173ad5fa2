/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Plays both ends of many connections, on one lcore.
 *
 * Connections run in groups.  All those of a group send one packet, and the
 * next only when all of these have come back from the switch.  So no packet
 * overtakes the one that it answers, and meanwhile the other groups keep the
 * switch busy.  A group whose connections have ended takes new ones.
 *
 * A server answers what it has received, so neither NAT's ports nor the choice
 * of a back end need be known.  A packet's IP ID is the index of its
 * connection among those that are running. */

#include <config.h>
#include "hosts.h"

#include <poll.h>
#include <rte_cycles.h>
#include <rte_ethdev.h>
#include <rte_pause.h>
#include <unistd.h>

#include "openvswitch/dynamic-string.h"
#include "ovs/json-access.h"
#include "unaligned.h"
#include "util.h"

/* Clients take their ports in a scattered order.  The number of ports is a
 * prime, so a call meets each of them before it meets one again.  They skip
 * Kubernetes's node ports, where a service would take the replies. */
#define FIRST_PORT 1024
#define N_PORTS 61729
#define PORT_STRIDE 38151
#define FIRST_NODE_PORT 30000
#define N_NODE_PORTS 2768
BUILD_ASSERT_DECL(FIRST_PORT + N_PORTS + N_NODE_PORTS <= UINT16_MAX);

/* A packet that has not come back after this long is lost.  Beside a flood
 * that is a result, and otherwise an error. */
#define FLOOD_TIMEOUT_S 2
#define TIMEOUT_S 20

/* A flood that has fallen behind, as when the generator was descheduled, runs
 * this much faster until it has caught up. */
#define FLOOD_CATCH_UP 1.25
#define FLOOD_ID GEN_MAX_RUNNING

#define CHORES_PER_S 1000
#define CHECKSUM_SAMPLING 8

enum side { CLIENT, SERVER };

/* A connection as one of its hosts sees it. */
struct end {
    const struct gen_host *host;
    ovs_be16 own_port, far_port;
    uint32_t seq;               /* The next to send. */
};

struct connection {
    struct end ends[2];         /* The server's is set by the first packet. */
    const struct gen_call *call;
    struct group *group;
    bool awaited;               /* The switch has a packet of it. */
    bool changed;               /* One came back with another translation. */
};

struct group {
    struct connection *connections;
    size_t n;                   /* Zero if there are none left to run. */
    size_t n_awaited;
    uint64_t n_steps;           /* Packets that each connection has sent. */
    enum side sender;           /* Of the last of those. */
    uint64_t sent_at;
};

/* Frames that wait for a call to their port. */
struct batch {
    struct rte_mbuf *mbufs[GEN_BURST];
    struct connection *connections[GEN_BURST];  /* Null for the flood's. */
    uint16_t n;
};

struct conversation {
    const struct gen_converse_job *job;
    double hz;
    struct connection *connections;
    struct group *groups;
    size_t next_group;          /* The first to consider for a step. */
    size_t n_running;           /* Groups that have connections. */
    size_t n_awaited;
    uint64_t n_opened;
    uint64_t next_step, next_chore;     /* Times. */
    bool stopping;
    char *error;
    struct batch batches[RTE_MAX_ETHPORTS];
    struct rte_mbuf *spares[GEN_BURST];
    unsigned int n_spares;

    uint64_t flood_start;       /* Zero until then. */
    uint64_t flood_end, next_flood;
    uint64_t n_flood_offered, n_flood_received;

    uint64_t n_arrived, n_lost, n_refused, n_changed;
    uint64_t n_received[RTE_MAX_ETHPORTS], n_due[RTE_MAX_ETHPORTS];
    uint64_t n_fed, fed_cycles, idle_cycles;    /* See run(). */
};

static void
stop_awaiting(struct conversation *c, struct connection *connection)
{
    connection->awaited = false;
    connection->group->n_awaited--;
    c->n_awaited--;
}

static void
lose(struct conversation *c, struct connection *connection, const char *how)
{
    stop_awaiting(c, connection);
    c->n_lost++;
    if (!c->flood_start && !c->error) {
        const struct group *group = connection->group;
        const struct end *end = &connection->ends[group->sender];

        c->error = xasprintf(
            "packet %"PRIu64" of a connection, %s from "IP_FMT":%"PRIu16" to "
            IP_FMT":%"PRIu16", %s", group->n_steps,
            end->host->protocol == IPPROTO_TCP ? "TCP" : "UDP",
            IP_ARGS(end->host->src), ntohs(end->own_port),
            IP_ARGS(end->host->dst), ntohs(end->far_port), how);
    }
}

/* Sending. */

static void
flush(struct conversation *c, uint16_t port)
{
    struct batch *batch = &c->batches[port];
    uint16_t n_sent = gen_ports_send(c->job->ports, port, 0, batch->mbufs,
                                     batch->n, false);

    for (uint16_t i = n_sent; i < batch->n; i++) {
        rte_pktmbuf_free(batch->mbufs[i]);
        if (batch->connections[i]) {
            c->n_refused++;
            lose(c, batch->connections[i], "found its port full");
        }
    }
    batch->n = 0;
}

static void
flush_all(struct conversation *c)
{
    for (uint16_t port = 0; port < c->job->ports->n_ports; port++) {
        if (c->batches[port].n) {
            flush(c, port);
        }
    }
}

static inline void ALWAYS_INLINE
put(struct conversation *c, struct connection *connection,
    const struct gen_host *host, const struct gen_segment *segment)
{
    struct batch *batch = &c->batches[host->port];
    struct rte_mbuf *m;

    if (OVS_UNLIKELY(!c->n_spares)) {
        if (rte_pktmbuf_alloc_bulk(c->job->ports->mempool, c->spares,
                                   GEN_BURST)) {
            if (connection) {
                lose(c, connection, "found no mbuf");
            }
            return;
        }
        c->n_spares = GEN_BURST;
    }
    m = c->spares[--c->n_spares];
    gen_host_fill(host, segment, m);
    batch->connections[batch->n] = connection;
    batch->mbufs[batch->n++] = m;
    if (batch->n == GEN_BURST) {
        flush(c, host->port);
    }
}

/* Gives 'connection' the next call and client port. */
static void
open_connection(struct conversation *c, struct connection *connection)
{
    uint64_t number = c->job->first + c->n_opened++;
    const struct gen_call *call = &c->job->calls[number % c->job->n_calls];
    uint16_t port = FIRST_PORT + number * PORT_STRIDE % N_PORTS;

    connection->call = call;
    connection->ends[CLIENT] = (struct end) {
        .host = call->hosts,
        .own_port = htons(port < FIRST_NODE_PORT ? port : port + N_NODE_PORTS),
        .far_port = call->hosts->dst_port,
        .seq = number * 0x9e3779b1,
    };
    connection->ends[SERVER] = (struct end) { .seq = number * 0x85ebca6b };
}

static void
refill(struct conversation *c, struct group *group)
{
    group->n = MIN(c->job->group_size, c->job->count - c->n_opened);
    group->n_steps = 0;
    for (size_t i = 0; i < group->n; i++) {
        open_connection(c, &group->connections[i]);
    }
    c->n_running -= !group->n;
}

/* Sends the next packet of each connection in 'group'.  In TCP, those are SYN,
 * SYN-ACK, ACK, data from each end in turn, FIN, FIN and ACK. */
static void
step(struct conversation *c, struct group *group, uint64_t now)
{
    uint64_t index = group->n_steps++;
    uint64_t left = c->job->n_packets ? c->job->n_packets - index : UINT64_MAX;
    enum side side = index == 1 || (index > 2 && index % 2 == 0);
    struct gen_segment segment = {
        .flags = ((index ? TCP_ACK : 0)
                  | (index < 2 ? TCP_SYN : left == 3 || left == 2 ? TCP_FIN
                     : 0)),
        .has_data = index > 2 && left > 3,
    };
    bool takes_one = segment.flags & (TCP_SYN | TCP_FIN);

    group->sender = side;
    group->sent_at = now;
    group->n_awaited = group->n;
    c->n_awaited += group->n;
    for (size_t i = 0; i < group->n; i++) {
        struct connection *connection = &group->connections[i];
        struct end *end = &connection->ends[side];

        segment.id = htons(connection - c->connections);
        segment.src_port = end->own_port;
        segment.dst_port = end->far_port;
        segment.seq = end->seq;
        segment.ack = index ? connection->ends[!side].seq : 0;
        end->seq += segment.has_data ? end->host->data_len : takes_one;
        connection->awaited = true;
        put(c, connection, end->host, &segment);
    }
    flush_all(c);
}

/* Lets one group go on, if any can.  Returns false if none did. */
static bool
advance(struct conversation *c, uint64_t now)
{
    const struct gen_converse_job *job = c->job;

    if (now < c->next_step || c->stopping || c->error) {
        return false;
    }
    for (size_t i = 0; i < job->n_groups; i++) {
        struct group *group = &c->groups[c->next_group++];

        c->next_group = c->next_group < job->n_groups ? c->next_group : 0;
        if (group->n && !group->n_awaited) {
            if (job->n_packets && group->n_steps == job->n_packets) {
                refill(c, group);
            }
            step(c, group, now);
            c->next_step = job->rate ? now + group->n * c->hz / job->rate : 0;
            return true;
        }
    }
    return false;
}

/* Sends the first packets of some more connections, if they are due. */
static void
flood(struct conversation *c, uint64_t now)
{
    double gap = c->hz / c->job->flood_rate;

    if (now < c->next_flood
        || now < c->flood_start + c->n_flood_offered * gap) {
        return;
    }
    for (size_t i = 0; i < GEN_BURST; i++) {
        struct connection connection;
        const struct end *end = &connection.ends[CLIENT];

        open_connection(c, &connection);
        put(c, NULL, end->host, &(struct gen_segment) {
            .id = htons(FLOOD_ID),
            .src_port = end->own_port,
            .dst_port = end->far_port,
            .flags = TCP_SYN,
            .seq = end->seq,
        });
    }
    flush_all(c);
    c->n_flood_offered += GEN_BURST;
    c->next_flood = now + GEN_BURST * gap / FLOOD_CATCH_UP;
}

/* Receiving. */

/* Sets the server's end of 'connection' from its first packet. */
static void
find_server(struct connection *connection, const struct ip_header *ip)
{
    const struct udp_header *ports = (const void *) (ip + 1);
    const struct gen_call *call = connection->call;
    struct end *end = &connection->ends[SERVER];

    end->own_port = ports->udp_dst;
    end->far_port = ports->udp_src;
    end->host = &call->hosts[call->n_hosts - 1];
    while (end->host > &call->hosts[1]
           && end->host->src != get_16aligned_be32(&ip->ip_dst)) {
        end->host--;
    }
}

static bool
is_for(const struct end *end, const struct ip_header *ip)
{
    const struct udp_header *ports = (const void *) (ip + 1);

    return (get_16aligned_be32(&ip->ip_dst) == end->host->src
            && get_16aligned_be32(&ip->ip_src) == end->host->dst
            && ports->udp_dst == end->own_port
            && ports->udp_src == end->far_port);
}

static void
reject(struct conversation *c, const struct rte_mbuf *m, const char *why)
{
    if (!c->error) {
        struct ds s = DS_EMPTY_INITIALIZER;

        ds_put_format(&s, "a frame came back %s: ", why);
        for (size_t i = 0; i < m->data_len; i++) {
            ds_put_format(&s, "%02x", rte_pktmbuf_mtod(m, uint8_t *)[i]);
        }
        c->error = ds_steal_cstr(&s);
    }
}

static void
take(struct conversation *c, uint16_t port, const struct rte_mbuf *m)
{
    const struct ip_header *ip = gen_find_ip(rte_pktmbuf_mtod(m, uint8_t *),
                                             m->data_len);
    struct connection *connection;
    const struct end *end;
    size_t id;

    if (!ip) {
        return;                 /* Such as a router's own ARP. */
    }
    id = ntohs(ip->ip_id);
    if (id == FLOOD_ID) {
        c->n_flood_received++;
        return;
    } else if (id >= c->job->n_groups * c->job->group_size
               || !c->connections[id].awaited) {
        if (!c->n_lost) {
            reject(c, m, "twice, or was never sent");
        }
        return;
    }

    connection = &c->connections[id];
    end = &connection->ends[!connection->group->sender];
    if (!end->host) {
        find_server(connection, ip);
    }
    if (OVS_UNLIKELY(!is_for(end, ip))) {
        if (!c->flood_start) {
            reject(c, m, "with the wrong addresses or ports");
        }
        c->n_changed += !connection->changed;
        connection->changed = true;
        lose(c, connection, "was misdirected");
        return;
    } else if (c->n_arrived % CHECKSUM_SAMPLING == 0
               && !gen_has_good_checksums(ip)) {
        reject(c, m, "with a bad checksum");
    }
    stop_awaiting(c, connection);
    c->n_arrived++;
    c->n_received[port]++;
    c->n_due[end->host->port]++;
}

/* Empties each queue. */
static void
receive(struct conversation *c)
{
    const struct gen_ports *ports = c->job->ports;
    struct rte_mbuf *mbufs[2 * GEN_BURST];
    uint16_t n;

    for (uint16_t port = 0; port < ports->n_ports; port++) {
        for (uint16_t queue = 0; queue < ports->ports[port].n_queues;
             queue++) {
            do {
                n = gen_ports_receive(ports, port, queue, mbufs,
                                      ARRAY_SIZE(mbufs));
                for (uint16_t i = 0; i < n; i++) {
                    take(c, port, mbufs[i]);
                }
                rte_pktmbuf_free_bulk(mbufs, n);
            } while (n == ARRAY_SIZE(mbufs));
        }
    }
}

/* The job. */

/* Gives up on what is overdue.  In an endless job, also follows the input: a
 * line starts the flood if one is still to come, or else ends the job. */
static void
do_chores(struct conversation *c, uint64_t now)
{
    uint64_t timeout = (c->flood_start ? FLOOD_TIMEOUT_S : TIMEOUT_S) * c->hz;
    struct pollfd input = { .fd = STDIN_FILENO, .events = POLLIN };
    const struct gen_converse_job *job = c->job;

    c->next_chore = now + c->hz / CHORES_PER_S;
    for (struct group *group = c->groups; group < &c->groups[job->n_groups];
         group++) {
        for (size_t i = 0; group->n_awaited && now > group->sent_at + timeout;
             i++) {
            if (group->connections[i].awaited) {
                lose(c, &group->connections[i], "was not forwarded");
            }
        }
    }

    if (!job->n_packets && !c->stopping && poll(&input, 1, 0) > 0) {
        if (job->flood_rate && !c->flood_start && getchar() == '\n') {
            c->flood_start = now;
        } else {
            c->flood_end = now;
            c->stopping = true;
        }
    }
}

/* Returns the cycles that the job took.
 *
 * The switch has been "fed" from one turn of the loop to the next if it still
 * has some of the packets that it had in the first.  Otherwise it may have run
 * out of work, because the generator was slow or had no CPU. */
static uint64_t
run(struct conversation *c)
{
    uint64_t start = rte_get_tsc_cycles(), last = start;
    size_t n_held = 0;
    bool idle = false;

    while (c->n_running && !c->error && (!c->stopping || c->n_awaited)) {
        uint64_t now = rte_get_tsc_cycles();
        uint64_t n = c->n_arrived;

        receive(c);
        n = c->n_arrived - n;
        if (n < n_held) {
            c->n_fed += n;
            c->fed_cycles += now - last;
            c->idle_cycles += idle ? now - last : 0;
        }
        n_held = c->n_awaited;
        last = now;

        if (now >= c->next_chore) {
            do_chores(c, now);
        }
        idle = !advance(c, now) && !n;
        if (c->flood_start && !c->stopping) {
            flood(c, now);
        } else if (idle) {
            rte_pause();        /* The switch may be on the same core. */
        }
    }
    return last - start;
}

static void
put_by_port(const struct conversation *c, struct json *object,
            const char *name, const uint64_t *values)
{
    struct json *array = json_array_create_empty();

    for (uint16_t port = 0; port < c->job->ports->n_ports; port++) {
        json_array_add(array, json_integer_create(values[port]));
    }
    json_object_put(object, name, array);
}

static void
put_seconds(const struct conversation *c, struct json *object,
            const char *name, uint64_t cycles)
{
    json_object_put(object, name, json_real_create(cycles / c->hz));
}

static struct json *
summarize(const struct conversation *c, uint64_t cycles)
{
    struct json *json = json_object_create();

    put_integer(json, "opened", c->n_opened);
    put_by_port(c, json, "received", c->n_received);
    put_by_port(c, json, "due", c->n_due);
    put_seconds(c, json, "seconds", cycles);
    put_integer(json, "fed", c->n_fed);
    put_seconds(c, json, "fed_seconds", c->fed_cycles);
    put_seconds(c, json, "idle_seconds", c->idle_cycles);
    if (c->flood_start && c->flood_end) {
        put_integer(json, "lost", c->n_lost);
        put_integer(json, "refused", c->n_refused);
        put_integer(json, "changed", c->n_changed);
        put_integer(json, "flood_offered", c->n_flood_offered);
        put_integer(json, "flood_received", c->n_flood_received);
        put_seconds(c, json, "flood_seconds", c->flood_end - c->flood_start);
    }
    if (c->error) {
        json_object_put_string(json, "error", c->error);
    }
    return json;
}

struct json *
gen_converse(const struct gen_converse_job *job)
{
    struct conversation *c = xzalloc(sizeof *c);
    struct json *result;

    c->job = job;
    c->hz = rte_get_tsc_hz();
    c->groups = xcalloc(job->n_groups, sizeof *c->groups);
    c->connections = xcalloc(job->n_groups * job->group_size,
                             sizeof *c->connections);
    c->n_running = job->n_groups;
    for (size_t i = 0; i < job->n_groups; i++) {
        struct group *group = &c->groups[i];

        group->connections = &c->connections[i * job->group_size];
        for (size_t j = 0; j < job->group_size; j++) {
            group->connections[j].group = group;
        }
        refill(c, group);
    }

    rte_delay_us_block(job->lead_us);
    result = summarize(c, run(c));

    rte_pktmbuf_free_bulk(c->spares, c->n_spares);
    free(c->error);
    free(c->connections);
    free(c->groups);
    free(c);
    return result;
}
