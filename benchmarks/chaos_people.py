"""The chaos benchmark's users. They note what was accepted, for the checker."""

import asyncio
import contextlib
import itertools
import random
import time
import zlib
from datetime import UTC, datetime
from pathlib import Path

from fleet_checker import Seen

from rondel import Conflict, StoreError

RUNS_OF_A_THREAD = 5
DELAY = 1.5

_VERBS = ("refund", "refund", "render", "lapse", "delay", *["pay"] * 7)
_SECOND_THREADS = {1: "diary", 2: "payroll", 3: "reminders", 5: "diary", 6: "payroll"}


def threads():
    for user in itertools.count():
        for thread in range(2 if user % 8 else 8):
            kind = _SECOND_THREADS.get(user % 8, "till") if thread else "till"
            yield kind, {"tenant": f"t{user % 3}", "user": f"u{user}", "thread": f"u{user}-t{thread}"}


async def persistently(call, *arguments, **options):
    while True:
        try:
            return await call(*arguments, **options)
        except StoreError:
            await asyncio.sleep(0.5)


class People:
    """They send messages, follow some of the answers, and settle whatever a run waits for."""

    def __init__(self, client, folder):
        self.client, self.effects = client, Path(folder, "effects")
        self.seen, self.followers = Seen(), []
        self.random = random.Random(0)

    async def send(self, kind, who):
        for place in range(RUNS_OF_A_THREAD):
            if kind == "reminders":
                await self._remind(who | {"thread": f"{who['user']}-r{place}"})
            else:
                await self._submit(kind, who, place)

    async def _remind(self, who):
        ref = f"{who['thread']}-0"
        self.seen.accepted[ref], self.seen.not_before[ref] = None, int(time.time() + 2 * DELAY)
        at = datetime.fromtimestamp(self.seen.not_before[ref], UTC)
        await persistently(self.client.schedule, "till", f"pay {ref}", at=at, key=ref, **who)

    async def _submit(self, agent, who, place):
        ref = f"{who['thread']}-{place}"
        chance = zlib.crc32(ref.encode())
        verb, options = _VERBS[chance % len(_VERBS)] if agent == "till" else "pay", {"key": ref, **who}
        # Any later message on the thread would be taken for the answer.
        if agent == "till" and place == RUNS_OF_A_THREAD - 1 and who["thread"].endswith("t0"):
            verb = "ask_user"
        elif verb == "delay":
            verb, options["delay"], self.seen.not_before[ref] = "pay", DELAY, time.time() + DELAY
        message = f"I {verb} {ref}"
        self.seen.accepted[ref] = id = (await persistently(self.client.submit, agent, message, **options)).id
        if chance % 10 == 0:
            self.seen.followed[ref] = None
            self.followers.append(asyncio.create_task(persistently(self._follow, ref, id)))

    async def _follow(self, ref, id):
        text = ""
        async for event in self.client.events(id):
            text = "" if event.type == "text.reset" else text + event.text
        self.seen.followed[ref] = text == ((await self.client.get(id)).output or "")

    async def respond(self):
        with self.effects.open() as effects:
            while True:
                for approval in await persistently(self.client.approvals):
                    decide = self.client.approve if self.random.random() < 0.8 else self.client.deny
                    with contextlib.suppress(Conflict):
                        await persistently(decide, approval.id)
                for question in await persistently(self.client.questions):
                    await self._answer(self.client.answer, question.id, question.text)
                for verb, ref, *handle in map(str.split, effects.readlines()):
                    if verb == "render":
                        await self._answer(self.client.resolve, *handle, ref)
                await asyncio.sleep(0.5)

    async def _answer(self, give, id, ref):
        with contextlib.suppress(Conflict):
            await persistently(give, id, f"The answer for {ref}.")
            self.seen.answered.add(ref)
