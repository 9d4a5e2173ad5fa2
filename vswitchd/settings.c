/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "vswitchd/settings.h"

#include <stdio.h>
#include <stdlib.h>

#include "backlog/memory.h"
#include "backlog/port.h"
#include "conntrack/datapath.h"
#include "dpdk.h"
#include "dpif-netdev-spillway.h"
#include "fatal-signal.h"
#include "netdev.h"
#include "nexthop/links.h"
#include "nexthop/select.h"
#include "openvswitch/dynamic-string.h"
#include "openvswitch/vlog.h"
#include "ovs/prefix.h"
#include "ovs/spillway-hooks.h"
#include "smap.h"
#include "trace/samples.h"
#include "tunnel-neighbors.h"
#include "util.h"
#include "vswitchd/keys.h"
#include "vswitchd/nat-log-key.h"
#include "vswitchd/placement.h"
#include "vswitchd/report/report.h"

VLOG_DEFINE_THIS_MODULE(spillway);

static struct {
    struct spillway_pmd_config pmd;
    uint32_t hash;              /* An 'enum select_hash'. */
    uint32_t hash_seed;
    uint32_t resilient;         /* Boolean. */
    uint32_t reroute;           /* Boolean. */
    uint32_t hold_down_ms;
    uint32_t upcall_share;
    uint32_t n_auto_pmds;
    uint32_t conn_limit;
    uint32_t host_limit;
    uint32_t checkpoint_ms;
    uint32_t max_age;
} config = {
    .pmd.backlog_target_us = SPILLWAY_DEFAULT_TARGET_US,
    .hold_down_ms = SELECT_DEFAULT_HOLD_DOWN_MS,
    .upcall_share = UPCALL_QUEUE_DEFAULT_SHARE,
    .conn_limit = CONN_DEFAULT_LIMIT,
    .checkpoint_ms = SPILLWAY_DEFAULT_CHECKPOINT_MS,
    .max_age = SPILLWAY_DEFAULT_MAX_AGE,
};

static struct setting {
    uint32_t *value;
    char *last_bad;

    /* Stands in for the key where that is absent, so that test suites which
     * know nothing of Spillway can exercise it. */
    const char *environment;
} settings[] = {
    [KEY_BACKLOG_SIZE] = { .value = &config.pmd.backlog_size },
    [KEY_BACKLOG_TARGET_US] = { .value = &config.pmd.backlog_target_us },
    [KEY_TX_BACKLOG_SIZE] = { .value = &config.pmd.tx_backlog_size },
    [KEY_ECMP_FASTPATH] = { .value = &config.pmd.fastpath_mode,
                            .environment = "SPILLWAY_ECMP_FASTPATH" },
    [KEY_ECMP_HASH] = { .value = &config.hash },
    [KEY_ECMP_HASH_SEED] = { .value = &config.hash_seed },
    [KEY_ECMP_RESILIENT] = { .value = &config.resilient },
    [KEY_ECMP_REROUTE] = { .value = &config.reroute },
    [KEY_ECMP_HOLD_DOWN_MS] = { .value = &config.hold_down_ms },
    [KEY_UPCALL_SHARE] = { .value = &config.upcall_share },
    [KEY_PMD_CPU_AUTO] = { .value = &config.n_auto_pmds },
    [KEY_CONNTRACK_LIMIT] = { .value = &config.conn_limit },
    [KEY_CONNTRACK_HOST_LIMIT] = { .value = &config.host_limit },
    [KEY_STATE_CHECKPOINT_MS] = { .value = &config.checkpoint_ms },
    [KEY_STATE_MAX_AGE] = { .value = &config.max_age },
};

static void
warn_of_value(const struct spillway_key *key, const char *text,
              uint32_t fallback, const char *interface)
{
    struct ds ds = DS_EMPTY_INITIALIZER;

    if (interface) {
        ds_put_format(&ds, "%s: ", interface);
    }
    ds_put_format(&ds, "other_config:%s=\"%s\" is not ", key->name, text);
    spillway_key_format_range(key, &ds);
    ds_put_cstr(&ds, "; using ");
    spillway_key_format_value(key, fallback, &ds);

    VLOG_WARN("%s", ds_cstr(&ds));
    ds_destroy(&ds);
}

