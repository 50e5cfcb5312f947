"""Puts Chat Completions tool calls together from fragments, however a server numbers them."""

from dataclasses import dataclass, field
from typing import Any

from rondel.common import jsontext
from rondel.core.calls.messages import Call
from rondel.models.wires.reader import arguments_text

_STANDARD = frozenset({"id", "index", "type", "function"})


@dataclass
class _PartialCall:
    id: str
    index: Any
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)
    announced: str = ""  # A name that came without arguments, and so may belong to the next fragment.

    def is_whole(self) -> bool:
        try:
            jsontext.parse("".join(self.arguments))
        except ValueError:
            return False
        return True


class CallAccumulator:
    def __init__(self) -> None:
        self._calls: list[_PartialCall] = []
        self._by_id: dict[str, list[_PartialCall]] = {}
        self._by_index: dict[Any, _PartialCall] = {}

    def add(self, fragment: dict[str, Any], *, new: bool = False) -> None:
        function = fragment.get("function") or {}
        call_id, index = fragment.get("id") or "", fragment.get("index")
        name, arguments = function.get("name") or "", arguments_text(function.get("arguments"))
        call = None if new else self._continued(call_id, index, name, arguments)
        # With the same id, index and name, only a second JSON object shows that a second call has begun.
        if call and (name or call.announced) and arguments.lstrip().startswith("{") and call.is_whole():
            if call_id and arguments == "".join(call.arguments):
                arguments = ""  # The same call again, in full. Taking it for a new one would run it twice.
            else:
                name = name or call.announced
                call_id = call_id or call.id
                call = None
        if call is None:
            call = _PartialCall(call_id, index)
            self._calls.append(call)
            self._by_id.setdefault(call_id, []).append(call)
        if index is not None:
            self._by_index[index] = call
        call.name = call.name or name
        call.announced = "" if arguments else name or call.announced
        call.arguments.append(arguments)
        call.extra |= {key: value for key, value in fragment.items() if key not in _STANDARD and value}

    def _continued(self, call_id: str, index: Any, name: str, arguments: str) -> _PartialCall | None:
        """The call that a fragment belongs to, or None if it starts one."""
        if call_id:
            same = self._by_id.get(call_id)
            if not same:
                return None
            call = next((one for one in reversed(same) if one.index == index), same[-1])
        elif index is None:
            if not self._calls:
                return None
            call = self._calls[-1]
        elif index in self._by_index:
            call = self._by_index[index]
        else:
            return None if name else self._drifted(arguments)
        if not name or not call.name:
            return call
        # A name marks a new call, except on servers that repeat it with every fragment.
        return call if (name, index) == (call.name, call.index) else None

    def _drifted(self, arguments: str) -> _PartialCall | None:
        unfinished = [call for call in self._calls if not call.is_whole()]
        if len(unfinished) > 1 and arguments:
            raise ValueError("a fragment of a tool call could belong to several calls")
        if unfinished or arguments:
            return unfinished[0] if unfinished else None
        return self._calls[-1] if self._calls else None

    def calls(self) -> list[Call]:
        return [
            Call(call.id, call.name, arguments, call.extra)
            for call in self._calls
            if (arguments := "".join(call.arguments)) or call.name or call.id
        ]
