"""One connection to a server. A task of its own opens and closes it, as the SDK's cancel scopes demand."""

import asyncio
import contextlib
import math
from collections.abc import Callable
from importlib.metadata import version
from typing import Any, NamedTuple

import anyio
import httpx2
from mcp import Client, MCPError, types
from mcp.client.oauth import AuthorizationRequiredError, Challenge, OAuthError
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError, SessionNotFoundError
from pydantic import TypeAdapter, ValidationError

from rondel.common.errors import OutcomeUnknown, RondelError, ToolError
from rondel.common.secrets import Secrets
from rondel.mcp import limits, listing, questions
from rondel.mcp.asking import QuestionRouter
from rondel.mcp.calls import CallProgress, McpCall, ServerError
from rondel.mcp.questions import CANNOT_GIVE, Unaskable
from rondel.mcp.settings.address import Command, Remote
from rondel.mcp.transport import floods, http, logs
from rondel.mcp.transport.stdio import ChildProcess
from rondel.settings.tools.schema import explain

_CLIENT = types.Implementation(name="rondel", version=version("rondel"))
_TURNED_AWAY = (401, 403, 404, 405, 407, 413, 429)
_PAGES_TO_VISIT = TypeAdapter(list[types.ElicitRequestURLParams])
# The SDK also gives these codes to a response that is missing, or that it cannot read.
_NO_ANSWER = (types.CONNECTION_CLOSED, types.PARSE_ERROR, types.INVALID_REQUEST)
_HTTP_CONNECT_SECONDS = 10
_FIRST_REST, _LONGEST_REST = 0.02, 1.0


class CallRequest(NamedTuple):
    tool: str
    arguments: dict[str, Any]
    progress: CallProgress
    call: McpCall
    person: object
    token: str | None
    secrets: Secrets  # The run's.


class SignInNeeded(Exception):
    """The server turned the request away, and would take it from a person who has signed in."""

    def __init__(self, challenge: Challenge | None) -> None:
        self.challenge = challenge


class Unavailable(RondelError):
    """The server cannot be started, reached or understood. The message is a clause that says why."""


class NotSent(ToolError):
    """The connection was already gone, and the server never saw the call."""


