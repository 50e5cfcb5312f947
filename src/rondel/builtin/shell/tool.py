"""The shell tool: one command at a time, in a sandbox round the workspace."""

import asyncio
import contextlib
import logging
import os
import shutil
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any

from rondel.builtin import attached, marked_files
from rondel.builtin.shell import process
from rondel.builtin.shell.sandbox import PATH, Sandbox
from rondel.builtin.shell.scan import FolderScan, changes, scan
from rondel.builtin.skills import finding
from rondel.builtin.skills.tool import Skills
from rondel.builtin.workspace import (
    MOUNT,
    Inode,
    Workspaces,
    holds_downloads,
    is_dotenv,
    locked,
    refusing,
    root_of,
)
from rondel.common.checks import Seconds, at_least
from rondel.common.declare import Kept, Table, check_fields, setting, settings
from rondel.common.errors import ConfigError, ToolError
from rondel.common.secrets import named_as_secret
from rondel.core.attachments import SAVED_SOURCE
from rondel.core.entries import Approver
from rondel.core.files import Change, Output
from rondel.settings.tools.tool import Approval, Tool, ToolContext
from rondel.settings.tools.toolset import Catalog, Site, Toolset, fixed
from rondel.settings.values.paths import OptionalPath, Paths

log = logging.getLogger("rondel")

_COMMAND_BYTES = 100_000
_CHANGES_SHOWN = 30
_CHANGES_KEPT = 10_000
_SCAN_SECONDS = 60


@settings
class Shell(Toolset):
    """Lets an agent run commands that see the workspace, the system's programs and `mounts`, and no network.

    Each user has a folder of their own under `workspace`, unless it is `shared`. By default a command needs
    `approval` only where it can change a shared workspace. With `sandbox=False` every command needs it.
    """

    paths = ("workspace", "mounts")
    has_workspace = True

    workspace: OptionalPath = setting(None, "The folder to work in.")
    shared: bool = setting(
        False, "Whether all users work in that folder, and not each in their own under it."
    )
    read_only: bool = setting(False, "Keeps commands from changing the workspace.")
    approval: Kept[Approval, Approval | None] = setting(None, "Whether a command waits for a person.")
    approver: Approver = setting("staff", "Who may approve a call.")
    untrusted: bool | None = setting(
        None, "Whether its output marks a run. By default, if it has a network or can read downloads."
    )
    unattended: bool = setting(False, "Lets its calls run unasked after untrusted text.")
    timeout: Seconds = setting(60.0, "The seconds that a command may take.")
    memory_mb: Annotated[int, at_least(16)] = setting(1024, "The most memory for a command.")
    max_output_bytes: Annotated[int, at_least(100)] = setting(8000, "The most output that is kept.")
    mounts: Paths = setting((), "More folders that commands may read.")
    env: Table[str] = setting(None, "Variables for commands.")
    write_git: bool = setting(False, "Whether commands may change .git.")
    sandbox: bool = setting(True, "With false, commands run unconfined, and each needs approval.")
    attach: bool = setting(True, "Whether the agent may give the person a file from the workspace.")

    def __post_init__(self) -> None:
        check_fields(self)
        if self.read_only and not self.sandbox:
            raise ConfigError("Only the sandbox can keep a command from writing. Leave out read_only.")
        if self.approval is None or not self.sandbox:
            self.approval = not self.sandbox or (self.shared and not self.read_only)
        self.env = self.env or {}
        for name, value in self.env.items():
            if not name or "=" in name or "\x00" in name + value:
                raise ConfigError(f"env cannot hold {name!r}: a name has no =, and nothing has a NUL.")

    @property
    def secrets(self) -> list[str]:
        return named_as_secret(self.env)

    def downloads_to(self, site: Site) -> list[Path]:
        downloads = not self.sandbox if self.untrusted is None else self.untrusted
        return [root_of(site, self.workspace)] if downloads else []

    def is_untrusted(self, site: Site) -> bool:
        if self.untrusted is None:
            return not self.sandbox or holds_downloads(site, self.workspace, *self.mounts)
        return self.untrusted

    @contextlib.asynccontextmanager
    async def open(self, site: Site) -> AsyncIterator[Catalog]:
        runner = await asyncio.to_thread(_Runner, self, site)
        if fault := await runner.probe():
            log.warning("The shell refuses every command. %s", fault)
        yield fixed([runner.tool()])

    async def check(self, site: Site) -> str:
        runner = await asyncio.to_thread(_Runner, self, site)
        if fault := await runner.probe():
            raise ConfigError(fault)
        how = "sandboxed" if self.sandbox else "no sandbox, so every command needs approval"
        return f"shell ({runner.tool().effect}, {how}) in {runner.workspaces.describe()}"


