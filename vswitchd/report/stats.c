/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* spillway/stats-show: the load of each PMD, each port's traffic and loss, and
 * the use of the connection table.
 *
 * Stock adds several kinds of loss into rx_dropped, leaves out what a NIC
 * discards before DMA, and updates the database only every five seconds. */

#include <config.h>
#include "vswitchd/report/report.h"

#include <rte_ethdev.h>
#include <rte_version.h>

#include "conntrack/nat-log.h"
#include "conntrack/tracker.h"
#include "cpus/pci.h"
#include "dpif-netdev-spillway.h"
#include "dpif-netdev.h"
#include "dpif.h"
#include "megaflows/revalidation.h"
#include "netdev-provider.h"
#include "nexthop/health.h"
#include "odp-util.h"
#include "openvswitch/dynamic-string.h"
#include "ovs/datapath.h"
#include "timeval.h"
#include "trace/samples.h"
#include "uuid.h"
#include "vswitchd/nat-log-key.h"

static struct json *
pmd_report(struct dp_netdev_pmd_thread *pmd)
{
    struct json *json = report_pmd_create(pmd);
    uint64_t stats[PMD_N_STATS];

    pmd_perf_read_counters(&pmd->perf_stats, stats);
    put_integer(json, "packets", stats[PMD_STAT_RECV]);
    put_integer(json, "upcalls", stats[PMD_STAT_MISS] + stats[PMD_STAT_LOST]);
    put_integer(json, "busy_cycles", stats[PMD_CYCLES_ITER_BUSY]);
    put_integer(json, "idle_cycles", (stats[PMD_CYCLES_ITER_IDLE]
                                      + stats[PMD_CYCLES_SLEEP]));
    put_number(json, "busy_seconds",
               report_seconds(member_number(json, "busy_cycles")));
    put_number(json, "idle_seconds",
               report_seconds(member_number(json, "idle_cycles")));
    return json;
}

/* A netdev marks a counter that it lacks with all ones. */
static uint64_t
known(uint64_t value)
{
    return value == UINT64_MAX ? 0 : value;
}

static uint64_t
custom_stat(const struct netdev_custom_stats *stats, const char *name)
{
    for (size_t i = 0; i < stats->size; i++) {
        if (!strcmp(stats->counters[i].name, name)) {
            return stats->counters[i].value;
        }
    }
    return 0;
}

/* Returns what mlx5's kernel driver calls rx_discards_phy. */
static uint64_t
discards_before_dma(uint16_t port_id)
{
    uint64_t id, value;

    return (!rte_eth_xstats_get_id_by_name(port_id, "rx_phy_discard_packets",
                                           &id)
            && rte_eth_xstats_get_by_id(port_id, &id, &value, 1) == 1
            ? value : 0);
}

/* Adds to 'port' and its 'loss' what DPDK's port 'id' counts. */
static void
put_device(struct json *port, struct json *loss, uint16_t id)
{
    /* These have no count of the frames that find the ring full. */
    static const char *const blind_drivers[] = {
        "net_memif", "net_ring", "net_tap", "net_vhost", "net_virtio",
        "net_virtio_user",
#if RTE_VERSION < RTE_VERSION_NUM(25, 3, 0, 0)
        "net_af_packet",
#endif
    };
    char name[RTE_ETH_NAME_MAX_LEN];
    struct rte_eth_dev_info info;
    struct rte_eth_stats stats;

    if (rte_eth_stats_get(id, &stats) || rte_eth_dev_info_get(id, &info)
        || rte_eth_dev_get_name_by_port(id, name)) {
        return;
    }
    for (size_t i = 0; i < ARRAY_SIZE(blind_drivers); i++) {
        if (!strcmp(info.driver_name, blind_drivers[i])) {
            json_object_put(port, "counts_missed", json_boolean_create(false));
        }
    }
    json_object_put(port, "connector",
                    json_string_create_nocopy(pci_connector(name)));
    put_integer(loss, "before_dma", discards_before_dma(id));

    /* Other drivers try again, and miss frames only if the ring runs out. */
    put_integer(port, "failed_allocations", stats.rx_nombuf);
    put_integer(loss, "no_mbuf",
                strcmp(info.driver_name, "net_tap") ? 0 : stats.rx_nombuf);
}

