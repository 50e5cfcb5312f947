"""A press of a button in a chat.

The press names only what was pressed, so who may decide that is looked up.
"""

from rondel.channels import words
from rondel.channels.protocol import Press
from rondel.common import limits
from rondel.common.errors import ConfigError, Conflict, NotFound
from rondel.core.chats import chat_of, user_of
from rondel.core.entries import LegPaused
from rondel.service.runtime import Service
from rondel.settings.channel import Channel
from rondel.store.journals import runs
from rondel.store.journals.waiting import approvals, pauses
from rondel.store.work import posts

_NOT_YOURS = "This is not yours to decide."


async def decide(service: Service, channel: Channel, press: Press) -> str:
    """Applies the press, and gives what to tell the person who pressed."""
    db, sender = service._db, str(press.sender)
    id, _, choice = press.value[: limits.NAME_CHARS].rpartition(":")
    try:
        if asked := await db.read(approvals.search, approvals.WaitFilter(id, channel.tenant), 1):
            run, pause = await db.read(runs.find, runs.Where(asked[0].run_id)), None
            for_staff = asked[0].approver == "staff"
        else:
            found = await db.read(pauses.get, pauses.WaitFilter(id, channel.tenant))
            run, pause, for_staff = found.root, found.asked, found.asked.for_staff
        chat = chat_of(run.identity)
        if chat is None or chat.channel != channel.name:
            return _NOT_YOURS
        if not (
            sender in channel.approvers if for_staff else sender == chat.sender and channel.admits(sender)
        ):
            return _NOT_YOURS
        by = user_of(channel.name, sender)
        said = await (_answer(service, pause, choice, by) if pause else _approve(service, id, choice, by))
    except (NotFound, ConfigError):
        return _NOT_YOURS
    except Conflict:
        return "This has already been settled, so nothing was done."
    # The run may go on waiting for other decisions, and these buttons are to go now.
    await db.write(posts.add_unless_ended, run, chat, id)
    service._parts.work.wake()
    return said


async def _approve(service: Service, id: str, choice: str, by: str) -> str:
    if choice not in (words.YES, words.NO):
        raise NotFound("There is no such button.")
    settle = service.approve if choice == words.YES else service.deny
    return words.outcome((await settle(id, by=by)).status)


async def _answer(service: Service, pause: LegPaused, choice: str, by: str) -> str:
    if choice == words.NO:
        await service.decline(pause.wait, by=by)
        return words.outcome("declined")
    offered = {str(at): one for at, one in enumerate(pause.choices)}
    if pause.schema is not None and not pause.schema.get("properties"):
        offered[words.YES] = "accept"
    if choice not in offered:
        raise NotFound("There is no such button.")
    await service.answer(pause.wait, offered[choice], by=by)
    return words.outcome("answered")