class _Runner:
    def __init__(self, settings: Shell, site: Site) -> None:
        self.workspaces = Workspaces(site, settings.workspace, settings.shared)
        self._settings = settings
        self._untrusted = settings.is_untrusted(site)
        memory = min(settings.memory_mb << 20, 1 << 60)
        self._limits = process.Limits(settings.timeout, memory, settings.max_output_bytes)
        self._sandbox = Sandbox(self.workspaces, settings.mounts, memory) if settings.sandbox else None
        self._skills = _skills_by_agent(site) if settings.sandbox else {}
        self._shell = shutil.which("bash", path=PATH) or "/bin/sh"
        self._fault: str | None = None

    async def probe(self) -> str | None:
        self._fault = await self._sandbox.fault() if self._sandbox else None
        return self._fault

    def tool(self) -> Tool[..., Any]:
        settings = self._settings
        description = (
            f"Run a {Path(self._shell).name} command in the workspace. Each call starts afresh, may take "
            f"{settings.timeout:g} seconds, and leaves no process running."
        )
        if self._sandbox:
            lasting = "is read-only" if settings.read_only else "is all that lasts"
            description += f" There is no network. The workspace, {MOUNT}, {lasting}."
        made = Tool(
            self.shell,
            description=description,
            effect="read" if settings.read_only else "write",
            approval=False if self._fault else settings.approval,
            approver=settings.approver,
            # Allows for the wait for the lock. The supervisor stops a command first, which keeps its output.
            timeout=2 * settings.timeout + _SCAN_SECONDS,
            preview=self._preview,
            untrusted=self._untrusted,
            unattended=settings.unattended,
        )
        made.check()
        return made

    def _preview(self, command: str) -> str:
        return f"$ {command}" if self._sandbox else f"No sandbox: this has the worker's rights.\n$ {command}"

    async def shell(self, command: str, ctx: ToolContext) -> Output:
        if self._fault:
            raise ToolError(f"Not run. {self._fault}")
        _check(command)
        settings = self._settings
        folder = await asyncio.to_thread(self.workspaces.make, ctx.tenant, ctx.user)
        async with locked(folder, settings.timeout, reading=settings.read_only) as lock:
            marked = await asyncio.to_thread(
                lambda: marked_files.existing(folder, marked_files.listed(folder))
            )
            # Nobody can tell which files a command reads.
            marks = [SAVED_SOURCE] if marked and settings.untrusted is not False else []
            spreads = bool(marks or ctx._is_marked) and not settings.read_only
            wrapper, private, before = await asyncio.to_thread(self._prepare, folder, ctx, spreads)
            env = {"PATH": PATH, "HOME": "/tmp", "USER": "agent", "LANG": "C.UTF-8", "TERM": "dumb"}
            if not self._sandbox:
                env |= {"PATH": os.environ.get("PATH", PATH), "HOME": str(folder)}
            argv, cwd = [*wrapper, self._shell, "-c", "--", command], Path("/") if wrapper else folder
            result = await process.run(argv, env | settings.env, cwd, self._limits, hold=[lock])
            try:
                after = before if settings.read_only else await asyncio.to_thread(scan, folder, private)
            except (OSError, ToolError):  # The command has run, so a failed scan must not fail the call.
                return Output(result | {"changed_files": None}, untrusted=marks)
            changed = await asyncio.to_thread(changes, before, after)
            if spreads:
                await asyncio.to_thread(_mark_only, folder, marked, changed)
        shown = [change._asdict() for change in changed[:_CHANGES_SHOWN]]
        return Output(
            result | {"changed_files": len(changed), "changes": shown},
            changes=changed[:_CHANGES_KEPT],
            untrusted=marks,
        )

    def _prepare(
        self, folder: Path, ctx: ToolContext, spreads: bool
    ) -> tuple[list[str], set[Inode], FolderScan]:
        """With `spreads`, what the command writes is untrusted. Until it has ended, that may be any file."""
        settings = self._settings
        with refusing("Not run. The workspace or a mount cannot be checked"):
            if self._sandbox and not settings.read_only:
                self.workspaces.occupy(folder)
            if spreads:
                attached.make_folder(folder)  # It holds the list, and must be there to be hidden.
            private = self.workspaces.private(folder)
            found = scan(folder, private)
            wrapper = self._wrapper(folder, found, private, ctx)
        if spreads:
            marked_files.store(folder, {marked_files.EVERY})
        return wrapper, private, found

    def _wrapper(self, folder: Path, found: FolderScan, private: set[Inode], ctx: ToolContext) -> list[str]:
        settings = self._settings
        if not self._sandbox:
            return []
        if settings.workspace and settings.shared and not settings.read_only:
            _check_links(folder, found)
        guard_git = settings.shared and not settings.write_git
        return self._sandbox.command(
            folder,
            found,
            private,
            read_only=settings.read_only,
            guard_git=guard_git,
            attachments=ctx._attachments,
            skills=self._skills.get(ctx.agent, {}),
        )


def _mark_only(folder: Path, marked: set[str], changed: list[Change]) -> None:
    with contextlib.suppress(ToolError):  # The command has run, and every file stays marked.
        marked_files.store(folder, marked_files.existing(folder, marked | {one.path for one in changed}))


def _skills_by_agent(site: Site) -> dict[str, dict[str, Path]]:
    """The folder of each skill, by the path at which the sandbox shows it."""
    found = {}
    for one in site.toolsets:
        if isinstance(one, Skills):
            with contextlib.suppress(ConfigError):  # The skills' own toolset reports it.
                skills = finding.find(one.folders).skills.values()
                found[one.agent] = {f"{finding.MOUNT}/{skill.name}": skill.folder for skill in skills}
    return found


def _check(command: str) -> None:
    try:
        size = len(command.encode())
    except UnicodeEncodeError:
        size = None
    if size is None or "\x00" in command:
        raise ToolError("Not run. The command has a NUL or half a surrogate pair. Write it as an escape.")
    if size > _COMMAND_BYTES:
        raise ToolError(f"Not run. A command may be {_COMMAND_BYTES:,} bytes at most. Put it in a file.")
    if not command.strip():
        raise ToolError("Not run. The command is empty.")


def _check_links(folder: Path, found: FolderScan) -> None:
    """Refuses a .env that is a link to an ordinary file.

    No mount can hide a link, so one command could remove it and the next would read its target.
    """
    for link in found.dotenv_links:
        target = Path(os.path.realpath(folder / link))
        if target.is_relative_to(folder) and target.is_file() and not is_dotenv(target.name):
            raise ToolError(
                f"Not run. {link} is a link to {target.relative_to(folder)}, which the sandbox cannot keep "
                "private. Someone must give that file a name that ends in .env, or move it out."
            )
