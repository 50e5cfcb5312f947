"""The file tools: list, read, search, write and edit, inside a workspace."""

import asyncio
import contextlib
import functools
import hashlib
import json
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from rondel.builtin import marked_files
from rondel.builtin.files import confined, search
from rondel.builtin.files.confined import FILE_BYTES, Place
from rondel.builtin.files.text import TextFile, diff, encode, lines_of, unix
from rondel.builtin.workspace import Workspaces, holds_downloads, locked
from rondel.common import limits
from rondel.common.declare import check_fields, setting, settings
from rondel.common.errors import ToolError
from rondel.core.entries import Approver
from rondel.core.files import Change, File, Output, image_type
from rondel.reading import decode
from rondel.settings.tools.tool import Approval, Tool, ToolContext
from rondel.settings.tools.toolset import Catalog, Site, Toolset, fixed
from rondel.settings.values.paths import OptionalPath

# Within what an agent shows of a result by default, so that the model gets whole lines.
_PAGE_CHARS = 16_000
_WAIT_SECONDS = 90

_Glob = Annotated[str | None, Field(max_length=200)]


@settings
class Files(Toolset):
    """Lets an agent work on the files in a folder, and on no others.

    Each user has a folder of their own under `workspace`, unless it is `shared`. A write waits for
    `approval`, and the person is shown a diff. `read_only` leaves the writing tools out.
    """

    paths = ("workspace",)
    has_workspace = True

    workspace: OptionalPath = setting(None, "The folder to work in.")
    shared: bool = setting(
        False, "Whether all users work in that folder, and not each in their own under it."
    )
    read_only: bool = setting(False, "Leaves out the tools that write.")
    approval: Approval = setting(True, "Whether a write waits for a person.")
    approver: Approver = setting("staff", "Who may approve a call.")
    untrusted: bool | None = setting(
        None, "Whether its files mark a run. By default, those that may hold a stranger's text do."
    )
    unattended: bool = setting(False, "Lets its calls run unasked after untrusted text.")
    attach: bool = setting(True, "Whether the agent may give the person a file from the workspace.")

    def __post_init__(self) -> None:
        check_fields(self)

    def is_untrusted(self, site: Site) -> bool:
        return holds_downloads(site, self.workspace) if self.untrusted is None else self.untrusted

    @contextlib.asynccontextmanager
    async def open(self, site: Site) -> AsyncIterator[Catalog]:
        workspaces = await asyncio.to_thread(Workspaces, site, self.workspace, self.shared)
        files = _FileTools(workspaces, is_vouched_for=self.untrusted is False)
        untrusted = await asyncio.to_thread(self.is_untrusted, site)
        make = functools.partial(Tool, untrusted=untrusted, unattended=self.unattended)
        readers: list[Callable[..., Any]] = [files.list_files, files.read_file, files.search_files]
        tools: list[Tool[..., Any]] = [make(function, effect="read") for function in readers]
        writers: dict[Callable[..., Any], Callable[..., str]] = {
            files.write_file: files.preview_write,
            files.edit_file: files.preview_edit,
        }
        for function, preview in () if self.read_only else writers.items():
            approval = _could_be_written if self.approval is True else self.approval
            tools.append(
                make(function, approval=approval, approver=self.approver, preview=preview, timeout=120)
            )
            tools[-1].exact_preview = True
            tools[-1].check()
        yield fixed(tools)

    async def check(self, site: Site) -> str:
        workspaces = await asyncio.to_thread(Workspaces, site, self.workspace, self.shared)
        return f"{await super().check(site)} in {workspaces.describe()}"


def _could_be_written(path: str) -> bool:
    """Whether a write needs approval.

    A path that is always refused needs none. The disk is not read, since it may change before the call.
    """
    try:
        confined.names_in(path, writing=True)
    except ToolError:
        return False
    return True


class _NewContents(NamedTuple):
    data: bytes
    facts: dict[str, int]


# Given the file as it is, or None if there is none, and its path.
_Plan = Callable[[bytes | None, str], _NewContents]


