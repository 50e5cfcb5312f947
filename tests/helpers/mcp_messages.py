"""MCP's JSON-RPC by hand, for what the SDK's client cannot be made to do."""


def rpc(method, id=None, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params} | ({"id": id} if id else {})


HELLO = rpc(
    "initialize", 1, protocolVersion="2025-11-25", capabilities={}, clientInfo={"name": "x", "version": "1"}
)
