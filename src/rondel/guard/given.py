"""A run's inputs. The output guard looks in them, since a reply that quotes them has invented nothing."""

import html
import re
import string
from collections.abc import Callable, Iterable
from urllib.parse import quote, unquote

from rondel.common.lazy import Lazy
from rondel.guard.citations import loose_markers_in, markers_in
from rondel.guard.incoming import in_pieces, unescaped

Texts = Callable[[], Iterable[str]]

_HOST = re.compile("^[^/?#]*")
_HOST_GOES_ON = re.compile(r"[A-Za-z0-9@-]|\.[A-Za-z0-9]")
_ADDRESS_ENDS = re.compile(r"/?+(?![\w%-])|(?<=[A-Za-z0-9])[^\0-\x7f]")
_HOST_BEGAN = re.compile("[A-Za-z0-9-]")


class RunInputs:
    """`typed` gives the person's own words and files, and `read` all else that the model was shown.

    Most replies need neither, so each is called on first use. Without `read`, the inputs are not
    `complete`, and nothing can be taken for the model's own invention.
    """

    def __init__(self, typed: Texts = tuple, read: Texts | None = None) -> None:
        self._typed_texts, self._read_texts = typed, read or tuple
        self.complete = read is not None

    @Lazy
    def typed(self) -> str:
        return "\n".join(self._typed_texts())

    @Lazy
    def text(self) -> str:
        """All of it, and again with the escapes of JSON, HTML and URLs undone."""
        text = "\n".join([self.typed, *self._read_texts()])
        plain = unescaped(text)
        return "\n".join(dict.fromkeys([text, plain, unquote(html.unescape(plain))]))

    @Lazy
    def markers(self) -> set[str]:
        return {marker for piece in in_pieces(self.text) for marker in markers_in(piece)}

    @Lazy
    def loose_markers(self) -> set[str]:
        return {marker for piece in in_pieces(self.text) for marker in loose_markers_in(piece)}

    @Lazy
    def _lower(self) -> str:
        return _ascii_lower(self.text)

    def prepare(self, *, links: bool, markers: bool) -> None:
        """Does now, as in a thread, what would be done on first use."""
        _ = self.text, links and self._lower, markers and (self.markers, self.loose_markers)

    def has_link(self, link: str, whole: bool = False) -> bool:
        """Whether this address was given. Unless `whole`, the beginning of one counts, with all its host."""
        address = _bare(link)
        return any(self._has_address(one, whole) for one in {address, unquote(html.unescape(address))})

    def has_exactly(self, url: str) -> bool:
        """For an address to be fetched, where even the choice of letters to escape could carry data."""
        address = _bare(url)
        is_plainly_escaped = quote(unquote(address), safe=string.punctuation) == address
        return self._has_address(address, True) or (
            is_plainly_escaped and self._has_address(unquote(address), True)
        )

    def _has_address(self, address: str, whole: bool) -> bool:
        path = _HOST.sub("", address)
        wanted, at = _ascii_lower(address), 0
        while (at := self._lower.find(wanted, at)) >= 0:
            end = at + len(wanted)
            # The case of a path or a query could carry data, so only a host may differ in case.
            ends_well = self.text.endswith(path, 0, end) if path else not _HOST_GOES_ON.match(self.text, end)
            begins_well = not (at and _HOST_BEGAN.match(self.text, at - 1))
            if begins_well and ends_well and (not whole or _ADDRESS_ENDS.match(self.text, end)):
                return True
            at += 1
        return False


def _ascii_lower(text: str) -> str:
    """It keeps every position, which `str.lower` does not."""
    return text.encode("utf-8", "surrogatepass").lower().decode("utf-8", "surrogatepass")


def _bare(link: str) -> str:
    return re.sub(r"(?i)^(?:https?:(?://)?|//|mailto:|tel:)?(?:www\.)?", "", link).removesuffix("/")
