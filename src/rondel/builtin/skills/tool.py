"""An agent's skills: a list of them in its prompt, and a tool that reads one."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from rondel.builtin.files import confined, search
from rondel.builtin.files.text import TextFile
from rondel.builtin.skills.finding import FILE, Skill, find
from rondel.builtin.workspace import Workspaces
from rondel.common import limits
from rondel.common.errors import ConfigError, ToolError, nearest
from rondel.core.files import File, Output, image_type
from rondel.settings.tools.tool import Tool
from rondel.settings.tools.toolset import Catalog, Site, Toolset, fixed

log = logging.getLogger("rondel")

_FILES_LISTED = 50
_HOW = "When a task fits one of these skills, first call read_skill with its name, and follow what it says."


class Skills(Toolset):
    """What `Agent(skills=)` adds. `mount` is None with no shell, and empty for a shell with no sandbox."""

    def __init__(self, agent: str, folders: Sequence[Path], mount: str | None) -> None:
        self.agent, self.folders, self._mount = agent, folders, mount

    def __repr__(self) -> str:
        return f"the skills of {self.agent}"

    @contextlib.asynccontextmanager
    async def open(self, site: Site) -> AsyncIterator[Catalog]:
        found = await asyncio.to_thread(find, self.folders)
        for why in found.skipped:
            log.warning("A skill is left out. %s", why)
        yield fixed([_SkillReader(found.skills, site, self._mount).tool()] if found.skills else [])

    async def check(self, site: Site) -> str:
        found = await asyncio.to_thread(find, self.folders)
        if problems := [*(f"{why} It is left out." for why in found.skipped), *found.faults]:
            raise ConfigError("\n".join(problems))
        return ", ".join(found.skills)


class _SkillReader:
    def __init__(self, skills: Mapping[str, Skill], site: Site, mount: str | None) -> None:
        self._skills, self._site, self._mount = skills, site, mount

    def tool(self) -> Tool[..., Output]:
        made = Tool(self.read_skill, effect="read")
        # As quotations, which the guard lets an answer repeat: a person may ask what the agent can do.
        listed = (f"> {skill.name}: {skill.description}" for skill in self._skills.values())
        made.instructions = "\n".join([_HOW, *listed])
        return made

    def read_skill(self, name: str, path: str | None = None) -> Output:
        """Read a skill's instructions, or one of its files.

        Args:
            path: A file that the instructions name, relative to the skill's folder.
        """
        if (skill := self._skills.get(name)) is None:
            raise ToolError(f"There is no skill {name[:100]!r}. {nearest(name[:100], self._skills)}")
        path = (path or "").removeprefix(f"{self._folder_in_shell(skill)}/")
        try:
            if skill.folder.resolve() != skill.folder:  # A command in a workspace that holds it swapped it.
                raise ConfigError
            folders = Workspaces(self._site, skill.folder, shared=True)
        except ConfigError:
            raise ToolError(f"The folder of the skill {name} has gone.") from None
        try:
            return self._read(skill, folders, "" if path in (".", FILE) else path)
        except ToolError as error:
            raise ToolError(str(error).replace("the workspace", "the skill's folder")) from None

    def _folder_in_shell(self, skill: Skill) -> str:
        return f"{self._mount}/{skill.name}" if self._mount else str(skill.folder)

    def _read(self, skill: Skill, folders: Workspaces, path: str) -> Output:
        with confined.locate(folders, skill.folder, path) as place:
            if place.status is None:
                listing = self._listing(skill, place)
                return Output(listing if path else f"{skill.body}\n\n{listing}".strip())
            data = confined.read(place)
        if (media_type := image_type(data)) and len(data) <= limits.IMAGE_BYTES:
            return Output(place.path, images=[File(data, media_type, name=place.path)])
        return Output(TextFile(data, path).text)

    def _listing(self, skill: Skill, place: confined.Place) -> str:
        files = (one for one in search.files_under(place) if one.casefold() != FILE.casefold())
        if not (names := list(islice(files, _FILES_LISTED + 1))):
            return ""
        listed = ", ".join(names[:_FILES_LISTED]) + (" and more" if len(names) > _FILES_LISTED else "")
        where = "" if self._mount is None else f" The shell has them in {self._folder_in_shell(skill)}/"
        return f"[The skill's files, which read_skill reads by path: {listed}.{where}]"
