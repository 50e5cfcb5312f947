"""Loads code that is named as `file.py:name` or `package.module:name`."""

import importlib
import importlib.machinery
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from rondel.common.errors import ConfigError, nearest
from rondel.common.ids import digest
from rondel.tools.results import describe_error


def load(reference: str, folder: Path) -> Any:
    source, _, name = reference.rpartition(":")
    if not source or not name:
        raise ConfigError(f"{reference!r} names no code. Write it as file.py:name or package.module:name.")
    is_file = source.lower().endswith(".py")
    path = (folder / source.replace("\\", "/")).resolve()
    if is_file and not path.is_file():
        raise ConfigError(f"There is no file {path}.")
    # Last on the path, so that a file such as email.py cannot hide the standard library's.
    for place in (folder, path.parent) if is_file else (folder,):
        if str(place) not in sys.path:
            sys.path.append(str(place))
    importlib.invalidate_caches()
    try:
        found: Any = _from_file(path) if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise ConfigError(
            f"{source} cannot be imported{_place(error, folder)}: {describe_error(error)}"
        ) from None
    for part in name.split("."):
        if not hasattr(found, part):
            public = [one for one in dir(found) if not one.startswith("_")]
            raise ConfigError(f"{source} has no {name!r}. {nearest(part, public)}")
        found = getattr(found, part)
    return found


def _from_file(path: Path) -> ModuleType:
    """Once per file, and as the same module that an `import` by its neighbours would give."""
    loaded = sys.modules.get(path.stem)
    spec = loaded.__spec__ if loaded else path.stem.isidentifier() and importlib.util.find_spec(path.stem)
    if spec and spec.origin and Path(spec.origin).resolve() == path:
        return importlib.import_module(path.stem)
    name = f"rondel_user_{digest(str(path))[:12]}"
    if name not in sys.modules:
        own = importlib.util.spec_from_loader(name, importlib.machinery.SourceFileLoader(name, str(path)))
        assert own and own.loader
        sys.modules[name] = module = importlib.util.module_from_spec(own)
        try:
            own.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _place(error: BaseException, folder: Path) -> str:
    own = [
        frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).parent == folder
    ]
    return f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