static void
put_loss(struct json *port, const struct netdev *netdev,
         const struct netdev_stats *stats)
{
    static const char *const others[][2] = {
        { "tx_mtu", "ovs_tx_mtu_exceeded_drops" },
        { "tx_qos", "ovs_tx_qos_drops" },
        { "tx_offload", "ovs_tx_invalid_hwol_drops" },
    };
    struct json *json = add_object(port, "loss");
    uint64_t tx_dropped = known(stats->tx_dropped);
    struct netdev_custom_stats custom;
    uint64_t tx_full, tx_backlog;
    struct netdev_dpdk_info info;

    put_integer(json, "before_dma", 0);
    put_integer(json, "no_mbuf", 0);
    if (netdev_dpdk_get_info(netdev, &info)) {
        tx_dropped = info.tx_dropped;
        if (info.devargs && rte_eth_dev_is_valid_port(info.port_id)) {
            json_object_put(port, "counts_missed", json_boolean_create(true));
            put_integer(port, "full_rings", info.full_rings);
            put_device(port, json, info.port_id);
        }
    }
    netdev_get_custom_stats(netdev, &custom);
    tx_full = custom_stat(&custom, "ovs_tx_failure_drops");
    tx_backlog = custom_stat(&custom, "ovs_tx_backlog_drops");

    put_integer(json, "rx_errors", known(stats->rx_errors));
    put_integer(json, "no_descriptor", known(stats->rx_missed_errors));
    put_integer(json, "policer", custom_stat(&custom, "ovs_rx_qos_drops"));
    put_integer(json, "tx_ring_full", tx_full);

    /* The total was read first, so its parts can be ahead of it. */
    tx_dropped -= MIN(tx_dropped, tx_full + tx_backlog);
    put_integer(json, "tx_other", tx_dropped);
    for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
        uint64_t n = custom_stat(&custom, others[i][1]);

        put_integer(json, others[i][0], n);
        tx_dropped -= MIN(tx_dropped, n);
    }
    put_integer(json, "tx_down", tx_dropped);
    netdev_free_custom_stats_counters(&custom);
}

static struct json *
port_report(const struct netdev *netdev)
{
    struct json *json = json_object_create();
    struct netdev_stats stats;

    netdev_get_stats(netdev, &stats);
    json_object_put_string(json, "port", netdev_get_name(netdev));
    json_object_put(json, "kernel",
                    json_boolean_create(!netdev_is_pmd(netdev)));
    put_integer(json, "rx_packets", known(stats.rx_packets));
    put_integer(json, "rx_bytes", known(stats.rx_bytes));
    put_integer(json, "tx_packets", known(stats.tx_packets));
    put_integer(json, "tx_bytes", known(stats.tx_bytes));
    put_loss(json, netdev, &stats);
    return json;
}

static void
add_ports(struct json *array)
{
    struct shash netdevs = SHASH_INITIALIZER(&netdevs);
    const struct shash_node **nodes;
    struct dpif_port_dump dump;
    struct dpif_port port;
    struct dpif *dpif;

    if (dpif_open("ovs-netdev", "netdev", &dpif)) {
        return;
    }
    DPIF_PORT_FOR_EACH (&port, &dump, dpif) {
        struct netdev *netdev = netdev_from_name(port.name);

        if (netdev && port.port_no != ODPP_LOCAL
            && !netdev_get_tunnel_config(netdev)) {
            shash_add(&netdevs, port.name, netdev);
        } else {
            netdev_close(netdev);
        }
    }
    dpif_close(dpif);

    nodes = shash_sort(&netdevs);
    for (size_t i = 0; i < shash_count(&netdevs); i++) {
        json_array_add(array, port_report(nodes[i]->data));
        netdev_close(nodes[i]->data);
    }
    free(nodes);
    shash_destroy(&netdevs);
}

static struct json *
connections_report(struct conntrack *ct)
{
    struct conn_counters counters = conn_sum_counters(ct);
    struct json *json = json_object_create();
    int error = nat_log_last_error();
    uint32_t count, limit;

    conntrack_get_nconns(ct, &count);
    conntrack_get_maxconns(ct, &limit);
    put_integer(json, "count", count);
    put_integer(json, "limit", limit);
    put_integer(json, "memory_bytes",
                conn_pool_bytes(&ct->pool) + conn_index_bytes(&ct->index));
    put_integer(json, "host_limit", read_relaxed(&ct->host_limit));
    report_put_text(json, "nat_log_collector", nat_log_collector());
    report_put_text(json, "nat_log_error", error ? ovs_strerror(error) : NULL);
    report_put_counters(json, conn_counter_list(), &counters);
    return json;
}

