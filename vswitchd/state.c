/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* A checkpoint starts in the main thread, which alone may look at bridges.  A
 * thread of its own then adds the connections and does all the I/O.  The main
 * thread touches the checkpoint again only after joining that. */

#include <config.h>
#include "vswitchd/state.h"

#include <fcntl.h>
#include <signal.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dirs.h"
#include "dpdk.h"
#include "dpif-netdev-spillway.h"
#include "fatal-signal.h"
#include "latch.h"
#include "lib/vswitch-idl.h"
#include "ofproto/ofproto.h"
#include "openvswitch/poll-loop.h"
#include "openvswitch/vlog.h"
#include "ovs-rcu.h"
#include "ovs/spillway-hooks.h"
#include "ovs/state-hooks.h"
#include "signals.h"
#include "state/connections.h"
#include "state/snapshot.h"
#include "timeval.h"
#include "vswitchd/journal.h"
#include "vswitchd/keys.h"
#include "vswitchd/peers.h"
#include "vswitchd/report/report.h"
#include "vswitchd/settings.h"

VLOG_DEFINE_THIS_MODULE(state);

/* In the run directory, once DPDK is initialized. */
#define DEFAULT_FILE "spillway.state"

/* Also there.  Its time is when a daemon last started without a state file's
 * contents.  That daemon may have been unable to remove the file, or unaware
 * of it, so the rules in any older one are out of date. */
#define COLD_START_FILE "spillway.cold-start"

/* Checkpoints are at least this many times as far apart as they are long. */
#define REST_FACTOR 50

/* The first after a hand-over waits this long for the rush of upcalls. */
#define AFTER_JOURNAL_MS 500

/* A file may seem this much newer than now, after the clock was stepped. */
#define CLOCK_SLACK_MS 10000

/* How long a second SIGTERM leaves the first to work. */
#define PATIENCE_S 3

static struct state_status status;
static struct ovsdb_idl *idl;
static bool started;            /* The bridges have had their first state. */
static bool moved;              /* The file has a path that is yet unused. */
static bool stopped;            /* The last save has been made. */

/* The file has left its connections to a hand-over's journal, which the next
 * save makes needless. */
static bool needs_journal;

static struct checkpoint {
    bool running;
    pthread_t thread;
    struct latch done;
    struct state_writer writer;
    char *error;
    long long int end_ms;
} checkpoint;

static struct latch terminated;

const struct state_status *
state_get_status(void)
{
    return &status;
}

const struct smap *
state_other_config(void)
{
    static const struct smap none = SMAP_INITIALIZER(&none);
    const struct ovsrec_open_vswitch *root = ovsrec_open_vswitch_first(idl);

    return root ? &root->other_config : &none;
}

/* Saving. */

static void
note_save(const struct state_writer *writer, char *error, long long int end_ms)
{
    if (error && !nullable_string_is_equal(error, status.save_error)) {
        VLOG_WARN("The state is not saved: %s.", error);
    } else if (!error && status.save_error) {
        VLOG_INFO("The state is saved again.");
    }
    free(status.save_error);
    status.save_error = error;
    status.save_ms = end_ms - writer->now_ms;
    checkpoint.end_ms = end_ms;
    if (error) {
        status.n_failures++;
    } else {
        status.n_saves++;
        status.writer = *writer;
    }
}

static void *
checkpoint_main(void *aux OVS_UNUSED)
{
    state_save_connections(&checkpoint.writer);
    ovsrcu_quiesce_start();
    checkpoint.error = state_writer_finish(&checkpoint.writer, true);
    if (!checkpoint.error) {
        journal_remove();
    }
    ovsrcu_quiesce_end();
    checkpoint.end_ms = time_msec();
    latch_set(&checkpoint.done);
    return NULL;
}

static void
checkpoint_join(void)
{
    if (checkpoint.running) {
        ovsrcu_quiesce_start();
        xpthread_join(checkpoint.thread, NULL);
        ovsrcu_quiesce_end();
        latch_poll(&checkpoint.done);
        checkpoint.running = false;
        note_save(&checkpoint.writer, checkpoint.error, checkpoint.end_ms);
    }
}

static bool
may_save(void)
{
    return status.path && started && !stopped;
}

