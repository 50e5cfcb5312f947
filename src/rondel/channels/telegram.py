"""Telegram: updates by webhook or by polling, and its Bot API.

A chat is the chat's id, followed in a topic by `/` and the topic's.
"""

import asyncio
import contextlib
import dataclasses
import hmac
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import aiohttp

from rondel.channels.protocol import Event, Message, Messenger, Post, Press, Quote, Rejected, Take
from rondel.channels.text import units
from rondel.channels.web import FILE_BYTES, NO_SUCH_METHOD, TOO_LARGE, ServiceClient
from rondel.common import jsontext
from rondel.common.errors import ConfigError, RondelError
from rondel.core.entries import Json
from rondel.core.files import File
from rondel.settings.channel import Channel
from rondel.triggers.payloads import at, list_at, text_at
from rondel.triggers.senders import Unverified

_API = "https://api.telegram.org"
_ENTITIES = {"strike": "strikethrough", "block": "pre"}
_UNREAD = ("voice", "audio", "video", "video_note", "animation", "sticker", "location", "contact", "poll")
_POLL_SECONDS = 25
_PAUSE_SECONDS = 0.25
_UPLOAD_BYTES = 50_000_000
_NOTICE_CHARS = 200
_LABEL_CHARS = 64


class Telegram(Messenger):
    limit = 4_096

    def __init__(self, settings: Channel) -> None:
        self._settings = settings
        self._api = (settings.base_url or _API).rstrip("/")
        self._web = ServiceClient("Telegram")
        self._me = (settings.token or "").partition(":")[0]
        self._name = ""

    def can(self, method: str) -> bool:
        return not self._settings.secret if method == "listen" else super().can(method)

    async def _call(self, method: str, form: aiohttp.FormData | None = None, /, **arguments: Any) -> Any:
        body = {"data": form} if form else {"json": _given(arguments)}
        status, answer = await self._web.call(f"{self._api}/bot{self._settings.token}/{method}", **body)
        if not answer.get("ok"):
            said = f"Telegram refused {method}: {text_at(answer, 'description')[:300] or status}"
            # A wrong token is put right, and then works.
            is_final = answer.get("error_code", status) in (400, 403, 413, *NO_SUCH_METHOD)
            raise (Rejected if is_final else RondelError)(said)
        return answer.get("result")

    async def _own_name(self) -> str:
        self._name = self._name or text_at(await self._call("getMe"), "username")
        return self._name

    async def check(self) -> str:
        name, has_webhook = await self._own_name(), at(await self._call("getWebhookInfo"), "url")
        route = f"/channels/{self._settings.name}"
        if self._settings.secret and not has_webhook:
            raise ConfigError(f"Telegram has no webhook for @{name}. Call its setWebhook, to {route}.")
        if has_webhook and not self._settings.secret:
            raise ConfigError(f"@{name} has a webhook, so it cannot poll. Call Telegram's deleteWebhook.")
        return f"is @{name}, and " + (f"takes updates at {route}" if has_webhook else "polls")

    async def close(self) -> None:
        await self._web.close()

    async def read(self, headers: Mapping[str, str], body: bytes) -> list[Event]:
        given = headers.get("x-telegram-bot-api-secret-token", "").encode()
        if not any(hmac.compare_digest(given, one.encode()) for one in self._settings.signing_secrets):
            raise Unverified("The secret token does not match. Give setWebhook the channel's `secret`.")
        return await self._events(jsontext.parse(body.decode()))

    async def listen(self, take: Take) -> None:
        # Telegram keeps the offset. Asking with a higher one confirms all that came before.
        offset, wanted = None, ["message", "callback_query"]
        while True:
            got = await self._call("getUpdates", offset=offset, timeout=_POLL_SECONDS, allowed_updates=wanted)
            if not (updates := got if isinstance(got, list) else []):
                await asyncio.sleep(_PAUSE_SECONDS)  # A proxy may end each long poll at once.
            events = [event for update in updates for event in await self._events(update)]
            for failure in await asyncio.gather(*map(take, events), return_exceptions=True):
                if failure:
                    raise failure
            # After a quiet week the next id is a random one, which an old offset could hide.
            offset = updates[-1]["update_id"] + 1 if updates else None

    async def _events(self, update: Any) -> list[Event]:
        if press := at(update, "callback_query"):
            sender, value = text_at(press, "from", "id"), text_at(press, "data")
            chat = _chat(at(press, "message"))
            return [Press(chat=chat, sender=sender, value=value, raw=press)] if sender else []
        message = at(update, "message")
        id, sender, chat = text_at(message, "message_id"), text_at(message, "from", "id"), _chat(message)
        # A message in the name of a chat has no person behind it, and one `from` for all its authors.
        if not (id and sender and chat) or at(message, "from", "is_bot") or message.get("sender_chat"):
            return []
        text, group = _text(message), at(message, "chat", "type") != "private"
        replied = message.get("reply_to_message")
        if at(replied, "forum_topic_created"):  # Each message in a topic replies to its start.
            replied = None
        is_to_us = text_at(replied, "from", "id") == self._me
        if not (text or any(kind in message for kind in ("photo", "document", *_UNREAD))):
            return []
        album, addressed = text_at(message, "media_group_id"), True
        if group:
            text, mentions = await self._without_mentions(text)
            addressed = is_to_us or (mentions > 0 and not message.get("forward_origin"))
        if not (addressed or album):
            return []
        quotes = []
        if replied and not (group and is_to_us):
            # Where only the sender and the bot are, what the bot wrote is part of the sender's own chat.
            quotes.append(_quote(replied, sender if is_to_us else None))
        elif external := message.get("external_reply"):
            author = text_at(external, "origin", "sender_user", "id")
            quotes.append(Quote(f"{id}/quote", author, text_at(message, "quote", "text")))
        if message.get("forward_origin"):
            quotes, text = [_quote(message)._replace(id=f"{id}/forwarded")], ""
        read = Message(id=id, chat=chat, sender=sender, text=text.strip(), group=group, raw=message)
        return [dataclasses.replace(read, quotes=quotes, album=album, addressed=addressed)]

    async def _without_mentions(self, text: str) -> tuple[str, int]:
        """Takes out the mentions of the bot, and counts them."""
        name = ""
        with contextlib.suppress(Rejected):  # To raise would hold up every update after this one.
            name = await self._own_name() if "@" in text else ""
        return re.subn(rf"(?i)(?<![\w/])(/\w+)?@{re.escape(name)}\b", r"\1", text) if name else (text, 0)

    async def complete(self, message: Message) -> Message:
        if any(kind in message.raw for kind in _UNREAD):
            raise Rejected("I can read only text, pictures and documents.")
        photos = list_at(message.raw, "photo")
        if not (sent := photos[-1] if photos else message.raw.get("document")):
            return message
        if isinstance(size := at(sent, "file_size"), int) and size > FILE_BYTES:
            raise Rejected(TOO_LARGE)
        path = text_at(await self._call("getFile", file_id=text_at(sent, "file_id")), "file_path")
        url = f"{self._api}/file/bot{self._settings.token}/{quote(path)}"
        data = await self._web.transfer("GET", url, FILE_BYTES)
        file = File(data, text_at(sent, "mime_type"), name=text_at(sent, "file_name") or None)
        return dataclasses.replace(message, files=[file])

    async def send(self, chat: str, post: Post) -> str:
        return text_at(await self._call("sendMessage", **_place(chat), **_content(post)), "message_id")

    async def edit(self, chat: str, id: str, post: Post) -> None:
        try:
            await self._call("editMessageText", **_message(chat, id), **_content(post))
        except Rejected as error:
            # No code tells this from other refusals. Taken for one, it has the message posted anew.
            if "message is not modified" not in str(error):
                raise

    async def delete(self, chat: str, id: str) -> None:
        await self._call("deleteMessage", **_message(chat, id))

    async def upload(self, chat: str, file: File) -> None:
        if len(file.data) > _UPLOAD_BYTES:
            raise Rejected(f"Telegram takes files of up to {_UPLOAD_BYTES // 10**6} MB.")
        form = aiohttp.FormData(
            {name: str(value) for name, value in _place(chat).items()}, quote_fields=False
        )
        name = re.sub(r"[\x00-\x1f\x7f]", " ", file.name or "file")
        form.add_field("document", file.data, filename=name, content_type="application/octet-stream")
        await self._call("sendDocument", form)

    async def tell(self, event: Event, text: str) -> None:
        if isinstance(event, Press):
            id = text_at(event.raw, "id")
            await self._call("answerCallbackQuery", callback_query_id=id, text=text[:_NOTICE_CHARS])
        else:
            # A notice may name a file, and as code that name mentions nobody.
            marks = [{"type": "code", "offset": 0, "length": units(text)}] if "@" in text else []
            await self._call(
                "sendMessage", **_place(event.chat), **_content(Post(text)) | {"entities": marks}
            )


