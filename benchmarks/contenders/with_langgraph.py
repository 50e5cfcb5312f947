"""LangGraph, with `AsyncSqliteSaver` and `durability="sync"`."""

import contextlib
import uuid
from typing import Annotated

import script
from client import http
from langchain.agents import AgentState, create_agent
from langchain_openai import ChatOpenAI
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph.message import _messages_delta_reducer


class Deltas(AgentState):
    """Stores each message once. It is in beta."""

    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


def start(question):
    config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 10_000}
    return {"messages": [{"role": "user", "content": question}]}, config


@contextlib.asynccontextmanager
async def contender(url, path):
    async with http() as connections, AsyncSqliteSaver.from_conn_string(path) as saver:
        agent = create_agent(
            ChatOpenAI(model="scripted", base_url=url, api_key=script.KEY, http_async_client=connections),
            [script.weather],
            system_prompt=script.INSTRUCTIONS,
            state_schema=Deltas,
            checkpointer=saver,
        )

        async def run(question):
            return (await agent.ainvoke(*start(question), durability="sync"))["messages"][-1].content

        async def stream(question):
            async for chunk, _ in agent.astream(*start(question), stream_mode="messages", durability="sync"):
                yield chunk.content

        yield run, stream
