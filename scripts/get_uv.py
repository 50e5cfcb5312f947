"""Puts the uv program in a folder. It needs neither venv nor pip, which some systems package apart."""

import hashlib
import io
import json
import platform
import subprocess
import sys
import tempfile
import urllib.request
import zipfile
from pathlib import Path


def with_pip(scratch: Path) -> bytes:
    """pip comes first because it knows the user's mirror, if there is one."""
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--dest"]
    subprocess.run([*command, str(scratch), "uv"], check=True, capture_output=True)
    return next(scratch.glob("uv-*.whl")).read_bytes()


def without_pip() -> bytes:
    linux = "manylinux" if platform.libc_ver()[0] == "glibc" else "musllinux"
    system = {"Linux": linux, "Darwin": "macosx"}.get(platform.system(), "win")
    ending = f"_{platform.machine().lower()}"
    with urllib.request.urlopen("https://pypi.org/pypi/uv/json", timeout=60) as response:
        files = json.load(response)["urls"]
    for file in files:
        if system in file["filename"] and f"{ending}." in file["filename"]:
            with urllib.request.urlopen(file["url"], timeout=60) as response:
                wheel = response.read()
            if hashlib.sha256(wheel).hexdigest() != file["digests"]["sha256"]:
                raise OSError("the download is damaged")
            return wheel
    raise OSError(f"there is no build for {platform.platform()}")


def main(folder: Path) -> None:
    print(f"Installing uv in {folder}", file=sys.stderr)
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        try:
            wheel = with_pip(Path(scratch))
        except subprocess.CalledProcessError:
            wheel = without_pip()
        with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
            [name] = [name for name in archive.namelist() if name.endswith(("scripts/uv", "scripts/uv.exe"))]
            program = Path(scratch, "program")
            program.write_bytes(archive.read(name))
        program.chmod(0o755)
        program.replace(folder / "uv")


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except OSError as error:
        sys.exit(f"Cannot get uv: {error}. Check the network, or install uv yourself, and try again.")
