"""What `ctx.secret` is given stays out of everything that a run leaves behind."""

import http.server
import json
import logging
import threading
from urllib.parse import quote, quote_plus

import httpx2
import pytest

from rondel import Agent, ConfigError, Runtime, ToolContext, testing, tool
from rondel.testing import ScriptedModel, call

from helpers.running import of_type, run_once, stored_bytes

TOKEN = "ana7Qx/9+b c=é&Zk41w"


@pytest.fixture
def forbidding():
    class Forbids(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Forbids) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.no_replay("The script says a secret that the model was never shown.")
@pytest.mark.parametrize(
    "query",
    [
        lambda token: token,
        quote,
        quote_plus,
        lambda token: quote(quote(token, safe="")),
        lambda token: quote(token, safe="").replace("%2F", "%2f"),
    ],
)
async def test_a_token_in_an_address_reaches_no_model_event_database_or_log(db, forbidding, caplog, query):
    @tool(effect="read")
    def export(ctx: ToolContext) -> str:
        try:
            return httpx2.get(f"{forbidding}/?token={query(ctx.secret(TOKEN))}").raise_for_status().text
        except httpx2.HTTPError:
            logging.getLogger("shop").exception("The export failed.")
            raise

    caplog.set_level(logging.DEBUG)
    model = ScriptedModel([call("export"), "It failed."])
    _, events = await run_once(Agent("a", model=model, tools=[export]), db=db)

    assert "403 Forbidden" in of_type(events, "leg.finished")[0]["result"]
    assert "token=[secret]" in caplog.text and "The export failed." in caplog.text
    left = json.dumps([model.requests, [one.to_json() for one in events]]) + caplog.text
    for part in ("ana7Qx", "Zk41w"):
        assert part not in left and part.encode() not in stored_bytes(db)


@pytest.mark.no_replay("The script says a secret that the model was never shown.")
async def test_a_sub_agents_secret_is_kept_from_its_parents_stream_and_from_no_other_run():
    @tool(effect="read")
    def pin(ctx: ToolContext) -> str:
        return f"It is {ctx.secret('4821')}."

    child = Agent("child", model=ScriptedModel([call("pin"), "Found."]), tools=[pin])
    model = ScriptedModel([call("child", input="Go"), "It is 4821 I guess.", "Order 4821."])
    async with Runtime([Agent("a", model=model, tools=[child])], db=":memory:") as runtime:
        events = [event async for event in runtime.stream("a", "Hi")]
        other = await runtime.run("a", "Hi")

    assert "".join(event.text for event in events) == events[-1].run.output == "It is [secret] I guess."
    assert other.output == "Order 4821."


def test_a_context_for_tests_gives_a_secret_back():
    ctx = testing.context(user="ana", context={"plan": "pro"}, deps=7)

    assert (ctx.user, ctx.tenant, ctx.context["plan"], ctx.deps) == ("ana", "default", "pro", 7)
    assert [ctx.secret(one) for one in (TOKEN, b"bytes-token", None, "")] == [TOKEN, b"bytes-token", None, ""]
    assert TOKEN not in repr(ctx)
    with pytest.raises(ConfigError, match="A secret must be text, not dict"):
        ctx.secret({"token": TOKEN})
