"""The assistant's tools. The model learns each one from its signature and docstring."""

import ast
import math
import operator
from collections.abc import Callable
from datetime import date, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from rondel import ToolError, tool

OPERATORS: dict[type[ast.operator], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
}


# "read" says that a tool changes nothing, so it is safe to run again after a crash.
@tool(effect="read")
def calculate(expression: str) -> str:
    """Work out an arithmetic expression, such as 12 * (3 + 4)."""
    tree = ast.parse(expression.replace("^", "**").strip(), mode="eval")
    return f"{expression} = {evaluate(tree.body):.15g}"


def evaluate(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -evaluate(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
            return OPERATORS[type(op)](evaluate(left), evaluate(right))
    raise ToolError("Use only numbers, brackets and + - * / % **.")


@tool(effect="read")
def days_between(start: date, end: date) -> str:
    """Count the days from one date to another. Dates are YYYY-MM-DD."""
    return f"{(end - start).days} days"


@tool(effect="read")
def current_time(timezone: str = "UTC") -> str:
    """Get the date and time now in a time zone, such as Europe/Paris."""
    try:
        return f"{datetime.now(ZoneInfo(timezone)):%H:%M on %A %d %B %Y}"
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ToolError(f"There is no time zone {timezone!r}. Name one as Region/City.") from None
