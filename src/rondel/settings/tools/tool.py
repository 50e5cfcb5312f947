"""A function that a model may call."""

import copy
import functools
import inspect
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, Literal, ParamSpec, Self, TypedDict, Unpack, cast, overload

from pydantic_core import core_schema
from typing_extensions import TypeVar

from rondel.common import checks
from rondel.common.checks import Seconds, must_be
from rondel.common.declare import Kept, check_fields, setting, settings
from rondel.common.errors import ConfigError, nearest
from rondel.common.secrets import Secrets
from rondel.core.entries import Approver, Effect
from rondel.core.files import File
from rondel.core.waits.pauses import Resumed
from rondel.settings.hooks import UserFunction
from rondel.settings.tools.signature import SchemaSignature, Signature, check_early

_FLAG_OR_FUNCTION = core_schema.union_schema([core_schema.bool_schema(), core_schema.callable_schema()])
Approval = Annotated[
    bool | Callable[..., bool | Awaitable[bool]], must_be("true, false or a function", _FLAG_OR_FUNCTION)
]
Preview = Callable[..., str | Awaitable[str]]
When = Callable[..., object]
# From a fetch's arguments: None if its host is listed by name, True if it sends more than its address, and
# otherwise the address.
Fetches = Callable[[Mapping[str, Any]], str | Literal[True] | None]

DepsT = TypeVar("DepsT", default=Any)
Parameters = ParamSpec("Parameters")
ResultT = TypeVar("ResultT")
SecretT = TypeVar("SecretT", bound=str | bytes | None)

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@dataclass(frozen=True, kw_only=True)
class ToolContext(Generic[DepsT]):
    """Whose run this is. Rondel fills it in, and the model sees none of it."""

    user: str | None
    tenant: str
    run_id: str
    agent: str = ""
    thread: str = ""
    idempotency_key: str
    deps: DepsT
    context: Mapping[str, Any] = field(default_factory=dict)
    preview: str | None = None  # Of an approved call, as it stood when the gate let the call through.
    _resumed: Resumed | None = field(default=None, repr=False, compare=False)  # After a `Pause`.
    _handle: Callable[[], str | None] | None = field(default=None, repr=False, compare=False)
    _secrets: Secrets = field(default_factory=Secrets, repr=False, compare=False)
    _attachments: Sequence[str] = field(default=(), repr=False, compare=False)  # Its thread's, by folder.
    _is_marked: bool = field(default=False, repr=False, compare=False)  # It follows a stranger's text.
    # The files that this call has attached. None in code that is no tool.
    attached: list[File] | None = field(default=None, repr=False, compare=False)

    def attach(self, file: File) -> None:
        """Hands a file to the person. It is in `run.outputs` once this call has returned."""
        if not isinstance(file, File):
            raise ConfigError(f"attach takes a File(data, media_type, name=), not {type(file).__name__}.")
        if self.attached is None:
            raise ConfigError("Only a tool can attach a file, since it is stored with the tool's result.")
        self.attached.append(file)

    @property
    def handle(self) -> str:
        """The secret by which this call's result can be given later, if the tool returns `Deferred`."""
        if not (handle := self._handle and self._handle()):
            raise ConfigError("Only a tool has a handle, and only once its call has started.")
        return self.secret(handle)

    def secret(self, value: SecretT) -> SecretT:
        """Gives the value back, and keeps it out of logs and of this run's results, errors and answer."""
        if value is not None:
            text = value.decode(errors="replace") if isinstance(value, bytes) else value
            self._secrets.add(checks.text("A secret", text))
        return value


class ToolOptions(TypedDict, total=False):
    name: str | None
    description: str | None
    effect: Effect
    approval: Approval
    approver: Approver
    timeout: float
    preview: Preview | None
    untrusted: bool
    sends: bool
    unattended: bool
    when: When | None


