"""`python -m mcp_client.killed_while_signing_in DB URL before|after` kills a worker at each journal write of
a run that waits for a sign-in, and prints each run's user and answer.
"""

import functools
import itertools
import json
import sys

import rondel.mcp.hub
import rondel.server.app  # noqa: F401
from rondel import Client
from rondel.mcp import MCP

from .browser import sign_in
from .rig import obeying
from helpers.forked import is_killed
from helpers.server import live

DB, URL, MOMENT = sys.argv[1:]
KEY = {"RONDEL_SECRET_KEY": "a key of more than thirty-two characters"}


async def work(id):
    agent = obeying(MCP("crm", url=URL, oauth=True, approval=False))
    async with live([agent], db=DB, env=KEY, lease_seconds=1) as server:
        while (run := await server.runtime.wait(id)).status == "waiting":
            link = run.waiting_for[0].url
            await sign_in(server.url + link[link.index("/oauth/") :], run.user)


for write in itertools.count(1):
    id = Client(DB).submit("a", "crm__whoami", user=(user := f"user{write}")).id
    if killed := is_killed(functools.partial(work, id), write, MOMENT):
        assert not is_killed(functools.partial(work, id), 0, MOMENT)
    print(json.dumps([user, Client(DB).get(id).output]), flush=True)
    if not killed:
        break
