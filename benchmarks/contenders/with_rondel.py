"""Rondel with its defaults: the journal, `synchronous=FULL`, the breaker and both guards."""

import contextlib

import script

from rondel import Agent, Budget, Model, Runtime


@contextlib.asynccontextmanager
async def contender(url, path):
    model = Model("openai-chat:scripted", base_url=url, api_key=script.KEY, price={"input": 2, "output": 10})
    budget = Budget(passes=2000, usd=100)
    agent = Agent(
        "weather", model=model, instructions=script.INSTRUCTIONS, tools=[script.weather], budget=budget
    )
    async with Runtime([agent], db=path) as rondel:

        async def run(question):
            return (await rondel.run(agent, question)).result()

        async def stream(question):
            async for event in rondel.stream(agent, question):
                if event.type == "text.delta":
                    yield event.text

        yield run, stream
