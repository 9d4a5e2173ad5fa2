/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The successor does all that needs no device while the old process forwards:
 * it starts DPDK, and fills its mempools.  The "plan" tells it how.  Since it
 * may be another release, that is JSON, with "other_config" and "mempools".
 * Each of those has "mtu", "socket_id" and, but from the first release,
 * "n_mbufs".
 *
 * If the plan has a "journal" of the successor's version, that reads the
 * connections from it meanwhile.  It then says KEEPER_CAUGHT_UP in the place
 * of KEEPER_READY.  "state_file" is that file's path. */

#include <config.h>
#include "vswitchd/restart.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "dpdk.h"
#include "fatal-signal.h"
#include "ofproto/ofproto.h"
#include "openvswitch/dynamic-string.h"
#include "openvswitch/poll-loop.h"
#include "openvswitch/vlog.h"
#include "ovs-numa.h"
#include "ovs-rcu.h"
#include "ovs/json-access.h"
#include "ovs/spillway-hooks.h"
#include "ovs/state-hooks.h"
#include "process.h"
#include "smap.h"
#include "svec.h"
#include "sync/wire.h"
#include "timeval.h"
#include "unixctl.h"
#include "userspace-tso.h"
#include "vswitchd/journal.h"
#include "vswitchd/keeper.h"
#include "vswitchd/killed.h"
#include "vswitchd/state.h"

VLOG_DEFINE_THIS_MODULE(restart);

#define MAX_MEMPOOLS 64

/* In the old process. */
static struct unixctl_conn *requester;  /* Null unless one is under way. */
static struct successor successor;
static long long int deadline;
static char *last_error;

/* In the successor, or in the old program as that returns, until it is up. */
static bool resuming;

/* In the successor, until it is up. */
static bool succeeding;
static void *mempools[MAX_MEMPOOLS];

/* The last save replaces this file, and its last close frees it.  That must
 * not be while traffic waits. */
static int old_state_file = -1;

/* Returns why the last restart left this program running, or null. */
const char *
restart_error(void)
{
    return last_error;
}

/* Takes 'error'. */
static void
give_up(char *error)
{
    VLOG_ERR("Not restarting: %s.", error);
    unixctl_command_reply_error(requester, error);
    journal_stop();
    requester = NULL;
    free(last_error);
    last_error = error;
}

static char *
make_plan(bool has_journal)
{
    struct spillway_mempool pools[MAX_MEMPOOLS];
    size_t n = netdev_dpdk_list_mempools(pools, ARRAY_SIZE(pools));
    struct json *plan = json_object_create();
    struct json *array = add_array(plan, "mempools");
    char *text;

    for (size_t i = 0; i < n; i++) {
        struct json *pool = append_object(array);

        put_integer(pool, "mtu", pools[i].mtu);
        put_integer(pool, "socket_id", pools[i].socket_id);
        put_integer(pool, "n_mbufs", pools[i].n_mbufs);
    }
    json_object_put(plan, "other_config", smap_to_json(state_other_config()));
    json_object_put_string(plan, "state_file", state_get_status()->path);
    put_integer(plan, "journal", has_journal ? SYNC_VERSION : 0);
    text = json_to_string(plan, 0);
    json_destroy(plan);
    return text;
}

/* Starts to hand over to 'program', or if that is null to the one that this
 * process was started as.  'conn' gets its answer as this one lets go. */
void
restart_begin(struct unixctl_conn *conn, const char *program)
{
    const char *fault;
    char *plan;
    int error;

    if (requester) {
        unixctl_command_reply_error(conn, "a restart is under way");
        return;
    }
    requester = conn;
    fault = state_why_not_hand_over();
    fault = fault ? fault : state_save();
    if (fault) {
        give_up(xstrdup(fault));
        return;
    }

    plan = make_plan(journal_start());
    error = keeper_spawn(program, plan, &successor);
    free(plan);
    if (error) {
        give_up(xasprintf("cannot run %s (%s)",
                          program ? program : "ovs-vswitchd",
                          ovs_strerror(error)));
        return;
    }
    deadline = time_msec() + KEEPER_PATIENCE_MS;
    poll_immediate_wake();
}

