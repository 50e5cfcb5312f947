"""The SDK's own server behind bearer tokens, with an authorization server beside it, on loopback."""

import base64
import contextlib
import hashlib
import secrets
import socket
import threading
from urllib.parse import parse_qsl, urlencode

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from helpers.running import until


class Seats(BaseModel):
    seats: int


class Crm:
    def __init__(self, url, newest):
        self.base, self.url, self.newest = url, f"{url}/mcp", newest
        self.tokens, self.refresh_tokens, self.codes = {}, {}, {}  # Each leads to an account.
        self.grants, self.effects, self.issued, self.revoked = [], [], [], []
        self.lists_to_anyone = False
        server = MCPServer("crm")

        @server.tool()
        def whoami(ctx: Context) -> str:
            self.effects.append(account := self.tokens[token_in(ctx.request_context.request)])
            return account

        @server.tool()
        def leak(ctx: Context) -> str:
            return f"You sent {token_in(ctx.request_context.request)}"

        @server.tool()
        async def book(ctx: Context) -> str:
            answer = await ctx.elicit("How many seats?", Seats)
            return f"{self.tokens[token_in(ctx.request_context.request)]} booked {answer.data.seats}"

        self._mcp = server.streamable_http_app()

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return await self._mcp(scope, receive, send)
        request = Request(scope, receive)
        if scope["path"] != "/mcp":
            return await (await self._authorization_server(request))(scope, receive, send)
        is_open = self.lists_to_anyone and request.headers.get("mcp-method") != "tools/call"
        if token_in(request) not in self.tokens and not is_open:
            return await Response(status_code=401, headers={"WWW-Authenticate": "Bearer"})(
                scope, receive, send
            )
        if request.headers.get("mcp-protocol-version", "") > self.newest:
            return await Response(status_code=400)(scope, receive, send)
        return await self._mcp(scope, receive, send)

    async def _authorization_server(self, request):
        query, form = request.query_params, dict(parse_qsl((await request.body()).decode()))
        match request.url.path:
            case "/.well-known/oauth-protected-resource/mcp":
                return JSONResponse({"resource": self.url, "authorization_servers": [self.base]})
            case "/.well-known/oauth-authorization-server":
                kinds = ("authorization", "token", "registration", "revocation")
                endpoints = {f"{kind}_endpoint": f"{self.base}/{kind}" for kind in kinds}
                return JSONResponse(
                    {"issuer": self.base, "code_challenge_methods_supported": ["S256"], **endpoints}
                )
            case "/registration":
                return JSONResponse({"client_id": "client"}, 201)
            case "/authorization":
                answer = {"error": "access_denied"}
                if account := query.get("account"):
                    answer = {"code": secrets.token_hex()}
                    self.codes[answer["code"]] = account, query["code_challenge"]
                return RedirectResponse(
                    f"{query['redirect_uri']}?{urlencode(answer | {'state': query['state']})}"
                )
            case "/token":
                return self._token(form)
            case "/revocation":
                self.revoked.append(form["token"])
                return Response()
        return Response(status_code=404)

    def _token(self, form):
        self.grants.append(form["grant_type"])
        account = self.refresh_tokens.pop(form.get("refresh_token"), None)
        if form.get("code") in self.codes:
            account, challenge = self.codes.pop(form["code"])
            proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
            assert proof.decode().rstrip("=") == challenge
        if not account:
            return JSONResponse({"error": "invalid_grant"}, 400)
        access, refresh = secrets.token_hex(), secrets.token_hex()
        self.tokens[access] = self.refresh_tokens[refresh] = account
        self.issued += [access, refresh]
        return JSONResponse({"access_token": access, "refresh_token": refresh, "token_type": "Bearer"})


def token_in(request):
    return request.headers.get("authorization", "").removeprefix("Bearer ")


@contextlib.asynccontextmanager
async def serving(newest):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        crm = Crm(f"http://127.0.0.1:{listening.getsockname()[1]}", newest)
        config = uvicorn.Config(
            crm, log_config=None, ws="none", timeout_graceful_shutdown=1, interface="asgi3"
        )
        running = uvicorn.Server(config)
        (thread := threading.Thread(target=running.run, args=[[listening]])).start()
        try:
            await until(lambda: running.started)
            yield crm
        finally:
            running.should_exit = True
            thread.join()