/* Returns how long the rules in a file last, unless it is for a hand-over. */
static enum state_rules
rules_to_save(bool is_last)
{
    return (!status.keeps_rules ? STATE_NO_RULES
            : is_last ? STATE_RULES_LASTING : STATE_RULES_THIS_BOOT);
}

/* Call this in each turn of the main loop, but during a hand-over. */
void
state_run_checkpoints(void)
{
    uint32_t interval = spillway_config_value(KEY_STATE_CHECKPOINT_MS);
    long long int due;

    if (checkpoint.running && !latch_is_set(&checkpoint.done)) {
        latch_wait(&checkpoint.done);
        return;
    }
    checkpoint_join();
    if (!(interval || needs_journal) || !may_save()) {
        return;
    }

    due = checkpoint.end_ms + (needs_journal ? AFTER_JOURNAL_MS
                               : MAX(interval, REST_FACTOR * status.save_ms));
    if (time_msec() < due) {
        poll_timer_wait_until(due);
        return;
    }
    needs_journal = false;
    state_writer_init(&checkpoint.writer, status.path);
    state_save_bridges(&checkpoint.writer, idl, rules_to_save(false));
    checkpoint.thread = ovs_thread_create("checkpoint", checkpoint_main, NULL);
    checkpoint.running = true;
    latch_wait(&checkpoint.done);
}

static const char *
save(enum state_rules rules, bool sync, bool has_journal)
{
    struct state_writer writer;
    char *error;

    checkpoint_join();
    state_writer_init(&writer, status.path);
    state_save_bridges(&writer, idl, rules);
    if (has_journal) {
        state_save_journal(&writer);
    } else {
        state_save_connections(&writer);
    }
    error = state_writer_finish(&writer, sync);
    if (!error) {
        needs_journal = has_journal;
    }
    if (!error && !has_journal) {
        journal_remove();
    }
    note_save(&writer, error, time_msec());
    return status.save_error;
}

static const char *
why_no_file(void)
{
    return (smap_get(state_other_config(), spillway_keys[KEY_STATE_FILE].name)
            ? "other_config:state-file is off"
            : "other_config:state-file is not set, and DPDK is not in use");
}

static const char *
why_not_save(void)
{
    return (!status.path ? why_no_file()
            : !may_save() ? "this ovs-vswitchd has no bridges" : NULL);
}

/* Returns null, or why another process could not take over now. */
const char *
state_why_not_hand_over(void)
{
    const char *init = smap_get_def(state_other_config(), "dpdk-init", "");

    return (!ovsdb_idl_is_connected(idl) || !ovsdb_idl_has_lock(idl)
            ? "the database is not available"
            : ofproto_get_flow_restore_wait()
            ? "the daemon still waits for other_config:flow-restore-wait"
            : dpdk_available() && strcasecmp(init, "true") != 0
              && strcasecmp(init, "try") != 0
            ? "other_config:dpdk-init is off, so DPDK's ports would be lost"
            : why_not_save());
}

/* Saves the state at once.  Returns null, or why it cannot. */
const char *
state_save(void)
{
    return (may_save() ? save(rules_to_save(false), true, false)
                       : why_not_save());
}

/* No packet meets what changes after this, so nothing is revoked. */
static void
stop_forwarding(void)
{
    checkpoint_join();
    spillway_stop_intake();
    state_marks_suspend(true);
    stopped = true;
}

static void
stop_for_good(void)
{
    if (may_save()) {
        stop_forwarding();

        /* This failure is logged even if the last was the same. */
        free(status.save_error);
        status.save_error = NULL;
        journal_stop();
        save(rules_to_save(true), true, false);
    }
}

/* Stops forwarding, and saves all of the state.  Returns null, or why it
 * cannot.  Either way, only state_go_on() takes up forwarding again.  The
 * connections stay out of the file if the successor 'reads_journal'. */
const char *
state_stop_for_hand_over(bool reads_journal)
{
    static char *refusal;
    const char *error;

    /* Only a power failure would need the disk, and that outlasts state. */
    if (!reads_journal) {
        journal_stop();
    }
    stop_forwarding();
    error = save(STATE_RULES_THIS_BOOT, false, journal_finish());
    if (!error && status.writer.unsaved_bridge) {
        free(refusal);
        error = refusal = xasprintf(
            "bridge %s has a flow that no one version of OpenFlow can add",
            status.writer.unsaved_bridge);
    }
    return error;
}

