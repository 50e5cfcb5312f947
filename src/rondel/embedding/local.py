"""A model from Hugging Face or a folder, in the layout of sentence-transformers. Everything here blocks."""

import functools
import json
import os
import sys
import threading
from pathlib import Path
from typing import Any, cast, get_args

from rondel.common.errors import ConfigError
from rondel.common.ids import digest
from rondel.embedding.encoder import Encoder, Pooling, Recipe
from rondel.models.local.fetch import model_file

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
FACT_RERANKER = "sentence-transformers/all-MiniLM-L12-v2"
# Rondel's own choices are always built from their safetensors, so that every machine runs the same graph.
_SIZES = {MULTILINGUAL: "480 MB", RERANKER: "92 MB", FACT_RERANKER: "134 MB"}

_SETTINGS = ["config*.json", "modules.json", "sentence_bert_config.json", "tokenizer.json", "*Pooling/*.json"]
_GRAPHS = ("onnx/model.onnx", "model.onnx")
_WEIGHTS = "model.safetensors"
_MODULES = ("Transformer", "Pooling", "Normalize")
# Passages are cut to fit this, so a model that was trained on shorter texts still reads all of one.
_LEAST_TOKENS, _MOST_TOKENS = 256, 1_024
_GRAPH_VERSION = 1
# The multilingual model gives many Korean sentences nearly the vector of these:
# the alphabet, and "that's why".
_KOREAN_FILLERS = ("가나다라마바사", "그래서 그런 거예요")


class LocalModel:
    def __init__(self, name: str) -> None:
        self.name = name
        is_folder = name.startswith((".", "~")) or Path(name).is_absolute() or os.path.isdir(name)  # noqa: PTH112
        self._path = Path(name).expanduser().absolute() if is_folder else None
        self._graphs = () if name in _SIZES else _GRAPHS
        self._loading = threading.Lock()
        self._loaded: Encoder | None = None

    @property
    def is_loaded(self) -> bool:
        return self._loaded is not None

    def is_ready(self) -> bool:
        """Whether `load` would download nothing."""
        return bool(self._loaded or self._path or self._downloaded())

    def load(self) -> Encoder:
        with self._loading:
            try:
                self._loaded = self._loaded or self._open(
                    self._path or self._downloaded() or self._download()
                )
            except ConfigError:
                raise
            except Exception as error:  # The libraries have no base classes of their own.
                reason = f"its settings lack {error}" if isinstance(error, KeyError) else str(error)
                reason = reason.strip().partition("\n")[0].rstrip(".")
                raise ConfigError(f"The model {self.name} cannot be run: {reason}.") from error
            return self._loaded

    def _open(self, folder: Path) -> Encoder:
        if not folder.is_dir():
            raise ValueError(f"{folder} is not a folder")
        if not (folder / "tokenizer.json").exists():
            raise ValueError("it has no tokenizer.json")
        recipe = _recipe(folder)._replace(fillers=_KOREAN_FILLERS if self.name == MULTILINGUAL else ())
        graph = self._graph_in(folder) or _converted(folder, scorer=self.name == RERANKER)
        encoder = Encoder(folder / "tokenizer.json", graph, recipe)
        if encoder.embed(["Hello."]).ndim != 2:
            raise ValueError("its graph gives no vectors")
        return encoder

    def _graph_in(self, folder: Path) -> Path | None:
        return next((folder / name for name in self._graphs if (folder / name).exists()), None)

    def _downloaded(self) -> Path | None:
        """The hub's cache may hold only part of a model, so a whole download leaves a note."""
        try:
            folder = Path(self._note().read_text(encoding="utf-8"))
            return folder if self._graph_in(folder) or (folder / _WEIGHTS).exists() else None
        except OSError:
            return None

    def _note(self) -> Path:
        return _cache() / f"{digest(self.name)[:24]}.txt"

    def _download(self) -> Path:
        # The hub's client reads this when it is imported.
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        from huggingface_hub import constants, snapshot_download

        from rondel.models.local import hub

        def fetch(patterns: list[str]) -> Path:
            try:
                return Path(
                    snapshot_download(
                        self.name, allow_patterns=patterns, token=False, tqdm_class=hub.ProgressBar
                    )
                )
            except Exception as error:
                raise ConfigError(
                    f"{hub.failure(self.name, error)} Check the name, the network and the disk, "
                    "or set HF_ENDPOINT to a mirror."
                ) from error

        size = f"{_SIZES[self.name]}, " if self.name in _SIZES else ""
        notice = f"Downloading a model, once: {self.name} ({size}kept in {constants.HF_HUB_CACHE})."
        print(notice, file=sys.stderr, flush=True)
        folder = fetch([*_SETTINGS, *(name + end for name in self._graphs for end in ("", "_data"))])
        if not self._graph_in(folder):
            _convertible(folder)
            folder = fetch([*_SETTINGS, _WEIGHTS])
        _cache().mkdir(parents=True, exist_ok=True)
        draft = self._note().with_suffix(f".{os.getpid()}")
        draft.write_text(str(folder), encoding="utf-8")
        draft.replace(self._note())
        return folder


