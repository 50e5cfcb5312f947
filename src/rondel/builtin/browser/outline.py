"""A page's accessibility tree as text, with a reference on each element that can be used."""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import urljoin

from rondel.common.jsontext import dumps, well_formed

Node = dict[str, Any] | str

_FIELDS = {"textbox", "searchbox", "combobox", "listbox", "spinbutton", "slider"}
_CONTROLS = _FIELDS | {"link", "button", "checkbox", "radio", "switch", "tab", "option", "treeitem"}
_CONTROLS |= {"menuitem", "menuitemcheckbox", "menuitemradio"}
_WRAPPERS = {"generic", "paragraph", "rowgroup", "text", "strong", "emphasis", "none", "presentation"}
_CELLS = {"cell", "gridcell", "columnheader", "rowheader"}
_TABLES = {"table", "grid", "treegrid"}
_RECORDS = {"row", "listitem"}
_STATES = ("checked", "selected", "pressed", "expanded", "disabled", "invalid")
_LABEL_CHARS = 200
_LINK_CHARS = 300


class Element(NamedTuple):
    selector: str
    label: str  # Describes the element to the person who approves.


class Outline:
    """A reference is a digest of the document, the element, its name and the row that it is in.

    So a reference that waited for approval means the same element or none: never whatever has taken
    its place on another page, or in a list that was drawn again.
    """

    def __init__(self, tree: Sequence[Node], *, url: str, base: str, document: str) -> None:
        self.url = url
        self.elements: dict[str, Element] = {}
        self._document = f"{document} {url.partition('#')[0]}"
        _complete_links(tree, base)
        _unmerge(tree)
        self.text = "\n".join(self._lines(tree, "", ""))

    def _lines(self, nodes: Sequence[Node], indent: str, record: str) -> Iterator[str]:
        for node in nodes:
            if isinstance(node, str):
                yield indent + node
                continue
            role, children = node.get("role", "generic"), node.get("children", [])
            inside = _words(node) if role in _RECORDS else record
            text = [node["text"]] if node.get("text") else []
            if role == "row" and children and all(map(_is_plain_cell, children)) and not _is_usable(node):
                yield indent + " | ".join(cell.get("name") or cell.get("text", "") for cell in children)
            elif role in _WRAPPERS and not node.get("name") and not _is_usable(node):
                yield from self._lines([*text, *children], indent, inside)
            else:
                yield indent + ": ".join([self._head(node, role, record), *text])
                yield from self._lines(children, indent + " ", inside)

    def _head(self, node: dict[str, Any], role: str, record: str) -> str:
        words = ["clickable" if role == "generic" and _is_usable(node) else role]
        if name := node.get("name") or node.get("placeholder"):
            words.append(dumps(name))
        if _is_usable(node):
            label = f"{words[0]} {dumps(name[:_LABEL_CHARS] if name else _words(node))}"
            label += f" to {node['url'][:_LINK_CHARS]}" if node.get("url") else ""
            label += f" in {dumps(record)}" if record else ""
            digest = hashlib.sha256(well_formed(f"{self._document} {label}").encode()).hexdigest()
            ref = f"{node['ref']}-{digest[:6]}"
            self.elements[ref] = Element(f"aria-ref={node['ref']}", label)
            words.append(f"[{ref}]")
        for state in _STATES:
            if node.get(state):
                words.append(f"(partly {state})" if node[state] == "mixed" else f"({state})")
        if 0 < len(node.get("url", "")) <= _LINK_CHARS:
            words.append(node["url"])
        return " ".join(words)


def _complete_links(nodes: Sequence[Node], base: str) -> None:
    """Makes each link absolute, so that the model can open it without a click, which needs an approval."""
    for node in nodes:
        if isinstance(node, dict):
            if node.get("url"):
                with contextlib.suppress(ValueError):
                    node["url"] = urljoin(base, node["url"])
            _complete_links(node.get("children", []), node.get("baseURI") or base)


def _unmerge(nodes: Sequence[Node]) -> None:
    """Fills the places that merged cells cover, or later cells would shift under other headings.

    The tree does not say which cells are merged, but their boxes do.
    """
    for node in nodes:
        if isinstance(node, dict):
            _unmerge(node.get("children", []))
            if node.get("role") in _TABLES:
                groups = [node, *_children(node, {"rowgroup"})]
                _fill([row for group in groups for row in _children(group, {"row"})])


def _fill(rows: list[dict[str, Any]]) -> None:
    rows = [row for row in rows if _children(row, _CELLS) == row.get("children")]
    lefts = sorted({cell["box"]["x"] for row in rows for cell in row["children"]})
    widest: list[dict[str, Any]] = max((row["children"] for row in rows), key=len, default=[])
    right_to_left = len(widest) > 1 and widest[0]["box"]["x"] > widest[-1]["box"]["x"]
    above: list[dict[str, Any]] = []
    for row in rows:
        own, top = row["children"], row["box"]["y"]
        above = [cell for cell in above if cell["box"]["y"] + 2 < top < _end(cell, "y", "height") - 2]
        placed = [(cell["box"]["x"], cell) for cell in own]
        placed += [(cell["box"]["x"], {"role": "cell", "name": _words(cell)}) for cell in above]
        # Only a row with places missing is touched: a style may lay a full row out in any way.
        if len(own) < len(widest) or above:
            for cell in above + own:
                covered = (x for x in lefts if cell["box"]["x"] + 2 < x < _end(cell, "x", "width") - 2)
                placed += [(x, {"role": "cell"}) for x in covered]
            placed.sort(key=lambda pair: pair[0], reverse=right_to_left)
            row["children"] = [cell for _, cell in placed]
        above += own


def _children(node: dict[str, Any], roles: set[str]) -> list[dict[str, Any]]:
    children = (child for child in node.get("children", []) if isinstance(child, dict))
    return [child for child in children if child.get("role") in roles and "box" in child]


def _end(node: dict[str, Any], start: str, size: str) -> float:
    return float(node["box"][start] + node["box"][size])


def _is_usable(node: dict[str, Any]) -> bool:
    return "ref" in node and (node.get("role") in _CONTROLS or node.get("cursor") == "pointer")


def _is_plain_cell(node: Node) -> bool:
    return isinstance(node, dict) and node["role"] in _CELLS and not ("children" in node or _is_usable(node))


def _words(node: Node) -> str:
    """The start of what an element says, without what has been typed into it."""
    if isinstance(node, str):
        return node[:_LABEL_CHARS]
    if node.get("role") in _FIELDS:
        return ""
    parts = [node.get("text") or node.get("name", ""), *map(_words, node.get("children", []))]
    return " ".join(filter(None, parts))[:_LABEL_CHARS]