void
state_go_on(void)
{
    if (stopped) {
        stopped = false;
        state_marks_suspend(false);
        spillway_bridge_changing(NULL);
        spillway_start_intake();
    }
}

/* Only the main thread can save.  If that is stuck, a later signal works.  One
 * that follows at once may just be the keeper's copy. */
static void
on_signal(int number)
{
    static volatile sig_atomic_t first;
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    if (!first) {
        first = now.tv_sec + 1;
    } else if (now.tv_sec >= first + PATIENCE_S) {
        fatal_signal_handler(number);
    }
    latch_set(&terminated);
}

/* If SIGTERM has come, saves the state and ends the process. */
void
state_heed_termination(void)
{
    if (latch_is_set(&terminated)) {
        stop_for_good();
        fatal_signal_handler(SIGTERM);
        fatal_signal_run();
    }
}

static void
catch_termination(void)
{
    struct sigaction action = { .sa_handler = on_signal }, old;

    xsigaction(SIGTERM, NULL, &old);
    if (old.sa_handler == fatal_signal_handler) {
        xsigaction(SIGTERM, &action, NULL);
    }
}

/* Restoring. */

static char *
check_age(const struct state_reader *r)
{
    uint32_t max_age = spillway_config_value(KEY_STATE_MAX_AGE);

    return (r->age_ms > max_age * 1000LL
            ? xasprintf("is %lld s old, and state-max-age is %"PRIu32,
                        r->age_ms / 1000, max_age)
            : r->age_ms < -CLOCK_SLACK_MS
            ? xasprintf("was saved %lld s in the future", -r->age_ms / 1000)
            : NULL);
}

static uint64_t
count_dropped(const struct state_reader *r)
{
    uint64_t n = 0;

    for (size_t kind = 0; kind < STATE_N_KINDS; kind++) {
        for (size_t fate = STATE_RESTORED + 1; fate < STATE_N_FATES; fate++) {
            n += r->counts[kind][fate];
        }
    }
    return n;
}

static void
note_cold_start(void)
{
    char *path = abs_file_name(ovs_rundir(), COLD_START_FILE);
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    if (fd >= 0) {
        close(fd);
    }
    free(path);
}

static bool
predates_cold_start(int fd)
{
    char *path = abs_file_name(ovs_rundir(), COLD_START_FILE);
    struct stat start, file;
    bool older = (!stat(path, &start) && !fstat(fd, &file)
                  && (timespec_to_msec(&file.st_mtim)
                      < timespec_to_msec(&start.st_mtim)));

    free(path);
    return older;
}

/* Returns null if rules are to be restored. */
static const char *
why_no_rules(void)
{
    return (status.reader.is_hand_over ? NULL
            : !status.keeps_rules ? "other_config:state-file is not set"
            : predates_cold_start(status.reader.fd)
            ? "a daemon has since run without the file" : NULL);
}

/* Returns null, or how this process falls short of the one that saved.  That
 * one may yet need the file, so this leaves it as it is. */
static char *
restore(bool is_hand_over)
{
    struct state_reader *r = &status.reader;
    long long int start = time_msec();
    char *fault = state_reader_open(r, status.path);
    const struct smap_node *cold;
    const char *objection;
    char *shortfall;

    fault = fault ? fault : check_age(r);
    if (fault) {
        status.cold_start = xasprintf("%s %s", status.path, fault);
        VLOG(!r->data && !strcmp(fault, "does not exist")
             ? VLL_INFO : VLL_WARN,
             "Starting cold: %s.", status.cold_start);
        free(fault);
        return xstrdup(status.cold_start);
    }

    r->is_hand_over = is_hand_over;
    objection = why_no_rules();
    if (!objection && !r->is_hand_over && ofproto_get_flow_restore_wait()) {
        /* ovs-ctl saves no meters, and its flows are refused without them. */
        objection = "flow-restore-wait leaves them to another program";
        r->keeps_meters = true;
    }
    shortfall = state_restore(r, idl, spillway_conntrack(), objection,
                              journal_restore);
    needs_journal = r->has_journal;
    status.restore_ms = time_msec() - start;
    VLOG_INFO("Restored %"PRIu64" connections and %"PRIu64" flows from %s, "
              "which is %lld ms old.  %"PRIu64" entries were left out; see "
              "spillway/state-show.",
              r->counts[STATE_CONNECTIONS][STATE_RESTORED],
              r->counts[STATE_FLOWS][STATE_RESTORED], status.path, r->age_ms,
              count_dropped(r));
    SMAP_FOR_EACH (cold, &r->cold_bridges) {
        VLOG(status.keeps_rules ? VLL_WARN : VLL_INFO,
             "Bridge %s does not get its rules back: %s.", cold->key,
             cold->value);
    }
    return shortfall;
}