class _FileTools:
    def __init__(self, workspaces: Workspaces, *, is_vouched_for: bool) -> None:
        self._workspaces, self._is_vouched_for = workspaces, is_vouched_for

    def list_files(
        self,
        ctx: ToolContext,
        path: str = ".",
        recursive: bool = False,
        glob: _Glob = None,
        offset: Annotated[int, Field(ge=0, le=10**9)] = 0,
    ) -> Output:
        """List a folder of the workspace.

        Args:
            path: Relative to the workspace.
            glob: Only names like this, such as *.py.
            offset: The next_offset of the page before.
        """
        with self._locate(ctx, path) as place:
            found = search.listing(place, glob, recursive, offset)
        return Output(found, untrusted=self._marks(ctx, [one["path"] for one in found["entries"]]))

    def read_file(
        self,
        ctx: ToolContext,
        path: str,
        start_line: Annotated[int, Field(ge=1)] = 1,
        max_lines: Annotated[int, Field(ge=1)] = 2000,
    ) -> Output:
        """Read a text file or an image in the workspace. If next_line is set, there is more to read."""
        with self._locate(ctx, path) as place:
            data = confined.read(place)
        marks = self._marks(ctx, [place.path])
        if media_type := image_type(data):
            if len(data) > limits.IMAGE_BYTES:
                raise ToolError(f"{path} is an image of more than {limits.IMAGE_BYTES:,} bytes.")
            facts = {"path": place.path, "media_type": media_type, "bytes": len(data)}
            return Output(facts, images=[File(data, media_type, name=place.path)], untrusted=marks)
        page = _page(TextFile(data, path).text, start_line, max_lines)
        return Output({"path": place.path} | page, untrusted=marks)

    def search_files(
        self,
        ctx: ToolContext,
        pattern: Annotated[str, Field(min_length=1, max_length=2000)],
        path: str = ".",
        glob: _Glob = None,
        literal: bool = False,
        ignore_case: bool = False,
    ) -> Output:
        """Find the lines that match a pattern in the workspace's text files.

        Args:
            pattern: A regular expression, or plain text if literal is set.
            path: The folder or file to search.
            glob: Only files like this, such as *.py.
        """
        with self._locate(ctx, path) as place:
            found = search.search(place, pattern, glob, literal, ignore_case)
        return Output(found, untrusted=self._marks(ctx, [one["path"] for one in found["matches"]]))

    async def write_file(self, ctx: ToolContext, path: str, content: str) -> Output:
        """Create a text file in the workspace, with any folders that it needs, or replace all of one."""
        return await self._change(ctx, path, _writing(content), compared=str, replaces_all=True)

    async def edit_file(
        self, ctx: ToolContext, path: str, old_text: str, new_text: str, replace_all: bool = False
    ) -> Output:
        """Replace a piece of a text file in the workspace.

        Args:
            old_text: Copied exactly from the file. It must occur once, unless replace_all is set.
        """
        # Another edit of the same reply may have moved its lines, or changed those around them.
        return await self._change(
            ctx, path, _editing(old_text, new_text, replace_all), compared=_changed_lines
        )

    def preview_write(self, ctx: ToolContext, path: str, content: str) -> str:
        return self._preview(ctx, path, _writing(content))

    def preview_edit(
        self, ctx: ToolContext, path: str, old_text: str, new_text: str, replace_all: bool
    ) -> str:
        return self._preview(ctx, path, _editing(old_text, new_text, replace_all))

    def _locate(self, ctx: ToolContext, path: str, *, writing: bool = False) -> AbstractContextManager[Place]:
        folder = self._workspaces.make(ctx.tenant, ctx.user)
        return confined.locate(self._workspaces, folder, path, writing=writing, attachments=ctx._attachments)

    def _marks(self, ctx: ToolContext, shown: list[str]) -> list[str]:
        folder = self._workspaces.folder(ctx.tenant, ctx.user)
        return [] if self._is_vouched_for else marked_files.sources(folder, shown)

    def _preview(self, ctx: ToolContext, path: str, plan: _Plan) -> str:
        try:
            with self._locate(ctx, path, writing=True) as place:
                before, draft = _draft(place, plan)
        except ToolError as error:
            return f"As things stand, this call would change nothing: {error}"
        return _diff(place.path, before, draft.data)

    async def _change(
        self,
        ctx: ToolContext,
        path: str,
        plan: _Plan,
        compared: Callable[[str], object],
        replaces_all: bool = False,
    ) -> Output:
        """`compared` gives the part of a diff that must still be as it was approved."""

        def change() -> Output:
            with self._locate(ctx, path, writing=True) as place:
                before, draft = _draft(place, plan)
                if draft.data == before:
                    return Output({"path": place.path, "change": None})
                # The gate checked the diff before this call had the workspace's lock.
                if ctx.preview and compared(ctx.preview) != compared(_diff(place.path, before, draft.data)):
                    raise ToolError(
                        f"{place.path} changed after this call was approved, so nothing was written. "
                        "Read it again before you change it."
                    )
                marked = marked_files.listed(folder)
                if ctx._is_marked:
                    marked_files.store(folder, marked | {place.path})
                confined.write(place, draft.data)
                if replaces_all and not ctx._is_marked:
                    marked_files.store(folder, marked - {place.path})
            made = Change(place.path, "created" if before is None else "modified")
            facts = {"path": made.path, "change": made.kind, "bytes": len(draft.data), **draft.facts}
            return Output(facts, changes=[made])

        confined.names_in(path, writing=True)
        folder = await asyncio.to_thread(self._workspaces.make, ctx.tenant, ctx.user)
        async with locked(folder, _WAIT_SECONDS):
            return await asyncio.to_thread(change)


