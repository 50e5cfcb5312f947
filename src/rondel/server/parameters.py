"""Refuses a query parameter that its route does not take. A misspelt filter would otherwise match all."""

from typing import get_args, get_origin

from fastapi import Request, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute

from rondel.common.errors import nearest
from rondel.server.answers import Problem

# These speak other people's protocols, whose clients add parameters of their own, such as `api-version`.
_FOREIGN_TAGS = frozenset({"openai", "front ends"})
_NAME_CHARS = 100


def check(request: Request) -> None:
    if not request.scope["query_string"]:
        return
    route: APIRoute = request.scope["route"]
    if not route.path.startswith("/v1/") or _FOREIGN_TAGS.intersection(route.tags):
        return
    known = {
        field.alias: field.field_info.annotation
        for field in get_flat_params(route.dependant)
        if isinstance(field.field_info, params.Query)
    }
    for name in request.query_params:
        if name not in known:
            shown = name[:_NAME_CHARS]
            raise Problem(422, f"This route has no query parameter {shown!r}. {nearest(shown, known)}")
        if len(set(request.query_params.getlist(name))) > 1 and not _is_list(known[name]):
            raise Problem(422, f"The query parameter {name!r} takes one value, and was given several.")


def _is_list(annotation: object) -> bool:
    return get_origin(annotation) is list or any(map(_is_list, get_args(annotation)))
