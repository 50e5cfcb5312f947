"""What reaches a run from outside while it is under way: steering, answers and deferred results."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from rondel.common import heavy, jsontext
from rondel.core.calls import input_size
from rondel.core.ending import Finished, finished
from rondel.core.entries import RunSteered
from rondel.core.history import History
from rondel.core.legs import Leg
from rondel.core.waits.pauses import Deferred, Pause
from rondel.ring.legs import pauses
from rondel.ring.legs.gate import Verdict
from rondel.ring.policy import Policy
from rondel.ring.starting import workspace
from rondel.ring.user_code import UserCode
from rondel.settings.agent import AgentSettings
from rondel.store.journals import files
from rondel.store.journals.waiting import deferred, waits
from rondel.store.journals.writing import mailbox, steering
from rondel.store.journals.writing.writer import StoredJournal
from rondel.tools.execute import Ending, NotRendered, Raised, TimedOut
from rondel.turn import guard_in

Judge = Callable[[Leg], Awaitable[Verdict]]


class Arrivals(NamedTuple):
    journal: StoredJournal
    policy: Policy
    code: UserCode
    asked: AgentSettings  # The agent that the person wrote to, also where a sub-agent has the run.

    async def read_mail(self, history: History, agents: Mapping[str, AgentSettings]) -> None:
        """Moves the unread messages into the journal, each through the input guard."""
        journal, run = self.journal, self.journal.claim.run
        await journal.flush()
        for message in await journal.db.read(mailbox.unread, run):
            queued, policy, state = message.queued, self.policy, journal.state
            if workspace.why_refused(queued.files, policy, agents) or await self._refusal(queued.input or ""):
                await journal.write(steering.pass_over, message.id)
                continue
            text = message.as_steering.text or ""
            flags = await guard_in.flags_in([text, *guard_in.texts_of(queued.files)], run.identity)
            if images := [file["id"] for file in queued.files if "text" not in file]:
                history.images.update(await journal.db.read(files.read, run, images))
            placed = queued.files and workspace.attachments_with(
                state.attachments, queued.files, state.identity, policy, agents
            )
            journal.add(
                RunSteered(
                    message=message.id,
                    sent_at=queued.at,
                    by_user=queued.by_user,
                    text=text,
                    files=queued.files,
                    attachments=placed,
                    flags=flags + ["context_dropped"] * any("partial" in file for file in queued.files),
                    untrusted=queued.untrusted,
                )
            )
            await journal.flush()

    async def judge(self, leg: Leg, judge: Judge) -> Verdict:
        """Judges a leg that has started or waited before, given what has arrived for it since."""
        pause, resolution = leg.pause, leg.resolution
        if pause and resolution and pause.kind == "result":
            value = await self.journal.db.read(deferred.value, pause.wait)
            if pause.fingerprints:  # The worker that was told these secrets may be gone.
                recognise = partial(self.policy.secrets.recognise, pauses.text_of(value), pause.fingerprints)
                await heavy.run(self.journal.state.identity.person, recognise)
            leg.resolution = replace(resolution, answer=value)  # Only in memory: see `deferred.value`.
            return await judge(leg)
        if pause and resolution and pause.takes_any_text and resolution.status == "answered":
            return await self._answered(leg, resolution.answer, judge)
        verdict = await judge(leg)
        if leg.is_paused or not leg.handle:
            return verdict
        # Its worker died in mid-call, and the job that it started may have reported since.
        give_up = isinstance(verdict, Finished)
        if not (early := await self.journal.write(deferred.after_crash, leg.handle, give_up=give_up)):
            return verdict
        self.journal.add(
            pauses.entry_for(pauses.for_result(leg, Deferred()), leg.id, leg.call.name, self.policy)
        )
        self.journal.take([early])
        return await self.judge(leg, judge)

    async def or_early_result(self, leg: Leg, call: Awaitable[Ending]) -> Ending | Pause:
        """A tool may time out or fail after it has started its job. If the job has reported, that counts."""
        ending = await call
        if isinstance(ending, TimedOut) or (
            isinstance(ending, Raised) and not isinstance(ending.error, Pause | NotRendered)
        ):
            pause = replace(pauses.for_result(leg, Deferred()), drops_files=ending.had_files)
            if (await self.journal.db.read(waits.to_take, self.journal.claim.run, [pause.id]))[0]:
                return pause
        return ending

    async def _answered(self, leg: Leg, answer: object, judge: Judge) -> Verdict:
        """An answer is a message of the person's, so it meets the same guard."""
        text = jsontext.as_text(answer)
        if why := await self._refusal(text):
            return finished(leg, "declined", f"The person's answer was refused, and is not shown. {why}")
        if isinstance(verdict := await judge(leg), Finished):
            flags = await guard_in.flags_in([text], self.journal.state.identity)
            verdict.entry.flags = [*verdict.entry.flags, *flags]
        return verdict

    async def _refusal(self, text: str) -> str | None:
        if why := input_size.excess(text, (), self.asked.max_input_chars):
            return why
        end = await self.code.before_message(text, self.asked, self.policy.agent)
        return end and (end.error if end.status == "refused" else "A check of it failed.")
