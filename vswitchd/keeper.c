/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "vswitchd/keeper.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "openvswitch/vlog.h"
#include "ovs/state-hooks.h"
#include "process.h"
#include "svec.h"
#include "util.h"

VLOG_DEFINE_THIS_MODULE(keeper);

#define OWN_CHILDREN "/proc/thread-self/children"
#define PROGRAM_OF_PID "/proc/%d/exe"

/* Even if an upgrade has deleted it. */
#define OWN_PROGRAM "/proc/self/exe"

#define ENV_PLAN "SPILLWAY_RESTART_PLAN"
#define ENV_KEEPER "SPILLWAY_RESTART_KEEPER"
#define ENV_FAILURE "SPILLWAY_RESTART_FAILURE"

/* With this set, LIFELINE is a pipe from the first keeper.  If that is killed,
 * the kernel kills the successors too. */
#define ENV_KEPT "SPILLWAY_RESTART_KEPT"
#define LIFELINE 4

/* How this process was started. */
static struct svec arguments;
static char *directory;
static cpu_set_t cpus;
static uint64_t inherited_fds;

void
spillway_restart_note_start(char *argv[])
{
    for (; *argv; argv++) {
        svec_add(&arguments, *argv);
    }
    svec_terminate(&arguments);
    directory = get_cwd();
    sched_getaffinity(0, sizeof cpus, &cpus);
    for (int fd = 0; fd < 64; fd++) {
        inherited_fds |= (uint64_t) (fcntl(fd, F_GETFD) >= 0) << fd;
    }
}

/* Starts 'program', or the one that this process was started as.  Returns a
 * positive errno value on failure. */
int
keeper_spawn(const char *program, const char *plan, struct successor *s)
{
    bool kept = getenv(ENV_KEPT) != NULL;
    struct svec environment = SVEC_EMPTY_INITIALIZER;
    int channel[2], lifeline[2] = { LIFELINE, -1 };
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    int error, spare;
    cpu_set_t own;

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel)) {
        return errno;
    } else if (!kept && pipe2(lifeline, O_CLOEXEC)) {
        error = errno;
        close(channel[0]);
        close(channel[1]);
        return error;
    }

    for (char **variable = environ; *variable; variable++) {
        svec_add(&environment, *variable);
    }
    svec_add_nocopy(&environment, xasprintf(ENV_PLAN"=%s", plan));
    if (!kept) {
        svec_add(&environment, ENV_KEPT"=1");
    }
    svec_terminate(&environment);

    /* Either descriptor may have the other's new number. */
    spare = MAX(MAX(channel[1], lifeline[0]), LIFELINE) + 1;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, lifeline[0], spare);
    posix_spawn_file_actions_adddup2(&actions, channel[1], KEEPER_CHANNEL);
    posix_spawn_file_actions_adddup2(&actions, spare, LIFELINE);
    posix_spawn_file_actions_addclosefrom_np(&actions, LIFELINE + 1);
    if (directory && !access(directory, X_OK)) {
        posix_spawn_file_actions_addchdir_np(&actions, directory);
    }
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, kept ? 0 : POSIX_SPAWN_SETPGROUP);

    sched_getaffinity(0, sizeof own, &own);
    sched_setaffinity(0, sizeof cpus, &cpus);
    error = posix_spawnp(&s->pid, program ? program : arguments.names[0],
                         &actions, &attributes, arguments.names,
                         environment.names);
    sched_setaffinity(0, sizeof own, &own);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    svec_destroy(&environment);

    s->channel = channel[0];
    s->lifeline = lifeline[1];
    close(channel[1]);
    if (!kept) {
        if (!error) {
            fcntl(lifeline[0], F_SETOWN, -s->pid);
            fcntl(lifeline[0], F_SETSIG, SIGKILL);
            fcntl(lifeline[0], F_SETFL, O_ASYNC);
        }
        close(lifeline[0]);
    }
    if (error) {
        close(s->channel);
        close(s->lifeline);
    }
    return error;
}

/* Leaves the message for keeper_hear(). */
bool
keeper_has_said(const struct successor *s, const char *message)
{
    char start[32];
    ssize_t n = recv(s->channel, start, sizeof start, MSG_DONTWAIT | MSG_PEEK);

    return n == (ssize_t) strlen(message) && !memcmp(start, message, n);
}

/* Takes the message that 's' has sent, and returns null if it is 'expected'.
 * Otherwise ends 's', and returns what went wrong, for the caller to free. */
char *
keeper_hear(const struct successor *s, const char *expected)
{
    char message[1024];
    ssize_t n = recv(s->channel, message, sizeof message - 1, MSG_DONTWAIT);
    bool silent = n < 0 && errno == EAGAIN;
    char *how, *error;
    int status = 0;

    message[MAX(n, 0)] = '\0';
    if (!strcmp(message, expected)) {
        return NULL;
    }

    kill(s->pid, SIGKILL);
    while (waitpid(s->pid, &status, 0) < 0 && errno == EINTR) {
        continue;
    }
    close(s->channel);
    close(s->lifeline);

    how = process_status_msg(status);
    error = (*message ? xasprintf("in the new process, %s", message)
             : silent ? xasprintf("the new process was not up in %d s",
                                  KEEPER_PATIENCE_MS / 1000)
             : xasprintf("the new process has ended (%s)", how));
    free(how);
    return error;
}

/* Runs 'program' as this one was started, with the descriptors that it had
 * then and those of 's', if that is nonnull.  Returns only on failure. */