static void
restart_run(void)
{
    struct pollfd channel = { .fd = successor.channel, .events = POLLIN };
    bool reads_journal;
    const char *fault;
    char *error;

    if (!requester) {
        return;
    }
    journal_run();
    if (poll(&channel, 1, 0) <= 0 && time_msec() < deadline) {
        poll_fd_wait(successor.channel, POLLIN);
        poll_timer_wait_until(deadline);
        return;
    }

    reads_journal = keeper_has_said(&successor, KEEPER_CAUGHT_UP);
    error = keeper_hear(&successor, reads_journal ? KEEPER_CAUGHT_UP
                                                  : KEEPER_READY);
    if (error) {
        give_up(error);
        return;
    }

    VLOG_INFO("Handing over to process %ld.", (long int) successor.pid);
    fault = state_why_not_hand_over();
    fault = fault ? fault : state_stop_for_hand_over(reads_journal);
    if (fault) {
        state_go_on();
        free(keeper_hear(&successor, KEEPER_UP));
        give_up(xstrdup(fault));
        return;
    }
    VLOG_INFO("Letting go, after a save of %lld ms.",
              state_get_status()->save_ms);
    state_heed_termination();

    /* Whoever hears this finds no socket or pidfile of ours. */
    fatal_signal_atexit_handler();
    unixctl_command_reply(requester, NULL);
    vlog_disable_async();
    keeper_become(&successor);
}

/* Call this in each turn of the main loop. */
void
restart_run_with_state(struct ovsdb_idl *idl)
{
    state_run(idl);
    restart_run();
    if (!requester) {
        state_run_checkpoints();
    }
}

/* The successor. */

static bool
has_any(const struct svec *args, const char *const options[])
{
    for (; *options; options++) {
        for (size_t i = 0; i < args->n; i++) {
            if (!strncmp(args->names[i], *options, strlen(*options))) {
                return true;
            }
        }
    }
    return false;
}

/* Gives 'option' in place of any use of it in 'args', because DPDK from 25.11
 * on refuses an option that comes twice.  'value' may be null. */
static void
replace_option(struct svec *args, const char *option, const char *value)
{
    size_t length = strlen(option);
    struct svec kept = SVEC_EMPTY_INITIALIZER;

    for (size_t i = 0; i < args->n; i++) {
        const char *arg = args->names[i];

        if (strncmp(arg, option, length) != 0) {
            svec_add(&kept, arg);
        } else if (value && !arg[length]) {
            i++;
        }
    }
    svec_add(&kept, option);
    if (value) {
        svec_add(&kept, value);
    }
    svec_swap(args, &kept);
    svec_destroy(&kept);
}

/* Keeps DPDK off the old process's files and PCI devices.  A port's device is
 * then probed as the port is added.  Open vSwitch itself adds --in-memory,
 * which makes no files, unless DPDK is to use its legacy memory. */
static void
stay_clear(struct smap *config)
{
    static const char *const lists[] = {
        "--no-pci", "-a", "--allow", "-b", "--block", NULL
    };
    struct svec args = SVEC_EMPTY_INITIALIZER;

    svec_parse_words(&args, smap_get_def(config, "dpdk-extra", ""));
    if (svec_contains_unsorted(&args, "--legacy-mem")) {
        char *prefix = xasprintf("spillway%ld", (long int) getpid());

        replace_option(&args, "--no-shconf", NULL);
        replace_option(&args, "--file-prefix", prefix);
        if (!svec_contains_unsorted(&args, "--no-huge")) {
            replace_option(&args, "--huge-unlink", NULL);
        }
        free(prefix);
    }
    if (!has_any(&args, lists)) {
        svec_parse_words(&args, "-a 0000:00:00.0");
    }
    svec_terminate(&args);
    smap_replace_nocopy(config, "dpdk-extra", process_escape_args(args.names));
    svec_destroy(&args);
}

/* Returns null, or why this process cannot have the old one's mempools.  Open
 * vSwitch would go on with smaller ones, and say nothing. */