/* Returns the value for 'key' in 'text', or the default if 'text' is null or
 * bad.  Warns of a bad value unless it equals '*last_bad'. */
static uint32_t
get_value(const struct spillway_key *key, const char *text,
          const char *interface, char **last_bad)
{
    uint32_t value;
    bool bad = !spillway_key_parse(key, text, dpdk_available(), &value);

    if (bad && !nullable_string_is_equal(text, *last_bad)) {
        warn_of_value(key, text, value, interface);
    }
    free(*last_bad);
    *last_bad = bad ? xstrdup(text) : NULL;
    return value;
}

static void
flush_on_signal(void *aux OVS_UNUSED)
{
    spillway_flush();
}

static void
flush_log(void *aux OVS_UNUSED)
{
    nat_log_flush();
}

/* Call this after ovs_numa_init(), and before routes or ports add their own
 * hooks for signals, since a flush needs them. */
void
spillway_init(void)
{
    static bool done;

    if (done) {
        return;
    }
    done = true;
    fatal_signal_add_hook(flush_on_signal, NULL, NULL, false);
    fatal_signal_add_hook(flush_log, NULL, NULL, true);
    spillway_pmds_configure(&config.pmd);
    placement_init();
    spillway_unixctl_register();
}

void
spillway_run(void)
{
    backlog_memory_run();
    select_links_run();
    tunnel_neighbors_run();
    placement_run();
    samples_run();
}

/* Reads the Open_vSwitch table's 'other_config'. */
void
spillway_config_update(const struct smap *other_config)
{
    for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
        const struct spillway_key *key = &spillway_keys[i];
        const char *text = smap_get(other_config, key->name);
        struct setting *s = &settings[i];
        enum vlog_level level = VLL_INFO;
        uint32_t value;

        if (!text && s->environment && getenv(s->environment)) {
            /* Open vSwitch's tests expect an exact log at startup. */
            level = VLL_DBG;
            text = getenv(s->environment);
        }
        value = get_value(key, text, NULL, &s->last_bad);
        if (value != *s->value) {
            struct ds ds = DS_EMPTY_INITIALIZER;

            *s->value = value;
            spillway_key_format_value(key, value, &ds);
            VLOG(level, "%s is now %s", key->name, ds_cstr(&ds));
            ds_destroy(&ds);
        }
    }
    spillway_pmds_configure(&config.pmd);
    spillway_select_configure(&(struct select_settings) {
        .hash = config.hash,
        .seed = config.hash_seed,
        .resilient = config.resilient,
        .reroute = config.reroute,
        .fast = config.pmd.fastpath_mode != FASTPATH_OFF,
    });
    select_links_configure(config.reroute, config.hold_down_ms);
    conn_configure_limit(spillway_conntrack(), config.conn_limit);
    conn_configure_host_limit(spillway_conntrack(), config.host_limit);
    nat_log_configure(smap_get(other_config,
                               spillway_keys[KEY_NAT_LOG_COLLECTOR].name));
    upcall_queue_set_share(config.upcall_share);
    spillway_prefix_set_tracking(config.pmd.fastpath_mode != FASTPATH_OFF);
    placement_configure(config.n_auto_pmds,
                        smap_get(other_config, "pmd-cpu-mask"));
}

uint32_t
spillway_config_value(enum spillway_key_id id)
{
    return *settings[id].value;
}

const char *
spillway_config_fastpath_mode(void)
{
    return spillway_keys[KEY_ECMP_FASTPATH].words[config.pmd.fastpath_mode];
}

/* Applies an Interface's other_config to 'port', which may be null. */
void
backlog_port_set_config(struct backlog_port *port,
                        const struct smap *other_config)
{
    const struct spillway_key *key = &spillway_keys[KEY_BACKLOG_ENABLE];

    if (port) {
        bool enable = get_value(key, smap_get(other_config, key->name),
                                netdev_get_name(port->netdev),
                                &port->bad_enable);

        atomic_store_relaxed(&port->enabled, enable);
        backlog_port_update_source(port);
    }
}

void
spillway_print_version(void)
{
    printf("Spillway %s\n", SPILLWAY_VERSION);
}
