from helpers.route_table import ACTORS, Row


async def a_call(live):
    params = {"name": "a", "arguments": {"input": "Hello"}}
    return {
        "url": "/mcp",
        "json": {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params},
        "headers": {"Accept": "application/json, text/event-stream"},
    }


ROWS = [Row("POST /mcp", ACTORS, a_call)]
