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

# Linux's versions differ from each other in these.
NOT_ON_EVERY_KERNEL = {"inexact_reset", "inexact_reset_of_handshake"}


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


def _only_we_pass(step):
    return step.linux.verdict == "inv" and step.ours.verdict != "inv"


def _is_third(step):
    """Returns true if a side's last two packets, intact ones, were strays."""
    own = [word[2:] for word in step.earlier if word[0] == step.side]
    return own[-2:] == ["stray"] * 2


RESETS = ("rst", "rstack", "rstpsh", "nearrst", "farrst", "refuse")
SYNS = ("syn", "synpsh", "reboot")
STRAYS = ("stray", "farrst", "wrongsynack")


@_difference("tcp", "verdict", "phase", "timeout")
def window_is_checked(step):
    """OVS's unit tests require a segment outside the window to be invalid.
    Only the third in a row passes."""
    return (step.what in STRAYS and step.ours.verdict == "inv"
            and step.ours.state == step.ours_before.state
            and not _is_third(step))


@_difference("tcp", "packet")
def invalid_is_translated(step):
    """As on stock, an invalid segment of a known connection is translated, so
    that no address from inside leaves."""
    return step.ours.verdict == "inv" and step.ours.state


@_difference("tcp", "timeout")
def unacknowledged_data(step):
    """Linux allows 300 s while data is in flight.  We keep stock's timeouts,
    which depend only on the state."""
    return (step.linux.timeout == 300 and step.what not in RESETS
            and step.ours.timeout == {"open": 86400,
                                      "one fin": 900}.get(step.ours.phase))


@_difference("tcp", "timeout")
def inexact_reset(step):
    """A reset that leaves the connection open gets 300 s, so that a guess at
    the window cannot end it.  Older kernels give it a closed one's timeout."""
    return (step.what == "nearrst" and _timeouts(step) == (30, 300)
            and step.linux.phase == step.ours.phase == "open")


@_difference("tcp", "phase")
def inexact_reset_of_handshake(step):
    """Any reset in the window ends a handshake, as in older kernels.  Linux
    7.3 passes one from the server too, but leaves the entry half open."""
    return ((step.side, step.what) == ("s", "nearrst")
            and step.linux_before.state == step.linux.state == "SYN_RECV"
            and step.ours.phase == "closed")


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
            and _only_we_pass(step))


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
    """Segments pass before the handshake is whole, as on stock.  A part of it
    may have taken another path."""
    return (step.linux_before.phase == "opening" and _only_we_pass(step) and (
        step.what in ("ack", "data", "fin", "synack", "oldack")
        or (step.what in STRAYS
            and step.ours_before.state == "SYN_SENT/CLOSED")))


@_difference("tcp", "phase", "timeout")
def simultaneous_open(step):
    """When both sides send a SYN or a SYN-ACK, it is open once each has
    acknowledged the other, as on stock.  Linux waits for a SYN-ACK and then a
    plain ACK, with a timeout of 120 s that cannot be set."""
    words = {*step.earlier, f"{step.side}.{step.what}"}
    return (step.linux_before.phase == "opening" and (
        "c.synack" in words or "SYN_SENT2" == step.linux.state
        or {"c.syn", "s.syn"} <= words)
        and (_timeouts(step) == (120, 30)
             or {step.linux.phase, step.ours.phase} == {"opening", "open"}))


@_difference("tcp", "verdict", "phase")
def syn_from_the_wrong_side(step):
    """Stock passes a server's SYN and a client's SYN-ACK in any state.  With
    them a server that has restarted calls its client."""
    return (_only_we_pass(step) and step.ours.verdict.startswith("est")
            and step.what in (SYNS if "rpl" in step.ours.verdict
                              else ("synack", "rebootack")))


@_difference("tcp", "verdict", "phase")
def syn_after_reset(step):
    """A SYN on a closed connection makes a new one, as on stock.  Linux does
    that only after a FIN, or for the side that sent the reset."""
    return step.linux_before.state == step.linux.state == "CLOSE" and (
        not step.ours_before.state      # The new one was not committed.
        or step.what in SYNS and step.ours.verdict in ("new", "dropped"))


@_difference("tcp", "phase")
def fin_sent_again(step):
    """Linux takes any second FIN for the other side's.  We know whose it is,
    and a half-closed connection keeps its 15 minutes."""
    return (step.what == "fin" and step.linux.phase == "two fins"
            and step.ours.phase == step.ours_before.phase == "one fin")


@_difference("tcp", "phase")
def last_ack(step):
    """After two FINs, Linux closes at the next plain ACK from either side.  We
    close when each has acknowledged the other's, as stock does."""
    if step.linux_before.phase != "two fins" or not step.ours.state:
        return False
    own = step.ours_before.state.split("/")[step.ours.verdict == "est+rpl"]
    if own == "CLOSING":
        return step.what in ("ack", "data") and step.ours.phase == "two fins"
    return step.what in ("fin", "synack") and step.ours.phase == "closed"