/* Makes the file that restore() has read the one in force.  What has not been
 * used now must not be used by a later start either. */
static void
adopt_file(void)
{
    const struct smap_node *cold;

    state_reader_close(&status.reader, status.cold_start ? NULL : status.path);
    if (status.cold_start) {
        state_file_remove(status.path);
    }
    SMAP_FOR_EACH (cold, &status.reader.cold_bridges) {
        spillway_bridge_changing(cold->key);
    }
}

/* The main loop. */

void
state_run(struct ovsdb_idl *idl_)
{
    if (!idl) {
        idl = idl_;
        smap_init(&status.reader.cold_bridges);
        latch_init(&checkpoint.done);
        latch_init(&terminated);
        state_register_commands();
    }

    /* Another process has displaced this one, which will lose its bridges.  If
     * it gets them back, it starts from that one's file. */
    if (started && ovsdb_idl_is_lock_contended(idl)) {
        checkpoint_join();
        peers_stop();
        state_marks_suspend(true);
        smap_destroy(&status.reader.cold_bridges);
        smap_init(&status.reader.cold_bridges);
        free(status.cold_start);
        status.cold_start = NULL;
        started = false;
    }
    if (started) {
        peers_run(idl, state_other_config());
    }
    state_heed_termination();
    latch_wait(&terminated);
}

void
spillway_state_begin_reconfigure(void)
{
    const char *key = smap_get(state_other_config(),
                               spillway_keys[KEY_STATE_FILE].name);
    const char *name = key ? key : dpdk_available() ? DEFAULT_FILE : "";
    char *path = (*name && strcasecmp(name, "off") != 0
                  ? abs_file_name(ovs_rundir(), name) : NULL);

    /* Nothing would keep the old file true, and nothing has the new one. */
    if (started && !nullable_string_is_equal(path, status.path)) {
        checkpoint_join();
        state_marks_remove_file();
        if (path) {
            state_file_remove(path);
        }
        moved = true;
    } else if (started && status.keeps_rules && !key) {
        spillway_bridge_changing(NULL);
    }
    free(status.path);
    status.path = path;
    status.keeps_rules = key && path;
    status.is_off = key && !path;
    if (status.path) {
        catch_termination();
    }
    if (status.path && !started) {
        spillway_stop_intake();
    }
}

/* The first time, restores the state, shows 'check' how that fell short if it
 * did, starts forwarding, and returns true.  'run_bridges' does what a turn of
 * the main loop does for them. */
bool
state_end_reconfigure(bool is_hand_over, void (*check)(const char *),
                      void (*run_bridges)(void))
{
    char *shortfall;

    if (started) {
        if (moved) {
            moved = false;
            state_save();
        }
        return false;
    } else if (!status.path) {
        status.cold_start = xstrdup(why_no_file());
        shortfall = xstrdup(status.cold_start);
    } else {
        shortfall = restore(is_hand_over);
    }
    check(shortfall);
    free(shortfall);
    state_marks_suspend(false);
    if (status.cold_start && (status.path || status.is_off)) {
        note_cold_start();
    }
    if (status.path) {
        adopt_file();
    }

    /* It takes a turn each for LACP to enable ports, for bonds to enable
     * those, and for translation to hear of both. */
    for (int i = 0; status.path && i < 3; i++) {
        run_bridges();
    }
    spillway_start_intake();
    checkpoint.end_ms = time_msec();
    started = true;
    poll_immediate_wake();
    return true;
}

void
spillway_state_exit(bool cleanup)
{
    checkpoint_join();
    if (cleanup && started) {
        state_marks_remove_file();
        journal_stop();
        journal_remove();
    } else {
        stop_for_good();
    }
    peers_stop();
}
