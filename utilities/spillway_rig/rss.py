# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Flows that a model NIC gives to the queues that one wants."""

import functools
from typing import Sequence

from . import conversations, packets

# As in utilities/nic: the first 16 bytes of the key, which are all that IPv4
# needs, and the size of the table that deals hashes to the queues in turn.
KEY = 0x6d5a56da255b0ec24167253d43a38fb0
RETA_SIZE = 512

SOURCE, DESTINATION_PORT = 0x0a000002, 9


@functools.cache
def _byte_hash(byte: int, offset: int) -> int:
    result = 0
    for bit in range(8):
        if byte & 0x80 >> bit:
            result ^= KEY >> 96 - 8 * offset - bit
    return result % RETA_SIZE


def _hash(value: int, size: int, offset: int) -> int:
    """Returns what a field adds to the place in the table."""
    result = 0
    for i, byte in enumerate(value.to_bytes(size, "big")):
        result ^= _byte_hash(byte, offset + i)
    return result


def to_all_queues(hosts: Sequence[packets.Address], n_queues: int) -> bytes:
    """Returns pcap records with a UDP flow to each of 'hosts' for each queue.
    Those to one host are together."""
    ports = {_hash(port, 2, 8): port for port in range(1024, 65536)}
    fixed = _hash(SOURCE, 4, 0) ^ _hash(DESTINATION_PORT, 2, 10)
    places = [fixed ^ _hash(int(host), 4, 4) for host in hosts]
    n = len(hosts) * n_queues
    return conversations.records(
        packets.UDP, packets.udp(0, 0),
        ([SOURCE] * n, [int(host) for host in hosts for _ in range(n_queues)]),
        ([ports[place ^ queue] for place in places
          for queue in range(n_queues)], [DESTINATION_PORT] * n))
