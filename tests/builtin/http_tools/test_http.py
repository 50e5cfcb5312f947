"""The http tools, against servers on loopback that the tests start."""

import gzip
import json
import socket

import pytest
from aiohttp import web

from rondel import Agent, ConfigError, Runtime, ToolError
from rondel.builtin.http.tool import Http
from rondel.common.errors import OutcomeUnknown
from rondel.testing import ScriptedModel, call

from helpers.documents import drawn, scanned
from helpers.running import outcomes, run_once, stored_bytes
from helpers.websites import hang_up, never_answer, opened, self_signed, website

TOKEN = "tok_live_4f9a/8q1z_77"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(30)


@pytest.fixture
async def api():
    async with website() as site:
        yield site


@pytest.fixture
async def other():
    async with website() as site:
        yield site


def http(api, *more, **settings):
    credentials = {
        api.host: {"headers": {"Authorization": f"Bearer {TOKEN}"}, "query": {"key": "query-key-1"}}
    }
    return Http(hosts=[api.host, *(site.host for site in more)], credentials=credentials, **settings)


async def get(toolset, url, **arguments):
    async with opened(toolset) as use:
        return (await use("http_get", url=url, **arguments)).value


async def send(toolset, url, method="POST", **arguments):
    async with opened(toolset) as use:
        return (await use("http_send", method=method, url=url, **arguments)).value


async def test_json_comes_back_as_json_with_the_headers_that_matter(api):
    headers = {"Link": "</2>; rel=next", "Set-Cookie": "session=1", "X-RateLimit-Remaining": "9"}
    url = api.answer("/orders", text='{"id": 7}', content_type="application/json", headers=headers)
    assert await get(http(api), url + "?q=a%26b") == {
        "status": 200,
        "url": url + "?q=a%26b",
        "content_type": "application/json",
        "headers": {"link": "</2>; rel=next", "x-ratelimit-remaining": "9"},
        "json": {"id": 7},
    }
    assert api.seen[0].query == {"q": "a&b", "key": "query-key-1"}


async def test_a_page_comes_back_as_readable_text(api):
    url = api.serve("/a/b", "<script>hidden()</script><h1>Returns</h1><p>See <a href='c'>the form</a>.</p>")
    text = (await get(http(api), url))["text"]
    assert "Returns" in text and f"{api.url}/a/c" in text
    assert "hidden" not in text and "<p>" not in text


@pytest.mark.parametrize(
    ("label", "body", "text"),
    [
        ("text/plain; charset=shift_jis", "返品".encode("shift_jis"), "返品"),
        ("text/html", '<meta charset="koi8-r"><p>Да</p>'.encode("koi8-r"), "Да"),
        ("text/plain; charset=iso-8859-1", "5 €".encode("cp1252"), "5 €"),
        ("text/plain; charset=nonsense", "é".encode(), "é"),
        ("text/csv", "a,é".encode("utf-16"), "a,é"),
        ("application/json", b"{broken", "{broken"),
        ("application/octet-stream", b"plain words", "plain words"),
    ],
)
async def test_text_is_read_however_it_is_encoded(api, label, body, text):
    url = api.answer("/", body=body, headers={"Content-Type": label})
    assert (await get(http(api), url))["text"].strip() == text


async def test_images_go_beside_the_text_and_other_binary_is_a_placeholder(api):
    async with opened(http(api)) as use:
        image = await use("http_get", url=api.answer("/a", body=PNG))
        archive = await use("http_get", url=api.answer("/b", body=b"PK\0\0", content_type="application/zip"))
    assert [(file.data, file.media_type) for file in image.images] == [(PNG, "image/png")]
    assert archive.value["binary"] == "application/zip, 4 bytes, not shown" and not archive.images


async def test_a_long_text_is_read_in_parts_that_add_up(api):
    text = "".join(f"line {n}\n" for n in range(5000))
    url, parts = api.answer("/", text=text), [{"next_offset": 0, "text": ""}]
    while "next_offset" in parts[-1]:
        parts.append(await get(http(api), url, offset=parts[-1]["next_offset"]))
    assert len(parts) > 3 and "".join(part["text"] for part in parts) == text


async def test_head_and_error_statuses_are_results(api):
    result = await get(http(api), api.url + "/missing", method="HEAD")
    assert (result["status"], result["headers"]) == (404, {"content-length": "8"})


