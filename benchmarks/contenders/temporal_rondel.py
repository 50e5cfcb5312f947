"""Rondel with its defaults. Its journal is on PostgreSQL, which the peers do without."""

import script

from rondel import Agent, Fleet, Model, Runtime


def worker(temporal, url, db, valkey):
    model = Model("openai-chat:scripted", base_url=url, api_key=script.KEY, price={"input": 2, "output": 10})
    agent = Agent("weather", model=model, instructions=script.INSTRUCTIONS, tools=[script.weather])
    return Runtime([agent], db=db, fleet=Fleet(temporal=temporal, valkey=valkey))