static void
execute(const char *program, const struct successor *s)
{
    close_range(STDERR_FILENO + 1, INT_MAX, CLOSE_RANGE_CLOEXEC);
    for (int fd = 0; fd < 64; fd++) {
        if (inherited_fds >> fd & 1) {
            fcntl(fd, F_SETFD, 0);
        }
    }
    if (s) {
        char *text = xasprintf("%ld %d %d", (long int) s->pid, s->channel,
                               s->lifeline);

        setenv(ENV_KEEPER, text, true);
        free(text);
        fcntl(s->channel, F_SETFD, 0);
        fcntl(s->lifeline, F_SETFD, 0);
    }
    sched_setaffinity(0, sizeof cpus, &cpus);
    if (chdir(directory ? directory : "/")) {
        VLOG_WARN("cannot go back to the first working directory (%s)",
                  ovs_strerror(errno));
    }
    execv(program, arguments.names);
}

OVS_NO_RETURN static void
start_over(const struct successor *s)
{
    execute(OWN_PROGRAM, s);
    VLOG_FATAL("cannot execute this program again (%s)", ovs_strerror(errno));
}

void
keeper_become(const struct successor *s)
{
    start_over(s);
}

static bool
is_same_file(const char *a, const char *b)
{
    struct stat x, y;

    return (!stat(a, &x) && !stat(b, &y) && x.st_dev == y.st_dev
            && x.st_ino == y.st_ino);
}

/* Returns the program that the daemon runs, or null if it has none that this
 * process can run.  The caller must free the result. */
static char *
find_daemons_program(void)
{
    FILE *children = fopen(OWN_CHILDREN, "re");
    char *link, *program = NULL;
    char line[32];
    int pid;

    if (children && fgets(line, sizeof line, children)
        && ovs_scan(line, "%d", &pid)) {
        link = xasprintf(PROGRAM_OF_PID, pid);
        program = realpath(link, NULL);
        if (program && !is_same_file(program, link)) {
            free(program);
            program = NULL;
        }
        free(link);
    }
    if (children) {
        fclose(children);
    }
    return program;
}

/* Goes on as the keeper of 's' in the daemon's program, unless this is that
 * already and is 'fresh'.  Tools such as needrestart would otherwise find
 * deleted files in use, and restart the service that an upgrade has just
 * handed over.  That program may be any release, so it is told what a keeper
 * is always told. */
static void
follow_daemon(const struct successor *s, bool fresh)
{
    char *program = find_daemons_program();
    int channel[2];

    if (program && !(fresh && is_same_file(program, OWN_PROGRAM))
        && !socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channel)) {
        send(channel[1], KEEPER_UP, strlen(KEEPER_UP), MSG_NOSIGNAL);
        close(channel[1]);
        execute(program, &(struct successor) { s->pid, channel[0],
                                               s->lifeline });
        close(channel[0]);
    }
    free(program);
}

/* Passes signals on to the process group of 's', and ends as its last member
 * does.  One that ends earlier has handed over. */
OVS_NO_RETURN static void
keep(const struct successor *s, const sigset_t *signals)
{
    bool fresh = true, may_follow = true;
    int status = 0, own;
    pid_t pid;

    while ((pid = waitpid(-1, &own, WNOHANG)) >= 0) {
        if (pid) {
            status = own;
            fresh = false;
            may_follow = true;
        } else if (may_follow) {
            may_follow = false;
            follow_daemon(s, fresh);
        } else {
            int number = sigwaitinfo(signals, NULL);

            if (number > 0 && number != SIGCHLD) {
                kill(-s->pid, number);
            }
        }
    }
    if (WIFSIGNALED(status)) {
        prctl(PR_SET_DUMPABLE, 0);
        signal(WTERMSIG(status), SIG_DFL);
        sigprocmask(SIG_UNBLOCK, signals, NULL);
        raise(WTERMSIG(status));
    }
    _exit(WEXITSTATUS(status));
}

OVS_NO_RETURN static void
keeper_main(const struct successor *s)
{
    struct pollfd channel = { .fd = s->channel, .events = POLLIN };
    sigset_t signals, old;
    char *error;

    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, &old);
    if (s->lifeline >= 0) {
        prctl(PR_SET_CHILD_SUBREAPER, 1);
    }

    send(s->channel, KEEPER_GO, strlen(KEEPER_GO), MSG_NOSIGNAL);
    poll(&channel, 1, KEEPER_PATIENCE_MS);
    error = keeper_hear(s, KEEPER_UP);
    if (error) {
        VLOG_ERR("Going back to the old program: %s.", error);
        setenv(ENV_FAILURE, error, true);
        sigprocmask(SIG_SETMASK, &old, NULL);
        start_over(NULL);
    } else if (s->lifeline < 0) {
        _exit(EXIT_SUCCESS);
    }
    prctl(PR_SET_NAME, "ovs-keeper");
    close(s->channel);
    keep(s, &signals);
}

static char *
take_variable(const char *name)
{
    char *value = nullable_xstrdup(getenv(name));

    unsetenv(name);
    return value;
}

/* Call this once the options are parsed.  In a keeper it does not return. */
void
keeper_start(struct keeper_legacy *legacy)
{
    char *keeper = take_variable(ENV_KEEPER);
    struct successor s;
    long int pid;

    legacy->plan = take_variable(ENV_PLAN);
    legacy->failure = take_variable(ENV_FAILURE);
    if (keeper && ovs_scan(keeper, "%ld %d %d", &pid, &s.channel,
                           &s.lifeline)) {
        s.pid = pid;
        keeper_main(&s);
    }
    if (legacy->failure) {
        prctl(PR_SET_NAME, program_name);
    } else if (legacy->plan) {
        inherited_fds &= ~(UINT64_C(1) << KEEPER_CHANNEL);
    }
    free(keeper);
}
