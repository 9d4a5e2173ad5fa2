# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The kinds of word in a node's file.  Each function checks one."""

import contextlib
import ipaddress
import re
import shlex
from typing import NamedTuple

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Interface = ipaddress.IPv4Interface | ipaddress.IPv6Interface
Prefix = ipaddress.IPv4Network | ipaddress.IPv6Network

LONGEST_QUOTE = 80
MOST_PEERS = 4

_PCI = r"[0-9A-Fa-f]{4,}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7]"
_REMOTE = r"(tcp|ssl):[]\[A-Za-z0-9.:-]+:[0-9]+|unix:[A-Za-z0-9./_-]+"
_ADDRESS = r"[0-9A-Fa-f.:]+"    # ipaddress would also take a zone.
_IP = rf"(?P<ip>[0-9.]+|\[{_ADDRESS}\])"
_PORT = "(?P<port>[0-9]{1,5})"


class Mistake(Exception):
    """What is wrong with a line.  The parser adds where that is."""


class Endpoint(NamedTuple):
    address: Address
    port: int

    def __str__(self) -> str:
        return (f"{self.address}:{self.port}" if self.address.version == 4
                else f"[{self.address}]:{self.port}")


def quote(word: str) -> str:
    """Returns 'word' for a message, with invisible characters spelt out."""
    if len(word) > LONGEST_QUOTE:
        word = word[:LONGEST_QUOTE] + "..."
    plain = word.isascii() and word.isprintable()
    return shlex.quote(word) if plain else ascii(word)


def is_not(word: str, what: str) -> Mistake:
    return Mistake(f"{quote(word)} is not {what}")


def expect(word: str, pattern: str, what: str) -> str:
    if not re.fullmatch(pattern, word):
        raise is_not(word, what)
    return word


def number(word: str, least: int, most: int, what: str) -> int:
    if not least <= int(expect(word, "[1-9][0-9]{0,8}", what)) <= most:
        raise is_not(word, what)
    return int(word)


def link_name(word: str) -> str:
    # The kernel allows 15 characters for the name of its bridge, br-NAME.
    expect(word, "[a-z][a-z0-9_-]{0,11}",
           "a name of at most 12 lowercase letters, digits, - and _")
    if word == "int" or word.startswith("br-"):
        raise Mistake(f"the name {word} is kept for bridges")
    return word


def device(word: str) -> str:
    """Returns 'word' with its PCI address in lower case, as sysfs has it."""
    expect(word, rf"({_PCI}|net_[a-z0-9_]+)(,[]\[A-Za-z0-9_=./:,-]+)?",
           "a PCI address such as 0000:01:00.0, or a net_ device")
    name, comma, arguments = word.partition(",")
    return name.lower() + comma + arguments


def mac(word: str) -> str:
    return expect(word, "([0-9A-Fa-f]{2}:){5}[0-9A-Fa-f]{2}",
                  "an Ethernet address").lower()


def remotes(word: str) -> str:
    if not all(re.fullmatch(_REMOTE, remote) for remote in word.split(",")):
        raise is_not(word, "a remote such as tcp:HOST:PORT")
    return word


def _is_endpoint(found: re.Match[str] | None) -> bool:
    """'found' has a port, and perhaps an address."""
    with contextlib.suppress(ValueError):
        if found and found["ip"]:
            ipaddress.ip_address(found["ip"].strip("[]"))
        return found is not None and 0 < int(found["port"]) < 65536
    return False


def listener(word: str) -> str:
    if not _is_endpoint(re.fullmatch(f"p(tcp|ssl):{_PORT}(:{_IP})?", word,
                                     re.I)):
        raise is_not(word, "pssl:PORT[:IP] or ptcp:PORT[:IP]")
    return word


def is_collector(word: str) -> bool:
    return any(_is_endpoint(re.fullmatch(f"{_IP}:{_PORT}", full))
               for full in (word, f"{word}:1"))