@pytest.mark.slow
async def test_the_size_limit_holds_after_decompression(api):
    packed = {"headers": {"Content-Encoding": "gzip"}, "content_type": "text/plain"}
    url = api.answer("/large", body=gzip.compress(b"a" * 20_000_000), **packed)
    with pytest.raises(ToolError, match="larger than 100,000 bytes"):
        await get(http(api, max_bytes=100_000), url)
    small = api.answer("/small", body=gzip.compress(b"a" * 100), **packed)
    assert (await get(http(api, max_bytes=100), small))["text"] == "a" * 100
    # A write that was answered has happened, whatever became of the body.
    result = await send(http(api, max_bytes=100_000), url)
    assert result["status"] == 200 and "larger than" in result["note"]


async def test_a_host_that_is_not_listed_gets_no_connection_even_by_redirect(api, other):
    for url in (other.url, api.redirect("/away", other.url)):
        with pytest.raises(ToolError, match=f"{other.host} is not an allowed host"):
            await get(http(api), url)
    with pytest.raises(ToolError, match="not an allowed host"):
        await send(http(api), other.url)
    assert other.connections == 0


async def test_a_star_does_not_reach_loopback(api, other):
    toolset = Http(hosts=["*", api.host])
    for url in (other.url, f"http://localhost:{other.port}", api.redirect("/away", other.url)):
        with pytest.raises(ToolError, match="not at a public address"):
            await get(toolset, url)
    assert other.connections == 0


async def test_a_name_is_looked_up_once_and_judged_by_its_address(api, monkeypatch):
    asked = []

    def getaddrinfo(host, port, *_, **__):
        asked.append(host)
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port or 0))]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    url = f"http://Shop.test.:{api.port}/"
    with pytest.raises(ToolError, match="not an allowed host"):
        await get(Http(hosts=[api.host]), url)
    assert asked == []
    with pytest.raises(ToolError, match="not at a public address"):
        await get(Http(hosts=["shop.test"]), url)
    assert api.connections == 0
    await get(Http(hosts=["shop.test"], networks=["127.0.0.1"]), url)
    assert asked == ["shop.test"] * 2
    assert api.seen[0].headers["Host"] == f"shop.test:{api.port}"


async def test_credentials_follow_a_redirect_within_their_origin_only(api, other):
    api.redirect("/second", other.url + "/end?key=query-key-1&page=2")
    headers = {"authorization": "mine", "X-Own": "1", "Accept": "text/csv"}
    result = await get(http(api, other), api.redirect("/first", "second"), headers=headers)
    assert [seen.headers.getall("Authorization") for seen in api.seen] == [[f"Bearer {TOKEN}"]] * 2
    [end] = other.seen
    assert "Authorization" not in end.headers and "X-Own" not in end.headers
    assert (end.query, end.headers["Accept"]) == ({"page": "2"}, "text/csv")
    assert result["url"] == other.url + "/end?page=2"


async def test_redirects_end(api):
    with pytest.raises(ToolError, match="more than 10 times"):
        await get(http(api), api.redirect("/loop", "/loop"))
    with pytest.raises(ToolError, match=r"redirect could not be followed.*user name"):
        await get(http(api), api.redirect("/login", f"http://me:word@{api.host}/"))


async def test_tls_is_verified_and_a_downgrade_carries_no_credentials(other, tmp_path, monkeypatch):
    async with website(self_signed(file := tmp_path / "server.pem")) as secure:
        url = secure.redirect("/", other.url)
        with pytest.raises(ToolError, match=r"Nothing was sent.*certificate"):
            await send(http(secure), url)
        monkeypatch.setenv("SSL_CERT_FILE", str(file))
        await get(http(secure, other), url)
    assert ["Authorization" in seen.headers for seen in secure.seen + other.seen] == [True, False]


