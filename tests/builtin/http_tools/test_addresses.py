"""The address rules as pure functions. Nothing here opens a socket or looks up a name."""

from ipaddress import IPv4Address, IPv6Address, ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rondel import ConfigError
from rondel.builtin.http.addresses import Hosts, Refused, host_and_port, is_public, parse_url
from rondel.builtin.http.credentials import CredentialsByOrigin

PUBLIC = "93.184.215.14"


def allows(hosts, url, *found, networks=()):
    """`found` is what a look-up of the URL's name would give."""
    try:
        host, port = host_and_port(parse_url(url))
        Hosts(hosts, networks).check(host, port, [ip_address(one) for one in found or [host]])
    except Refused:
        return False
    return True


@pytest.mark.parametrize(
    "addresses",
    [
        "0.0.0.0 0.1.2.3 127.0.0.1 127.255.255.254 :: ::1",
        "10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 100.100.100.200 fc00::1 fd00:ec2::254",
        "169.254.169.254 168.63.129.16 192.0.0.192 fe80::1 fec0::1",
        "224.0.0.1 240.0.0.1 255.255.255.255 ff02::1 ff0e::1 198.18.0.1 192.0.2.1 2001:db8::1",
        "::ffff:127.0.0.1 ::ffff:a9fe:a9fe ::127.0.0.1 ::ffff:0:10.0.0.1",
        "64:ff9b::10.0.0.1 64:ff9b:1::808:808 2002:7f00:1:: 2001:0:4136:e378:8000:63bf:3fff:fdd2",
    ],
)
def test_addresses_that_are_not_public(addresses):
    assert [one for one in addresses.split() if is_public(ip_address(one))] == []


def test_addresses_that_are_public():
    addresses = [PUBLIC, "172.15.255.255", "172.32.0.0", "100.128.0.0", "223.255.255.255", "2606:4700::1"]
    assert all(is_public(ip_address(one)) for one in addresses)


@given(st.ip_addresses(v=4))
def test_an_address_is_judged_alike_however_it_is_wrapped(address):
    assert is_public(IPv6Address(f"::ffff:{address}")) == is_public(address)
    assert is_public(IPv6Address(f"64:ff9b::{address}")) == is_public(address)
    assert address.is_global or not is_public(address)


@pytest.mark.parametrize(
    ("url", "host", "port"),
    [
        (" HTTPS://API.Example.COM./a ", "api.example.com", 443),
        ("http://bücher.example:81/", "xn--bcher-kva.example", 81),
        ("http://\uff45xample\u3002com/", "example.com", 80),
        ("http://\uff11\uff12\uff17\u30020\u30020\u30021/", "127.0.0.1", 80),
        ("http://127.0.0.1./", "127.0.0.1", 80),
        ("http://[0:0::0001]:8/", "::1", 8),
        ("http://a.example#@b.example/", "a.example", 80),
    ],
)
def test_a_host_has_one_spelling(url, host, port):
    assert host_and_port(parse_url(url)) == (host, port)
    assert parse_url(url).raw_host == host


@pytest.mark.parametrize(
    "urls",
    [
        "http://2130706433/ http://0x7f000001/ http://0177.0.0.1/ http://127.1/ http://0/ http://1.2.3.0x4/",
        "http://a.example@b.example/ http://a:b@a.example/ http://a.example\\@b.example/ http://a.example\\b/",
        "file:///etc/hosts ftp://a.example/ data:text/html,x javascript:1 view-source:http://a.example/",
        "a.example //a.example http:// http:///a http://a..example/ http://a.example../ http://./",
        "http://[fe80::1%25eth0]/ http://[::1/ http://%31%32%37.0.0.1/ http://a.example:0/ http://a:99999/",
        "http://a.example/\0 http://a.example/\ud800 http://a.example/" + "a" * 20_000,
    ],
    ids=["numbers", "user-info", "schemes", "no host", "malformed", "text"],
)
def test_urls_that_are_refused(urls):
    for url in urls.split():
        with pytest.raises(Refused):
            parse_url(url)


@pytest.mark.slow
@given(st.text(st.sampled_from("a1.:@[]/\\%#?x0-\u3002ßé\u200d \t") | st.characters(), max_size=14))
def test_any_text_is_refused_or_reads_the_same_a_second_time(text):
    try:
        url = parse_url(f"http://{text}")
    except Refused:
        return
    assert host_and_port(parse_url(str(url))) == host_and_port(url)


