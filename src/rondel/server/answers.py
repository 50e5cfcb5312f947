"""JSON answers, and errors as RFC 9457 problem details or in OpenAI's form."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Scope

from rondel.common import jsontext
from rondel.common.errors import ConfigError, Conflict, NotFound, RondelError, StoreError, ThreadFull
from rondel.server.logs import log

PROBLEM = "application/problem+json"

_STATUSES = {NotFound: 404, Conflict: 409, ConfigError: 422, ThreadFull: 429}
_OPENAI_PATHS = ("/v1/chat/", "/v1/models", "/v1/responses")
_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_DETAIL_CHARS = 2_000
_ERRORS_SHOWN = 10


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return jsontext.wire(content)


class Problem(HTTPException):
    """Raise it anywhere in a request. The caller reads `detail`."""

    def __init__(
        self, status: int, detail: str, *, headers: Mapping[str, str] | None = None, field: str | None = None
    ) -> None:
        super().__init__(status, detail, headers)
        self.field = field  # Of the request, for the `param` of an error in OpenAI's form.


def page(items: list[Any], next: str | None = None) -> Json:
    return Json({"items": items, "next": next})


def page_by_id(found: Sequence[Any], limit: int) -> Json:
    """For a list that was asked for `limit + 1` items. The cursor is the id of the last that is sent."""
    return page([one.to_json() for one in found[:limit]], found[limit - 1].id if len(found) > limit else None)


async def explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(
            request.scope, error.status_code, error.detail, error.headers, getattr(error, "field", None)
        )
    if isinstance(error, RequestValidationError):
        # Only the place and the rule, because the value may be a person's text or a secret.
        faults = [f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors()[:_ERRORS_SHOWN]]
        return refusal(request.scope, 422, "; ".join(faults) + ".")
    assert isinstance(error, RondelError)
    return refusal(request.scope, *status_and_detail(error))


def status_and_detail(error: RondelError) -> tuple[int, str]:
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return status, str(error)
    # The message may name paths and hosts, which are for the operator.
    log.error("A request could not be served. %s", error)
    what = "The database" if isinstance(error, StoreError) else "The service"
    return 503, f"{what} is not available. Try again. The server's log says why."


def refusal(
    scope: Scope, status: int, detail: str, headers: Mapping[str, str] | None = None, field: str | None = None
) -> Response:
    sent = dict(headers or {})
    if status in (429, 503):
        sent.setdefault("Retry-After", "5")
    if status == 401:
        sent.setdefault("WWW-Authenticate", "Bearer")
    if run_id := scope.get("rondel.run"):
        # OpenAI's clients repeat a request after a 5xx. That helps only where it rejoins a run that goes on.
        rejoins = status == 503 and scope.get("rondel.repeatable")
        sent |= {"x-rondel-run": run_id, "x-should-retry": "true" if rejoins else "false"}
    detail = detail[:_DETAIL_CHARS]
    if scope["path"].removeprefix(scope.get("root_path", "")).startswith(_OPENAI_PATHS):
        status = 400 if status == 422 else status
        return Json(openai_error(status, detail, field), status, sent)
    title = HTTPStatus(status).phrase
    return Json(
        {"type": "about:blank", "title": title, "status": status, "detail": detail}, status, sent, PROBLEM
    )


def openai_error(status: int, message: str, field: str | None = None) -> dict[str, Any]:
    type = _OPENAI_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    code = {401: "invalid_api_key", 404: "model_not_found", 429: "rate_limit_exceeded"}.get(status)
    return {"error": {"message": message, "type": type, "param": field, "code": None if field else code}}