static void
add_sample(const struct sample *sample, const char *flow, void *array)
{
    const struct select_link *link = select_link_find(sample->in_port);
    struct json *json = append_object(array);

    report_put_text(json, "place", sample->place);
    report_put_text(json, "cause", sample->cause);
    report_put_text(json, "port", (sample->port ? sample->port
                                   : link ? link->name : NULL));
    report_put_text(json, "flow", flow);
    put_integer(json, "ms_ago", time_msec() - sample->at_ms);
}

static struct json *
rule_changes_report(void)
{
    struct revalidation_times times = revalidation_times();
    struct json *json = json_object_create();

    put_number(json, "latest_seconds", times.latest / 1e6);
    put_number(json, "longest_seconds", times.longest / 1e6);
    return json;
}

struct json *
stats_report(void)
{
    static struct uuid instance;

    struct json *json = json_object_create();
    struct json *pmds = add_array(json, "pmds");
    struct json *ports = add_array(json, "ports");
    struct spillway_pmd *s;

    if (uuid_is_zero(&instance)) {
        uuid_generate(&instance);
    }
    json_object_put_format(json, "instance", UUID_FMT, UUID_ARGS(&instance));
    put_integer(json, "uptime_ms", time_msec() - time_boot_msec());
    json_object_put(json, "rule_changes", rule_changes_report());
    samples_read(add_sample, add_array(json, "recent_flows"));

    LIST_FOR_EACH (s, node, spillway_pmds()) {
        if (s->pmd->core_id != NON_PMD_CORE_ID) {
            json_array_add(pmds, pmd_report(s->pmd));
        }
    }
    if (!ovs_list_is_empty(spillway_pmds())) {
        s = CONTAINER_OF(ovs_list_front(spillway_pmds()), struct spillway_pmd,
                         node);
        json_object_put(json, "connections",
                        connections_report(dp_netdev_pmd_conntrack(s->pmd)));
        add_ports(ports);
    }
    return json;
}

void
stats_report_format(const struct json *report, struct ds *ds)
{
    const struct json *connections = member(report, "connections");
    const struct json *changes = member(report, "rule_changes");
    const struct counter_decl *decl;
    const struct json *pmd, *port;

    FOR_EACH_ELEMENT (pmd, member(report, "pmds")) {
        report_pmd_format(pmd, ds);
        ds_put_format(ds, "  packets %"PRId64", upcalls %"PRId64", busy "
                      "cycles %"PRId64", idle cycles %"PRId64"\n"
                      "  busy for %.3f s, idle for %.3f s\n",
                      member_integer(pmd, "packets"),
                      member_integer(pmd, "upcalls"),
                      member_integer(pmd, "busy_cycles"),
                      member_integer(pmd, "idle_cycles"),
                      member_number(pmd, "busy_seconds"),
                      member_number(pmd, "idle_seconds"));
    }
    FOR_EACH_ELEMENT (port, member(report, "ports")) {
        ds_put_cstr(ds, "port ");
        report_format_name(member_string(port, "port"), ds);
        ds_put_format(ds, "%s:\n  rx packets %"PRId64", tx packets %"PRId64
                      "\n",
                      member_is(port, "kernel", JSON_TRUE) ? " (kernel)" : "",
                      member_integer(port, "rx_packets"),
                      member_integer(port, "tx_packets"));
        report_format_counts(member(port, "loss"), "  loss:", ds);
    }
    ds_put_format(ds, "rule changes: the latest took %.3f s, the longest "
                  "%.3f s\n", member_number(changes, "latest_seconds"),
                  member_number(changes, "longest_seconds"));
    if (has_type(connections, JSON_OBJECT)) {
        ds_put_format(ds, "connections: %"PRId64" of %"PRId64", memory "
                      "%"PRId64" kB\n", member_integer(connections, "count"),
                      member_integer(connections, "limit"),
                      member_integer(connections, "memory_bytes") / 1024);
        report_format_text(connections, "nat_log_collector", "  NAT log: ",
                           "\n", ds);
        report_format_text(connections, "nat_log_error", "  its last error: ",
                           "\n", ds);
        COUNTER_FOR_EACH (decl, conn_counter_list()) {
            report_format_counter(connections, decl, 2, ds);
        }
    }
}
