"""Reads server-sent events from bytes that may be cut anywhere."""

SseEvent = tuple[bytes, bytes]  # Its name, which may be blank, and its data.


class EventStream:
    def __init__(self) -> None:
        self._name = b""
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[SseEvent]:
        if not chunk:
            return []
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = chunk.split(b"\n")
        if lines and self._line:
            lines[0] = b"".join([*self._line, lines[0]])
            self._line.clear()
        if rest:
            self._line.append(rest)

        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif not line:
                if self._data:
                    events.append((self._name, b"\n".join(self._data)))
                    self._data.clear()
                self._name = b""
            elif line.startswith(b"event:"):
                self._name = line[6:].strip()
            elif line.startswith(b"error:"):  # Older builds of llama.cpp.
                events.append((b"error", line[6:].removeprefix(b" ")))
        return events

    def close(self) -> list[SseEvent]:
        """A last event that lacks its blank line. It may be incomplete."""
        return self.feed(b"\n\n")
