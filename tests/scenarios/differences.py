# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Where our conntrack differs from Linux's on purpose."""

# Linux is given our timeouts, so that each difference of a number does not
# hide one of a rule.  Ours are stock's for TCP and ICMP, and its defaults are
# in the comments.
TIMEOUTS = {
    "tcp_timeout_syn_sent": 30,                 # 120
    "tcp_timeout_syn_recv": 30,                 # 60
    "tcp_timeout_established": 86400,           # 432000
    "tcp_timeout_fin_wait": 900,                # 120
    "tcp_timeout_close_wait": 900,              # 60
    "tcp_timeout_last_ack": 45,                 # 30
    "tcp_timeout_time_wait": 30,                # 120
    "tcp_timeout_close": 30,                    # 10
    "udp_timeout": 60,                          # 30
    "icmp_timeout": 60,                         # 30
    "icmpv6_timeout": 60,                       # 30
    "sctp_timeout_cookie_wait": 30,             # 3
    "sctp_timeout_cookie_echoed": 30,           # 3
    "sctp_timeout_shutdown_sent": 30,           # 3
    "sctp_timeout_shutdown_recd": 30,           # 3
    "sctp_timeout_shutdown_ack_sent": 30,       # 3
}


DIFFERENCES = {}


def explain(aspect, step):
    """Returns the name of the difference that covers an 'aspect' of a step:
    its verdict, its packet, or the phase or the timeout after it."""
    return next((name for name, (protocol, aspects, test)
                 in DIFFERENCES.items() if protocol == step.protocol
                 and aspect in aspects and test(step)), None)


def _difference(protocol, *aspects):
    """Lists a function that knows a difference when it sees it.  Its docstring
    is the reason."""
    def add(test):
        DIFFERENCES[test.__name__] = protocol, aspects, test
        return test
    return add


def _timeouts(step):
    return step.linux.timeout, step.ours.timeout


def _verdicts(step):
    return step.linux.verdict, step.ours.verdict


RESETS = ("rst", "rstack", "rstpsh", "nearrst", "farrst")
SYNS = ("syn", "synpsh", "reboot")


@_difference("tcp", "timeout")
def unacknowledged_data(step):
    """Linux allows 300 s while data is in flight.  We keep stock's timeouts,
    so that a data segment need not change the time of expiry twice."""
    return (step.linux.timeout == 300 and step.what not in RESETS
            and step.ours.timeout == {"open": 86400,
                                      "one fin": 900}.get(step.ours.phase))


@_difference("tcp", "phase")
def picked_up(step):
    """A stream that is picked up is opening until each side has acknowledged
    the other, as on stock.  A flood of ACKs is then gone in 30 s."""
    return (not step.linux_before.state and step.linux.phase == "open"
            and (step.ours.phase, step.ours.timeout) == ("opening", 30))


@_difference("tcp", "verdict", "phase")
def opened_by_fin_or_reset(step):
    """As on stock, so that a connection that was forgotten can still end."""
    return (not step.linux_before.state and step.what in ("fin", *RESETS)
            and _verdicts(step) in (("inv", "new"), ("inv", "dropped")))


@_difference("tcp", "phase")
def refusal_is_kept(step):
    """Linux deletes an entry that is reset before any answer.  It is closed
    here, as on stock, since the reset has other zones to cross."""
    return (step.what in RESETS and not step.linux.state
            and step.linux_before.state and step.ours.phase == "closed")


@_difference("tcp", "verdict")
def established_before_reply(step):
    """A second segment that is no SYN is established, as on stock."""
    return (_verdicts(step) == ("new", "est") and step.what not in SYNS
            and step.linux_before.state)


@_difference("tcp", "verdict", "phase")
def handshake_out_of_order(step):
    """Stock passes any segment in the window during the handshake, a part of
    which may have taken another path."""
    return (step.linux_before.phase == "opening"
            and step.what in ("ack", "data", "fin", "synack")
            and step.linux.verdict == "inv" and "est" in step.ours.verdict)


@_difference("tcp", "verdict")
def window_is_checked(step):
    """OVS's unit tests require a stray segment to be invalid.  Only the third
    in a row passes."""
    return (step.what in ("stray", "farrst") and step.ours.verdict == "inv"
            and step.earlier[-2:] != [f"{step.side}.{step.what}"] * 2)


@_difference("udp", "timeout")
def answered_udp(step):
    """90 s until it is a stream, where Linux has its timeout for unanswered
    UDP.  OVS's unit tests need it gone by 100 s."""
    return _timeouts(step) == (60, 90) and "rpl" in step.ours.verdict


@_difference("ping", "timeout")
def answered_ping(step):
    """30 s once answered, as on stock.  Linux has one timeout."""
    return _timeouts(step) == (60, 30) and "rpl" in step.ours.verdict


@_difference("other", "timeout")
def unanswered_protocol(step):
    """60 s and not 600 until there is an answer, so that a scan leaves less
    behind."""
    return _timeouts(step) == (600, 60) and step.ours.verdict == "new"
