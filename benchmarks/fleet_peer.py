"""Pydantic AI with DBOS, for fleet.py. It needs a Python with `pydantic-ai-slim[openai,dbos]`.

For each line "RUNS AT_ONCE" on its input, it does those runs and prints the CPU seconds that they took.
Workflows are called directly, which spares DBOS the cost of its queue.
"""

import asyncio
import os
import sys
import time

os.environ |= {"PYDANTIC_AI_NO_VERSION_CHECK": "1", "PYDANTIC_AI_NO_BANNER": "1", "DO_NOT_TRACK": "1"}

from dbos import DBOS
from pydantic_ai import Agent
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

settings = {"system_database_url": os.environ["FLEET_DB"], "enable_otlp": False, "log_level": "ERROR"}
DBOS(config={"name": "peer", **settings})


@DBOS.step()
async def look_up(ref: str) -> str:
    """Finds an order."""
    return f"Order {ref} has shipped."


model = OpenAIChatModel("stand-in", provider=OpenAIProvider(base_url=sys.argv[1], api_key="stand-in"))
agent = Agent(model, name="a", instructions="Help.", tools=[look_up], capabilities=[DBOSDurability()])


@DBOS.workflow()
async def answer(message: str) -> str:
    result = await agent.run(message)
    assert len(result.all_messages()) == 4
    return result.output


async def several(count):
    for _ in range(count):
        assert await answer("look_up 7") == "That is all done now."


async def main():
    DBOS.launch()
    print("ready", flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        runs, at_once = map(int, line.split())
        start = time.process_time()
        await asyncio.gather(*(several(runs // at_once) for _ in range(at_once)))
        print(time.process_time() - start, flush=True)


asyncio.run(main())