@pytest.mark.parametrize(
    ("rule", "allowed", "refused"),
    [
        ("a.example", "a.example A.example. a.example:8443", "b.a.example aa.example a.example.org"),
        ("*.a.example", "b.a.example c.b.a.example", "a.example ba.example b.a.example.org"),
        ("a.example:443", "a.example a.example:443", "a.example:8443"),
        ("*:443", "a.example", "a.example:22"),
        ("Bücher.example.", "xn--bcher-kva.example bücher.example", "bucher.example"),
    ],
)
def test_which_hosts_a_rule_covers(rule, allowed, refused):
    hosts = [*allowed.split(), *refused.split()]
    assert [host for host in hosts if allows([rule], f"https://{host}/", PUBLIC)] == allowed.split()


def test_a_star_means_public_hosts_only():
    assert allows(["*"], f"http://{PUBLIC}/")
    for host in ("127.0.0.1", "[::1]", "[::ffff:10.0.0.1]", "[64:ff9b::a00:1]"):
        assert not allows(["*"], f"http://{host}/", networks=["10.0.0.0/8"])
    assert not allows(["*"], "http://localhost/", "127.0.0.1")
    assert not allows(["*", "127.0.0.1"], "http://a.example/", "127.0.0.1")
    assert not allows(["*"], "http://a.example/", PUBLIC, "10.0.0.1")


def test_an_address_that_is_not_public_must_be_named():
    assert allows(["10.0.0.1"], "http://10.0.0.1/")
    assert allows(["::1"], "http://[::1]/") and allows(["[::1]:81"], "http://[::1]:81/")
    assert not allows(["*", "127.0.0.1:81"], "http://127.0.0.1:82/")
    assert allows(["localhost"], "http://localhost/", "127.0.0.1", "::1")
    assert not allows(["localhost"], "http://localhost/", "10.0.0.1")
    # Whoever answers for a name could point it anywhere, so listing the name is not enough.
    assert not allows(["a.example"], "http://a.example/", "10.0.0.1")
    assert allows(["a.example", "10.0.0.1"], "http://a.example/", "10.0.0.1")
    assert allows(["*.example"], "http://a.example/", "10.0.0.1", networks=["10.0.0.0/24"])
    assert not allows(["*.example"], "http://a.example/", "10.0.1.1", networks=["10.0.0.0/24"])


def test_a_refusal_does_not_tell_the_address():
    with pytest.raises(Refused, match="`networks`") as caught:
        Hosts(["a.example"]).check("a.example", 80, [IPv4Address("10.9.8.7")])
    assert "10.9.8.7" not in str(caught.value)


@pytest.mark.parametrize(
    "hosts",
    [[], "a.example", [""], [1], ["https://a.example"], ["a.example/v1"], ["a*.example"], ["*.1.2.3.4"]],
)
def test_wrong_hosts_are_a_configuration_error(hosts):
    with pytest.raises(ConfigError, match="hosts"):
        Hosts(hosts)


def test_credentials_belong_to_one_origin():
    table = {"headers": {"Authorization": "Bearer a-long-token\n"}}
    credentials = CredentialsByOrigin({"a.example": table, "http://b.example:81": table}, Hosts(["*"]))
    ours = ["https://a.example/x", "https://A.example.:443/", "http://b.example:81/"]
    others = ["http://a.example/", "http://a.example:443/", "https://a.example:444/", "https://x.a.example/"]
    assert [url for url in ours + others if credentials.of(parse_url(url)).headers] == ours
    assert credentials.secrets == ["Bearer a-long-token", "a-long-token"]


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"*.example": {}}, "exact"),
        ({"b.example": {}}, "not an allowed host"),
        ({"a.example/v1": {}}, "path"),
        ({"me:a-long-token@a.example": {}}, "user name"),
        ({"a.example": {"header": {}}}, "Did you mean 'headers'"),
        ({"a.example": "a-long-token"}, "must be a table"),
        ({"a.example": {"headers": {"X-Key": "a-long-token\nmore"}}}, "one line"),
        ({"a.example": {"query": {"key": ""}}}, "empty"),
    ],
)
def test_wrong_credentials_are_named_but_never_quoted(settings, says):
    with pytest.raises(ConfigError, match=says) as caught:
        CredentialsByOrigin(settings, Hosts(["a.example"]))
    assert "a-long-token" not in str(caught.value)