@functools.cache
def model(name: str) -> LocalModel:
    """One for the process, however many runtimes it has."""
    return LocalModel(name)


def _cache() -> Path:
    return model_file().parent / "encoders"


def _convertible(folder: Path) -> dict[str, Any]:
    from rondel.embedding import bert

    if not (config := _json(folder / "config.json")):
        raise ValueError("it has neither an ONNX file nor a config.json")
    bert.check(config)
    return dict(config)


def _converted(folder: Path, *, scorer: bool) -> Path:
    """The graph gets its name only when it is whole, and one process builds it while the others wait."""
    from filelock import FileLock
    from safetensors.numpy import load_file

    from rondel.embedding import bert

    config, weights = _convertible(folder), folder / _WEIGHTS
    if not weights.exists():
        raise ValueError(f"it has neither {_GRAPHS[0]} nor {_WEIGHTS}")
    stat = weights.stat()
    key = digest(_GRAPH_VERSION, str(weights.resolve()), stat.st_size, stat.st_mtime_ns, config)
    target = _cache() / f"{key[:24]}.onnx"
    if target.exists():
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_suffix(".lock")):
            if not target.exists():
                with (draft := target.with_suffix(".draft")).open("wb") as file:
                    bert.convert(config, load_file(weights), file, in_8_bits=scorer, scorer=scorer)
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(target)
    except OSError as error:
        raise ConfigError(
            f"Cannot write a model to {target.parent}: {error}. "
            "Fix that, or set RONDEL_CACHE to another folder."
        ) from error
    return target


def _recipe(folder: Path) -> Recipe:
    pooling = "mean"
    for module in _json(folder / "modules.json"):
        if (kind := module["type"].rpartition(".")[2]) not in _MODULES:
            raise ValueError(f"it has a {kind} module, and only {', '.join(_MODULES)} are run")
        if kind == "Pooling":
            pooling = _pooling(json.loads((folder / module["path"] / "config.json").read_bytes()))
    reading = _json(folder / "sentence_bert_config.json")
    config = _json(folder / "config.json")
    # RoBERTa's count includes two positions that it never uses.
    positions = config.get("max_position_embeddings", 512) - 2 * ("roberta" in config.get("model_type", ""))
    settings = _json(folder / "config_sentence_transformers.json")
    prompts = settings.get("prompts") or {}
    default = prompts.get(settings.get("default_prompt_name"), "")
    return Recipe(
        tokens=min(max(reading.get("max_seq_length") or 0, _LEAST_TOKENS), _MOST_TOKENS, positions),
        pooling=cast("Pooling", pooling),
        query_prefix=prompts.get("query") or default,
        text_prefix=next(filter(None, map(prompts.get, ("document", "passage", "corpus"))), default),
        lower_case=bool(reading.get("do_lower_case")),
    )


def _pooling(config: dict[str, Any]) -> str:
    # Older files have a switch for each mode, such as pooling_mode_cls_token.
    switched = [key.split("_")[2] for key, on in config.items() if key.startswith("pooling_mode_") and on]
    mode = config.get("pooling_mode") or " and ".join(switched)
    if mode not in get_args(Pooling):
        raise ValueError(f"its pooling is {mode!r}, not one of {', '.join(get_args(Pooling))}")
    return str(mode)


def _json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError as error:
        raise ValueError(f"{path.name} is not JSON ({error})") from None
