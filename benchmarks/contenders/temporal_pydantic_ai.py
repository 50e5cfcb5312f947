"""Pydantic AI with its Temporal plugin. Imports pass through the sandbox, as Temporal advises for speed."""

import contextlib

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    import script
    from client import client
    from pydantic_ai import Agent
    from pydantic_ai.durable_exec.temporal import AgentPlugin, PydanticAIPlugin, TemporalDurability
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from temporalio.client import Client
    from temporalio.worker import Worker


@workflow.defn(name="weather")
class Weather:
    @workflow.run
    async def run(self, question: str) -> str:
        return (await script.agent.run(question)).output


@contextlib.asynccontextmanager
async def worker(temporal, url):
    async with client(url) as openai:
        model = OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=openai))
        # It is kept in a module that the sandbox passes through, so that no run builds it again.
        script.agent = Agent(
            model,
            name="weather",
            instructions=script.INSTRUCTIONS,
            tools=[script.weather],
            capabilities=[TemporalDurability()],
        )
        connection = await Client.connect(temporal, plugins=[PydanticAIPlugin()])
        plugins = [AgentPlugin(script.agent)]
        async with Worker(connection, task_queue="pydantic_ai", workflows=[Weather], plugins=plugins):
            yield