static char *
hold_mempools(const struct json *pools)
{
    const struct json *pool;
    size_t n = 0;

    FOR_EACH_ELEMENT (pool, pools) {
        struct spillway_mempool spec = { member_integer(pool, "mtu"),
                                         member_integer(pool, "socket_id"),
                                         member_integer(pool, "n_mbufs") };
        unsigned int n_missing = 0;

        if (n < MAX_MEMPOOLS) {
            mempools[n++] = netdev_dpdk_hold_mempool(&spec, &n_missing);
        }
        if (n_missing) {
            return xasprintf("a mempool on NUMA node %d gets %u of its %u "
                             "mbufs; both processes need their hugepages at "
                             "once", spec.socket_id,
                             spec.n_mbufs - n_missing, spec.n_mbufs);
        }
    }
    return NULL;
}

/* Returns null, or why this process cannot take over. */
static char *
prepare(const char *text)
{
    struct json *plan = json_from_string(text);
    struct smap config;
    char *shortfall;

    smap_init(&config);
    if (member_is(plan, "other_config", JSON_OBJECT)) {
        smap_from_json(&config, member(plan, "other_config"));
    }
    old_state_file = open(member_string(plan, "state_file"),
                          O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    stay_clear(&config);
    ovs_numa_init();
    spillway_init();
    dpdk_init(&config);
    userspace_tso_init(&config);

    /* The old process has done its waiting, and some releases of OVN keep
     * flow-restore-wait set on a gateway for the sake of the next boot. */
    ofproto_set_flow_restore_wait(false);

    shortfall = (dpdk_available() ? hold_mempools(member(plan, "mempools"))
                 : NULL);
    if (!shortfall && member_integer(plan, "journal") == SYNC_VERSION) {
        journal_catch_up(&config, KEEPER_CHANNEL);
    }
    smap_destroy(&config);
    json_destroy(plan);
    return shortfall;
}

static void
tell(const char *message)
{
    send(KEEPER_CHANNEL, message, strlen(message), MSG_NOSIGNAL);
}

/* Ends a successor that has a 'shortfall', so that the old program returns. */
static void
restart_check(const char *shortfall)
{
    if (succeeding && shortfall) {
        VLOG_ERR("Not taking over: %s.", shortfall);
        fatal_signal_atexit_handler();
        tell(shortfall);
        _exit(EXIT_FAILURE);
    }
}

/* Call this once the options are parsed.  In a successor, it returns when the
 * old process has let go. */
void
spillway_restart_resume(void)
{
    struct keeper_legacy legacy;
    char message[16];

    keeper_start(&legacy);
    last_error = legacy.failure;
    resuming = legacy.plan || legacy.failure;
    if (resuming) {
        daemon_stay_attached();
    } else {
        await_killed_daemons();
    }
    if (legacy.plan) {
        succeeding = true;
        restart_check(prepare(legacy.plan));
        free(legacy.plan);
        tell(journal_has_copy() ? KEEPER_CAUGHT_UP : KEEPER_READY);
        journal_follow(KEEPER_CHANNEL);
        ovsrcu_quiesce_start();
        if (recv(KEEPER_CHANNEL, message, sizeof message, 0) <= 0) {
            VLOG_FATAL("the old process has not handed over");
        }
        ovsrcu_quiesce_end();
        VLOG_INFO("The old process has let go.");
    }
}

static void
restart_complete(void)
{
    resuming = false;
    if (succeeding) {
        succeeding = false;
        tell(KEEPER_UP);
        close(KEEPER_CHANNEL);
        for (size_t i = 0; i < MAX_MEMPOOLS; i++) {
            netdev_dpdk_release_mempool(mempools[i]);
        }
        VLOG_INFO("Forwarding again.");
        if (old_state_file >= 0) {
            close(old_state_file);
        }
    }
}

void
spillway_state_end_reconfigure(void (*run_bridges)(void))
{
    if (state_end_reconfigure(resuming, restart_check, run_bridges)) {
        restart_complete();

        /* Until now, the old program might have needed them. */
        if (!state_get_status()->keeps_rules) {
            spillway_bridge_changing(NULL);
        }
    }
}
