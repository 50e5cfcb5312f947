"""Pydantic AI with DBOS. The tool is a step, and workflows are called directly, without DBOS's queue."""

import asyncio
import contextlib
import contextvars

import script
from client import client
from dbos import DBOS
from pydantic_ai import Agent, PartDeltaEvent, PartStartEvent, UsageLimits
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

pieces = contextvars.ContextVar("pieces")


async def pass_on(_, events):
    async for event in events:
        if isinstance(event, PartStartEvent):
            pieces.get().put_nowait(event.part.content)
        elif isinstance(event, PartDeltaEvent):
            pieces.get().put_nowait(event.delta.content_delta)


@contextlib.asynccontextmanager
async def contender(url, path):
    address = path if "://" in path else f"sqlite:///{path}"
    DBOS(config={"name": "peer", "system_database_url": address, "enable_otlp": False, "log_level": "ERROR"})
    async with client(url) as openai:
        model = OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=openai))
        same = {"instructions": script.INSTRUCTIONS, "tools": [DBOS.step()(script.weather)]}
        whole = Agent(model, name="whole", capabilities=[DBOSDurability()], **same)
        live = Agent(model, name="live", capabilities=[DBOSDurability(event_stream_handler=pass_on)], **same)

        @DBOS.workflow()
        async def run(question: str, streamed: bool = False) -> str:
            agent = live if streamed else whole
            return (await agent.run(question, usage_limits=UsageLimits(request_limit=None))).output

        async def stream(question):
            pieces.set(said := asyncio.Queue())
            running = asyncio.ensure_future(run(question, True))
            running.add_done_callback(lambda _: said.put_nowait(None))
            while (piece := await said.get()) is not None:
                yield piece
            await running

        DBOS.launch()
        try:
            yield run, stream
        finally:
            await asyncio.to_thread(DBOS.destroy)
