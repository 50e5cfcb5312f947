"""Compactions and loaded tools, which the chart shows on the context that they changed."""

from typing import Any

from rondel.core import entries as e
from rondel.core.usage import Usage
from rondel.trace.chart import words
from rondel.trace.chart.trail import Trail, Visit
from rondel.trace.sentences import compaction_in_words, tools_in_words

Data = dict[str, Any]


class Window:
    def __init__(self) -> None:
        self._compacted: Data | None = None
        self._loaded: Data | None = None
        self._used, self._model = Usage(), ""

    @property
    def has_news(self) -> bool:
        return bool(self._compacted or self._loaded)

    def tell(self, entry: e.Entry, data: Data) -> None:
        match entry:
            case e.ContextCompacted():
                self._compacted = data
            case e.ToolsLoaded():
                self._loaded = data
            case e.SmallModelRequested():
                self._model = entry.model
            case e.SmallModelReplied() | e.SmallModelFailed():
                self._used = self._used.plus(1, entry.tokens, entry.usd, entry.estimated)

    def show_on(self, context: Visit, trail: Trail) -> None:
        if loaded := self._loaded:
            trail.steps[context.step].say += f" {words.line(tools_in_words(loaded), 400)}"
            context.know({"Tool search": loaded.get("finder"), "Stored results": loaded.get("reader")})
            context.show("Loaded tools", "\n".join(loaded.get("tools", ())))
        if gone := self._compacted:
            trail.steps[context.step].say += f" {compaction_in_words(gone)}"
            context.mark("compacted", "warn").know({"Compacted": compaction_in_words(gone)})
            context.show("Summary", gone.get("summary")).show("Kept exactly", gone.get("kept"))
            context.show("Error", gone.get("error"))
        if (used := self._used).passes:
            tokens = f"{used.input_tokens:,} in, {used.output_tokens:,} out"
            context.know({"Summariser": self._model, "Tokens": tokens, "Cost": words.dollars(used.usd)})
            context.more["call"] = True
        self._compacted, self._loaded, self._used = None, None, Usage()