def _diff(path: str, before: bytes | None, after: bytes) -> str:
    old, new = _text(before, path), _text(after, path)
    shown = diff(path, old.text if old else None, new.text if new else unix(decode(after)))
    if before is not None and old is None:
        checksum = hashlib.sha256(before).hexdigest()[:16]
        return f"This replaces {len(before):,} bytes that are not text (SHA-256 {checksum}).\n{shown}"
    return shown


def _changed_lines(shown: str) -> list[str]:
    return [line for line in lines_of(shown) if line.startswith(("+", "-"))]


def _draft(place: Place, plan: _Plan) -> tuple[bytes | None, _NewContents]:
    before = confined.read(place) if place.status else None
    # Renaming over a read-only file would succeed, so its mode is checked here.
    if place.status and not place.status.st_mode & 0o222:
        raise ToolError(f"{place.path} is read-only.")
    draft = plan(before, place.path)
    if len(draft.data) > FILE_BYTES:
        raise ToolError(f"{place.path} would be larger than {FILE_BYTES:,} bytes.")
    return before, draft


def _writing(content: str) -> _Plan:
    def plan(before: bytes | None, path: str) -> _NewContents:
        old = _text(before, path)
        return _NewContents(old.rewritten(content) if old and before else encode(content, "utf-8", path), {})

    return plan


def _editing(old: str, new: str, everywhere: bool) -> _Plan:
    def plan(before: bytes | None, path: str) -> _NewContents:
        if before is None:
            raise ToolError(f"There is no file {path}. Create it with write_file.")
        data, count = TextFile(before, path).replaced(old, new, everywhere=everywhere, most_chars=FILE_BYTES)
        return _NewContents(data, {"replacements": count})

    return plan


def _text(data: bytes | None, path: str) -> TextFile | None:
    with contextlib.suppress(ToolError):
        return None if data is None else TextFile(data, path)
    return None


def _page(text: str, start: int, most: int) -> dict[str, Any]:
    lines = lines_of(text)
    if start > max(1, len(lines)):
        raise ToolError(f"The file ends at line {len(lines):,}.")
    shown, size = list[str](), 0
    for line in lines[start - 1 : start - 1 + most]:
        size += len(json.dumps(line, ensure_ascii=False)) - 2
        if shown and size > _PAGE_CHARS:
            break
        shown.append(line)
    content, following = "".join(shown), start + len(shown)
    page = {
        "content": content[:_PAGE_CHARS],
        "start_line": start,
        "next_line": following if following <= len(lines) else None,
        "total_lines": len(lines),
    }
    return page | {"chars_left_out": len(content) - _PAGE_CHARS} if len(content) > _PAGE_CHARS else page
