"""`rondel init` and `rondel schema`."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from rondel.cli.terminal import Terminal
from rondel.common import checks
from rondel.common.errors import ConfigError
from rondel.config.schema import json_schema

_TEMPLATES = Path(__file__).parents[2] / "templates"
# Dot files are named without the dot in a template, where git and packaging would act on them.
_DOTTED = ("gitignore", "env.example")
_NEXT = "next.txt"  # The commands to try first.
_NAMES = sorted(one.name for one in _TEMPLATES.iterdir() if one.is_dir())


async def init(
    terminal: Terminal,
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to put it.")] = Path(),
    template: Annotated[str, typer.Option(help=f"One of {', '.join(_NAMES)}.")] = "assistant",
) -> int:
    """Start a project."""
    checks.choice("--template", template, _NAMES)
    source = _TEMPLATES / template
    files = {
        folder / (f".{file.name}" if file.name in _DOTTED else file.relative_to(source)): file
        for file in sorted(source.rglob("*"))
        if file.is_file() and file.name != _NEXT and "__pycache__" not in file.relative_to(source).parts
    }
    taken = [target for target in files if target.exists()]
    if clashes := [target for target in taken if not target.name.startswith(".")]:
        raise ConfigError(
            f"{clashes[0]} already exists, and nothing was changed. Give `rondel init` a new folder."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"Cannot make the folder {folder}: {error.strerror}.") from None
    made = [target for target in files if target not in taken]
    for target in made:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(files[target].read_bytes())

    if terminal.as_json:
        terminal.json({"template": template, "files": [str(target) for target in made]})
        return 0
    terminal.print(
        f"Made {', '.join(str(target.relative_to(folder)) for target in made)} in {folder.absolute()}."
    )
    if folder / ".gitignore" in taken:
        terminal.note(("Add .env and rondel.db* to your .gitignore.", "yellow"))
    commands = [] if folder == Path() else [f"cd {shlex.quote(str(folder))}"]
    commands += (source / _NEXT).read_text(encoding="utf-8").splitlines() if (source / _NEXT).exists() else []
    terminal.print("\n  ".join(["\nNext:", *commands]))
    return 0


def schema() -> None:
    """Print the JSON Schema of rondel.toml, for an editor."""
    typer.echo(json.dumps(json_schema(), indent=2))
