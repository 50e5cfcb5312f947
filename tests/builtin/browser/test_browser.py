"""The browser tools, in real Chromium, against servers on loopback. Most tests share one Chromium."""

import asyncio
import contextlib
import os
import re
import signal
import socket
import struct
import sys
from pathlib import Path

import pytest
import pytest_asyncio
from aiohttp import web

from rondel import Agent, ConfigError, Runtime, ToolError
from rondel.builtin.browser.tool import Browser
from rondel.common.errors import OutcomeUnknown
from rondel.core.files import image_type
from rondel.settings.tools.toolset import Site
from rondel.testing import ScriptedModel, call

from helpers.documents import pdf
from helpers.running import until
from helpers.websites import hang_up, never_answer, opened, website

pytestmark = [pytest.mark.needs("chromium"), pytest.mark.asyncio(loop_scope="module")]
shared = pytest_asyncio.fixture(scope="module", loop_scope="module")

FORM = """<title>Returns</title><h1>Return an order</h1><form method=post action=/returned>
<label>Order <input name=order value=old></label> <label><input type=checkbox name=gift> Gift</label>
<label>Why <select name=why><option>Broken<option>Too small</select></label> <button>Send</button></form>
<table><tr><th>Item<th>Price<tr><td>Lamp<td>20</table>"""


@shared
async def shop():
    async with website() as site:
        yield site


@shared
async def other():
    """Is not an allowed host."""
    async with website() as site:
        yield site


@shared
async def browser(shop):
    async with opened(Browser(hosts=[shop.host], max_pages=4)) as use:
        yield use


@pytest.fixture
def use(browser, shop, request):
    shop.seen.clear()
    return browser.but(thread=request.node.name)


def ref(page, name):
    return re.search(rf'"{name}" \[(.+?)\]', page["text"])[1]


async def shows(use, words):
    async def there():
        return words in (await use("browser_read"))["text"]

    await until(there)


def descendants(pid):
    """The ids and command lines of the processes that this test process has started."""
    found = {}
    for file in Path("/proc").glob(f"{pid}/task/*/children"):
        with contextlib.suppress(OSError):
            for child in map(int, file.read_text().split()):
                found |= {child: Path(f"/proc/{child}/cmdline").read_text()} | descendants(child)
    return found


async def test_merged_cells_leave_the_others_under_their_headings(use, shop):
    table = "<table><tr><th>Zone<th>Size<th>Price<tr><td rowspan=2>EU<td>S<td>5<tr><td>L<td>7"
    page = await use("browser_open", url=shop.serve("/rates", f"{table}<tr><td colspan=2>All<td>12"))
    rows = [line.strip() for line in page["text"].splitlines()[-3:]]
    assert rows == ["EU | S | 5", "EU | L | 7", "All |  | 12"]


@pytest.mark.slow
async def test_a_form_is_read_filled_and_sent(use, shop):
    shop.serve("/returned", "<p>Thank you</p>")
    page = await use("browser_open", url=shop.serve("/form", FORM))
    assert (page["url"], page["title"], page["status"]) == (shop.url + "/form", "Returns", 200)
    assert 'heading "Return an order"' in page["text"] and "Lamp | 20" in page["text"]
    assert "blocked" not in page  # Chromium asked nobody about the form.
    await use("browser_type", ref=ref(page, "Order"), text="10 42")
    await use("browser_click", ref=ref(page, "Gift"))
    with pytest.raises(ToolError, match="Too small"):
        await use("browser_type", ref=ref(page, "Why"), text="Ugly")
    with pytest.raises(ToolError):
        await use("browser_type", ref=ref(page, "Send"), text="Not a field")
    filled = await use("browser_type", ref=ref(page, "Why"), text="Too small")
    assert "(checked)" in filled["text"] and ": 10 42" in filled["text"]
    assert (await use("browser_click", ref=ref(page, "Send")))["text"] == "Thank you"
    page = await use("browser_open", url=shop.url + "/form")
    await use("browser_type", ref=ref(page, "Order"), text="7", submit=True)
    bodies = [seen.body for seen in shop.requests("/returned")]
    assert bodies == [b"order=10+42&gift=on&why=Too+small", b"order=7&why=Broken"]


