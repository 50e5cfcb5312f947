"""A channel's settings."""

import re
from collections.abc import Collection, Sequence
from typing import Annotated, Any, Literal

from rondel.common import checks
from rondel.common.checks import Filled, Many
from rondel.common.declare import Kept, Named, check_fields, setting, settings, written
from rondel.common.errors import ConfigError
from rondel.settings.agent import AgentSettings, require_agent
from rondel.settings.tenant import DEFAULT_TENANT
from rondel.settings.values import signing
from rondel.settings.values.web import HeaderValue, Url

KINDS = ("slack", "telegram")
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,59}")
# What each service's ids look like. A name in their place would match nobody, and fail in silence.
_IDS = {
    "slack": (r"[UW][A-Z0-9]+", "a member id such as U024BE7LH"),
    "telegram": (r"[0-9]+", "a number such as 123456789"),
}


def _ids(given: object) -> list[str]:
    return [
        str(one) if type(one) is int else checks.text("An id", one) for one in checks.listed("Ids", given)
    ]


_Ids = Annotated[Many[Any], written(list[str | int])]
_Agent = Annotated[AgentSettings[Any] | str, written(str)]
_Kind = Annotated[Any, written(Literal["slack", "telegram"] | Filled)]


@settings
class Channel(Named):
    """A chat service through which people reach an agent. `kind` may also be a `Messenger` of your own."""

    kind: _Kind = setting(None, "slack, telegram, or a Messenger of your own as file.py:name.")
    agent: Kept[str, _Agent | None] = setting(None, "The agent that answers.")
    token: HeaderValue | None = setting(None, "The bot's token.")
    secret: signing.Secret | None = setting(None, "What the service's requests are checked with.")
    app_token: HeaderValue | None = setting(None, "Slack's app-level token, for Socket Mode.")
    users: Kept[list[str], _Ids] = setting((), "The ids of those who may talk to it, or * for anyone.")
    approvers: Kept[list[str], _Ids] = setting((), "The ids of those who may decide for staff.")
    tenant: Filled = setting(DEFAULT_TENANT, "The tenant of its runs.")
    base_url: Url | None = setting(None, "The service's API, for tests.")

    def __post_init__(self) -> None:
        for key in ("users", "approvers"):
            setattr(self, key, checks.listed(key, getattr(self, key)))
        check_fields(self)
        if not _NAME.fullmatch(self.name):
            raise ConfigError(
                f"{self.name!r} cannot name a channel. Use up to 60 of A-Z, a-z, 0-9, _, . and -."
            )
        if self.agent is None:
            raise ConfigError('A channel needs an agent, such as agent = "support".')
        self.agent = (
            self.agent.name if isinstance(self.agent, AgentSettings) else checks.text("agent", self.agent)
        )
        self.signing_secrets = (
            [] if self.secret is None else signing.checked("secret", self.secret, standard=False)
        )
        self.secrets = [*filter(None, (self.token, self.app_token)), *self.signing_secrets]
        self.users, self.approvers = _ids(self.users), _ids(self.approvers)
        if not self.users:
            raise ConfigError(
                'A channel needs `users`: the ids of those who may talk to it, or ["*"] for anyone.'
            )
        if "*" in self.approvers:
            raise ConfigError("approvers cannot hold *, which would let people approve their own requests.")
        if self.kind is None or isinstance(self.kind, str):
            self._check_built_in()
        elif given := [key for key in ("token", "secret", "app_token", "base_url") if getattr(self, key)]:
            raise ConfigError(
                f"{given[0]} is only for Slack and Telegram. Give your own Messenger what it needs."
            )

    def _check_built_in(self) -> None:
        checks.choice("kind", self.kind, KINDS)
        if not self.token:
            raise ConfigError("It needs the bot's `token`. If that is a ${NAME}, fill the variable in.")
        shape, example = _IDS[self.kind]
        for id in (*self.users, *self.approvers):
            if id != "*" and not re.fullmatch(shape, id):
                raise ConfigError(f"{id!r} in users or approvers must be {example}.")
        if self.kind == "slack":
            if bool(self.secret) == bool(self.app_token):
                raise ConfigError(
                    "Slack needs either its signing `secret`, or an `app_token` for Socket Mode."
                )
        elif self.app_token is not None:
            raise ConfigError("app_token is only for Slack. Telegram polls when it has no `secret`.")
        elif not re.fullmatch(r"[0-9]+:[A-Za-z0-9_-]+", self.token):
            raise ConfigError("A Telegram token is a number, a colon and a word, as BotFather gave it.")
        elif not all(re.fullmatch(r"[A-Za-z0-9_-]{1,256}", one) for one in self.signing_secrets):
            raise ConfigError("Telegram takes a secret of up to 256 letters, digits, _ and -.")

    def admits(self, sender: str) -> bool:
        return "*" in self.users or sender in self.users


def by_name(channels: Sequence[Channel], agents: Collection[str]) -> dict[str, Channel]:
    """Checks the channels against each other and against a runtime's agents."""
    named = checks.named("channels", channels, Channel)
    owners: dict[str, str] = {}
    for one in named.values():
        require_agent(f"The channel {one.name}", one.agent, agents)
        if one.token and (other := owners.setdefault(one.token, one.name)) != one.name:
            raise ConfigError(f"The channels {other} and {one.name} have one token. Each needs its own bot.")
    return named
