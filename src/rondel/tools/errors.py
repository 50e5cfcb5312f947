"""What a model is told of an exception in a user's code, and what is kept of it for admins."""

import re
import traceback
from collections.abc import Iterator

from rondel.common.errors import ToolError
from rondel.common.secrets import Secrets
from rondel.tools.results import describe_error, in_part

_TRACEBACK_CHARS = 20_000
# The base classes of database errors: that of PEP 249, which all drivers and Django follow, and those of
# SQLAlchemy and asyncpg. They are known by name, so that no driver is imported.
_DATABASE_ERRORS = {"DatabaseError", "SQLAlchemyError", "PostgresError"}
_NAMED_BY_THE_SERVER = ("table_name", "column_name", "constraint_name", "datatype_name")
_QUOTED = re.compile(r"""(?<!\w)(["'])(.*?)(?:\1(?![^\s,.:;)\]])|\Z)""", re.S)


def for_the_model(error: BaseException, written: str = "") -> str:
    """Without a database's SQL, parameters and rows, but for values that the model has `written`."""
    text = describe_error(error)
    if not isinstance(error, ToolError):  # Its words were chosen for the model.
        for cause in filter(_is_from_a_database, found := list(causes(error))):
            text = text.replace(str(cause) or "\0", _in_brief(cause, found, written))
    return text


def traceback_of(error: BaseException, secrets: Secrets, *, messages: bool = True) -> str:
    if messages:
        lines = traceback.format_exception(error)
    else:
        lines = [*traceback.format_tb(error.__traceback__), type(error).__name__]
    return in_part(secrets.redact("".join(lines)), _TRACEBACK_CHARS)


def causes(error: BaseException) -> Iterator[BaseException]:
    """The outermost first. A message often repeats that of the error which it wraps."""
    found = [error]
    for one in found:
        yield one
        below = [*getattr(one, "exceptions", ()), one.__cause__, one.__context__]
        found += [other for other in below if isinstance(other, BaseException) and other not in found]


def _is_from_a_database(error: BaseException) -> bool:
    return any(kind.__name__ in _DATABASE_ERRORS for kind in type(error).__mro__)


def _in_brief(error: BaseException, causes: list[BaseException], written: str) -> str:
    """Drivers put the statement and the rows on later lines, and quote the values in the first."""
    error = getattr(error, "orig", None) or error
    message = error.args[-1] if error.args and isinstance(error.args[-1], str) else str(error)
    details = [getattr(one, "diag", one) for one in causes]
    names = {getattr(one, name, None) for one in details for name in _NAMED_BY_THE_SERVER}

    def unquoted(found: re.Match[str]) -> str:
        return found[0] if found[2] in names or found[2] in written else f"{found[1]}…{found[1]}"

    return _QUOTED.sub(unquoted, message).partition("\n")[0]
