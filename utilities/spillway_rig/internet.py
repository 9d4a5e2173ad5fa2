# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Routing tables shaped like the Internet's, and hosts in them."""

import ipaddress
import random
from dataclasses import dataclass
from typing import Sequence

from .packets import Address

Network = ipaddress.IPv4Network | ipaddress.IPv6Network
Prefix = tuple[int, int]        # Its first address, and its length.

NESTED = 0.5                    # The share that lies in a shorter prefix.
ADJACENT = 0.6                  # The share that follows one of its length.
PER_BLOCK = 200                 # Prefixes in a block, on average.
LARGE = 5000                    # From this size, a table has every length.


@dataclass(frozen=True)
class Family:
    network: type[Network]
    address: type[Address]
    bits: int
    shares: dict[int, float]    # Percentages, by length.
    space: str
    block: int                  # Prefixes gather in blocks of this length.
    reserved: str               # It has the gateway's subnets and sources.


FAMILIES = {
    4: Family(
        ipaddress.IPv4Network, ipaddress.IPv4Address, 32,
        {8: 0.002, 9: 0.002, 10: 0.004, 11: 0.01, 12: 0.03, 13: 0.06,
         14: 0.13, 15: 0.23, 16: 1.5, 17: 1, 18: 1.5, 19: 3, 20: 5, 21: 6,
         22: 12, 23: 11, 24: 60, **dict.fromkeys(range(25, 33), 0.02)},
        "0.0.0.0/0", 12,
        "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 "
        "172.16.0.0/12 192.0.0.0/22 192.88.99.0/24 192.168.0.0/16 "
        "198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3"),
    6: Family(
        ipaddress.IPv6Network, ipaddress.IPv6Address, 128,
        {**dict.fromkeys((16, *range(19, 29)), 0.02),
         **dict.fromkeys(range(30, 48), 1.05),
         29: 3, 32: 14, 36: 4, 40: 8, 44: 9, 48: 47,
         **dict.fromkeys((49, 50, 52, 54, 56, 58, 60, 62, 64, 80, 96, 112,
                          120, 126, 128), 0.01)},
        "2000::/4", 20, "2001::/23 2001:db8::/32 2002::/16"),
}


def _parse(text: str) -> Prefix:
    network = ipaddress.ip_network(text)
    return int(network.network_address), network.prefixlen


class _Index:
    """Finds longest matches."""

    def __init__(self, family: Family, prefixes: Sequence[Prefix] = ()):
        self._bits = family.bits
        self._by_length: dict[int, set[int]] = {
            length: set() for length in sorted(
                {*family.shares, *(length for _, length in prefixes)},
                reverse=True)}
        for prefix in prefixes:
            self.add(prefix)

    def add(self, prefix: Prefix) -> None:
        self._by_length[prefix[1]].add(prefix[0])

    def match(self, address: int) -> Prefix | None:
        for length, starts in self._by_length.items():
            shift = self._bits - length
            if (start := address >> shift << shift) in starts:
                return start, length
        return None


class _Builder:
    """Places prefixes, which must come from the shortest to the longest."""

    def __init__(self, family: Family, count: int, rng: random.Random):
        self._family, self._rng = family, rng
        self._space = _parse(family.space)
        self._reserved = [_parse(text) for text in family.reserved.split()]
        self._blocks = [self._inside(self._space, family.block)
                        for _ in range(8 + count // PER_BLOCK)]
        self._index = _Index(family)
        self._room: dict[Prefix, int] = {}      # What others may yet cover.
        self.prefixes: list[Prefix] = []

    def _size(self, length: int) -> int:
        return 1 << self._family.bits - length

    def _inside(self, outer: Prefix, length: int) -> Prefix:
        return (outer[0] + self._rng.getrandbits(length - outer[1])
                * self._size(length), length)

    def _take(self, prefix: Prefix, nested: bool | None) -> bool:
        """Adds 'prefix' if it is free, and nested or not as asked."""
        start, length = prefix
        size = self._size(length)
        parent = self._index.match(start)
        if (nested not in (None, parent is not None)
                or parent and self._room[parent] < size
                or any(start < first + self._size(n) and first < start + size
                       for first, n in self._reserved)):
            return False
        if parent:
            self._room[parent] -= size
        self._room[prefix] = size * 7 // 8
        self._index.add(prefix)
        self.prefixes.append(prefix)
        return True

    def _place(self, length: int, n_shorter: int) -> None:
        rng = self._rng
        if len(self.prefixes) > n_shorter and rng.random() < ADJACENT:
            start = self.prefixes[-1][0] + self._size(length)
            if self._take((start, length), None):
                return
        nested = n_shorter > 0 and rng.random() < NESTED
        for _ in range(20):
            outer = (self.prefixes[rng.randrange(n_shorter)] if nested
                     else rng.choice(self._blocks)
                     if length > self._family.block else self._space)
            if self._take(self._inside(outer, length), nested):
                return
        while not self._take(self._inside(self._space, length), None):
            pass

    def add(self, length: int, count: int) -> None:
        n_shorter = len(self.prefixes)
        for _ in range(count):
            self._place(length, n_shorter)


def table(count: int, version: int = 4, seed: int = 1) -> list[str]:
    """Returns 'count' distinct prefixes, up to a million.  Each is the longest
    match of at least an eighth of its addresses.

    One of each length comes first and the rest are shuffled, so that a leading
    part is such a table too."""
    family, rng = FAMILIES[version], random.Random(seed)
    scale = count / sum(family.shares.values())
    counts = {length: max(round(share * scale), count >= LARGE)
              for length, share in sorted(family.shares.items())}
    commonest = max(counts, key=family.shares.__getitem__)
    counts[commonest] += count - sum(counts.values())

    builder = _Builder(family, count, rng)
    for length, n in counts.items():
        builder.add(length, n)
    prefixes = builder.prefixes
    rng.shuffle(prefixes)
    leaders = {prefix[1]: prefix for prefix in prefixes}
    prefixes.sort(key=lambda prefix: leaders[prefix[1]] != prefix)
    return [str(family.network(prefix)) for prefix in prefixes]


def hosts(networks: Sequence[str], count: int, avoid: Sequence[str] = (),
          seed: int = 1) -> list[Address]:
    """Returns 'count' addresses in random order.  Each of 'networks' is the
    longest match of equally many, even in a table that has 'avoid' too.

    All the prefixes must come from one table()."""
    family = FAMILIES[ipaddress.ip_network(networks[0]).version]
    rng = random.Random(seed)
    prefixes = [_parse(network) for network in networks]
    index = _Index(family, [*prefixes, *map(_parse, avoid)])

    def host(prefix: Prefix) -> Address:
        while True:
            address = prefix[0] + rng.getrandbits(family.bits - prefix[1])
            if index.match(address) == prefix:
                return family.address(address)

    addresses = [host(prefixes[i % len(prefixes)]) for i in range(count)]
    rng.shuffle(addresses)
    return addresses
