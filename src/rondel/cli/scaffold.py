"""`rondel init`."""

import shlex
from pathlib import Path

from rondel.cli.terminal import Terminal
from rondel.core import checks
from rondel.core.errors import ConfigError

_TEMPLATES = Path(__file__).parent / "templates"
# Dot files are named without the dot in a template, where git and packaging would act on them.
_DOTTED = ("gitignore", "env.example")


def init(terminal: Terminal, folder: Path, template: str) -> int:
    checks.choice("--template", template, [one.name for one in _TEMPLATES.iterdir() if one.is_dir()])
    sources = sorted(file for file in (_TEMPLATES / template).iterdir() if file.is_file())
    files = {folder / (f".{file.name}" if file.name in _DOTTED else file.name): file for file in sources}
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
        target.write_bytes(files[target].read_bytes())

    if terminal.as_json:
        terminal.json({"template": template, "files": [str(target) for target in made]})
        return 0
    terminal.print(f"Made {', '.join(target.name for target in made)} in {folder.absolute()}.")
    if folder / ".gitignore" in taken:
        terminal.note(("Add .env and rondel.db* to your .gitignore.", "yellow"))
    enter = "" if folder == Path() else f"  cd {shlex.quote(str(folder))}\n"
    question = "How many days are there from 2027-03-01 to 2027-12-24?"
    terminal.print(f'\nNext:\n{enter}  rondel check\n  rondel run "{question}"')
    return 0
