"""What a run takes from its agent's workspace at the start, and which attached files it is to find there."""

from collections.abc import Mapping, Sequence
from typing import Any

from rondel.common import limits
from rondel.common.secrets import Secrets
from rondel.core import attachments
from rondel.core.entries import Identity, Json
from rondel.core.history import History
from rondel.core.state import RunState
from rondel.guard.incoming import suspicious
from rondel.ring.policy import Policy
from rondel.settings.agent import AgentSettings, under
from rondel.settings.tenant import Tenant
from rondel.settings.tools.toolset import Notes

NOTES_SOURCE = "file:AGENTS.md"
_MOST_ATTACHMENTS = 100
# A PDF or an office file may be beyond the agent's tools, and so is any file where only another agent has
# the workspace. Such a text is shown whole until few models could take it.
_PASTED_IF_HARD_TO_READ = 500_000


def reaches_one(policy: Policy, agents: Mapping[str, AgentSettings]) -> bool:
    """Whether the agent, or one that it can bring in, has a workspace for attached files."""
    return any(_can_read(one, policy.tenant) for one in under(policy.agent, agents))


def _can_read(agent: AgentSettings, tenant: Tenant) -> bool:
    return any(map(tenant.allows, agent.attachment_readers))


def why_refused(files: Sequence[Json], policy: Policy, agents: Mapping[str, AgentSettings]) -> str | None:
    """For a file that was accepted by a `Client`, which cannot know what tools an agent has."""
    why = next((file["needs_workspace"] for file in files if "needs_workspace" in file), None)
    if why is None or policy.agent.is_workflow or reaches_one(policy, agents):
        return None
    return f"{why} An agent with a shell or file tools could take it."


def attachments_at_start(
    state: RunState, history: History, policy: Policy, agents: Mapping[str, AgentSettings]
) -> list[Json]:
    turns = [turn for _, turn in sorted(history.turns.items()) if turn.attachments]
    earlier = turns[-1].attachments if turns else state.attachments  # A sub-agent has its parent's.
    return attachments_with(earlier, state.files, state.identity, policy, agents)


def attachments_with(
    earlier: Sequence[Json],
    files: Sequence[Json],
    who: Identity,
    policy: Policy,
    agents: Mapping[str, AgentSettings],
) -> list[Json]:
    """Those of the thread so far, and then a new message's."""
    if policy.agent.is_workflow or not (earlier or files) or not reaches_one(policy, agents):
        return []
    new = _places_of(files, who, policy)
    again = {one["folder"] for one in new}
    return [*(one for one in earlier if one["folder"] not in again), *new][-_MOST_ATTACHMENTS:]


def _places_of(files: Sequence[Json], who: Identity, policy: Policy) -> list[Json]:
    found, documents = [], set()
    for file in files:
        if "text" in file:
            documents.add(file["digest"])
        elif file["digest"] in documents:  # A scanned page of one.
            continue
        is_readable = _can_read(policy.agent, policy.tenant) and "converted" not in file
        most = limits.PASTED_CHARS if is_readable else _PASTED_IF_HARD_TO_READ
        found.append(
            {"id": file["id"], "folder": attachments.folder_for(*who.person, file)}
            | ({"untrusted": True} if file.get("untrusted") else {})
            | ({"cut": True} if len(file.get("text", "")) > most else {})
        )
    return found


def marks(attached: Sequence[Json]) -> list[str]:
    """A file stays within the tools' reach after its turn has left the model's view."""
    return ["file"] * any(one.get("untrusted") for one in attached)


def from_notes(notes: Notes, secrets: Secrets) -> dict[str, Any]:
    """The fields of a briefing that follow from AGENTS.md."""
    text = secrets.redact(notes.text)
    flags = ["context_dropped"] * (len(text) > limits.NOTES_CHARS)
    if flags:
        text = f"{text[: limits.NOTES_CHARS]}\n[The rest is left out. Read the file for more.]"
    flags += ["injection"] * suspicious(text)
    return {"notes": text, "flags": flags, "marks": [NOTES_SOURCE] * notes.untrusted}
