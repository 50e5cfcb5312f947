"""Where a tool may connect. Apart from `resolve`, these are pure functions of names and addresses."""

import asyncio
import re
import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

from yarl import URL

from rondel.common import checks
from rondel.common.errors import ConfigError, ToolError

Address = IPv4Address | IPv6Address

_URL_CHARS = 16_000
_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
# Resolvers and browsers read 2130706433, 0x7f.1 and 127.1 as addresses, and do not all agree on which.
_ENDS_IN_NUMBER = re.compile(r"(^|\.)([0-9]+|0x[0-9a-f]*)$")
_UNSAFE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")
_RULE = re.compile(r"(?P<host>\[[^\]]+\]|[^:/@?#\[\]]+)(:(?P<port>[0-9]{1,5}))?")

# Spelled out, because `is_global` differs between patch releases of Python and passes multicast.
_NOT_PUBLIC = [
    ip_network(network)
    for networks in (
        ("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3"),  # this host, this link, multicast
        ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"),  # private and shared
        ("192.0.0.0/24", "192.88.99.0/24", "198.18.0.0/15", "2001::/23", "2002::/16"),  # protocols, tunnels
        ("192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "2001:db8::/32", "3fff::/20"),  # examples
        ("168.63.129.16/32",),  # Azure's agent on the host, at an address that looks public
    )
    for network in networks
]
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")


class Refused(ToolError):
    """The rules do not allow the address. Nothing was sent to it."""


def is_public(address: Address) -> bool:
    address = _unwrapped(address)
    if isinstance(address, IPv6Address) and address not in _GLOBAL_UNICAST:
        return False
    return not any(address in network for network in _NOT_PUBLIC)


def _unwrapped(address: Address) -> Address:
    """The IPv4 address that a mapped or NAT64 address leads to."""
    if isinstance(address, IPv6Address) and (address.ipv4_mapped or address in _NAT64):
        return IPv4Address(address.packed[-4:])
    return address


def _literal(host: str) -> Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = _literal(host)
    return address.is_loopback if address else f".{host}".endswith(".localhost")


def canonical_host(host: str) -> str:
    """The one spelling that is both checked and connected to."""
    name = host
    if not name.isascii():
        try:
            name = URL.build(scheme="http", host=name).raw_host or ""
        except ValueError:
            name = ""
    name = name.lower().removesuffix(".")
    if "%" not in name and (address := _literal(name)):
        return str(address)
    if len(name) > 253 or not _NAME.fullmatch(name):
        raise Refused(f"{host[:100]!r} is not a host name or an IP address.")
    if _ENDS_IN_NUMBER.search(name):
        raise Refused(f"{host!r} is ambiguous. Write an IPv4 address as four decimal numbers.")
    return name


def parse_url(text: str, base: URL | None = None) -> URL:
    """An http or https URL whose host is canonical."""
    text = text.strip()
    if len(text) > _URL_CHARS:
        raise Refused(f"The URL is longer than {_URL_CHARS:,} characters.")
    if _UNSAFE.search(text):
        raise Refused("The URL holds a control character or broken text.")
    try:
        url = URL(text) if base is None else base.join(URL(text))
        if url.scheme not in ("http", "https") or not url.raw_host:
            raise Refused("The URL must start with http:// or https:// and a host.")
        if url.raw_user is not None or url.raw_password is not None:
            raise Refused("The URL must not hold a user name or a password.")
        if url.explicit_port == 0:
            raise Refused("The URL's port must be from 1 to 65535.")
        return url.with_host(canonical_host(url.raw_host))
    except (ValueError, IndexError):
        raise Refused("The URL is malformed. Check its host and port.") from None


def host_and_port(url: URL) -> tuple[str, int]:
    return canonical_host(url.raw_host or ""), url.port or 0


def authority(host: str, port: int | None) -> str:
    return (f"[{host}]" if ":" in host else host) + ("" if port is None else f":{port}")


class _Rule(NamedTuple):
    host: str  # A name, an address, "*.domain" or "*".
    port: int | None

    def covers(self, host: str, port: int) -> bool:
        if self.port not in (None, port):
            return False
        return host.endswith(self.host[1:]) if self.host.startswith("*") else host == self.host


def _rule(entry: str) -> _Rule:
    text = entry.strip()
    match = _RULE.fullmatch(f"[{text}]" if isinstance(_literal(text), IPv6Address) else text)
    if match and 0 < int(match["port"] or 1) < 65536:
        host, port = match["host"].strip("[]"), int(match["port"]) if match["port"] else None
        try:
            if not host.startswith("*."):
                return _Rule(host if host == "*" else canonical_host(host), port)
            if not _literal(domain := canonical_host(host[2:])):
                return _Rule(f"*.{domain}", port)
        except Refused:
            pass
    raise ConfigError(
        f"hosts cannot hold {text.rpartition('@')[2]!r}. Write a host with no scheme, user or path, such as "
        '"api.example.com", "*.example.com", "127.0.0.1:8000" or "*".'
    )


def _network(entry: str) -> IPv4Network | IPv6Network:
    try:
        return ip_network(entry)
    except ValueError:
        raise ConfigError(f'networks cannot hold {entry!r}. Write "10.1.2.3" or "10.1.0.0/16".') from None


class Hosts:
    """The hosts that a tool may reach, and the non-public networks that their names may lead to."""

    def __init__(self, hosts: Sequence[str], networks: Sequence[str] = ()) -> None:
        self._rules = [_rule(entry) for entry in checks.texts("hosts", hosts)]
        self._networks = [_network(entry) for entry in checks.texts("networks", networks)]
        if not self._rules:
            raise ConfigError(
                'It needs hosts, such as hosts = ["api.example.com"], or ["*"] for any public host.'
            )

    def __str__(self) -> str:
        return ", ".join(
            "any public host" if rule == ("*", None) else authority(*rule) for rule in self._rules
        )

    def unlisted(self, url: str) -> str | None:
        """The URL if only a wildcard allows its host, and otherwise None.

        A host that is not allowed is never called.
        """
        try:
            host, port = host_and_port(parse_url(url))
        except Refused:
            return None
        covering = [rule.host for rule in self._rules if rule.covers(host, port)]
        return url if covering and host not in covering else None

    def check_name(self, host: str, port: int) -> None:
        """Refuses a host by its name. This comes before the DNS look-up, which alone can carry data out."""
        if not any(rule.covers(host, port) for rule in self._rules):
            raise Refused(f"{authority(host, port)} is not an allowed host. These are: {self}.")

    def check(self, host: str, port: int, addresses: Sequence[Address]) -> None:
        """One address that is not allowed refuses the host, whatever its others are."""
        self.check_name(host, port)
        listed = any(rule.host != "*" and rule.covers(host, port) for rule in self._rules)
        for address in addresses:
            if not is_public(address) and not (listed and self._named(host, port, address)):
                # The message omits the address, so the model learns nothing of the private network.
                raise Refused(
                    f"{authority(host, port)} is not at a public address. To allow it, the settings must "
                    "name the host in `hosts` and, if it is a name, its address in `networks`."
                )

    def _named(self, host: str, port: int, address: Address) -> bool:
        return (
            _Rule(str(address), port) in self._rules
            or _Rule(str(address), None) in self._rules
            or (is_loopback(host) and address.is_loopback)
            or any(_unwrapped(address) in network for network in self._networks)
        )

    async def resolve(self, host: str, port: int) -> list[Address]:
        """The checked addresses of a host.

        Connect only to these, because a second look-up might give others.
        """
        self.check_name(host, port)
        addresses = [address] if (address := _literal(host)) else await look_up(host)
        self.check(host, port, addresses)
        return addresses


async def look_up(host: str) -> list[Address]:
    if is_loopback(host):
        return [IPv4Address("127.0.0.1"), IPv6Address("::1")]
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except OSError:
        raise ToolError(f"The host {host} was not found.") from None
    return list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))