def _given(values: Json) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def _chat(message: Any) -> str:
    chat = text_at(message, "chat", "id")
    return f"{chat}/{text_at(message, 'message_thread_id')}" if at(message, "is_topic_message") else chat


def _place(chat: str) -> Json:
    if not (found := re.fullmatch(r"(-?[0-9]+)(?:/([0-9]+))?", chat)):
        raise Rejected("The thread names no chat of Telegram's.")
    return _given({"chat_id": int(found[1]), "message_thread_id": found[2] and int(found[2])})


def _message(chat: str, id: str) -> Json:
    if not id:
        raise Rejected("Telegram gave the message no id.")
    return {"chat_id": _place(chat)["chat_id"], "message_id": int(id)}


def _text(message: Any) -> str:
    """A message's text, followed by the address of each link that is shown as other words."""
    entities = list_at(message, "entities") + list_at(message, "caption_entities")
    links = [f"({url})" for one in entities if (url := text_at(one, "url"))]
    return " ".join([text_at(message, "text") or text_at(message, "caption"), *links])


def _quote(message: Any, author: str | None = None) -> Quote:
    if origin := at(message, "forward_origin"):
        author = text_at(origin, "sender_user", "id")
    sender = text_at(message, "from", "id") if author is None else author
    date = at(message, "date")
    return Quote(text_at(message, "message_id"), sender, _text(message), date if isinstance(date, int) else 0)


def _content(post: Post) -> Json:
    """A post as Telegram's fields. There is no `parse_mode`, so only the entities given here are markup."""
    entities = [
        {
            "type": _ENTITIES.get(kind, kind),
            "offset": units(post.text[:start]),
            "length": units(post.text[start:end]),
            **({"language": language} if language else {}),
        }
        for kind, start, end, language in post.marks
    ]
    rows = [[{"text": label[:_LABEL_CHARS], "callback_data": value}] for label, value in post.buttons]
    return {
        "text": post.text,
        "entities": entities,
        # To show a link, Telegram would fetch it, and so carry off whatever a model had put in it.
        "link_preview_options": {"is_disabled": True},
        "reply_markup": {"inline_keyboard": rows} if rows else None,
    }
