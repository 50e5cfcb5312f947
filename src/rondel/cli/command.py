"""Makes a command of an async function, and gives it the options that many commands share."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from rondel.cli.filters import run_filters
from rondel.cli.opening import read_config
from rondel.cli.options import Tenant, Thread, User
from rondel.cli.terminal import Terminal, run_and_exit
from rondel.common import checks
from rondel.common.errors import ConfigError
from rondel.config import Config
from rondel.core.costs.budget import Budget
from rondel.intake.filters import RunFilters
from rondel.reading import read_file
from rondel.service.runs import Person, Reach, Submission

Work = TypeVar("Work", bound=Callable[..., Awaitable[int | None]])

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
Key = Annotated[
    str | None, typer.Option("--key", help="The same key gives the same run, never a second one.")
]
Files = Annotated[
    list[Path] | None, typer.Option("--file", help="Attach an image or a document. Repeat it for more.")
]
TrustedFiles = Annotated[
    list[Path] | None,
    typer.Option("--trusted-file", help="Attach a file that you wrote. Reading it makes no call wait."),
]
Caps = Annotated[
    list[str] | None,
    typer.Option(
        "--budget", metavar="CAP=N", help="Lower passes, tokens, usd or seconds. Repeat it for more."
    ),
]


def _reach(user: User = None, tenant: Tenant = None) -> Reach:
    return Reach(user=user, tenant=tenant)


def _person(user: Annotated[str, typer.Option(help="The person's id.")], tenant: Tenant = None) -> Person:
    return Person(user=user, tenant=tenant)


def _submission(
    user: User = None,
    tenant: Tenant = None,
    thread: Thread = None,
    key: Key = None,
    file: Files = None,
    trusted_file: TrustedFiles = None,
    budget: Caps = None,
) -> Submission:
    files = [read_file(path, untrusted=True) for path in file or ()]
    files += [read_file(path, untrusted=False) for path in trusted_file or ()]
    return Submission(
        user=user, tenant=tenant, thread=thread, key=key, files=files, budget=budget_of(budget or ())
    )


def budget_of(given: Iterable[str]) -> Budget:
    caps: dict[str, Any] = {}
    for cap in (cap for one in given for cap in one.split(",")):
        name, _, number = cap.strip().partition("=")
        try:
            caps[name] = int(number) if number.isdecimal() else float(number)
        except ValueError:
            raise ConfigError(f"--budget takes a cap and a number, such as usd=0.05, not {cap!r}.") from None
    return Budget(**checks.known_keys("--budget", caps, Budget.__annotations__))


# A parameter of one of these types stands for the options of the function that makes it.
_MADE_BY: dict[Any, Callable[..., Any]] = {
    Config: read_config,
    Reach: _reach,
    RunFilters: run_filters,
    Person: _person,
    Submission: _submission,
}
_JSON = inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=AsJson)


def command(app: typer.Typer, name: str | None = None, *, json: bool = True) -> Callable[[Work], Work]:
    """The function takes the terminal first, and may give an exit code. `json=False` leaves --json out."""

    def register(work: Work) -> Work:
        _, *wanted = inspect.signature(work).parameters.values()
        makers = {one.name: _MADE_BY[one.annotation] for one in wanted if one.annotation in _MADE_BY}
        taken = {key: inspect.signature(make).parameters for key, make in makers.items()}
        own = [one for one in wanted if one.name not in makers]
        every = [
            *own,
            *(one for group in reversed(taken.values()) for one in group.values()),
            *[_JSON] * json,
        ]

        def invoke(as_json: bool = False, **given: Any) -> None:
            def start(terminal: Terminal) -> Awaitable[int | None]:
                made = {key: make(*(given[option] for option in taken[key])) for key, make in makers.items()}
                return work(terminal, **made, **{one.name: given[one.name] for one in own})

            run_and_exit(start, as_json)

        # Typer reads a command's options from these two.
        vars(invoke)["__signature__"] = inspect.Signature(
            [one.replace(kind=one.KEYWORD_ONLY) for one in every]
        )
        invoke.__annotations__ = {one.name: one.annotation for one in every}
        app.command(name or work.__name__, help=inspect.getdoc(work))(invoke)
        return work

    return register
