"""Each user's workspace folder, and what in it is private. The shell and the file tools share these."""

import asyncio
import contextlib
import fcntl
import os
import re
import stat
import time
from collections.abc import AsyncIterator, Collection, Iterator
from pathlib import Path

from rondel.builtin.walk import BULKY, FOLDER, walk
from rondel.common.errors import ConfigError, ToolError
from rondel.common.ids import digest
from rondel.core.attachments import FOLDER as ATTACHMENTS
from rondel.settings.tools.toolset import Site

# Where the sandbox shows the workspace. The file tools take such paths too.
MOUNT = "/workspace"
_DEFAULT = "rondel-workspaces"
_PLAIN = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_TEMPLATES = (".example", ".sample", ".template", ".dist")

Inode = tuple[int, int]


def inode(status: os.stat_result) -> Inode:
    return status.st_dev, status.st_ino


def is_dotenv(name: str) -> bool:
    name = name.casefold()
    named = name.endswith(".env") or name.startswith(".env.") or name in (".envrc", ".env~")
    return named and not name.endswith(_TEMPLATES)


def folder_name(name: str) -> str:
    """Different names give different folders, even on a disk that ignores case or normalises accents."""
    if _PLAIN.fullmatch(name):
        return name
    return f"{'-'.join(re.findall('[a-z0-9]+', name[:32].lower()))}+{digest(name)}"


def root_of(site: Site, workspace: Path | None) -> Path:
    return (workspace or site.folder / _DEFAULT).resolve()


def holds_downloads(site: Site, *folders: Path | None) -> bool:
    """Whether any of the folders contains, or lies in, one that a shell with a network writes to.

    The default workspace is hidden from any folder that contains it, so it counts only for its own users.
    """
    roots, default = [root_of(site, folder) for folder in folders], root_of(site, None)
    return any(
        root.is_relative_to(place) or (place != default and place.is_relative_to(root))
        for root in roots
        for place in site.downloads
    )


class Workspaces:
    """Blocks on the disk, so make it and call it in a thread."""

    def __init__(self, site: Site, root: Path | None, shared: bool) -> None:
        default = site.folder / _DEFAULT
        self.site = site
        self.root = root_of(site, root)
        self.shared = shared
        self._whole = shared and root is not None
        self._settings_folders = {site.folder, Path.cwd()}
        # The users' own folders are private too, where a shared folder or a mount holds them.
        self._reserved = [*site.private, default.resolve(), *([] if self._whole else [self.root])]
        if not self.root.is_dir() and (self._whole or self.root.exists()):
            raise ConfigError(f"The workspace {self.root} is not a folder. Make it, or correct the path.")
        if not shared and (self.root / ".git").exists():
            raise ConfigError(
                f"The workspace {self.root} is a repository, and each user would get an empty folder inside "
                "it. Set shared = true to work on the repository itself."
            )

    def describe(self) -> str:
        whose = "shared" if self._whole else "a folder per tenant" if self.shared else "a folder per user"
        return f"{self.root} ({whose})"

    def folder(self, tenant: str, user: str | None) -> Path:
        if self._whole:
            return self.root
        # No id gives a name that starts with @.
        owner = "@shared" if self.shared else "@nobody" if user is None else folder_name(user)
        return self.root / folder_name(tenant) / owner

    def make(self, tenant: str, user: str | None) -> Path:
        folder = self.folder(tenant, user)
        if not self._whole:
            with refusing("The workspace cannot be made"):
                _make_root(self.root)
                folder.parent.mkdir(0o700, exist_ok=True)
                folder.mkdir(0o700, exist_ok=True)
                if folder.stat().st_mode & 0o700 != 0o700:  # A command took its permissions away.
                    folder.chmod(0o700)
        return folder

    def reserved_in(self, folder: Path) -> list[Path]:
        return [path for path in self._reserved if folder in path.parents]

    def occupy(self, folder: Path) -> None:
        """Creates the reserved paths, so that they can be hidden.

        A mount hides only what exists, and SQLite would trust a journal file that a command had made.
        """
        for path in self.reserved_in(folder):
            with contextlib.suppress(FileExistsError, FileNotFoundError):
                if path in self.site.private:
                    path.touch(0o600, exist_ok=False)
                elif path.parent.is_dir():
                    _make_root(path)

    def private(self, folder: Path, attachments: Collection[str] = ()) -> set[Inode]:
        """What must stay hidden under any name: a link may give it another, and `.env` may be a link.

        So must the attached files of other threads, which are those outside the folders in `attachments`.
        Nothing is opened, since closing the database's file would drop this process's locks on it.
        """
        dotenvs = [place / ".env" for place in self._settings_folders]
        with opened(folder) as top:
            dotenvs += [folder / one.path for one in walk(top, _not_bulky) if is_dotenv(one.entry.name)]
        found = set()
        for path in (*self._reserved, *dotenvs):
            with contextlib.suppress(OSError):
                status = path.stat()
                # Some people call their virtual environment .env.
                if path in self._reserved or not stat.S_ISDIR(status.st_mode):
                    found.add(inode(status))
        return found | _others_attachments(folder / ATTACHMENTS, attachments)


def _others_attachments(top: Path, own: Collection[str]) -> set[Inode]:
    if top.is_symlink() or not top.is_dir():
        return set()
    found = set()
    for path in [one for one in top.iterdir() if one.name not in own] if own else [top]:
        with contextlib.suppress(FileNotFoundError):
            found.add(inode(path.lstat()))
    return found


def _make_root(root: Path) -> None:
    with contextlib.suppress(FileExistsError):
        root.mkdir(0o700, parents=True)
        (root / ".gitignore").write_text("*\n")


def _not_bulky(entry: os.DirEntry[str]) -> bool:
    return entry.name not in BULKY


@contextlib.contextmanager
def opened(folder: Path | str, parent: int | None = None) -> Iterator[int]:
    descriptor = os.open(folder, FOLDER, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def refusing(what: str) -> Iterator[None]:
    """Tells the model of a failure on disk, without the host's paths."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"{what}: {error.strerror or type(error).__name__}.") from None


@contextlib.asynccontextmanager
async def locked(folder: Path, seconds: float, *, reading: bool = False) -> AsyncIterator[int]:
    """One writer at a time in a workspace, across processes. Gives the descriptor that holds the lock.

    Otherwise one command could move a private file while the next one's sandbox is being built round it,
    and two edits of a file could undo each other.
    """
    deadline = time.monotonic() + seconds
    with contextlib.ExitStack() as stack:
        with refusing("The workspace cannot be opened"):
            descriptor = stack.enter_context(opened(folder))
            while not _lock(descriptor, fcntl.LOCK_SH if reading else fcntl.LOCK_EX):
                if time.monotonic() > deadline:
                    raise ToolError("Another command is still running in the workspace. Try again later.")
                await asyncio.sleep(0.02)
        yield descriptor


def _lock(descriptor: int, how: int) -> bool:
    try:
        fcntl.flock(descriptor, how | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
