"""The settings for OpenTelemetry."""


class Otel:
    def __init__(self) -> None:
        self.secrets: list[str] = []