def peers(names: list[str]) -> list[str]:
    addresses = set()
    for name in names:
        found = re.fullmatch(f"(tcp|ssl):{_IP}:{_PORT}", name, re.I)
        if not found or not _is_endpoint(found):
            raise is_not(name, "ssl:IP:PORT or tcp:IP:PORT")
        addresses.add(ipaddress.ip_address(found["ip"].strip("[]")))
    if any(address.is_unspecified for address in addresses):
        raise Mistake("a peer needs an address of its own")
    if len(addresses) < len(names):
        raise Mistake("two peers have one address")
    if len(names) > MOST_PEERS:
        raise Mistake(f"there can be at most {MOST_PEERS} peers")
    return [name.lower() for name in names]


def node_name(word: str) -> str:
    return expect(word, "[A-Za-z0-9][A-Za-z0-9._-]{0,252}",
                  "a name of letters, digits, ., - and _")


def path(word: str) -> str:
    return expect(word, "/[A-Za-z0-9./_-]+", "an absolute path")


def interface(word: str) -> Interface:
    if re.fullmatch(f"{_ADDRESS}/[1-9][0-9]*", word):
        with contextlib.suppress(ValueError):
            parsed = ipaddress.ip_interface(word)
            if parsed.network.prefixlen < parsed.max_prefixlen:
                return parsed
    raise is_not(word, "an address with a length, such as "
                 + ("fd00::1/64" if ":" in word else "10.0.0.1/24"))


def address(word: str) -> Address:
    with contextlib.suppress(ValueError):
        parsed = ipaddress.ip_address(expect(word, _ADDRESS, "an IP address"))
        if parsed.is_unspecified or parsed.is_multicast:
            raise is_not(word, "the address of one host")
        return parsed
    raise is_not(word, "an IP address")


def prefix(word: str) -> Prefix:
    if re.fullmatch(f"{_ADDRESS}/(0|[1-9][0-9]*)", word):
        with contextlib.suppress(ValueError):
            parsed = ipaddress.ip_interface(word)
            if parsed.ip != parsed.network.network_address:
                raise Mistake(f"{word} has bits beyond its length; the prefix "
                              f"is {parsed.network}")
            return parsed.network
    raise is_not(word, "a prefix, such as "
                 + ("fd00::/64" if ":" in word else "10.0.0.0/24"))


def endpoint(word: str) -> Endpoint:
    found = re.fullmatch(f"{_IP}:{_PORT}", word)
    if not found or not _is_endpoint(found):
        raise is_not(word, "IP:PORT, or [IP]:PORT for IPv6")
    return Endpoint(address(found["ip"].strip("[]")), int(found["port"]))


def same_family(a: Address | Prefix, b: Address) -> None:
    if a.version != b.version:
        raise Mistake(f"{a} is IPv{a.version}, but {b} is IPv{b.version}")


def vlan(word: str) -> int:
    return number(word, 1, 4094, "a VLAN from 1 to 4094")


def bfd(word: str) -> tuple[int, int]:
    """Returns the interval in milliseconds, and the multiplier."""
    interval, _, multiplier = expect(
        word, "[0-9]+[xX][0-9]+",
        "milliseconds and a multiplier, such as 500x8").lower().partition("x")
    return (number(interval, 10, 60000, "an interval from 10 to 60000 ms"),
            number(multiplier, 1, 255, "a multiplier from 1 to 255"))


def next_hop(word: str, port: Interface) -> Address:
    """An IPv6 link-local address is next to every port."""
    what = f"an IPv{port.version} address"
    try:
        address = type(port.ip)(expect(word, _ADDRESS, what))
    except ValueError:
        raise is_not(word, what) from None
    if address not in port.network and not is_ipv6_link_local(address):
        raise Mistake(f"{word} is not in {port}")
    return address


def is_ipv6_link_local(address: Address) -> bool:
    return address.version == 6 and address.is_link_local


def options(words: list[str], *names: str) -> dict[str, str]:
    """Splits each NAME=VALUE."""
    found = {}
    for word in words:
        name, equals, value = word.partition("=")
        name = name.lower()
        if not equals or name not in names:
            raise is_not(word, either([f"{name}=" for name in names]))
        if name in found:
            raise Mistake(f"{name}= is on this line twice")
        found[name] = value
    return found


def either(choices: list[str]) -> str:
    *others, last = choices
    return f"{', '.join(others)} or {last}" if others else last
