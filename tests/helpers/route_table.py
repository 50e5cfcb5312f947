"""The form of the table of routes. Each file in tests/server/rows gives its part of it as `ROWS`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

EVERYONE = ("admin", "service", "approver", "user")
ACTORS = ("admin", "service", "user")
OPERATORS = ("admin", "service")
PUBLIC = None

# Everything that a row makes belongs to this person, and has this word in it.
OWNER = {"user": "ana", "tenant": "acme"}
PRIVATE = "marmalade"


@dataclass
class Row:
    """`route` is like "GET /v1/runs/{id}", and `roles` are those that may call it.

    `ask` is given the `Live` server. It makes what the request needs, for OWNER, and returns the request as
    httpx's arguments: `url`, and perhaps `params`, `json`, `content` and `headers`. It is called anew for
    each caller who is let in. Without it, the request is the route itself.
    """

    route: str
    roles: tuple | None
    ask: Callable[..., Awaitable[dict]] | None = None
    status: int = 200  # For a caller who is let in.
    by_id: bool = False  # It names something of the owner's, which is a 404 for anyone else.
    shows: str | None = None  # Text that is in the answer for the owner, and for no stranger.
    whose: str = "user"  # Or "tenant", where the tenant's other users are no strangers.
    for_strangers: int | None = None  # Their status, where finding nothing is no 404.
    note: str = ""  # Tells two rows of one route apart.
