"""OpenAI Agents with Temporal's plugin. Imports pass through the sandbox, as Temporal advises for speed."""

import contextlib
from datetime import timedelta

from temporalio import activity, workflow

with workflow.unsafe.imports_passed_through():
    import script
    from agents import Agent, OpenAIProvider, Runner, set_tracing_disabled
    from client import client
    from temporalio.client import Client
    from temporalio.openai_agents import OpenAIAgentsPlugin
    from temporalio.openai_agents.workflow import activity_as_tool
    from temporalio.worker import Worker


@workflow.defn(name="weather")
class Weather:
    @workflow.run
    async def run(self, question: str) -> str:
        # In parts, because with these versions the model's activity fails on plain text.
        asked = [{"role": "user", "content": [{"type": "input_text", "text": question}]}]
        return (await Runner.run(script.agent, asked)).final_output


@contextlib.asynccontextmanager
async def worker(temporal, url):
    set_tracing_disabled(True)
    weather = activity.defn(script.weather)
    tool = activity_as_tool(weather, start_to_close_timeout=timedelta(minutes=1))
    # It is kept in a module that the sandbox passes through, so that no run builds it again.
    script.agent = Agent("weather", instructions=script.INSTRUCTIONS, model="scripted", tools=[tool])
    async with client(url) as openai:
        provider = OpenAIProvider(openai_client=openai, use_responses=False)
        plugin = OpenAIAgentsPlugin(model_provider=provider, add_temporal_spans=False)
        connection = await Client.connect(temporal, plugins=[plugin])
        async with Worker(connection, task_queue="openai_agents", workflows=[Weather], activities=[weather]):
            yield
