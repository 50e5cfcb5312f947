"""What is known about a person: their memory and their profile."""

from typing import Annotated, Any, Literal

from fastapi import Query, Response

from rondel.server import shapes
from rondel.server.answers import Json, Problem, page
from rondel.server.api import Api, Shared
from rondel.server.auth.access import Actor, Limit, Named, routes
from rondel.server.auth.caller import Caller
from rondel.server.streams import Download

router = routes("memory")

# Each is embedded, which an end user must not be able to keep the server busy with.
_ITEMS_FROM_A_USER = 20


@router.get("/v1/memory", response_model=shapes.Page[shapes.Memory])
async def list_memory(
    api: Shared,
    caller: Actor,
    user: Named = None,
    kind: Literal["fact", "episode"] | None = None,
    history: bool = False,
    q: Annotated[str | None, Query(min_length=1, max_length=2_000)] = None,
    limit: Limit = 50,
    cursor: Named = None,
) -> Response:
    """Newest first. With `history`, also what has been replaced. With `q`, what matches, best first."""
    found, next = await api.runtime.memory.page(
        **caller.person(user), kind=kind, history=history, limit=limit, cursor=cursor, query=q
    )
    return page([item.to_json() for item in found], next)


@router.get("/v1/memory/search", response_model=shapes.Page[shapes.Memory])
async def search_memory(
    api: Shared,
    caller: Actor,
    q: Annotated[str, Query(max_length=2_000)],
    user: Named = None,
    limit: Limit = 5,
) -> Response:
    """The best matches, each with its `score`."""
    return page([hit.to_json() for hit in await api.runtime.memory.search(q, **caller.person(user), k=limit)])


@router.get("/v1/memory/export", response_model=dict[str, Any])
async def export_memory(api: Shared, caller: Actor, user: Named = None) -> Response:
    """The profile and every item, with its history."""
    found = await api.runtime.memory.export_in_pages(**caller.person(user))
    return Download(api, found.as_bytes())


@router.post("/v1/memory", status_code=201, response_model=dict[Literal["ids"], list[str]])
async def add_memory(api: Shared, caller: Actor, body: shapes.NewMemories, user: Named = None) -> Response:
    """Stores all of the items or none. Those with a `thread` are episodes, and the others are facts."""
    if caller.user and len(body.items) > _ITEMS_FROM_A_USER:
        raise Problem(422, f"A user's key can add at most {_ITEMS_FROM_A_USER} items at once.")
    items = [item.model_dump(exclude_none=True) for item in body.items]
    return Json({"ids": await api.runtime.memory.add(items, **caller.person(user))}, 201)


@router.patch("/v1/memory/{id:path}", response_model=shapes.Memory)
async def correct_memory(
    api: Shared, caller: Actor, id: str, body: shapes.Correction, user: Named = None
) -> Response:
    """Gives the new fact. The old one stays as history."""
    return Json((await api.runtime.memory.correct(id, body.text, **caller.person(user))).to_json())


@router.delete("/v1/memory/{id:path}", response_model=shapes.Page[shapes.Memory])
async def forget_memory(
    api: Shared, caller: Actor, id: str, user: Named = None, dry_run: bool = False
) -> Response:
    """Gives everything that went with it. With `dry_run`, it gives what would go, and deletes nothing."""
    gone = await api.runtime.memory.forget(id, **caller.person(user), dry_run=dry_run)
    return page([item.to_json() for item in gone])


@router.get("/v1/profile", response_model=shapes.Profile)
async def get_profile(api: Shared, caller: Actor, user: Named = None) -> Response:
    values = await api.runtime.memory.profile(**caller.person(user))
    return Json({"values": values, "editable": _editable(api, caller)})


@router.patch("/v1/profile", response_model=shapes.Profile)
async def set_profile(api: Shared, caller: Actor, body: shapes.ProfileChange, user: Named = None) -> Response:
    person, editable = caller.person(user), _editable(api, caller)
    if editable is not None and not body.values.keys() <= set(editable):
        yours = f"only {', '.join(editable)}" if editable else "none of its keys"
        raise Problem(403, f"The profile is set by the application. You may set {yours}.")
    values = await api.runtime.memory.set_profile(body.values, **person)
    return Json({"values": values, "editable": editable})


def _editable(api: Api, caller: Caller) -> list[str] | None:
    # The model is told to trust the profile, so a person writes only where the application invites it.
    return api.settings.user_profile_keys if caller.user else None
