"""all-MiniLM-L6-v2 on onnxruntime. Everything here blocks."""

import contextlib
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from rondel.common.errors import ConfigError
from rondel.models.local.cpus import usable_cores

NAME = "all-MiniLM-L6-v2"
REPO = "Xenova/all-MiniLM-L6-v2"
_FILES = ("tokenizer.json", "onnx/model.onnx")
_TOKENS = 256
_MOST_THREADS = 4

_loading = threading.Lock()
_loaded: "MiniLM | None" = None


class MiniLM:
    def __init__(self, tokenizer: str, weights: str) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime
        from tokenizers import Tokenizer

        options = onnxruntime.SessionOptions()
        # Sharing one short text between threads costs a third more. Batches run side by side instead.
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        try:
            self._tokenizer = Tokenizer.from_file(tokenizer)
            self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        except Exception as error:  # Neither library has a base class of its own.
            raise ConfigError(
                f"The files of {REPO} are damaged ({str(error).splitlines()[0]}). "
                f"Remove them from your Hugging Face cache (`hf cache rm model/{REPO}`) and try again."
            ) from None
        self._tokenizer.enable_truncation(_TOKENS)
        self._tokenizer.no_padding()

    def embed(self, texts: list[str]) -> NDArray[np.float32]:
        """The sum of each text's token vectors. Several threads may call it at once."""
        # One by one, because encode_batch starts a thread pool that does not survive a fork.
        encoded = [self._tokenizer.encode(text).ids for text in texts]
        ids = np.zeros((len(texts), max(map(len, encoded))), np.int64)
        mask = np.zeros_like(ids)
        for row, tokens in enumerate(encoded):
            ids[row, : len(tokens)] = tokens
            mask[row, : len(tokens)] = 1
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        hidden = self._session.run(None, feed)[0]
        summed: NDArray[np.float32] = np.einsum("btd,bt->bd", hidden, mask.astype(np.float32))
        return summed


def load() -> MiniLM:
    """The model, loaded once for the process."""
    global _loaded
    with _loading:
        _loaded = _loaded or MiniLM(*(_cached() or _download()))
        return _loaded


def background(threads: int) -> ThreadPoolExecutor:
    """Threads for texts that are to be stored. They give way to the turns that people are waiting for."""
    return ThreadPoolExecutor(threads, "rondel-embed", _lower_priority)


def threads() -> int:
    return min(_MOST_THREADS, usable_cores() or os.cpu_count() or 1)


def _lower_priority() -> None:
    if sys.platform == "linux":  # Elsewhere `nice` applies to the whole process.
        with contextlib.suppress(OSError):
            os.nice(10)


def is_ready() -> bool:
    """Whether `load` would download nothing."""
    return _loaded is not None or _cached() is not None


def _cached() -> list[str] | None:
    # The hub's client reads this when it is imported.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import try_to_load_from_cache

    paths = [path for name in _FILES if isinstance(path := try_to_load_from_cache(REPO, name), str)]
    return paths if len(paths) == len(_FILES) else None


def _download() -> list[str]:
    from huggingface_hub import constants

    from rondel.models.local import hub

    notice = f"Downloading the embedding model, once: {REPO} (91 MB, kept in {constants.HF_HUB_CACHE})."
    print(notice, file=sys.stderr, flush=True)
    try:
        return [hub.download(REPO, name) for name in _FILES]
    except Exception as error:
        raise ConfigError(
            f"{hub.failure(REPO, error)} Check the network and the disk and try again, "
            "set HF_ENDPOINT to a mirror, or name another embedder under [embedder]."
        ) from error