@pytest.mark.slow
async def test_a_long_page_is_read_in_parts_and_photographed_within_limits(use, shop):
    page = await use("browser_open", url=shop.serve("/long", "".join(f"<p>line {n}" for n in range(2500))))
    rest = await use("browser_read", offset=page["next_offset"])
    assert (page["text"] + rest["text"]).split("\n") == [f"line {n}" for n in range(2500)]
    for full_page, size in ((False, (1280, 720)), (True, (1280, 7200))):
        [image] = (await use("browser_screenshot", full_page=full_page)).images
        assert image_type(image.data) == image.media_type == "image/png"
        assert struct.unpack(">II", image.data[16:24]) == size


@pytest.mark.slow
async def test_links_are_whole_and_odd_pages_still_read(use, shop):
    html = "<base href=/a/><a href=b>Next</a>" + "<div role=group aria-label=deep>" * 500 + "End"
    page = await use("browser_open", url=shop.serve("/deep", html))
    assert page["text"].split("\n")[0].endswith(f"] {shop.url}/a/b")
    with pytest.raises(ToolError, match="answered 500"):
        await use("browser_open", url=shop.answer("/broken", status=500))


@pytest.mark.slow
async def test_frames_pop_ups_and_dialogs_can_be_used(use, shop):
    shop.serve("/pop", "<button onclick='window.close()'>Close</button>")
    shop.serve("/frame", "<button onclick=\"out.append(confirm('Sure?'))\">Ask</button><p id=out>")
    html = "<iframe src=/frame></iframe><button onclick=\"window.open('/pop')\">More</button>"
    page = await use("browser_open", url=shop.serve("/main", html))
    asked = await use("browser_click", ref=ref(page, "Ask"))
    assert asked["notes"] == ["The page showed the dialog 'Sure?' and was told Cancel."]
    assert "falsetrue" in (await use("browser_click", ref=ref(page, "Ask"), confirm=True))["text"]
    await use("browser_click", ref=ref(page, "More"))
    await shows(use, "Close")
    await use("browser_click", ref=ref(await use("browser_read"), "Close"))
    await shows(use, "falsetrue")


@pytest.mark.slow
async def test_a_frame_that_never_loads_does_not_hide_the_page(use, shop):
    html = f"<p>Here</p><iframe src={shop.serve('/never', never_answer)}></iframe>"
    page = await use("browser_open", url=shop.serve("/stuck", html))
    assert "Here" in page["text"] and "still waiting" in page["notes"][0]


@pytest.mark.slow
async def test_a_reference_never_comes_to_mean_something_else(use, shop):
    html = """<ul><li><span id=who>Order 1</span> <button onclick="fetch('/refund')">Refund</button></ul>
    <button onclick="who.textContent = 'Order 2'">Next</button>"""
    url = shop.serve("/orders", html)
    page = await use("browser_open", url=url)
    preview = await use.tools["browser_click"].preview(ref=ref(page, "Refund"), confirm=False, ctx=use.ctx)
    assert preview == f'Click button "Refund" in "Order 1 Refund" on {url}'
    # First the same button stands in another order's row. Then the same page is loaded again.
    for name, arguments in (("browser_click", {"ref": ref(page, "Next")}), ("browser_open", {"url": url})):
        await use(name, **arguments)
        with pytest.raises(ToolError, match="has changed"):
            await use("browser_click", ref=ref(page, "Refund"))
    assert not shop.requests("/refund")


@pytest.mark.slow
async def test_a_click_whose_request_gets_no_answer_is_unknown(use, shop):
    shop.serve("/pay", hang_up)
    html = "<form method=post action=/pay><button>Pay</button></form>"
    page = await use("browser_open", url=shop.serve("/checkout", html))
    with pytest.raises(OutcomeUnknown, match="/pay"):
        await use("browser_click", ref=ref(page, "Pay"))


@pytest.mark.slow
async def test_a_page_that_hangs_is_closed_and_the_next_one_works(use, shop, monkeypatch):
    go = asyncio.Event()

    async def when_told(request):
        await go.wait()
        return web.Response()

    shop.serve("/go", when_told)
    script = """fetch('/go').then(() => {
        const call = new XMLHttpRequest(); call.open('GET', '/spinning', false); call.send(); for (;;); })"""
    await use("browser_open", url=shop.serve("/spin", f"<p>Soon<script>{script}</script>"))
    go.set()
    await until(lambda: shop.requests("/spinning"))
    with monkeypatch.context() as patch:
        patch.setattr("rondel.builtin.browser.actions.GRACE_SECONDS", -29)  # One second in all.
        with pytest.raises(ToolError, match="stopped responding"):
            await use("browser_read")
    assert (await use("browser_open", url=shop.serve("/form", FORM)))["title"] == "Returns"


