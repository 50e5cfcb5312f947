"""Rating a run's answer."""

from rondel.core.feedback import Rating
from rondel.core.run import Run
from rondel.core.state import RunState
from rondel.intake import feedback as intake
from rondel.intake import submission
from rondel.service.base import Base
from rondel.service.runs import get_for
from rondel.store.journals import feedback, runs
from rondel.store.transaction import Transaction
from rondel.trace.views import Role


class Ratings(Base):
    async def feedback(
        self,
        id: str,
        rating: Rating | None,
        *,
        comment: str | None = None,
        user: str | None = None,
        tenant: str | None = None,
        role: Role = "service",
    ) -> Run:
        """Rates a run "up" or "down", and None takes that back. With `user` it is theirs, or else staff's."""
        where = submission.where(id, user, tenant)
        rating, comment = intake.checked(rating, comment)
        said = comment and self._parts.secrets.redact(comment)

        def give(tx: Transaction) -> RunState:
            state, run = get_for(tx, where, role), runs.find(tx, where)
            feedback.give(tx, run, intake.rater(user, role), rating, said)
            state.feedback = feedback.of(tx, run)
            return state

        return self._parts.view(await self._db.write(give), role)