class McpConnection:
    def __init__(
        self,
        name: str,
        address: Command | Remote,
        auth: httpx2.Auth | None,
        secrets: Secrets,
        timeout: float,
        on_change: Callable[[], None],
    ) -> None:
        self._name, self._secrets, self._timeout, self._on_change = name, secrets, timeout, on_change
        self.calls = 0
        self.question_router = QuestionRouter()
        self.keeps_state = isinstance(address, Command)
        self.sign_in: SignInNeeded | None = None  # If that is why it was retired.
        self.why_retired: str | None = None
        self._pace = floods.ReadAllowance()
        self._client: Client | None = None
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope()
        self._child = None
        if isinstance(address, Command):
            self._child = ChildProcess(address, secrets, self._pace, self.retire)
            transport = self._child.streams()
        else:
            transport = http.streams(address, auth, min(timeout, _HTTP_CONNECT_SECONDS), self._pace)
        self.task = asyncio.create_task(
            self._keep_open(floods.bounded(transport, self._pace)), name=f"mcp {name}"
        )

    def retire(self, why: str) -> None:
        """Takes no more calls, and closes once those in flight have ended."""
        self.why_retired = self.why_retired or why
        if not self.calls:
            self._scope.cancel()

    def close(self) -> None:
        self.retire("the runtime closed")
        self._scope.cancel()

    async def why_it_ended(self) -> str:
        """Why the connection ended, for the log. A child's standard error is not for the model."""
        if self._child and not self.calls:
            await asyncio.wait([self.task])
        why = self.why_retired or "it closed"
        if self._child and self._child.exit_code and why == "it exited":
            why += f" with code {self._child.exit_code}"
        if self._child and (words := self._child.stderr_tail()):
            why += f". Its standard error ends: {words}"
        return self._secrets.redact(why).rstrip(".")

    async def _keep_open(self, transport: Any) -> None:
        logs.divert(self._secrets)
        http.exchange.set(exchange := http.RequestContext(self._secrets.copy()))
        client = Client(
            transport,
            client_info=_CLIENT,
            message_handler=self._on_message,
            elicitation_callback=self.question_router.put,  # It tells the server that it may ask.
            validate_tool_results=False,
            cache=None,
            middleware=[listing.drop_broken_tools],
        )
        self._scope.deadline = anyio.current_time() + self._timeout
        try:
            with self._scope:
                async with client:
                    self._scope.deadline = math.inf
                    self.keeps_state |= exchange.has_session
                    self._client = client
                    self._settled.set()
                    await self._listen(client)
                    await anyio.sleep_forever()
        except Exception as error:
            self._fail(error, exchange)
        finally:
            self.retire(self._silent)
            self._settled.set()

    def _fail(self, error: BaseException, exchange: http.RequestContext) -> None:
        if isinstance(cause := _innermost(error), AuthorizationRequiredError):
            self.sign_in = SignInNeeded(cause.challenge)
        self.retire(
            self._silent
            if isinstance(error, TimeoutError)
            else exchange.secrets.redact(_why(error, exchange))
        )

    @property
    def _silent(self) -> str:
        return f"it did not answer within {self._timeout:g} seconds (connect_timeout)"

    async def _listen(self, client: Client) -> None:
        """Subscribes to changes in the tools, which older servers announce unasked.

        Regular listing is the fallback.
        """
        tools = client.server_capabilities.tools
        if tools and tools.list_changed and client.session.discover_result:
            with contextlib.suppress(Exception):
                async with client.listen(tools_list_changed=True) as changes:
                    async for _ in changes:
                        self._on_change()

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._on_change()

    async def list_tools(self) -> listing.Listing:
        """On a failure, retires the connection and raises Unavailable."""
        await self._settled.wait()
        if self._client and not self.why_retired:
            http.exchange.set(exchange := http.RequestContext(self._secrets.copy()))
            try:
                async with asyncio.timeout(self._timeout):
                    return await listing.read(self._client, self._name, exchange.secrets)
            except Exception as error:
                self._fail(error, exchange)
        raise Unavailable(self.why_retired)

    async def call(self, request: CallRequest) -> types.CallToolResult:
        """Sends the call once. It is sent again only where the server asks for that, with its state."""
        assert self._client and not self.why_retired
        logs.divert(self._secrets)
        http.exchange.set(exchange := http.RequestContext(request.secrets, request.token, request.call))
        self.calls += 1
        try:
            with self.question_router.taking(request.call, request.person):
                return await self._until_ready(self._client, request, exchange)
        except AuthorizationRequiredError as error:
            raise SignInNeeded(error.challenge) from None
        except OAuthError as error:  # It comes before a request is sent, or after one is turned away.
            raise ToolError(
                f"Not run. The MCP server {self._name} is not available: {_why(error, exchange)}."
            ) from None
        except MCPError as error:
            if pages := _pages_to_visit(error):
                request.progress.refused_first = True
                _ask(request.progress, dict(enumerate(pages)))
            raise self._failure(error, exchange) from None
        except ValidationError as error:
            raise OutcomeUnknown(f"the MCP server {self._name} failed ({_why(error, exchange)})") from None
        finally:
            self.calls -= 1
            if self.why_retired:
                self.retire(self.why_retired)

    async def _until_ready(
        self, client: Client, request: CallRequest, exchange: http.RequestContext
    ) -> types.CallToolResult:
        progress, rest = request.progress, _FIRST_REST
        while True:
            self._pace.expect_answer()
            exchange.status = None
            responses: Any = {key: types.ElicitResult(**one) for key, one in progress.responses.items()}
            result = await client.session.call_tool(
                request.tool,
                request.arguments,
                input_responses=responses or None,
                request_state=progress.request_state,
                allow_input_required=True,
            )
            if not isinstance(result, types.InputRequiredResult):
                return result
            progress.begun, progress.request_state, progress.responses = True, result.request_state, {}
            _ask(progress, result.input_requests or {})
            await asyncio.sleep(rest)
            rest = min(2 * rest, _LONGEST_REST)

    def _failure(self, error: MCPError, exchange: http.RequestContext) -> RondelError:
        """The error to tell the model.

        It says "Not run" only where the server surely never took the call up.
        """
        server, status = f"MCP server {self._name}", exchange.status or 200
        why = self._secrets.redact((self._child and self.why_retired) or _why(error, exchange))
        closed = isinstance(error, ConnectionClosedError)
        # Not every server that has forgotten a session says so with a 404.
        if closed or status in (400, 404):
            self.retire(why)
        if isinstance(error, SessionNotFoundError) or (
            not exchange.status and http.never_sent(error.__cause__)
        ):
            return NotSent(f"Not run. The {server} is not available: {why}.")
        if status in _TURNED_AWAY:
            return ToolError(f"Not run. The {server} turned the call away: {why}.")
        if error.code in (types.URL_ELICITATION_REQUIRED, types.MISSING_REQUIRED_CLIENT_CAPABILITY):
            return ServerError(f"{CANNOT_GIVE} {_short(error.message)}")
        if closed or isinstance(error, RequestTimeoutError) or status >= 500 or _unanswered(error, exchange):
            return OutcomeUnknown(f"the {server} failed ({why})")
        return ServerError(_short(error.message))


def _ask(progress: CallProgress, requests: dict[Any, Any]) -> None:
    if len(requests) > limits.QUESTIONS_AT_ONCE:
        raise Unaskable(CANNOT_GIVE)
    progress.unanswered = {str(key): questions.read(request) for key, request in requests.items()}
    progress.pause_for_a_question()


def _unanswered(error: MCPError, exchange: http.RequestContext) -> bool:
    made_up = error.message.startswith(("SSE stream", "Failed to parse", "Unexpected content type"))
    return (
        exchange.status is not None and error.code in _NO_ANSWER and (made_up or 200 < exchange.status < 400)
    )


def _innermost(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _pages_to_visit(error: MCPError) -> list[types.ElicitRequestURLParams]:
    if error.code == types.URL_ELICITATION_REQUIRED and isinstance(data := error.error.data, dict):
        with contextlib.suppress(ValidationError):
            return _PAGES_TO_VISIT.validate_python(data.get("elicitations"))
    return []


def _why(error: BaseException, exchange: http.RequestContext) -> str:
    if isinstance(error := _innermost(error), OAuthError):
        return f"it could not be signed in to: {_short(str(error))}"
    if (status := exchange.status or 200) >= 300:
        hints = {401: "check its token or headers", 403: "check its token or headers", 404: "check its url"}
        return f"it answered with HTTP {status}; {hints.get(status) or _short(str(error))}"
    if isinstance(error, ValidationError):
        return f"its answer does not follow the protocol: {explain(error)}"
    if http.never_sent(error.__cause__):
        return f"no connection could be made: {error.__cause__ or 'it timed out'}".rstrip(": ")
    if isinstance(error.__cause__, http.TooLarge):
        return str(error.__cause__)
    if isinstance(error, ConnectionClosedError):
        return "the connection broke"
    return _short(str(error)) or type(error).__name__


def _short(text: str) -> str:
    return text[: limits.ERROR_CHARS]
