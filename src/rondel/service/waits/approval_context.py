"""What someone who decides on a call is shown beside it: what led to it, and what came of it."""

from typing import Any, NamedTuple

from rondel.common import heavy
from rondel.core.entries import LegFinished
from rondel.core.state import RunState
from rondel.core.waits.approval import Approval
from rondel.service.base import Base
from rondel.store.journals.threads import conversation
from rondel.store.journals.waiting import approvals
from rondel.store.transaction import Transaction
from rondel.tools.results import in_part
from rondel.trace.conversation import ThreadMessage, messages_of
from rondel.trace.views import Role


class Context(NamedTuple):
    messages: list[ThreadMessage]  # Oldest first.
    has_earlier: bool
    result: str | None  # What the approved call gave, once it has ended. Never for the role `user`.

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"messages": [one._asdict() for one in self.messages]}


async def context_of(service: Base, approval: Approval, role: Role, most: int) -> Context:
    """With the newest `most` messages. Whoever calls this has checked that the role may see the approval."""

    def read(tx: Transaction) -> tuple[list[RunState], LegFinished | None]:
        ending = approvals.ending(tx, approval.id) if approval.outcome and role != "user" else None
        return conversation.up_to(tx, approval.run_id, most), ending

    turns, ending = await service._db.read(read)

    def shown() -> Context:
        viewer = service._parts.viewer(turns[-1].identity.agent, role)
        messages, result = list(messages_of(turns, viewer)), None
        if ending and not ending.erased:
            text = ending.text if role == "admin" else in_part(ending.text, ending.shown)
            result = service._parts.viewer(approval.agent, role).guarded(text)
        return Context(messages[-most:], max(len(messages), len(turns)) > most, result)

    return await heavy.run((approval.tenant, approval.user), shown)
