"""OpenAI Agents, with a `SQLiteSession`, which stores each turn's items."""

import contextlib
import uuid

import script
from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, function_tool
from client import client


@contextlib.asynccontextmanager
async def contender(url, path):
    async with client(url) as openai:
        model = OpenAIChatCompletionsModel("scripted", openai)
        agent = Agent(
            "weather", instructions=script.INSTRUCTIONS, model=model, tools=[function_tool(script.weather)]
        )
        # Each session has connections of its own. This one keeps the last from checkpointing as it closes.
        kept_open = SQLiteSession("kept open", path)
        await kept_open.get_items()

        async def run(question):
            with contextlib.closing(SQLiteSession(uuid.uuid4().hex, path)) as session:
                return (await Runner.run(agent, question, session=session, max_turns=2000)).final_output

        async def stream(question):
            with contextlib.closing(SQLiteSession(uuid.uuid4().hex, path)) as session:
                async for event in Runner.run_streamed(agent, question, session=session).stream_events():
                    if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                        yield event.data.delta

        with contextlib.closing(kept_open):
            yield run, stream
