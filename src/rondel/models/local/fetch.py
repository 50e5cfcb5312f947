"""Download the default model and convert it, once for each cache folder."""

import errno
import os
import shutil
import sys
from importlib.resources import files
from pathlib import Path

from rondel.common.errors import ConfigError
from rondel.models.local.header import trained_window

REPO = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
WEIGHTS = "model.safetensors"
SOURCES = ("config.json", "tokenizer.json", WEIGHTS)
DOWNLOAD_BYTES = 3_425_000_000
KEPT_BYTES = 1_821_000_000

_OTHER_FOLDER = "set RONDEL_CACHE to another folder"


def model_file() -> Path:
    """Where the default model is, or will be."""
    shared = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = Path(os.environ.get("RONDEL_CACHE") or Path(shared, "rondel"))
    return folder.expanduser().absolute() / "SmolLM2-1.7B-Instruct-Q8_0.gguf"


def chat_template() -> str:
    return files(__package__).joinpath("smollm2.jinja").read_text(encoding="utf-8")


def is_ready() -> bool:
    # Unlike Path.exists, this does not raise for a folder that we may not enter.
    return os.path.exists(model_file())  # noqa: PTH110


def plan() -> str:
    """What `prepare` would do."""
    return f"will download {_gb(DOWNLOAD_BYTES)} on first use and keep {_gb(KEPT_BYTES)} at {model_file()}"


def prepare() -> None:
    """Make sure that the default model's file exists. It gets its name only when it is whole."""
    if is_ready():
        return
    from filelock import FileLock, Timeout

    target = model_file()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(target.with_suffix(".lock"))
        try:
            lock.acquire(timeout=0)
        except Timeout:
            _say("Waiting for the local model, which is already being prepared.")
            lock.acquire()
        try:
            if not target.exists():
                _build(target)
        finally:
            lock.release()
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            problem = f"The disk of {target.parent} is full. Free some space"
        else:
            problem = f"Cannot write the local model to {target.parent}: {error}. Fix that"
        raise ConfigError(f"{problem}, or {_OTHER_FOLDER}.") from error


def _build(target: Path) -> None:
    # The hub's client reads this when it is imported.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    # Downloads go to a folder of our own, so deleting them cannot touch the user's Hugging Face cache.
    scratch = target.with_suffix(".work")
    draft = scratch / "draft"
    scratch.mkdir(exist_ok=True)
    for leftover in [draft, *scratch.rglob("*.incomplete")]:  # From a process that was killed.
        leftover.unlink(missing_ok=True)

    found = {name: _cached(name, None) or _cached(name, scratch) for name in SOURCES}
    _check_space(target.parent, KEPT_BYTES + (0 if found[WEIGHTS] else DOWNLOAD_BYTES))
    source = "already downloaded" if found[WEIGHTS] else f"a {_gb(DOWNLOAD_BYTES)} download"
    _say(f"Preparing the local model, once: {REPO} ({source}; {_gb(KEPT_BYTES)} kept in {target.parent}).")
    sources = {name: path or _download(name, scratch) for name, path in found.items()}
    try:
        _convert(sources, draft)
        trained_window(draft)
        draft.replace(target)
    except (ValueError, KeyError) as error:
        shutil.rmtree(scratch, ignore_errors=True)
        fix = "Try again."
        if any(scratch not in path.parents for path in sources.values()):
            fix = f"Remove them from your Hugging Face cache (`hf cache rm model/{REPO}`) and try again."
        raise ConfigError(f"The files of {REPO} are damaged ({error}). {fix}") from error
    finally:
        draft.unlink(missing_ok=True)
    shutil.rmtree(scratch, ignore_errors=True)
    _say("The local model is ready.")


def _cached(name: str, cache: Path | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(REPO, name, cache_dir=cache)
    return Path(found) if isinstance(found, str) else None


def _check_space(folder: Path, needed: int) -> None:
    if (free := shutil.disk_usage(folder).free) < needed:
        raise ConfigError(
            f"Preparing the local model needs {_gb(needed)} in {folder}, which has {_gb(free)} free. "
            f"Free some space, or {_OTHER_FOLDER}."
        )


def _download(name: str, scratch: Path) -> Path:
    from rondel.models.local import hub

    try:
        return Path(hub.download(REPO, name, scratch))
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EACCES):
            raise
        raise ConfigError(
            f"{hub.failure(REPO, error)} Check the network and try again, "
            "set HF_ENDPOINT to a mirror, or use a GGUF file that you have with `local:PATH`."
        ) from error


def _convert(sources: dict[str, Path], draft: Path) -> None:
    from rondel.models.local.convert import convert
    from rondel.models.local.hub import ProgressBar

    with ProgressBar(desc="Converting", total=100, bar_format="{l_bar}{bar}| {elapsed}<{remaining}") as bar:
        convert(sources, draft, chat_template(), lambda done, total: bar.update(100 * done // total - bar.n))
    # Otherwise a power cut could leave the final name on a file whose data never reached the disk.
    with draft.open("r+b") as file:
        os.fsync(file.fileno())


def _gb(size: int) -> str:
    return f"{size / 1e9:.1f} GB"


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
