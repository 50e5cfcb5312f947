"""A person's sign-in to an MCP server, from the link in a waiting run to the tokens that let it go on."""

import contextlib
import hmac
from typing import TYPE_CHECKING, NamedTuple

from rondel.common import checks
from rondel.common.errors import ConfigError, Conflict, NotFound, nearest
from rondel.common.ids import digest
from rondel.intake import submission
from rondel.service.base import Base
from rondel.service.waits import questions
from rondel.settings.tenant import DEFAULT_TENANT
from rondel.store.journals.waiting import pauses

if TYPE_CHECKING:
    from rondel.mcp import MCP
    from rondel.mcp.oauth import OAuthAccount

_AT_ONCE = 200


class SignOuts(Base):
    async def sign_out(self, server: str, *, user: str, tenant: str | None = None) -> None:
        """Deletes a person's tokens for an MCP server with `oauth`, and has them revoked where that works."""
        known = [one for agent in self._parts.every_agent for one in _servers(self, agent)]
        if not (named := [one for one in known if one.name == server]):
            names = nearest(checks.text("server", server), {one.name for one in known})
            raise ConfigError(f"There is no MCP server {server!r} that people sign in to. {names}")
        person = submission.name("tenant", tenant) or DEFAULT_TENANT, checks.text("user", user)
        assert self._db
        for one in named:
            await one.account(self._parts.work.vault, *person).sign_out()


class SignIn(NamedTuple):
    """One that a run waits for."""

    service: Base
    found: pauses.StoredPause
    server: "MCP"
    account: "OAuthAccount"

    async def start(self, browser: str) -> tuple[str, str]:
        """The page to send the browser to, and the `state` that it will come back with."""
        return await self.account.start(self.found.asked.state, browser)

    async def finish(self, issuer_hash: str, query: str, browser: str) -> bool:
        """Lets each of the person's runs that waits for this server go on. False if they said no."""
        service, who = self.service, self.found.who
        agreed = await self.account.finish(issuer_hash, query, browser)
        if await service._parts.work.vault.is_erased(who.id):  # It happened while the tokens were fetched.
            await self.account.sign_out()
            raise Conflict("This sign-in is closed.")
        theirs = pauses.WaitFilter(None, who.tenant, who.user, None if agreed else who.id, kinds=["sign_in"])
        for one in await service._db.read(pauses.still_open, theirs, _AT_ONCE):
            if _server_of(service, one) is self.server:
                with contextlib.suppress(Conflict, NotFound):
                    which = pauses.WaitFilter(one.asked.wait)
                    await questions.resolve(
                        service, which, "answered" if agreed else "declined", None, who.user
                    )
        return agreed


async def behind_link(service: Base, id: str, key: str) -> SignIn:
    """Raises NotFound unless the link is whole, and Conflict if nothing waits for it any more."""
    found = await questions.get(service, pauses.WaitFilter(id, kinds=["sign_in"]))
    real, who = (found.asked.url or "").rpartition("/")[2], found.who
    if not (real and who.user and hmac.compare_digest(real.encode(), key.encode(errors="replace"))):
        raise NotFound("There is no such sign-in.")
    pauses.check_open(found)
    if (server := _server_of(service, found)) is None:
        raise ConfigError("This server has no agent with the MCP server that the sign-in is for.")
    await (vault := service._parts.work.vault).unlock()
    return SignIn(service, found, server, server.account(vault, who.tenant, who.user))


def _server_of(service: Base, found: pauses.StoredPause) -> "MCP | None":
    """The run may have been handed to another agent than its own."""
    state = found.asked.state
    servers = (one for agent in service._parts.every_agent for one in _servers(service, agent))
    return next(
        (one for one in servers if (one.name, digest(one.url)) == (state["server"], state["at"])), None
    )


def _servers(service: Base, agent: str) -> list["MCP"]:
    from rondel.mcp import MCP

    toolsets = service._parts.every_agent[agent].toolsets
    return [one for one in toolsets if isinstance(one, MCP) and one.oauth and one.is_personal]
