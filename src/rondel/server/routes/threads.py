"""Conversations. A thread is known by its tenant, agent, user and name."""

from fastapi import Request, Response

from rondel.common.errors import NotFound
from rondel.server import intake, shapes
from rondel.server.answers import page
from rondel.server.api import Shared
from rondel.server.auth.access import Actor, Anyone, Limit, Named, routes
from rondel.server.intake import IdempotencyKey
from rondel.server.routes import runs
from rondel.service import lists

router = routes("threads")


@router.get("/v1/threads", response_model=shapes.Page[shapes.Thread])
async def list_threads(
    api: Shared,
    caller: Anyone,
    agent: Named = None,
    user: Named = None,
    limit: Limit = 50,
    cursor: Named = None,
) -> Response:
    """The one with the newest message first."""
    which = lists.Filter(**caller.about(user), agent=agent, agents=caller.agents)
    return page(*await lists.threads(api.runtime, which, limit, cursor, caller.view))


@router.get("/v1/threads/{thread:path}/turns", response_model=shapes.Page[shapes.Run])
async def list_turns(
    api: Shared,
    caller: Anyone,
    thread: str,
    agent: Named = None,
    user: Named = None,
    limit: Limit = 50,
    cursor: Named = None,
) -> Response:
    """Newest first. Without a `user`, it is the thread of that name that has none."""
    agent = agent or intake.agent_named(api, caller, None)
    which = lists.Filter(
        caller.home, caller.user_for(user) or "", agent, thread, agents=caller.agents, forks=False
    )
    turns, next = await lists.runs(api.runtime, which, limit, cursor, caller.view)
    if not turns and cursor is None:
        raise NotFound(f"There is no thread {thread!r} for this agent and user.")
    return page(turns, next)


@router.post(
    "/v1/threads/{thread:path}/messages", status_code=202, response_model=shapes.Run, responses=runs.STARTED
)
async def post_message(
    request: Request, caller: Actor, thread: str, body: shapes.Message, idempotency_key: IdempotencyKey = None
) -> Response:
    """It is the thread's next turn, unless it answers or steers a run. A new thread is started."""
    return await runs.start(request, caller, body, thread, idempotency_key)