@pytest.mark.slow
async def test_nothing_that_a_page_loads_reaches_a_host_that_is_not_allowed(use, shop, other):
    async def echo(request):
        await (stream := web.WebSocketResponse()).prepare(request)
        await stream.close()
        return stream

    shop.serve("/socket", echo)
    shop.redirect("/bounce", other.url)
    for path in ("/worker.js", "/service.js"):
        script = f"fetch('{other.url}').finally(() => postMessage(1))"
        shop.answer(path, text=script, content_type="text/javascript")
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)
        udp_host = f"127.0.0.1:{udp.getsockname()[1]}"
        html = f"""<body><link rel=preconnect href={other.url}><link rel=stylesheet href={other.url}/a.css>
        <img src={other.url}/a.png><img src=/bounce><iframe src={other.url}></iframe><script>
        const event = (target, name) => new Promise(done => target.addEventListener(name, done));
        const peer = new RTCPeerConnection({{iceServers: [{{urls: 'stun:{udp_host}'}},
            {{urls: 'turn:{other.host}?transport=tcp', username: 'a', credential: 'b'}}]}});
        peer.createDataChannel('a');
        peer.setLocalDescription();
        navigator.sendBeacon('{other.url}', 'a');
        Promise.allSettled([
            fetch('{other.url}'), fetch('/bounce'), fetch('http://localhost:{other.port}'),
            event(new WebSocket('ws://{other.host}'), 'close'),
            event(new WebSocket('ws://{shop.host}/socket'), 'open'),
            event(new Worker('/worker.js'), 'message'),
            ServiceWorkerContainer.prototype.register.call(navigator.serviceWorker, '/service.js'),
            new WebTransport('https://{udp_host}/').ready,
            event(peer, 'icegatheringstatechange'),
        ]).then(() => setTimeout(() => document.body.append('All tried'), 500));</script>"""
        page = await use("browser_open", url=shop.serve("/busy", html))
        await shows(use, "All tried")
        with pytest.raises(BlockingIOError):
            udp.recv(2000)
    assert other.host in page["blocked"] and shop.requests("/socket")
    assert other.connections == 0


@pytest.mark.slow
async def test_going_to_a_host_that_is_not_allowed_is_refused_with_the_reason(use, shop, other):
    for url in (other.url, shop.redirect("/away", other.url)):
        with pytest.raises(ToolError, match=f"{other.host} is not an allowed host"):
            await use("browser_open", url=url)
    page = await use("browser_open", url=shop.serve("/link", f"<a href={other.url}/x>Leave</a>"))
    left = await use("browser_click", ref=ref(page, "Leave"))
    assert left["url"] == other.url + "/x" and "not an allowed host" in left["notes"][0]
    assert other.connections == 0


@pytest.mark.slow
async def test_local_files_and_downloads_are_out_of_reach(use, shop, tmp_path):
    (file := tmp_path / "own.html").write_text("private words")
    with pytest.raises(ToolError, match="must start with http"):
        await use("browser_open", url=file.as_uri())
    with pytest.raises(ToolError, match="did not open"):
        await use("browser_open", url=shop.redirect("/file", file.as_uri()))
    download = shop.answer("/a.zip", body=b"PK", headers={"Content-Disposition": "attachment"})
    with pytest.raises(ToolError, match="downloads are refused"):
        await use("browser_open", url=download)
    html = f"<iframe src={file.as_uri()}></iframe><a href={file.as_uri()}>Local</a>"
    page = await use("browser_open", url=shop.serve("/local", html))
    after = await use("browser_click", ref=ref(page, "Local"))
    assert "private words" not in page["text"] + after["text"]


@pytest.mark.slow
async def test_a_conversations_cookies_do_not_outlive_an_erasure(shop):
    html = "<body><script>document.body.append(`[${document.cookie}]`); document.cookie = 'who=ana'</script>"
    model = ScriptedModel([call("browser_open", url=shop.serve("/again", html)), "Seen."] * 3)
    agent = Agent("a", model=model, tools=[Browser(hosts=[shop.host])])
    async with Runtime([agent], db=":memory:") as runtime:
        for is_erased, has_cookie in ((False, False), (False, True), (True, False)):
            if is_erased:
                await runtime.records.erase(user="ana")
            await runtime.run(agent, "Look", user="ana", thread="t")
            assert ("who=ana" in model.requests[-1]["messages"][-1]["content"]) == has_cookie


