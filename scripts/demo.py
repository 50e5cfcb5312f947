"""The tour that `scripts/demo` gives. It runs `rondel` commands in a project like those of `rondel init`."""

import json
import os
import shutil
import subprocess
import sys
import time
import webbrowser
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

from rondel.models.local import fetch
from rondel.models.providers import default_model

DB = Path(os.environ.get("RONDEL_DB") or Path(__file__).parent.parent / "rondel.db").absolute()


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def ollama_address() -> str:
    given = os.environ.get("OLLAMA_HOST") or "127.0.0.1"
    if "://" in given:
        return given.rstrip("/")
    return f"http://{given}" if urlsplit(f"//{given}").port else f"http://{given}:11434"


def ask_ollama(path: str, body: Any = None) -> Any:
    request = Request(ollama_address() + path, body and json.dumps(body).encode())
    with build_opener(ProxyHandler({})).open(request, timeout=5) as reply:
        return json.load(reply)


def ollama_model() -> str | None:
    """The newest model of a running Ollama that can call tools. A cloud model is left out: it is not free."""
    try:
        installed = [one["name"] for one in ask_ollama("/api/tags")["models"] if not one.get("remote_host")]
        for name in installed:
            if "tools" in ask_ollama("/api/show", {"model": name}).get("capabilities", ()):
                return str(name)
    except (OSError, ValueError, KeyError):
        return None
    say("Ollama is running, but none of its models can call tools.")
    return None


def choose_model(settings: Path, *, is_tour: bool) -> list[str]:
    """Says what the first answer will take, and gives the options for `rondel run`."""
    if default_model(os.environ)[0].name != "local":
        return []
    if name := ollama_model():
        say(f"No API key is set, so using {name} from the Ollama that is running.")
        with settings.open("a") as file:
            file.write(
                f"\n[models.ollama]\nname = {json.dumps(f'ollama:{name}')}\n"
                f"base_url = {json.dumps(f'{ollama_address()}/v1')}\nprice = {{ input = 0, output = 0 }}\n"
            )
        return ["--model", "ollama"]
    say("No API key is set and no Ollama was found, so a small model will run on this machine.")
    if not fetch.is_ready():
        say(f"It {fetch.plan()}.\nThat takes about 5 minutes at 100 Mbit/s, and a minute to convert.")
    say(f"On two cores, it needs about {'5 minutes for the tour' if is_tour else 'a minute to answer'}.")
    say("To skip the wait, press Ctrl-C, and start Ollama or set a key such as ANTHROPIC_API_KEY.")
    return []


def rondel(settings: Path, *arguments: str, **streams: Any) -> str:
    command = [sys.executable, "-m", "rondel", "--config", str(settings), *arguments]
    done = subprocess.run(command, env=os.environ | {"RONDEL_DB": str(DB)}, text=True, **streams)
    if done.returncode:
        sys.exit(done.stderr or done.returncode)
    return done.stdout


def tour(settings: Path, options: list[str]) -> None:
    user = ["--user", f"demo-{time.time():.0f}"]  # A new person each time, of whom nothing is known yet.

    def turn(title: str, message: str) -> None:
        say(f"\n{title}\n> {message}")
        rondel(settings, "run", message, *options, *user)

    turn("1. A turn with a tool and a citation", "I live near Austin and I love hiking. Where should I go?")
    say("\n2. What was learned, after the answer was sent")
    rondel(settings, "memory", "list", *user, stdout=sys.stderr)
    turn("3. A new thread, in a new process", "Any good trails near me this weekend?")


def open_last_chart(settings: Path) -> None:
    [run] = json.loads(rondel(settings, "runs", "list", "--limit", "1", "--json", capture_output=True))
    chart = settings.with_name("run.html")
    say("\nEvery run draws its own flow chart.")
    rondel(settings, "runs", "chart", run["id"], "--output", str(chart))
    os.environ.pop("TERM", None)  # Otherwise a browser for the terminal is tried, which cannot play it.
    if not webbrowser.open(chart.as_uri()):
        say("Open that file in a browser.")


def main(arguments: list[str]) -> None:
    is_tour = not arguments or arguments[0].startswith("-")
    template = "companion" if is_tour else "assistant"
    project = DB.parent / "demo" / template
    shutil.copytree(str(files("rondel.cli") / "templates" / template), project, dirs_exist_ok=True)
    settings = project / "rondel.toml"
    if not any(one.startswith("--model") for one in arguments):
        arguments = [*arguments, *choose_model(settings, is_tour=is_tour)]
    if is_tour:
        say("Memory needs a 91 MB embedding model, which is downloaded once.")
        tour(settings, arguments)
    else:
        say(f"\n> {arguments[0]}")
        rondel(settings, "run", *arguments)
    open_last_chart(settings)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
