"""Authentication for every route. A route names who may call it by the type of its `caller` parameter."""

import dataclasses
from collections.abc import Awaitable, Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer

from rondel.common import limits
from rondel.common.errors import ConfigError
from rondel.server import bodies, parameters
from rondel.server.answers import PROBLEM, Json, Problem
from rondel.server.api import api_of
from rondel.server.auth.caller import Caller
from rondel.server.shapes import ProblemDetails
from rondel.service.base import parts_of
from rondel.settings.server import ROLES, Role

Named = Annotated[str | None, Query(min_length=1, max_length=limits.NAME_CHARS)]
Limit = Annotated[int, Query(ge=1, le=200)]

_BEARER = HTTPBearer(auto_error=False, description="An API key, or an end user's JWT.")


async def authenticate(request: Request) -> Caller:
    """Finds the caller and applies their rate limit.

    That happens once for a request, however often this is called.
    """
    caller: Caller | None = request.scope.get("rondel.caller")
    if caller is None:
        api = await api_of(request)
        caller = await api.identify(request)
        if caller.role == "user":
            caller = dataclasses.replace(caller, agents=tuple(filter(caller.reaches, api.public)))
        request.scope["rondel.caller"] = caller
        if per_minute := api.settings.requests_per_minute.get(caller.role):
            try:
                await api.rates.take((caller.tenant, caller.user) if caller.user else caller.id, per_minute)
            except Problem:
                await api.repeats.note_turned_away(request)
                raise
        await api.shares.take(request, caller)
    return caller


def allow(*roles: Role) -> Callable[..., Awaitable[Caller]]:
    async def caller(
        request: Request, _: Annotated[object, Depends(_BEARER)], tenant: Named = None
    ) -> Caller:
        found = await authenticate(request)
        if found.role not in roles:
            raise Problem(403, f"This needs the role {' or '.join(roles)}, and yours is {found.role}.")
        parameters.check(request)
        if found.tenant is None:
            found = dataclasses.replace(found, tenant=tenant)
        elif tenant not in (None, found.tenant):
            raise Problem(403, "This key belongs to another tenant. Leave `tenant` out.")
        try:
            # A token may name any tenant, and another region's must leave nothing in this database.
            if found.tenant is not None:
                await parts_of((await api_of(request)).runtime).tenancy.find(found.tenant)
        except ConfigError as error:
            raise Problem(403, str(error)) from None
        return found

    return caller


Anyone = Annotated[Caller, Depends(allow(*ROLES))]
Actor = Annotated[Caller, Depends(allow("admin", "service", "user"))]
Operator = Annotated[Caller, Depends(allow("admin", "service"))]
Admin = Annotated[Caller, Depends(allow("admin"))]


def routes(tag: str) -> APIRouter:
    """A router on which a JSON body is read only for a known caller, and within the limits."""
    problem = {
        "description": "A problem",
        "content": {PROBLEM: {"schema": ProblemDetails.model_json_schema()}},
    }
    return APIRouter(
        tags=[tag], route_class=_Route, default_response_class=Json, responses={"default": problem}
    )


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def with_body(request: Request) -> Response:
            # FastAPI would parse the body before it asks any dependency.
            await authenticate(request)
            if body := await request.body():
                bodies.require_json(request)
                request._json = await bodies.parsed(body)
            return await handle(request)

        return with_body if self.body_field else handle
