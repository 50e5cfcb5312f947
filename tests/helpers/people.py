"""An agent that puts whatever it is told into every place that it can, and ways to look for it there."""

import asyncio
import hmac
import json
import subprocess
import sys

from rondel import Agent, File, Spend, ToolContext, Trigger, tool
from rondel.store.postgres.schema import OWN_TABLES

from helpers.provider import calls, error, hang
from helpers.running import stored_bytes
from helpers.small import Small, last, purpose

ANA = {"user": "ana", "tenant": "acme"}
PNG = b"\x89PNG\r\n\x1a\n"
HOOK = Trigger(
    "h",
    agent="a",
    webhook="github",
    secret="the-hook-secret",
    tenant="acme",
    user="{{ payload.user }}",
    input="{{ payload.text }}",
)


class Shop(Small):
    """The message "TOOL: TEXT" calls that tool with that text, or hangs or fails. The rest is echoed."""

    def __init__(self, provider):
        super().__init__(provider, ring=self._obey)
        self.stalled = asyncio.Event()

    def _answer(self, request):
        return error(503) if request.path.endswith("/hook") else super()._answer(request)

    def asked(self, wanted="ring"):
        sent = [request for request in self.provider.requests if not request.path.endswith("/hook")]
        return [request for request in sent if purpose(request) == wanted]

    def agent(self, *more_tools, **settings):
        @tool(approval=True)
        def pay(input: str, ctx: ToolContext):
            return f"Paid {input} for {ctx.user}"

        @tool(effect="read")
        def photo(input: str):
            return [input, File(PNG + input.encode(), "image/png", name=input)]

        @tool
        async def stall(input: str):
            self.stalled.set()
            await asyncio.sleep(600)

        model = self.provider.model()
        child = Agent("child", model=model, description="Helps.", tools=[pay, stall])
        settings = {"memory_wait": 30, "spend": Spend(usd_per_user_per_day=100)} | settings
        return Agent("a", model=model, tools=[pay, photo, stall, child, *more_tools], **settings)

    def _obey(self, request):
        # A result's image comes as a message after it.
        if "tool" in [one["role"] for one in request.messages[-2:]]:
            return f"Done: {request.results[-1]}"
        content = last(request)
        whole = content if isinstance(content, str) else " ".join(one.get("text", "") for one in content)
        said = whole.rpartition("\n\n")[2].strip()
        name, colon, text = said.partition(": ")
        if name == "write_file":
            return calls(name, path="notes.txt", content=text)
        if name in ("hang", "fail"):
            return hang() if name == "hang" else error(400, text)
        return calls(name, **{"what" if name == "forget" else "input": text}) if colon else f"Echo {said}"


async def hook(runtime, **payload):
    body = json.dumps(payload).encode()
    signature = "sha256=" + hmac.new(b"the-hook-secret", body, "sha256").hexdigest()
    return await runtime.triggers.receive(
        "h", {"X-Hub-Signature-256": signature, "X-GitHub-Event": "x"}, body
    )


def query(runtime, statement, *values):
    return runtime._db.write(lambda tx: tx.execute(statement, values))


async def tables(runtime):
    if "://" in runtime._db.path:
        listing = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    else:
        listing = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'"
    return {name for (name,) in await query(runtime, listing)} - set(OWN_TABLES)


async def contents(runtime):
    names = await tables(runtime)
    return await runtime._db.read(
        lambda tx: {one: str(tx.execute(f"SELECT * FROM {one}")).lower() for one in names}
    )


async def tables_with(runtime, word):
    return {table for table, text in (await contents(runtime)).items() if word in text}


def bytes_of(db):
    """Another process reads them, because closing the file here would drop this one's locks on it."""
    if "://" in str(db):
        return stored_bytes(db).lower()
    script = "import sys; [sys.stdout.buffer.write(open(name, 'rb').read()) for name in sys.argv[1:]]"
    files = db.parent.glob(f"{db.name}*")
    return subprocess.run(
        [sys.executable, "-SIc", script, *files], capture_output=True, check=True
    ).stdout.lower()


async def audit(runtime, **which):
    return [row async for row in runtime.records.audit(**which)]
