"""The `http` tools: calls to allowed hosts, with credentials that the model never sees."""

import asyncio
import contextlib
import re
import ssl
from collections.abc import AsyncIterator, Mapping
from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from pydantic import Field
from yarl import URL

from rondel.builtin.http.addresses import Hosts, Refused, host_and_port, parse_url
from rondel.builtin.http.bodies import SECONDS_TO_READ, present
from rondel.builtin.http.credentials import Credential, CredentialsByOrigin
from rondel.builtin.http.exchange import REDIRECTS, Response, exchange
from rondel.common import jsontext
from rondel.common.checks import Many, Seconds, Whole
from rondel.common.declare import check_fields, setting, settings
from rondel.common.errors import OutcomeUnknown, ToolError
from rondel.common.secrets import Secrets
from rondel.core.entries import Approver
from rondel.core.files import Output
from rondel.settings.tools.tool import Approval, Tool, ToolContext
from rondel.settings.tools.toolset import Catalog, Site, Toolset, fixed
from rondel.settings.values.web import is_header_name, is_header_value

_MOST_REDIRECTS = 10
_SECONDS_TO_PRESENT = SECONDS_TO_READ + 30
# These would send the request elsewhere, reframe it, or make a write of a GET.
_RESERVED_HEADER = re.compile(
    r"host|connection|upgrade|te|trailer|expect|content-length|(transfer|accept)-encoding|forwarded"
    r"|(proxy|x-forwarded|x-original|x-rewrite)-.*|x-(http-)?method(-override)?"
)
# Cookies and the like are left out: they are credentials too.
_SHOWN_HEADER = re.compile(
    r"location|link|retry-after|etag|last-modified|allow|content-(range|disposition)"
    r"|(x-)?(rate-?limit.*|request-id|total.*|next-page)"
)


@settings
class Http(Toolset):
    """Gives an agent `http_get`, which reads, and `http_send`, which waits for approval."""

    hosts: Many[str] = setting((), 'The hosts to allow, such as "*.example.com", or "*" for any public one.')
    networks: Many[str] = setting((), "The private networks that those hosts may be in.")
    credentials: Mapping[str, Credential] | None = setting(None, "Headers and a query to add, by host.")
    read_only: bool = setting(False, "Leaves out http_send.")
    approval: Approval = setting(True, "Whether http_send waits for a person.")
    approver: Approver = setting("staff", "Who may approve a call.")
    untrusted: bool = setting(True, "Whether its responses mark a run.")
    unattended: bool = setting(False, "Lets its calls run unasked after untrusted text.")
    timeout: Seconds = setting(30.0, "The seconds that a request may take.")
    max_bytes: Whole = setting(5_000_000, "The most of a response that is read.")

    def __post_init__(self) -> None:
        check_fields(self)
        self._hosts = Hosts(self.hosts, self.networks)
        self._credentials = CredentialsByOrigin(self.credentials or {}, self._hosts)

    @property
    def secrets(self) -> list[str]:
        return self._credentials.secrets

    @contextlib.asynccontextmanager
    async def open(self, site: Site) -> AsyncIterator[Catalog]:
        tls = await asyncio.to_thread(ssl.create_default_context)
        client = _Client(self._hosts, self._credentials, tls, self.timeout, self.max_bytes)
        # The client's own deadline comes first, since it knows whether anything was sent.
        timeout = self.timeout + _SECONDS_TO_PRESENT
        where = f"Allowed hosts: {self._hosts}. Any credentials are added for you."
        get = Tool(
            client.get,
            name="http_get",
            description=f"Fetch a URL: an API's JSON, a web page or document as text, or an image. {where}",
            effect="read",
            timeout=timeout,
            untrusted=self.untrusted,
            unattended=self.unattended,
        )
        get.fetches = self._fetches
        send = Tool(
            client.send,
            name="http_send",
            description=f"Send an HTTP request that may change something. {where}",
            approval=self.approval,
            approver=self.approver,
            timeout=timeout,
            untrusted=self.untrusted,
            unattended=self.unattended,
        )
        send.check()
        yield fixed([get] if self.read_only else [get, send])

    def _fetches(self, arguments: Mapping[str, Any]) -> str | Literal[True] | None:
        url = self._hosts.unlisted(arguments["url"])
        # The server sees these too. It never sees the offset.
        adds_data = arguments.get("headers") or arguments.get("method", "GET") != "GET"
        return True if url and adds_data else url


