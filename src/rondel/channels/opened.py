"""An open channel: its settings and its messenger, which is called only through here."""

import asyncio
import inspect
import time
from typing import Any

from rondel.channels.protocol import Messenger, Rejected
from rondel.common.errors import ConfigError, RondelError
from rondel.common.secrets import Secrets
from rondel.common.times.retry_after import NotBefore
from rondel.settings.channel import Channel
from rondel.tools.results import describe_error
from rondel.triggers.senders import Unverified

_SECONDS = 150
_LONGEST_WAIT = 86_400
_LEAST_LIMIT = 20


class OpenChannel:
    def __init__(self, settings: Channel, secrets: Secrets) -> None:
        self.settings = settings
        self.name = settings.name
        self.messenger = messenger_of(settings)
        self.can_edit = self.messenger.can("edit") and self.messenger.can("delete")
        self._secrets = secrets
        self._not_before: dict[str, float] = {}

    async def call(self, method: str, *arguments: Any) -> Any:
        """Calls one of the messenger's methods. Raises only Rondel's errors, with no secret in them."""
        function = getattr(self.messenger, method)
        try:
            async with asyncio.timeout(_SECONDS):
                if inspect.iscoroutinefunction(function):
                    return await function(*arguments)
                result = await asyncio.to_thread(function, *arguments)
                return await result if inspect.isawaitable(result) else result
        except NotBefore as error:
            raise NotBefore(self.explain(error), min(max(error.seconds, 0.05), _LONGEST_WAIT)) from None
        except (Rejected, Unverified, ConfigError) as error:
            raise type(error)(self.explain(error)) from None
        except Exception as error:
            if method == "read" and isinstance(error, ValueError):
                raise ConfigError("The request's body cannot be read.") from None
            raise RondelError(self.explain(error)) from None

    async def call_in(self, chat: str, method: str, *arguments: Any) -> Any:
        """Like `call`, for one chat.

        Once the service has asked for a wait there, nothing is sent until it is over.
        """
        now = time.monotonic()
        if (left := self._not_before.get(chat, 0) - now) > 0:
            raise NotBefore(f"The channel {self.name} was asked to wait.", left)
        try:
            return await self.call(method, *arguments)
        except NotBefore as error:
            self._not_before = {one: until for one, until in self._not_before.items() if until > now}
            self._not_before[chat] = time.monotonic() + error.seconds
            raise

    def explain(self, error: BaseException) -> str:
        return self._secrets.redact(str(error) if isinstance(error, RondelError) else describe_error(error))


def messenger_of(settings: Channel) -> Messenger:
    if settings.kind == "slack":
        from rondel.channels.slack import Slack

        return Slack(settings)
    if settings.kind == "telegram":
        from rondel.channels.telegram import Telegram

        return Telegram(settings)
    own, whose = settings.kind, f"The kind of the channel {settings.name}"
    if not isinstance(own, Messenger):
        raise ConfigError(f"{whose} must be 'slack', 'telegram' or an object of a subclass of Messenger.")
    if not (own.can("send") and (own.can("read") or own.can("listen"))):
        raise ConfigError(f"{whose} needs the method `send`, and `read` or `listen`.")
    if not isinstance(own.limit, int) or own.limit < _LEAST_LIMIT:
        raise ConfigError(f"{whose} needs a `limit` of {_LEAST_LIMIT} or more.")
    return own
