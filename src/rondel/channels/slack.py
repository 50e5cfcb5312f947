"""Slack: events by signed request or through Socket Mode, and its Web API.

A chat is a conversation's id, followed in a thread by `/` and the thread's `ts`. So is a post's id.
"""

import asyncio
import contextlib
import dataclasses
import html
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any
from urllib.parse import parse_qs

import aiohttp
from yarl import URL

from rondel.channels.protocol import Event, Mark, Message, Messenger, Post, Press, Quote, Rejected, Take
from rondel.channels.text import ADDRESS
from rondel.channels.web import FILE_BYTES, NO_SUCH_METHOD, TOO_LARGE, ServiceClient
from rondel.common import jsontext, limits
from rondel.common.errors import RondelError
from rondel.core.entries import Json
from rondel.core.files import File
from rondel.settings.channel import Channel
from rondel.triggers import senders
from rondel.triggers.payloads import at, list_at, text_at

_API, _FILES = "https://slack.com/api", "https://files.slack.com"
# From the errors that Slack's reference lists for every method. A wrong token is put right, and then works.
_TEMPORARY_ERRORS = (
    *("internal_error", "fatal_error", "service_unavailable", "request_timeout", "ratelimited"),
    *("rate_limited", "team_added_to_org", "invalid_auth", "token_expired", "token_revoked"),
)
_SPECIAL = re.compile("<(?=[!@#])")
_NOTIFICATION_CHARS = 3_900  # `chat.update` refuses a `text` of over 4,000.
_LABEL_CHARS = 75
_PAGES = 5
_PING_SECONDS = 20


