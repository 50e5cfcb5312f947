"""Gemini's own format, `generateContent`, as Vertex speaks it."""

from collections.abc import Sequence

from rondel.core.calls.messages import Call, Message, Opaque, Part, Preamble, Result, Said, Stop, Text
from rondel.core.costs.money import Tokens
from rondel.core.entries import Json
from rondel.core.files import File
from rondel.models.wires import strict, tuning
from rondel.models.wires.reader import OnText, Reader, arguments_text
from rondel.models.wires.wire import ABOUT_IMAGES, UNSIGNED, Wire, encoded

_REFUSALS = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"),
)
# Any other reason, such as MALFORMED_FUNCTION_CALL, is a reply that went wrong and is worth another try.
_STOPS: dict[str, Stop] = {"STOP": "end", "MAX_TOKENS": "cut_off", "CONTINUATION": "cut_off"}
_STOPS |= dict.fromkeys(_REFUSALS, "refused")
_LEVELS = {"none": "minimal", "max": "xhigh"}


class GeminiReader(Reader):
    def __init__(self, model: str, on_text: OnText) -> None:
        super().__init__(model, on_text)
        self._parts: list[tuple[Json, list[str]]] = []  # Each with the pieces of its text.
        self._reason = ""

    def event(self, event: Json) -> None:
        if event.get("error"):
            raise self.failed_with(event)
        self.usage = event.get("usageMetadata") or self.usage
        if (event.get("promptFeedback") or {}).get("blockReason"):
            self._reason, self.complete = "SAFETY", True
        for candidate in (event.get("candidates") or ())[:1]:
            self.begun = True
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._add(part)
            if reason := candidate.get("finishReason"):
                self._reason, self.complete = reason, True
        self.stop = _STOPS.get(self._reason, "end")

    def whole(self, body: Json) -> None:
        # A gateway that drops `alt=sse` gets the same events as one list.
        for event in body if isinstance(body, list) else [body]:
            self.event(event)
        if not (self.begun or self.complete):
            raise KeyError("candidates")

    def _add(self, part: Json) -> None:
        if "text" not in part and part.keys() - {"thoughtSignature", "thought"}:
            self._parts.append((part, []))
            return
        text, is_thought = part.get("text") or "", bool(part.get("thought"))
        if text and not is_thought:
            self.say(text)
        last = self._parts[-1] if self._parts else ({}, [])
        if text and last[1] and bool(last[0].get("thought")) == is_thought:
            last[1].append(text)
        elif text:
            self._parts.append(({"thought": True} if is_thought else {}, [text]))
        if (signature := part.get("thoughtSignature")) and self._parts:
            # One that comes late, on a part with no text, is the first call's.
            calls = [one for one, _ in self._parts if "functionCall" in one and not text]
            (calls[0] if calls else self._parts[-1][0]).setdefault("thoughtSignature", signature)

    def parts(self) -> list[Part]:
        if self._reason not in _STOPS:
            raise self.broken_off(self._reason)
        return [_part(part, "".join(pieces)) for part, pieces in self._parts]

    def count(self, usage: Json) -> Tokens:
        return Tokens(
            usage["promptTokenCount"] + usage.get("toolUsePromptTokenCount", 0),
            usage.get("candidatesTokenCount", 0) + usage.get("thoughtsTokenCount", 0),
            usage.get("cachedContentTokenCount", 0),
        )


def _part(part: Json, text: str) -> Part:
    # Under this name a signature counts as reasoning, which a run can go on without.
    signed = tuning.given(extra_content=tuning.given(thoughtSignature=part.get("thoughtSignature")))
    if call := part.get("functionCall"):
        extra = signed | tuning.given(id=call.get("id"))
        return Call(call.get("id") or "", call["name"], arguments_text(call.get("args")), extra)
    if text and not part.get("thought"):
        return Text(text, signed)
    return Opaque(part | {"text": text} if text else part)


class Gemini(Wire):
    path = ":streamGenerateContent"
    messages_key = "contents"
    limit_key = "maxOutputTokens"
    limit_table = "generationConfig"
    reader = GeminiReader

    def head(self) -> Json:
        return {}

    def tuning(self) -> Json:
        model = self.target.model
        level = model.reasoning and _LEVELS.get(model.reasoning, model.reasoning).upper()
        thinking = tuning.given(thinkingLevel=level)
        return {"generationConfig": tuning.given(thinkingConfig=thinking, temperature=model.temperature)}

    def settings(self, preamble: Preamble, *, tools_off: bool, native_schema: bool) -> Json:
        body: Json = {}
        if preamble.instructions.strip():
            body["systemInstruction"] = {"parts": [{"text": preamble.instructions}]}
        if preamble.tools:
            body["tools"] = [{"functionDeclarations": [_declaration(tool) for tool in preamble.tools]}]
            if tools_off:
                body["toolConfig"] = {"functionCallingConfig": {"mode": "NONE"}}
        # Models before Gemini 3 refuse a schema beside tools that they may call.
        if native_schema and preamble.schema is not None and (tools_off or not preamble.tools):
            schema = strict.narrow(preamble.schema, require_all=False)
            body["generationConfig"] = tuning.given(
                responseMimeType="application/json", responseJsonSchema=schema
            )
        return body

    def encode(self, message: Message) -> list[Json]:
        if isinstance(message, Said):
            return [{"role": "user", "parts": self.content(message.text, message.images)}]
        return super().encode(message)

    def exchange(self, parts: list[Part], results: list[Result]) -> list[Json]:
        said = [_sent(part) for part in parts]
        messages = [{"role": "model", "parts": said}]
        if not (calls := [part for part in said if "functionCall" in part]):
            return messages
        calls[0].setdefault("thoughtSignature", UNSIGNED)
        answers = [_answer(call["functionCall"], one) for call, one in zip(calls, results, strict=True)]
        messages.append({"role": "user", "parts": answers})
        # The turn after the calls must have one part for each, and nothing else.
        if images := [image for one in results for image in one.images]:
            messages.append({"role": "user", "parts": self.content(ABOUT_IMAGES, images)})
        return messages

    def content(self, text: str, images: Sequence[File]) -> list[Json]:
        shown = [{"inlineData": {"mimeType": image.media_type, "data": encoded(image)}} for image in images]
        return [{"text": text}, *shown]


def _declaration(tool: Json) -> Json:
    return tuning.given(
        name=tool["name"], description=tool["description"] or None, parametersJsonSchema=tool["parameters"]
    )


def _sent(part: Part) -> Json:
    if isinstance(part, Opaque):
        return part.extra
    signature = part.extra.get("extra_content", {})
    if isinstance(part, Text):
        return {"text": part.text, **signature}
    # Vertex has refused ids that it did not give, and pairs results with calls by their order.
    call = {"name": part.name, "args": part.parse(), **tuning.given(id=part.extra.get("id"))}
    return {"functionCall": call, **signature}


def _answer(call: Json, result: Result) -> Json:
    response = {"error" if result.failed else "output": result.text}
    return {"functionResponse": tuning.given(id=call.get("id"), name=call["name"], response=response)}
