"""all-MiniLM-L6-v2 on onnxruntime, in 8 bits. Everything here blocks."""

import io
import os
import sys
import threading
from pathlib import Path

from rondel.common.errors import ConfigError
from rondel.embedding import bert, graph
from rondel.embedding.encoder import Encoder, Recipe

NAME = "all-MiniLM-L6-v2"
REPO = "Xenova/all-MiniLM-L6-v2"
# The graph is rebuilt from the names of its nodes, which a new export could change.
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_FILES = ("tokenizer.json", "onnx/model.onnx")
_CONFIG = {"model_type": "bert", "num_hidden_layers": 6, "num_attention_heads": 12}

_loading = threading.Lock()
_loaded: Encoder | None = None


def load() -> Encoder:
    """The model, loaded once for the process."""
    global _loaded
    with _loading:
        _loaded = _loaded or _open(*(_cached() or _download()))
        return _loaded


def _open(tokenizer: str, published: str) -> Encoder:
    """Its vectors can be compared with those of the published graph, which a database may hold."""
    try:
        rebuilt = io.BytesIO()
        bert.convert(_CONFIG, graph.weights(Path(published).read_bytes()), rebuilt, in_8_bits=True)
        return Encoder(tokenizer, rebuilt.getvalue(), Recipe(one_by_one=True))
    except Exception as error:
        raise ConfigError(
            f"The files of {REPO} are damaged ({str(error).splitlines()[0]}). "
            f"Remove them from your Hugging Face cache (`hf cache rm model/{REPO}`) and try again."
        ) from None


def loaded() -> Encoder | None:
    """The model, if that takes no loading. This alone does not block."""
    return _loaded


def is_ready() -> bool:
    """Whether `load` would download nothing."""
    return _loaded is not None or _cached() is not None


def _cached() -> list[str] | None:
    # The hub's client reads this when it is imported.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import try_to_load_from_cache

    found = (try_to_load_from_cache(REPO, name, revision=_REVISION) for name in _FILES)
    paths = [path for path in found if isinstance(path, str)]
    return paths if len(paths) == len(_FILES) else None


def _download() -> list[str]:
    from huggingface_hub import constants

    from rondel.models.local import hub

    notice = f"Downloading the embedding model, once: {REPO} (91 MB, kept in {constants.HF_HUB_CACHE})."
    print(notice, file=sys.stderr, flush=True)
    try:
        return [hub.download(REPO, name, revision=_REVISION) for name in _FILES]
    except Exception as error:
        raise ConfigError(
            f"{hub.failure(REPO, error)} Check the network and the disk and try again, "
            "set HF_ENDPOINT to a mirror, or name another embedder under [embedder]."
        ) from error
