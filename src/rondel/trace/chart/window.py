"""Compactions and loaded tools, which the chart shows on the context that they changed."""

from rondel.core import entries as e
from rondel.core.costs.usage import Usage
from rondel.core.entries import Json
from rondel.trace.chart import words
from rondel.trace.chart.trail import Trail, Visit
from rondel.trace.sentences import compaction_in_words, tools_in_words


def is_compaction(entry: e.Entry) -> bool:
    """Whether it is of the small model's call for a summary of what leaves the window."""
    return getattr(entry, "purpose", None) == "compaction"


class WindowChanges:
    def __init__(self) -> None:
        self._compacted: Json | None = None
        self._loaded: Json | None = None
        self._used, self._model = Usage(), ""

    @property
    def has_news(self) -> bool:
        return bool(self._compacted or self._loaded)

    def tell(self, entry: e.Entry, data: Json) -> None:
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
            context.know({"Summariser": self._model}).used(used)
            context.more["call"] = True
        self._compacted, self._loaded, self._used = None, None, Usage()