class Slack(Messenger):
    limit = 3_000

    def __init__(self, settings: Channel) -> None:
        self._settings = settings
        self._api = (settings.base_url or _API).rstrip("/")
        self._files = URL(_FILES if URL(self._api).host == URL(_API).host else self._api)
        self._web = ServiceClient("Slack")
        self._me = ""

    def can(self, method: str) -> bool:
        return bool(self._settings.app_token) if method == "listen" else super().can(method)

    async def _call(self, method: str, token: str | None = None, **arguments: Any) -> Json:
        api = self._api
        answer = await self._post(f"{api}/{method}", token, arguments)
        # A `base_url` may name only the host. Slack's methods are under /api there.
        if answer.get("error") == "unknown_method" and URL(api).path == "/":
            answer = await self._post(f"{api}/api/{method}", token, arguments)
            if answer.get("ok"):
                self._api = f"{api}/api"
        if not answer.get("ok"):
            error, scope = text_at(answer, "error")[:100], text_at(answer, "needed")[:100]
            said = f"Slack refused {method}: {error}." + f" The app needs the scope {scope}." * bool(scope)
            raise (RondelError if error in _TEMPORARY_ERRORS else Rejected)(said)
        return answer

    async def _post(self, url: str, token: str | None, arguments: Json) -> Json:
        """Sends a message as JSON, as Slack's own SDK does. All else is a form, which every method takes."""
        given = {name: value for name, value in arguments.items() if value is not None}
        form = {name: jsontext.as_text(one) for name, one in given.items()}
        headers = {"authorization": f"Bearer {token or self._settings.token}"}
        if is_json := "blocks" in given:
            headers["content-type"] = "application/json; charset=utf-8"
        body = jsontext.dumps(given).encode() if is_json else form
        status, answer = await self._web.call(url, data=body, headers=headers)
        return {"error": "unknown_method"} if status in NO_SUCH_METHOD else answer

    async def _own_id(self, payload: Any = None) -> str:
        """The bot's user id, or "" if Slack does not say.

        A direct message and an `app_mention` do not need it.
        """
        for grant in list_at(payload, "authorizations"):
            if at(grant, "is_bot"):
                self._me = self._me or text_at(grant, "user_id")
        with contextlib.suppress(RondelError):
            self._me = self._me or text_at(await self._call("auth.test"), "user_id")
        return self._me

    async def check(self) -> str:
        name = text_at(await self._call("auth.test"), "user")
        if self._settings.app_token:
            await self._call("apps.connections.open", self._settings.app_token)
            return f"is @{name}, in Socket Mode"
        return f"is @{name}, and takes events at /channels/{self._settings.name}"

    async def close(self) -> None:
        await self._web.close()

    async def read(self, headers: Mapping[str, str], body: bytes) -> list[Event] | Json:
        if self._settings.app_token:
            raise senders.Unverified("This channel is in Socket Mode, and takes no requests.")
        senders.SENDERS["slack"].verify(self._settings.signing_secrets, headers, body)
        text = body.decode()
        # Content-Type is not signed, so the body itself says which form it has.
        if not text.lstrip().startswith("{"):
            text = parse_qs(text, max_num_fields=100).get("payload", ["{}"])[0]
        payload = jsontext.parse(text)
        if at(payload, "type") == "url_verification":
            return {"challenge": jsontext.well_formed(text_at(payload, "challenge"))}
        return await self._events(payload)

    async def listen(self, take: Take) -> None:
        await self._own_id()  # Asked for later, it could change the order of the first events.
        url = text_at(await self._call("apps.connections.open", self._settings.app_token), "url")

        async def acknowledged(envelope: Json) -> None:
            with contextlib.suppress(RondelError, ConnectionError):  # Slack then sends it again.
                for event in await self._events(envelope.get("payload")):
                    await take(event)
                await socket.send_json({"envelope_id": envelope["envelope_id"]})

        async with (
            self._web.session(re.sub("^ws", "http", url)) as (session, proxy),
            session.ws_connect(url, proxy=proxy, heartbeat=_PING_SECONDS) as socket,
            asyncio.TaskGroup() as under_way,
        ):
            async for frame in socket:
                envelope = None
                with contextlib.suppress(ValueError):
                    envelope = jsontext.parse(frame.data) if frame.type is aiohttp.WSMsgType.TEXT else None
                if at(envelope, "type") == "disconnect":
                    break
                if envelope and at(envelope, "envelope_id"):
                    under_way.create_task(acknowledged(envelope))

    async def _events(self, payload: Any) -> list[Event]:
        if at(payload, "type") == "block_actions":
            chat = _chat(text_at(payload, "channel", "id"), text_at(payload, "message", "thread_ts"))
            sender = text_at(payload, "user", "id")
            values = [text_at(action, "value") for action in list_at(payload, "actions")]
            return [Press(chat=chat, sender=sender, value=value) for value in values if sender and value]
        event = at(payload, "event")
        sender, place, ts, text = (text_at(event, key) for key in ("user", "channel", "ts", "text"))
        if not (
            text_at(event, "type") in ("message", "app_mention")
            and text_at(event, "subtype") in senders.NEW_MESSAGES
            and all((sender, place, ts))
            # An edit that adds a mention comes as an `app_mention`.
            and not event.get("edited")
            and not senders.from_a_bot(payload)
        ):
            return []
        # An `app_mention` has no `channel_type`. The id of a direct conversation starts with D.
        group = event.get("channel_type") != "im" and not place.startswith("D")
        me = await self._own_id(payload)
        is_mentioned = event["type"] == "app_mention" or re.search(f"<@{re.escape(me)}[|>]", text)
        if sender == me or (group and not is_mentioned):
            return []
        chat = _chat(place, text_at(event, "thread_ts") or ts * group)
        return [Message(id=ts, chat=chat, sender=sender, text=self._plain(text), group=group, raw=event)]

    def _plain(self, text: str) -> str:
        """Without the mention of the bot, and with links and signs as the person typed them."""

        def as_typed(found: re.Match[str]) -> str:
            target, _, label = found[1].partition("|")
            if target == f"@{self._me}":
                return ""
            if target.startswith(("@", "#", "!")):
                return ("#" if target[0] == "#" else "@") + (label.lstrip("@") or target[1:])
            if label and not target.endswith(label):
                return f"{label} ({target})"
            return label if target.startswith(("mailto:", "tel:")) and label else target

        text = re.sub(r"<([^<>]+)>", as_typed, text)
        return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").strip()

    async def complete(self, message: Message) -> Message:
        event, files, bytes_left = message.raw, [], FILE_BYTES
        # Slack lists a link to Google Drive and the like as a file too. The text has its address.
        listed = [one for one in list_at(event, "files") if not at(one, "is_external")]
        if len(listed) > limits.FILES_PER_MESSAGE:
            raise Rejected(f"A message may have at most {limits.FILES_PER_MESSAGE} files.")
        for one in listed:
            if at(one, "file_access") == "check_file_info":  # From another organisation.
                one = at(await self._call("files.info", file=text_at(one, "id")), "file")
            if isinstance(size := at(one, "size"), int) and size > bytes_left:
                raise Rejected(TOO_LARGE)
            url = self._on_the_file_host(text_at(one, "url_private_download") or text_at(one, "url_private"))
            headers = {"authorization": f"Bearer {self._settings.token}"}
            data = await self._web.transfer("GET", url, bytes_left, headers=headers)
            files.append(File(data, text_at(one, "mimetype"), name=text_at(one, "name") or None))
            bytes_left -= len(data)
        shared = [
            Quote(f"{message.id}/{place}", text_at(one, "author_id"), self._plain(text_at(one, "text")))
            for place, one in enumerate(list_at(event, "attachments"))
            if at(one, "is_share") or at(one, "is_msg_unfurl")
        ]
        quotes = await self._thread_before(message) if message.group and event.get("thread_ts") else []
        return dataclasses.replace(message, files=files, quotes=[*quotes, *shared])

    def _on_the_file_host(self, url: str) -> str:
        """Gives the URL back if it is on Slack's file host.

        A file may link anywhere, and our token must not follow.
        """
        with contextlib.suppress(ValueError):
            given, own = URL(url), self._files
            if (given.scheme, given.host, given.port) == (own.scheme, own.host, own.port):
                return str(given.with_user(None))
        raise Rejected("The file is not kept by Slack itself.")

    async def _thread_before(self, message: Message) -> list[Quote]:
        earlier = []
        with contextlib.suppress(RondelError):  # The question can still be answered, if less well.
            earlier = await self._messages(message.chat, latest=message.id)
        return [
            Quote(ts, text_at(one, "user"), self._plain(text_at(one, "text")), float(ts))
            for one in earlier
            if re.fullmatch(r"[0-9]+\.[0-9]+", ts := text_at(one, "ts"))
            and ts != message.id
            and not (self._me and text_at(one, "user") == self._me)
        ]

    async def _messages(self, chat: str, **more: Any) -> list[Any]:
        place, thread = await self._place(chat)
        if not thread:  # The newest come first.
            return list_at(await self._call("conversations.history", channel=place, **more), "messages")
        found, cursor = [], None
        for _ in range(_PAGES):
            page = await self._call("conversations.replies", channel=place, ts=thread, cursor=cursor, **more)
            found += list_at(page, "messages")
            if not (cursor := text_at(page, "response_metadata", "next_cursor")):
                break
        return found

    async def _place(self, chat: str) -> tuple[str, str | None]:
        place, _, thread = chat.partition("/")
        if place.startswith(("U", "W")):
            place = text_at(await self._call("conversations.open", users=place), "channel", "id")
        return place, thread or None

    async def send(self, chat: str, post: Post) -> str:
        place, _, thread = chat.partition("/")
        sent = await self._call(
            "chat.postMessage",
            channel=place,
            thread_ts=thread or None,
            mrkdwn=False,
            # To show a link, Slack would fetch it, and so carry off whatever a model had put in it.
            unfurl_links=False,
            unfurl_media=False,
            **_content(post),
        )
        return _chat(text_at(sent, "channel") or place, text_at(sent, "ts"))

    async def edit(self, chat: str, id: str, post: Post) -> None:
        place, _, ts = id.partition("/")
        await self._call("chat.update", channel=place, ts=ts, **_content(post))

    async def delete(self, chat: str, id: str) -> None:
        place, _, ts = id.partition("/")
        await self._call("chat.delete", channel=place, ts=ts)

    async def find(self, chat: str, key: str) -> str | None:
        place, thread = await self._place(chat)
        for one in await self._messages(_chat(place, thread or ""), include_all_metadata=True):
            if at(one, "metadata", "event_payload", "key") == key:
                return _chat(place, text_at(one, "ts"))
        return None

    async def upload(self, chat: str, file: File) -> None:
        name, (place, thread) = file.name or "file", await self._place(chat)
        slot = await self._call("files.getUploadURLExternal", filename=name, length=len(file.data))
        url = self._on_the_file_host(text_at(slot, "upload_url"))
        await self._web.transfer("POST", url, FILE_BYTES, data=file.data)
        files = [{"id": text_at(slot, "file_id"), "title": name}]
        await self._call("files.completeUploadExternal", files=files, channel_id=place, thread_ts=thread)

    async def tell(self, event: Event, text: str) -> None:
        place, _, thread = event.chat.partition("/")
        # Slack shows such a notice in a thread only once that has a reply.
        is_started = isinstance(event, Press) or thread != event.id
        await self._call(
            "chat.postEphemeral",
            channel=place,
            user=event.sender,
            thread_ts=thread if thread and is_started else None,
            **_content(Post(text)),
        )


