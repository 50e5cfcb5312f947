"""Builds bubblewrap's command line. Nothing of the machine is inside unless it is named here."""

import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from rondel.builtin.shell import process
from rondel.builtin.shell.scan import FolderScan, scan
from rondel.builtin.workspace import MOUNT, Inode, Workspaces, inode, is_dotenv
from rondel.common.errors import ConfigError, RondelError
from rondel.core.attachments import FOLDER as ATTACHMENTS

PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"

_PROGRAMS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec")
# Not all of /usr, since container images keep their application in /usr/src.
_SYSTEM = (
    *(f"{top}/{name}" for top in ("", "/usr", "/usr/local") for name in _PROGRAMS),
    *(f"{top}/{name}" for top in ("/usr", "/usr/local") for name in ("share", "include")),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime"),
)
_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
    *("--die-with-parent", "--new-session", "--hostname", "sandbox"),
)
_OPT_OUT = "Or set sandbox = false, and approve every command."


class Sandbox:
    """Blocks on the disk, so make it and call `command` in a thread."""

    def __init__(self, workspaces: Workspaces, mounts: Sequence[Path], memory: int) -> None:
        self._workspaces = workspaces
        self._program = shutil.which("bwrap")
        self._mounts = {mount: _source(mount, workspaces) for mount in sorted(mounts)}
        self._base = [*_ISOLATION, "--proc", "/proc", "--dev", "/dev"]
        for scratch in ("/tmp", "/dev/shm"):
            self._base += ["--size", str(memory), "--tmpfs", scratch]
        self._system = []
        for path in map(Path, _SYSTEM):
            if path.is_symlink() and path.is_dir() and str(path.resolve()) in _SYSTEM:
                self._base += ["--symlink", str(path.resolve()), str(path)]
            elif path.exists():
                self._base += ["--ro-bind", str(path), str(path)]
                self._system.append(path)

    async def fault(self) -> str | None:
        """Why the sandbox cannot work on this machine, and how to mend that."""
        if sys.platform != "linux":
            return f"The shell's sandbox needs Linux. Run Rondel in a Linux virtual machine. {_OPT_OUT}"
        if not self._program:
            return f"The shell's sandbox needs bubblewrap. Run: apt-get install bubblewrap. {_OPT_OUT}"
        argv = [self._program, *self._base, "--", "/bin/sh", "-c", ":"]
        try:
            trial = await process.run(argv, {}, Path("/"), process.Limits(30, 1 << 30, 500))
        except RondelError as error:
            trial = {"exit_code": None, "stderr": str(error)}
        if trial["exit_code"] == 0:
            return None
        return (
            f"The shell's sandbox does not start ({trial['stderr'].strip() or 'no reason given'}). It needs "
            "bubblewrap 0.8 or later, and user namespaces, which a container's seccomp profile or AppArmor "
            f"may forbid. {_OPT_OUT}"
        )

    def command(
        self,
        folder: Path,
        found: FolderScan,
        private: set[Inode],
        *,
        read_only: bool,
        guard_git: bool,
        attachments: Sequence[str],
        skills: Mapping[str, Path],
    ) -> list[str]:
        """Bubblewrap's command line, up to the program.

        Keep the workspace locked, or its paths could be swapped.
        """
        argv = [str(self._program), *self._base]
        for own in sorted({self._workspaces.site.folder, self._workspaces.root, Path.cwd()}, reverse=True):
            if own.is_dir() and any(path in own.parents for path in self._system):
                argv += ["--size", "4096", "--tmpfs", str(own)]  # Not read-only: a mount may go inside.
        # A skill may be inside a shared workspace, where a command can remove it or swap it for a link.
        unmoved = {Path(at): one for at, one in skills.items() if one.is_dir() and one.resolve() == one}
        for mount, source in (self._mounts | unmoved).items():
            argv += ["--ro-bind", str(source), str(mount)]
            if source.is_dir():
                for path, is_folder in scan(source, self._workspaces.private(source)).hidden.items():
                    argv += _hide(f"{mount}/{path}", is_folder=is_folder)
            elif inode(source.stat()) in private:
                argv += _hide(str(mount), is_folder=False)

        argv += ["--ro-bind" if read_only else "--bind", str(folder), MOUNT]
        if not read_only:
            for path in _anchors(found):
                argv += ["--bind", str(folder / path), f"{MOUNT}/{path}"]
            for path in found.git if guard_git else ():
                argv += ["--ro-bind", str(folder / path), f"{MOUNT}/{path}"]
        for path, is_folder in found.hidden.items():
            if path == ATTACHMENTS and is_folder:
                argv += _only_these(folder, attachments)
            else:
                argv += _hide(f"{MOUNT}/{path}", is_folder=is_folder)
        return [*argv, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", MOUNT, "--"]


def _source(mount: Path, workspaces: Workspaces) -> Path:
    source = mount.resolve()
    if not (source.is_dir() or source.is_file()):
        raise ConfigError(f"The mount {mount} is not a file or a folder. Correct the path.")
    # A command could swap a mount's source inside a workspace for a link to anywhere.
    if any(path.resolve().is_relative_to(workspaces.root) for path in (mount, *mount.parents)):
        raise ConfigError(f"The mount {mount} is inside the workspace. Leave it out of mounts.")
    if is_dotenv(source.name) and source.is_file():
        raise ConfigError(f"The mount {mount} is private. Give a command what it needs with env.")
    if str(mount) in ("/", "/tmp") or mount.parts[1] in ("proc", "sys", "dev", MOUNT[1:]):
        raise ConfigError(f"{mount} cannot be mounted. Name just the folders that commands need.")
    return source


def _anchors(found: FolderScan) -> list[str]:
    """The folders above whatever is private by its path. A mount cannot be renamed, so each becomes one."""
    paths = [PurePosixPath(path) for path in found.hidden]
    return sorted({str(up) for path in paths if not is_dotenv(path.name) for up in path.parents[:-1]})


def _only_these(folder: Path, attachments: Sequence[str]) -> list[str]:
    """Shows the thread's own attached files, read-only, and no other thread's."""
    argv = ["--tmpfs", f"{MOUNT}/{ATTACHMENTS}"]
    for path in (f"{ATTACHMENTS}/{name}" for name in (".gitignore", *attachments)):
        if not (folder / path).is_symlink():
            argv += ["--ro-bind-try", str(folder / path), f"{MOUNT}/{path}"]
    return [*argv, "--remount-ro", f"{MOUNT}/{ATTACHMENTS}"]


def _hide(path: str, *, is_folder: bool) -> list[str]:
    # Devices do not work on such a mount, so opening the file fails, where an empty one would mislead.
    return ["--tmpfs", path, "--remount-ro", path] if is_folder else ["--ro-bind", "/dev/null", path]