async def test_no_cookie_is_kept_and_the_environments_proxy_is_ignored(api, other, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, other.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    api.answer("/", headers={"Set-Cookie": "session=ana"})
    async with opened(Http(hosts=["localhost"])) as use:
        for user in ("ana", "ben"):
            await use.but(user=user)("http_get", url=f"http://localhost:{api.port}/")
    assert ["Cookie" in seen.headers for seen in api.seen] == [False, False]
    assert other.connections == 0


@pytest.mark.parametrize(
    "headers",
    [{"Host": "a"}, {"X-HTTP-Method-Override": "DELETE"}, {"A": "b\r\nC: d"}, {"A b": "c"}, {"A": "\ud800"}],
)
async def test_headers_that_would_change_the_request_are_refused(api, headers):
    with pytest.raises(ToolError, match="The header"):
        await get(http(api), api.url, headers=headers)
    assert api.connections == 0


async def test_each_kind_of_body_is_sent(api):
    await send(http(api), api.url, json={"a": "é"})
    await send(http(api), api.url, "PUT", form={"a": "b&c"})
    await send(http(api), api.url, "PATCH", text="<a/>\ud800", headers={"Content-Type": "text/xml"})
    assert [(seen.method, seen.headers["Content-Type"], seen.body.decode()) for seen in api.seen] == [
        ("POST", "application/json", '{"a":"é"}'),
        ("PUT", "application/x-www-form-urlencoded", "a=b%26c"),
        ("PATCH", "text/xml", "<a/>\ufffd"),
    ]
    with pytest.raises(ToolError, match="only one"):
        await send(http(api), api.url, json={}, text="")


async def test_a_write_follows_no_redirect(api):
    result = await send(http(api), api.redirect("/pay", "/elsewhere", 307))
    assert (result["status"], result["headers"]["location"], len(api.seen)) == (307, "/elsewhere", 1)


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
async def test_a_write_whose_connection_drops_is_unknown_and_was_sent_once(api, method):
    with pytest.raises(OutcomeUnknown):
        await send(http(api), api.serve("/pay", hang_up), method)
    assert len(api.seen) == 1


async def test_silence_leaves_a_write_unknown_and_a_read_failed(api):
    with pytest.raises(OutcomeUnknown, match="time ran out"):
        await send(http(api, timeout=1), api.serve("/slow", never_answer))
    with pytest.raises(OutcomeUnknown, match="504"):
        await send(http(api), api.answer("/gateway", status=504))
    with pytest.raises(ToolError, match="no answer"):
        await get(http(api), api.serve("/drop", hang_up))


async def test_a_write_that_never_connected_did_not_happen():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ToolError, match="Nothing was sent"):
            await send(Http(hosts=[host]), f"http://{host}/")


async def test_credentials_that_a_server_echoes_reach_neither_the_model_nor_the_database(api, db):
    async def echo(request):
        return web.json_response({"you": request.headers["Authorization"], "query": request.query_string})

    urls = [
        api.serve("/echo", echo),
        api.serve("/page", f"<p>Bad key {TOKEN}</p>"),
        api.answer("/escaped", text=json.dumps([TOKEN]).replace("/", "\\/"), content_type="application/json"),
        api.answer("/cut", text="a" * 14_990 + TOKEN + "a" * 100),
    ]
    model = ScriptedModel([[call("http_get", url=url) for url in urls], "Done."])
    _, events = await run_once(Agent("a", model=model, tools=[http(api)]), db=db)
    assert outcomes(events) == ["ok"] * 4
    for text in (json.dumps(model.requests), stored_bytes(db).decode("latin-1")):
        assert "secret" in text and "tok_live" not in text and "8q1z" not in text and "query-key" not in text


async def test_reads_run_and_writes_are_gated(api):
    async with opened(http(api)) as use:
        assert [(tool.effect, tool.approval) for tool in use.tools.values()] == [
            ("read", False),
            ("write", True),
        ]
    async with opened(http(api, read_only=True)) as use:
        assert list(use.tools) == ["http_get"]
    model = ScriptedModel([[call("http_send", method="POST", url=api.url)], "Done."])
    await run_once(Agent("a", model=model, tools=[http(api)]))
    assert model.requests and api.connections == 0


async def test_it_is_made_from_the_configuration_file(api, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_ACCESS", TOKEN)
    file = tmp_path / "rondel.toml"
    agent = '[agents.a]\ntools = ["builtin:http"]\n'
    file.write_text(
        f'{agent}[builtin.http]\nhosts = ["{api.host}"]\n'
        f'[builtin.http.credentials."{api.host}"]\nheaders = {{ X-Key = "${{SHOP_ACCESS}}" }}\n'
    )
    model = ScriptedModel([call("http_get", url=api.url), "Done."])
    async with Runtime.from_config(file, model=model) as rondel:
        await rondel.run("a", "Hello")
    assert api.seen[0].headers["X-Key"] == TOKEN
    file.write_text(agent)
    with pytest.raises(ConfigError, match="needs hosts"):
        Runtime.from_config(file, model=model)


@pytest.mark.parametrize("label", ["application/pdf", "application/octet-stream", "text/html"])
async def test_a_fetched_document_is_read_like_an_attached_one(api, label):
    body = drawn(lambda page: page.drawString(50, 700, "Due in May"), scanned)
    async with opened(http(api)) as use:
        result = await use("http_get", url=api.answer("/a", body=body, content_type=label))
        broken = await use("http_get", url=api.answer("/b", body=body[:200], content_type=label))
    assert result.value["text"].startswith("[page 1]\nDue in May\n\n[page 2]")
    assert [image.media_type for image in result.images] == ["image/jpeg"]
    assert broken.value["status"] == 200 and "corrupt PDF" in broken.value["note"]