def _chat(place: str, ts: str) -> str:
    return f"{place}/{ts}" if ts else place


def _content(post: Post) -> Json:
    """Slack parses nothing in rich text. `text` is for notifications, and is escaped."""
    blocks: list[Json] = [{"type": "rich_text", "elements": list(_sections(post))}]
    if post.buttons:
        buttons = [
            {
                "type": "button",
                "text": {"type": "plain_text", "text": label[:_LABEL_CHARS], "emoji": False},
                "action_id": value,
                "value": value,
            }
            for label, value in post.buttons
        ]
        blocks.append({"type": "actions", "elements": buttons})
    text = re.sub(r"&[a-z]*$", "", html.escape(post.text, quote=False)[:_NOTIFICATION_CHARS])
    metadata = {"event_type": "rondel_post", "event_payload": {"key": post.key}} if post.key else None
    return {"text": text, "blocks": blocks, "parse": "none", "metadata": metadata}


def _sections(post: Post) -> Iterator[Json]:
    start = 0
    for block in (*(mark for mark in post.marks if mark.kind == "block"), None):
        piece = post.text[start : block.start if block else None]
        first = start + len(piece) - len(piece.lstrip("\n"))
        if piece.strip():
            last = start + len(piece.rstrip("\n"))
            yield {"type": "rich_text_section", "elements": list(_styled(post.text, post.marks, first, last))}
        if block:
            code = {"type": "text", "text": post.text[block.start : block.end]}
            yield {"type": "rich_text_preformatted", "elements": [code]}
            start = block.end


def _styled(text: str, marks: Sequence[Mark], first: int, last: int) -> Iterator[Json]:
    links = list(ADDRESS.finditer(text, first, last))
    edges = {first, last, *(edge for link in links for edge in link.span())}
    # Slack is not to parse these pieces. Even if it did, none would hold the whole of a `<!channel>`.
    edges |= {sign.end() for sign in _SPECIAL.finditer(text, first, last)}
    edges |= {edge for mark in marks for edge in (mark.start, mark.end) if first < edge < last}
    for start, end in pairwise(sorted(edges)):
        style = {mark.kind: True for mark in marks if mark.start <= start < mark.end}
        is_link = "code" not in style and any(link.span() == (start, end) for link in links)
        piece = (
            {"type": "link", "url": text[start:end]} if is_link else {"type": "text", "text": text[start:end]}
        )
        yield piece | ({"style": style} if style else {})