class _Client:
    def __init__(
        self,
        hosts: Hosts,
        credentials: CredentialsByOrigin,
        tls: ssl.SSLContext,
        timeout: float,
        max_bytes: int,
    ) -> None:
        self._hosts = hosts
        self._credentials = credentials
        self._secrets = Secrets(credentials.secrets)
        self._tls = tls
        self._timeout = timeout
        self._max_bytes = max_bytes

    async def get(
        self,
        ctx: ToolContext,
        url: str,
        method: Literal["GET", "HEAD"] = "GET",
        headers: dict[str, str] | None = None,
        offset: Annotated[int, Field(ge=0)] = 0,
    ) -> Output:
        """Follows redirects, and checks each as it does the first URL.

        Args:
            url: The whole URL, with its query.
            offset: To go on with a long text, the `next_offset` of the last result.
        """
        target, given = parse_url(url), _checked(headers)
        deadline = asyncio.get_running_loop().time() + self._timeout
        for hop in range(_MOST_REDIRECTS + 1):
            try:
                response = await self._exchange(method, target, given, None, deadline)
            except OutcomeUnknown as error:
                raise ToolError(str(error)) from None  # A read changes nothing, answered or not.
            except ToolError as error:
                raise (ToolError(f"A redirect could not be followed. {error}") if hop else error) from None
            if response.problem:
                raise ToolError(response.problem)
            if response.status not in REDIRECTS or "location" not in response.headers:
                return await self._result(ctx, target, response, offset)
            following = self._redirected(target, response.headers["location"])
            if (following.scheme, host_and_port(following)) != (target.scheme, host_and_port(target)):
                given = {name: value for name, value in given.items() if name.startswith("accept")}
            target = following
        raise ToolError(f"The URL redirects more than {_MOST_REDIRECTS} times.")

    async def send(
        self,
        ctx: ToolContext,
        method: Literal["POST", "PUT", "PATCH", "DELETE", "OPTIONS"],
        url: str,
        json: dict[str, Any] | list[Any] | None = None,
        form: dict[str, str] | None = None,
        text: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> Output:
        """Follows no redirect, because what was approved is this request to this URL.

        Args:
            url: The whole URL, with its query.
            json: A body to send as JSON.
            form: A body to send as a form.
            text: A body to send as it is. Name its Content-Type in `headers`.
        """
        target = parse_url(url)
        body, labels = _body(json, form, text)
        deadline = asyncio.get_running_loop().time() + self._timeout
        response = await self._exchange(method, target, labels | _checked(headers), body, deadline)
        if response.status in (502, 504):
            raise OutcomeUnknown(
                f"A gateway answered {response.status}: the server behind it gave no answer."
            )
        return await self._result(ctx, target, response, None)

    async def _exchange(
        self, method: str, url: URL, headers: dict[str, str], body: bytes | None, deadline: float
    ) -> Response:
        added = self._credentials.of(url)
        return await exchange(
            method,
            url.update_query(added.query) if added.query else url,
            {"user-agent": "rondel"} | headers | added.headers,
            body,
            hosts=self._hosts,
            tls=self._tls,
            deadline=deadline,
            max_bytes=self._max_bytes,
        )

    def _redirected(self, url: URL, location: str) -> URL:
        try:
            following = parse_url(location, url)
        except Refused as error:
            raise ToolError(f"A redirect could not be followed. {error}") from None
        # Servers often copy the query, with our key in it, into a redirect.
        ours = self._credentials.of(url).query.values()
        return following.without_query_params(
            *(key for key, value in following.query.items() if value in ours)
        )

    async def _result(self, ctx: ToolContext, url: URL, response: Response, offset: int | None) -> Output:
        result: dict[str, Any] = {"status": response.status, "url": str(url)}
        if "content-type" in response.headers:
            result["content_type"] = response.media_type
        shown = {
            name: self._secrets.redact(jsontext.well_formed(value))[:2000]
            for name, value in response.headers.items()
            if _SHOWN_HEADER.fullmatch(name) or (name == "content-length" and not response.body)
        }
        if shown:
            result["headers"] = shown
        if response.problem:
            result["note"] = response.problem
        caller = ctx.tenant, ctx.user
        body = await present(response, url=str(url), secrets=self._secrets, offset=offset, caller=caller)
        return Output(result | body.value, images=body.images)


def _checked(headers: Mapping[str, str] | None) -> dict[str, str]:
    for name, value in (headers or {}).items():
        if not (is_header_name(name) and is_header_value(value)):
            raise ToolError(f"The header {name[:100]!r} must be one line of ASCII text.")
        if _RESERVED_HEADER.fullmatch(name.lower().replace("_", "-")):
            raise ToolError(f"The header {name} cannot be set. Leave it out.")
    return {name.lower(): value for name, value in (headers or {}).items()}


def _body(
    json: object, form: Mapping[str, str] | None, text: str | None
) -> tuple[bytes | None, dict[str, str]]:
    if sum(given is not None for given in (json, form, text)) > 1:
        raise ToolError("Give only one of json, form and text.")
    if json is not None:
        return jsontext.wire(json), {"content-type": "application/json"}
    if form is not None:
        encoded = urlencode(form, errors="replace")
        return encoded.encode(), {"content-type": "application/x-www-form-urlencoded"}
    if text is not None:
        return jsontext.well_formed(text).encode(), {"content-type": "text/plain; charset=utf-8"}
    return None, {}
