/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* ovs-spillway top. */

#include <config.h>

#include <curses.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "client.h"
#include "fatal-signal.h"
#include "openvswitch/json.h"
#include "options.h"
#include "sample.h"
#include "svec.h"
#include "text.h"
#include "timeval.h"
#include "util.h"
#include "view.h"

#define RESTARTED "ovs-vswitchd has restarted"

static void
print_screen(const struct json *view)
{
    struct svec lines = SVEC_EMPTY_INITIALIZER;
    struct winsize size;

    if (!ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) && size.ws_row) {
        view_format(view, size.ws_row - 1, size.ws_col, &lines);
    } else {
        view_format(view, SIZE_MAX, 0, &lines);
    }
    for (size_t i = 0; i < lines.n; i++) {
        puts(lines.names[i]);
    }
    svec_destroy(&lines);
}

static enum status
run_once(const struct options *options)
{
    struct json *before, *after = NULL, *view = NULL;
    struct switch_error error = { .message = NULL };

    before = sample_take(options, &error);
    if (before) {
        xnanosleep(options->interval_ms * UINT64_C(1000000));
        after = sample_take(options, &error);
    }
    if (after) {
        view = view_create(before, after);
    }

    if (!view) {
        ovs_error(0, "%s", after ? RESTARTED " meanwhile" : error.message);
    } else if (options->json) {
        text_print_json(view);
    } else {
        print_screen(view);
    }
    json_destroy(before);
    json_destroy(after);
    json_destroy(view);
    free(error.message);
    return view ? STATUS_OK : STATUS_UNAVAILABLE;
}

/* What the screen shows: 'view' or, if that is null, 'message'. */
struct screen {
    struct json *sample;
    struct json *view;
    char *message;
};

static void
update(const struct options *options, struct screen *screen)
{
    struct switch_error error = { .message = NULL };
    struct json *sample = sample_take(options, &error);

    json_destroy(screen->view);
    free(screen->message);
    screen->view = (sample && screen->sample
                    ? view_create(screen->sample, sample) : NULL);
    screen->message = (!sample ? xasprintf("%s; retrying", error.message)
                       : xstrdup(screen->sample ? RESTARTED : "Measuring"));
    if (sample) {
        json_destroy(screen->sample);
        screen->sample = sample;
    }
    free(error.message);
}

static void
draw(const struct screen *screen)
{
    struct svec lines = SVEC_EMPTY_INITIALIZER;

    erase();
    if (screen->view) {
        view_format(screen->view, LINES, COLS, &lines);
    } else {
        mvaddstr(0, 0, screen->message);
    }
    for (size_t i = 0; i < lines.n; i++) {
        bool heading = i && !*lines.names[i - 1];

        (void) attrset(heading ? A_REVERSE : A_NORMAL);
        mvaddnstr(i, 0, lines.names[i], COLS);
    }
    (void) attrset(A_NORMAL);
    refresh();
    svec_destroy(&lines);
}

static void
restore_terminal(void *aux OVS_UNUSED)
{
    endwin();
}

static enum status
run_live(const struct options *options)
{
    struct screen screen = { .sample = NULL };
    long long int next = LLONG_MIN;
    SCREEN *terminal;
    int key = 0;

    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO)) {
        ovs_error(0, "top needs a terminal; without one, use --once");
        return STATUS_USAGE;
    }
    fatal_signal_init();
    terminal = newterm(NULL, stdout, stdin);
    if (!terminal) {
        ovs_error(0, "TERM names no known terminal; set it, or use --once");
        return STATUS_UNAVAILABLE;
    }
    fatal_signal_add_hook(restore_terminal, NULL, NULL, false);
    cbreak();
    noecho();
    keypad(stdscr, true);
    curs_set(0);

    while (key != 'q' && key != 'Q' && isatty(STDIN_FILENO)) {
        long long int wait;

        if (time_msec() >= next) {
            update(options, &screen);
            next = time_msec() + options->interval_ms;
        }
        draw(&screen);
        wait = next - time_msec();
        timeout(MIN(MAX(wait, 0), 250));
        key = getch();
        fatal_signal_run();
    }

    endwin();
    delscreen(terminal);
    json_destroy(screen.sample);
    json_destroy(screen.view);
    free(screen.message);
    return STATUS_OK;
}

enum status
top_main(const struct options *options)
{
    return (options->once || options->json ? run_once : run_live)(options);
}
