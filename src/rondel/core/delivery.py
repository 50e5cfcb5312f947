"""Where an agent's results and approval requests are sent."""

from typing import Any

from rondel.core import checks


def targets(deliver: object) -> list[Any]:
    return checks.listed("deliver", deliver)


def secrets_of(targets: list[Any]) -> list[str]:
    return []
