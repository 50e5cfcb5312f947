"""Conversations. A thread is known by its tenant, agent, user and name."""

from fastapi import Request, Response

from rondel.common.clock import iso
from rondel.common.errors import NotFound
from rondel.server import intake, shapes
from rondel.server.answers import page
from rondel.server.api import Shared
from rondel.server.auth.access import Actor, Anyone, Limit, Named, routes
from rondel.server.intake import IdempotencyKey
from rondel.server.routes import runs
from rondel.store.journals import lists

router = routes("threads")

_TITLE_CHARS = 120


@router.get("/v1/threads", response_model=shapes.Page[shapes.Thread])
async def list_threads(
    service: Shared,
    caller: Anyone,
    agent: Named = None,
    user: Named = None,
    limit: Limit = 50,
    cursor: Named = None,
) -> Response:
    """The one with the newest message first."""
    which = lists.Filter(**caller.about(user), agent=agent, agents=caller.agents)
    found, next = await service.db.read(lists.threads, which, limit, cursor)
    ends = await runs.read_all(service, caller, [id for one in found for id in (one.first_run, one.last_run)])
    items = [
        {
            "thread": one.name,
            "agent": one.agent,
            "tenant": one.tenant,
            "user": one.user,
            "title": " ".join((first.input or "")[: 10 * _TITLE_CHARS].split())[:_TITLE_CHARS],
            "turns": one.turns,
            "created_at": iso(first.created_at),
            "updated_at": iso(last.created_at),
            "last_run": last.id,
            "status": last.status,
        }
        for one in found
        if (first := ends.get(one.first_run)) and (last := ends.get(one.last_run))
    ]
    return page(items, next)


@router.get("/v1/threads/{thread:path}/turns", response_model=shapes.Page[shapes.Run])
async def list_turns(
    service: Shared,
    caller: Anyone,
    thread: str,
    agent: Named = None,
    user: Named = None,
    limit: Limit = 50,
    cursor: Named = None,
) -> Response:
    """Newest first. Without a `user`, it is the thread of that name that has none."""
    agent = agent or intake.agent_named(service, caller, None)
    which = lists.Filter(
        caller.home, caller.user_for(user) or "", agent, thread, agents=caller.agents, forks=False
    )
    turns, next = await runs.listed(service, caller, which, None, limit, cursor)
    if not turns and cursor is None:
        raise NotFound(f"There is no thread {thread!r} for this agent and user.")
    return page(turns, next)


@router.post(
    "/v1/threads/{thread:path}/messages", status_code=202, response_model=shapes.Run, responses=runs.STARTED
)
async def post_message(
    request: Request, caller: Actor, thread: str, body: shapes.Message, idempotency_key: IdempotencyKey = None
) -> Response:
    """The message becomes the thread's next turn. A thread that does not exist is started."""
    return await runs.start(request, caller, body, thread, idempotency_key)
