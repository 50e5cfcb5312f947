"""Downloads a public model's file from the Hugging Face hub, with a progress bar on standard error."""

import sys
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub.utils.tqdm import tqdm


def download(repo: str, name: str, cache: Path | None = None, revision: str | None = None) -> str:
    """Sends no token, since the user's may have expired. Raises the errors of several HTTP libraries."""
    return huggingface_hub.hf_hub_download(
        repo, name, cache_dir=cache, revision=revision, token=False, tqdm_class=ProgressBar
    )


def failure(repo: str, error: Exception) -> str:
    cause = error.__cause__ or error
    reason = str(cause).strip().partition("\n")[0].rstrip(".") or type(cause).__name__
    return f"Cannot download {repo} from {huggingface_hub.constants.ENDPOINT}: {reason}."


class ProgressBar(tqdm):
    """Redraws in place on a terminal. Anywhere else it writes a plain line every ten seconds."""

    def __init__(self, **options: Any) -> None:
        self._plain = not sys.stderr.isatty()
        self._last_line = ""
        label = options.get("desc", "").rpartition("/")[2]  # The hub may give a whole address.
        options |= {"desc": label, "file": sys.stderr, "disable": False}
        if self._plain:
            options |= {"mininterval": 10, "maxinterval": 60, "miniters": 1, "leave": False}
        super().__init__(**options)  # type: ignore[no-untyped-call]

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if not self._plain:
            return bool(super().display(msg, pos))
        line = f"{self.desc}: {self.n / (self.total or 1):.0%}"
        if self.total and line != self._last_line:
            self._last_line = line
            print(line, file=sys.stderr, flush=True)
        return False  # Nothing was drawn that tqdm would have to erase.
