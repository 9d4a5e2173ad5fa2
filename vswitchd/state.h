/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef VSWITCHD_STATE_H
#define VSWITCHD_STATE_H 1

/* When the state file is saved and restored.  For the main thread. */

#include "state/file.h"

struct ovsdb_idl;
struct smap;

struct state_status {
    char *path;                 /* Null if there is no state file. */
    bool is_off;                /* The key says to have no file. */
    bool keeps_rules;           /* Other than for a hand-over. */

    /* The start. */
    char *cold_start;           /* Why, or null if state was restored. */
    struct state_reader reader; /* For its age and counts. */
    long long int restore_ms;

    /* Saves. */
    uint64_t n_saves, n_failures;
    char *save_error;           /* Null if the last has worked. */
    struct state_writer writer; /* For the last good one's time and counts. */
    long long int save_ms;
};

const struct state_status *state_get_status(void);
const struct smap *state_other_config(void);
void state_run(struct ovsdb_idl *);
void state_run_checkpoints(void);
bool state_end_reconfigure(bool is_hand_over, void (*check)(const char *),
                           void (*run_bridges)(void));

const char *state_why_not_hand_over(void);
const char *state_save(void);
const char *state_stop_for_hand_over(bool reads_journal);
void state_go_on(void);
void state_heed_termination(void);

#endif /* vswitchd/state.h */
