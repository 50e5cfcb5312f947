"""The passages that answers cite."""

from fastapi import Response

from rondel.common.errors import NotFound
from rondel.server import shapes
from rondel.server.answers import Json
from rondel.server.api import Shared
from rondel.server.auth.access import Anyone, routes
from rondel.server.auth.public import closed_knowledge
from rondel.service.base import parts_of

router = routes("knowledge")


@router.get("/v1/knowledge/passages/{id}", response_model=shapes.Passage)
async def get_passage(api: Shared, caller: Anyone, id: str) -> Response:
    """The source of a citation. A tenant's own knowledge is for its keys alone."""
    passage = await api.runtime.knowledge.get(id)
    tenancy = parts_of(api.runtime).tenancy
    owners = tenancy.owners_of(passage.knowledge)
    if tenancy.looks_up and caller.tenant:
        # Nothing lists such tenants, so knowledge that no agent has must be taken for one of theirs.
        theirs = (await tenancy.find(caller.tenant)).knowledge
        owners += [caller.tenant] * any(one.name == passage.knowledge for one in theirs)
    shared = any(
        one.name == passage.knowledge for agent in api.runtime.agents.values() for one in agent.knowledge
    )
    closed = caller.agents is not None and passage.knowledge in closed_knowledge(api.runtime, caller.agents)
    if (closed or ((owners or tenancy.looks_up) and not shared)) and caller.tenant not in (None, *owners):
        raise NotFound(f"There is no passage {id[:100]!r}.")
    return Json(passage.to_json())