@pytest.mark.slow
async def test_nothing_is_shared_between_users_tenants_or_threads(use, shop):
    html = """<body><script>document.body.append(`[${document.cookie}|${localStorage.who || ''}]`);
    document.cookie = 'who=ana'; localStorage.who = 'ana'</script>"""
    url = shop.serve("/who", html)
    await use("browser_open", url=url)
    assert (await use("browser_open", url=url))["text"] == "[who=ana|ana]"
    for stranger in (use.but(user="ben"), use.but(tenant="bank"), use.but(thread="two")):
        with pytest.raises(ToolError, match="No page is open"):
            await stranger("browser_read")
        assert (await stranger("browser_open", url=url))["text"] == "[|]"

    # There is room for four, so a fifth closes the one that was used longest ago.
    await use("browser_read")
    await use.but(user="cy")("browser_open", url=url)
    await use("browser_read")
    with pytest.raises(ToolError, match="gone"):
        await use.but(user="ben")("browser_read")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It finds its own Chromium in /proc.")
async def test_a_crash_loses_the_page_and_idleness_ends_chromium(shop, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "not for the browser")
    url, before = shop.serve("/form", FORM), descendants(os.getpid())

    def started():
        return {pid: line for pid, line in descendants(os.getpid()).items() if pid not in before}

    async with opened(Browser(hosts=[shop.host], idle_seconds=3)) as use:
        assert not started()
        with pytest.raises(ToolError, match="gone"):  # As after a restart.
            await use("browser_click", ref="e1-000000")
        page = await use("browser_open", url=url)
        chromium = next(pid for pid, line in started().items() if "--remote-debugging-pipe" in line)
        assert b"SHOP_KEY" not in Path(f"/proc/{chromium}/environ").read_bytes()
        os.kill(chromium, signal.SIGKILL)
        with pytest.raises(ToolError, match="gone"):
            await use("browser_click", ref=ref(page, "Send"))
        assert (await use("browser_open", url=url))["title"] == "Returns"
        await until(lambda: not started())
        with pytest.raises(ToolError, match="gone"):
            await use("browser_read")


async def test_clicking_and_typing_are_writes_that_need_approval(use):
    gated = {name: (tool.effect, tool.approval) for name, tool in use.tools.items()}
    assert gated.pop("browser_click") == gated.pop("browser_type") == ("write", True)
    assert set(gated.values()) == {("read", False)}
    async with opened(Browser(hosts=["127.0.0.1"], read_only=True)) as reader:
        assert list(reader.tools) == list(gated)


@pytest.mark.slow
async def test_what_is_missing_is_named_with_the_fix(tmp_path, monkeypatch):
    async def check(**settings):
        await Browser(hosts=["127.0.0.1"], **settings).check(Site(tmp_path))

    with pytest.raises(ConfigError, match="not a program"):
        await check(executable=tmp_path / "none")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("PLAYWRIGHT_BROWSERS_PATH", str(tmp_path))
    with pytest.raises(ConfigError, match="playwright install chromium"):
        await check()
    monkeypatch.setitem(sys.modules, "playwright.async_api", None)
    with pytest.raises(ConfigError, match=r"rondel\[browser\]"):
        await check()


@pytest.mark.slow
@pytest.mark.parametrize("disposition", ["inline", "attachment"])
async def test_a_pdf_is_read_whether_it_is_opened_or_clicked_on(use, shop, disposition):
    async def bill(request):
        body = pdf(f"Due from {request.cookies['who']}")
        headers = {"Content-Disposition": disposition}
        return web.Response(body=body, content_type="application/pdf", headers=headers)

    url = shop.serve("/bill", bill)
    home = shop.serve("/bills", "<script>document.cookie = 'who=ana'</script><a href=/bill>Bill</a>")
    page = await use("browser_open", url=home)
    assert (await use("browser_click", ref=ref(page, "Bill"))).value["text"] == "[page 1]\nDue from ana"
    assert (await use("browser_open", url=url)).value["text"] == "[page 1]\nDue from ana"
    assert (await use("browser_read", offset=9)).value["text"] == "Due from ana"
    assert "Bill" in (await use("browser_open", url=home))["text"]