@settings
class Tool(Generic[Parameters, ResultT]):
    """What `@tool` makes of a function. Calling it calls the function."""

    # True where the preview changes only with what the call would do, so that every change is asked about.
    exact_preview = False
    instructions = ""  # Added to those of an agent that is offered it.

    function: Callable[Parameters, ResultT] = field(kw_only=False)
    name: Kept[str, str | None] = setting(None, "By default, the function's.")
    description: str | None = None
    effect: Effect = "write"
    approval: Approval = False
    approver: Approver = "staff"
    timeout: Seconds = 60.0
    preview: Preview | None = None
    untrusted: bool = False
    sends: bool = False
    unattended: bool = False
    when: When | None = None

    def __post_init__(self) -> None:
        function = self.function
        if not callable(function):
            raise ConfigError(f"A tool must be a function, not {function!r}.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError(f"The tool {function.__name__} yields. A tool must return its result.")
        named = function.func if isinstance(function, functools.partial) else function
        functools.update_wrapper(self, named, updated=())
        self.name = checks.text(
            "A tool's name", self.name or getattr(named, "__name__", type(named).__name__)
        )
        if not _NAME.fullmatch(self.name):
            raise ConfigError(
                f"{self.name!r} cannot name a tool: providers allow 1 to 64 letters, digits, _ and -. "
                "Give it one with tool(name=...)."
            )
        check_fields(self, f"The {{}} of {self.name}")
        self.fetches: Fetches | None = None
        if isinstance(named, Tool):
            self.when = self.when or named.when
        self.condition = self.when and UserFunction.checked(f"The `when` of {self.name},", self.when)
        if isinstance(named, Tool):  # A partial of a tool reads and sends what that tool does.
            self.untrusted |= named.untrusted
            self.sends |= named.sends or named.fetches is not None

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> ResultT:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Self | Tool[..., ResultT]":
        """Lets `@tool` decorate a method."""
        if instance is None:
            return self
        bound = copy.copy(self)
        bound.function = self.function.__get__(instance, owner)
        return bound

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    # Read late, so that annotations may name classes that are defined further down their module.
    @functools.cached_property
    def signature(self) -> Signature | SchemaSignature:
        return Signature(self.name, self.function, injected=ToolContext)

    def wanted_by(self, rule: Callable[..., Any], what: str) -> list[str]:
        """The names that an approval predicate or a preview is called with."""
        offered = [*self.signature.names, "ctx"]
        wanted = []
        for name, parameter in inspect.signature(rule).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                return offered
            if name in offered:
                wanted.append(name)
            elif parameter.default is parameter.empty:
                hint = nearest(name, offered)
                raise ConfigError(f"The {what} of {self.name} takes {name!r}, which the tool lacks. {hint}")
        return wanted

    def check(self) -> None:
        """Checks the approval predicate and the preview, so that a wrong one fails before any call."""
        for what, rule in (("approval", self.approval), ("preview", self.preview)):
            if callable(rule):
                self.wanted_by(rule, what)

    def options(self) -> ToolOptions:
        return cast(ToolOptions, {key: getattr(self, key) for key in ToolOptions.__annotations__})

    def definition(self) -> dict[str, Any]:
        """What the model is told of this tool."""
        description = self.signature.description if self.description is None else self.description
        return {"name": self.name, "description": description, "parameters": self.signature.schema}


class SchemaTool(Tool[..., Any]):
    """A tool that a JSON Schema describes. Its function is called as `function(arguments, ctx)`."""

    def __init__(
        self, function: Callable[..., Any], schema: dict[str, Any], **options: Unpack[ToolOptions]
    ) -> None:
        super().__init__(function, **options)
        self.signature = SchemaSignature(schema)


@overload
def tool(
    function: Callable[Parameters, ResultT], /, **options: Unpack[ToolOptions]
) -> Tool[Parameters, ResultT]: ...
@overload
def tool(
    **options: Unpack[ToolOptions],
) -> Callable[[Callable[Parameters, ResultT]], Tool[Parameters, ResultT]]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Makes a tool of a function, sync or async. Its signature and docstring tell the model how to call it.

    `effect` says what may happen after a crash: a `read` or `idempotent` tool runs again, and a `write`
    tool (the default) never does. `timeout` is in seconds, 60 by default. `approval` makes a call wait for
    a person, who is shown what `preview` returns. Both functions are given the arguments that they name.

    `untrusted` says that its results are a stranger's text. Once a run has read some, a call waits for a
    person if it is not a `read` or if it `sends` its arguments to a place that the model chooses, unless the
    tool is `unattended`: harmless whatever its arguments.

    `when` is a function of `ctx`. Unless it says yes, the tool is neither offered nor let through the gate.
    """
    checks.known_keys("@tool", options, ToolOptions.__annotations__)
    if function is None:
        return lambda function: tool(function, **options)
    if isinstance(function, Tool):
        again = Tool(function.function, **function.options() | options)
        again.fetches = function.fetches
        again.exact_preview = function.exact_preview and again.preview is function.preview
        if isinstance(function, SchemaTool):
            again.signature = function.signature
        return again
    made = Tool(function, **options)
    check_early(made.name, function, injected=ToolContext)
    return made
