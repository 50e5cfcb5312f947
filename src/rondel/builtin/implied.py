"""The toolsets that an agent gets for its `skills`, and for having a workspace."""

from rondel.builtin.files.tool import Files
from rondel.builtin.handover import Handover
from rondel.builtin.shell.tool import Shell
from rondel.builtin.skills.finding import MOUNT
from rondel.builtin.skills.tool import Skills
from rondel.settings.agent import AgentSettings


def add_to(agent: AgentSettings) -> None:
    owners = [one for one in agent.toolsets if isinstance(one, Files | Shell)]
    if owners:
        agent.toolsets.append(handover := Handover(owners, list(agent.tools)))
        agent.attachment_readers = handover.attachment_readers
    if agent.skills:
        mounts = (MOUNT if one.sandbox else "" for one in owners if isinstance(one, Shell))
        agent.toolsets.append(Skills(agent.name, agent.skills, next(mounts, None)))