@_difference("sctp", "timeout")
def unanswered_init(step):
    """Linux counts it as closed, with 10 s.  It gets the 30 s of a SYN."""
    return step.what in ("init", "reboot") and _timeouts(step) == (10, 30)


@_difference("sctp", "verdict", "phase")
def opened_by_any_chunk(step):
    """Linux opens only for an INIT, a heartbeat or a SHUTDOWN-ACK.  An
    association must outlast a flush or a migration, as it does on stock."""
    return (not step.linux_before.state and step.what != "garbled"
            and (_only_we_pass(step) or step.what == "heartbeatack"))


@_difference("sctp", "verdict", "phase")
def path_is_picked_up(step):
    """For the same reason any chunk passes after a first heartbeat, and sets
    the state.  Linux takes only the heartbeat's acknowledgment."""
    return (step.linux_before.state == "HEARTBEAT_SENT"
            and step.what not in ("garbled", "error", "heartbeatack")
            and step.ours.verdict != "inv")


@_difference("sctp", "verdict")
def tag_is_learned(step):
    """After an INIT alone, we take the client's first tag for the right one.
    The INIT-ACK may have gone another way."""
    return (_only_we_pass(step) and step.linux_before.state == "CLOSED"
            and (step.ours_before.state, step.ours_before.timeout)
            == ("CLOSED", 30)
            and step.what != "garbled")


@_difference("sctp", "verdict")
def third_wrong_tag(step):
    """The third in a row passes, since the association may have started again
    on another path."""
    return _only_we_pass(step) and step.what == "stray" and _is_third(step)


@_difference("sctp", "phase")
def chunk_sets_state(step):
    """Each chunk can take any of an association's paths, so one that Linux
    finds out of place sets the state all the same.  An INIT sets none, and any
    traffic from the server ends the handshake."""
    state = {"initack": "COOKIE_WAIT", "echo": "COOKIE_ECHOED",
             "cookieack": "ESTABLISHED", "shutdownack": "SHUTDOWN_ACK_SENT",
             "shutdown": ("SHUTDOWN_RECD" if "rpl" in step.ours.verdict
                          else "SHUTDOWN_SENT"), "complete": "CLOSED"}
    if "rpl" in step.ours.verdict:
        state |= dict.fromkeys(("data", "heartbeat", "heartbeatack"),
                               "ESTABLISHED")
    if step.what in ("init", "reboot"):
        return (step.linux.state == "CLOSED"
                and step.ours.state == step.ours_before.state)
    return (step.linux.state == step.linux_before.state
            and step.ours.state == state.get(step.what, ""))


@_difference("sctp", "verdict", "phase")
def init_after_end(step):
    """An INIT on a closed association makes a new connection, which is
    balanced and filtered anew.  Linux reuses the entry."""
    return (step.what in ("init", "reboot") and step.linux.state == "CLOSED"
            and step.linux_before.state == "CLOSED"
            and step.ours.verdict in ("new", "dropped"))


@_difference("sctp", "packet")
def invalid_chunk_is_translated(step):
    """As for TCP."""
    return step.ours.verdict == "inv" and step.ours.state


@_difference("sctp", "packet")
def quoted_crc(step):
    """An ICMP error is translated without a new CRC for the packet in it.  No
    host checks that, since most quotes are cut short."""
    linux, ours = step.linux.packet, step.ours.packet
    at = 8 + (20 if ours.src.version == 4 else 40) + 8
    return step.what == "error" and ours.intact and len({
        (*each[:3], each.l4[:2], each.l4[4:at], each.l4[at + 4:])
        for each in (linux, ours)}) == 1


@_difference("udp", "timeout")
def answered_udp(step):
    """90 s until it is a stream, where Linux has its timeout for unanswered
    UDP.  OVS's unit tests need it gone by 100 s."""
    return _timeouts(step) == (60, 90) and not step.is_old


@_difference("udp", "timeout")
def late_answer(step):
    """A first answer after 2 s makes a stream.  Linux needs another packet."""
    return (_timeouts(step) == (60, 120) and "rpl" in step.ours.verdict
            and step.is_old)


@_difference("ping", "timeout")
def answered_ping(step):
    """30 s once answered, as on stock.  Linux has one timeout."""
    return _timeouts(step) == (60, 30) and "rpl" in step.ours.verdict


@_difference("other", "timeout")
def unanswered_protocol(step):
    """60 s and not 600 until there is an answer, so that a scan leaves less
    behind."""
    return _timeouts(step) == (600, 60) and step.ours.verdict == "new"
