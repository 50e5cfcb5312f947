"""Agno, with a checkpoint after each batch of tools. `AsyncSqliteDb` was slower."""

import contextlib
import uuid

import script
from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat
from client import client


@contextlib.asynccontextmanager
async def contender(url, path):
    async with client(url) as openai:
        agent = Agent(
            model=OpenAIChat(id="scripted", async_client=openai),
            instructions=script.INSTRUCTIONS,
            tools=[script.weather],
            db=SqliteDb(db_file=path),
            checkpoint="tool-batch",
            telemetry=False,
        )

        async def run(question):
            return (await agent.arun(question, session_id=uuid.uuid4().hex)).content

        async def stream(question):
            async for event in agent.arun(question, session_id=uuid.uuid4().hex, stream=True):
                if event.event == "RunContent" and event.content:
                    yield event.content

        yield run, stream
