"""Splits a bill. It has a fault, for the agent to find."""


def split(cents: int, people: int) -> list[int]:
    return [cents // people] * people
