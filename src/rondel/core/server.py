"""The settings of the HTTP service."""


class Server:
    def __init__(self) -> None:
        self.secrets: list[str] = []
