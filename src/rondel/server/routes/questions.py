"""Listing and answering the questions that runs wait on."""

from typing import Any

from fastapi import Response
from pydantic import BaseModel, ConfigDict, Field

from rondel.server import shapes
from rondel.server.answers import Problem, page_by_id
from rondel.server.api import Shared
from rondel.server.auth.access import Actor, Limit, Named, routes
from rondel.service.waits import questions
from rondel.service.waits.questions import WaitFilter

router = routes("questions")


class Answer(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    answer: Any = Field(None, description="Text, or the fields of a question that has a `schema`.")
    decline: bool = Field(False, description="Go on without an answer. It also takes a sign-in's id.")
    user: str | None = Field(None, description="Whom an admin answers for.")


@router.get("/v1/questions", response_model=shapes.Page[shapes.Question])
async def list_questions(
    api: Shared,
    caller: Actor,
    user: Named = None,
    run_id: Named = None,
    limit: Limit = 50,
    cursor: Named = None,
) -> Response:
    """The open ones, newest first."""
    which = WaitFilter(**caller.about(user), run_id=run_id, agents=caller.agents)
    found = await questions.search(api.runtime, which, caller.role, limit + 1, cursor)
    return page_by_id(found, limit)


@router.post("/v1/questions/{id}", status_code=204)
async def answer_question(api: Shared, caller: Actor, id: str, body: Answer) -> Response:
    """409 if it is already answered."""
    which = WaitFilter(id, **caller.reach, agents=caller.agents, forks=caller.role != "user")
    found = await questions.get(api.runtime, which)
    if found.asked.for_staff and caller.role == "user":
        raise Problem(403, "This question is for staff.")
    asked, named = None if found.asked.for_staff else found.who.user, caller.user_for(body.user)
    # An application speaks for its users. An admin is a person, who must not answer for one by a slip.
    if named != asked and not found.asked.for_staff and not (named is None and caller.role == "service"):
        raise Problem(403, "This question is for the run's user. An admin key must name them in `user`.")
    by = caller.signature_for(asked)
    if not body.decline:
        await api.runtime.answer(id, body.answer, by=by, **caller.reach)
    elif body.answer is None:
        await api.runtime.decline(id, by=by, **caller.reach)
    else:
        raise Problem(422, "Give `answer` or `decline`, not both.")
    return Response(status_code=204)
