"""A trigger's settings."""


class Trigger:
    def __init__(self, name: str) -> None:
        self.name = name
