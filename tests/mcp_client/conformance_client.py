"""The client that the MCP conformance suite starts: a whole runtime, with a person who agrees to everything.

`python -m mcp_client.conformance_client URL`
"""

import asyncio
import json
import os
import sys

from rondel import Agent
from rondel.mcp import MCP
from rondel.testing import call

from .browser import browser, confirm
from .rig import Following
from helpers.server import live

SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
GIVEN = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
# The suite compares the client's id with this. Nobody fetches it.
METADATA = "https://conformance-test.local/client-metadata.json"


async def oauth_for(url):
    if "client_id" not in GIVEN:
        return {"client_metadata_url": METADATA} if "cimd" in SCENARIO else SCENARIO.startswith("auth/")
    async with browser() as client:  # An operator would know the issuer from registering the client.
        about = await client.get(url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp"))
    settings = {name: GIVEN[name] for name in ("client_id", "client_secret") if name in GIVEN}
    settings |= {"private_key": GIVEN["private_key_pem"]} if "private_key_pem" in GIVEN else {}
    settings |= {"grant": "client_credentials"} if "client-credentials" in SCENARIO else {}
    return settings | {"issuer": about.json()["authorization_servers"][0]}


def reply(request):
    if request["messages"][-1]["role"] == "tool" or not request.get("tools"):
        return "Done."
    tool = request["tools"][0]
    name = tool.get("function", tool)["name"]
    return call(name, a=1, b=2) if name.endswith("add_numbers") else call(name)


async def main(url):
    toolset = MCP("suite", url=url, approval=False, oauth=await oauth_for(url))
    async with live([Agent("a", model=Following(reply), tools=[toolset])]) as server, browser() as client:
        run = await server.runtime.run("a", "Go", user="ana")
        while run.status == "waiting":
            [wait] = run.waiting_for
            if wait.kind == "question":
                await server.runtime.answer(wait.id, {})
            else:
                page = await confirm(client, wait.url)
                page = (
                    await client.get(page.headers["location"], follow_redirects=True)
                    if page.is_redirect
                    else page
                )
                if page.is_error:
                    print(page.text, file=sys.stderr)
                    await server.runtime.decline(wait.id)
            run = await server.runtime.wait(run.id)
        print(run.status, [event.data.get("result") for event in await server.runtime.journal(run.id)][-5:])


if __name__ == "__main__":
    asyncio.run(main(sys.argv[-1]))
