"""Slack and Telegram on loopback. slack-sdk and python-telegram-bot check what goes either way."""

import asyncio
import contextlib
import inspect
import itertools
import json
import re
import time
import traceback
from collections import defaultdict
from dataclasses import dataclass, field
from urllib.parse import urlencode

import telegram
from aiohttp import web
from slack_sdk import WebClient
from slack_sdk.models.blocks import Block
from slack_sdk.models.metadata import Metadata
from slack_sdk.signature import SignatureVerifier
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.socket_mode.response import SocketModeResponse
from telegram.constants import InlineKeyboardButtonLimit, MessageLimit

from helpers.running import until


@dataclass
class Posted:
    id: str
    chat: str
    text: str = ""
    code: list = field(default_factory=list)  # The text of each block or span of code.
    buttons: dict = field(default_factory=dict)  # Values, by label.
    sent: dict = field(default_factory=dict)


def takes(method, arguments):
    """The library's method must name each argument, and need no other."""
    signature = inspect.signature(method)
    assert arguments.keys() <= signature.parameters.keys(), (method, arguments)
    signature.bind(None, **arguments)


class Service:
    """`trouble[method]` lists what its next calls meet: seconds to wait, "lost", "down" or "refused"."""

    def __init__(self, listens):
        self.listens = listens
        self.posts, self.notices, self.uploads, self.calls, self.faults = [], [], [], [], []
        self.trouble, self.files = defaultdict(list), {}
        self.unacknowledged = {}
        self.ids = itertools.count(100)
        self.receive = None  # Takes a request for the bot.
        self.only = None  # If set, the methods that it has. Any other is answered by `unknown()`.
        self.unknown = lambda: web.Response(status=404)

    @contextlib.asynccontextmanager
    async def running(self):
        app = web.Application(client_max_size=10**8)
        app.router.add_route("*", "/{path:.*}", self._checked)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield self
        finally:
            await runner.cleanup()
        assert not self.faults, self.faults[0]

    async def _checked(self, request):
        try:
            return await self.serve(request)
        except ConnectionError:
            raise web.HTTPBadRequest from None
        except Exception:
            self.faults.append(traceback.format_exc())
            return web.Response(status=500)

    async def answer(self, request, method, arguments):
        self.calls.append((method, arguments, time.monotonic()))
        if self.only is not None and method not in self.only:
            return self.unknown()
        trouble = self.trouble[method].pop(0) if self.trouble[method] else None
        if isinstance(trouble, int):
            return self.slow_down(trouble)
        if trouble == "down":
            return web.Response(status=502, text=f"No answer for {request.path}")
        if trouble == "refused":
            return self.refusal("no_access")
        response = await getattr(self, method.replace(".", "_"))(**arguments)
        return web.Response(status=504) if trouble == "lost" else response

    def texts(self, chat):
        return [one.text for one in self.posts if one.chat == chat]

    def post(self, id):
        return next((one for one in self.posts if one.id == str(id)), None)

    def times_of(self, method):
        return [at for name, _, at in self.calls if name == method]

    async def card(self, chat):
        def cards():
            return [one for one in self.posts if one.chat == chat and one.buttons]

        await until(cards)
        return cards()[-1]

    async def say(self, sender, text, **how):
        await self.deliver(event := self.message(sender, text, **how))
        return event

    async def press(self, sender, post, value):
        """What the presser is told."""
        told = len(self.notices)
        await self.deliver(self.pressing(sender, post, value))
        [notice] = self.notices[told:]
        return notice

    async def deliver(self, event):
        """Returns once it has been acknowledged."""
        if self.listens:
            id = await self.offer(event)
            return await until(lambda: id not in self.unacknowledged)
        assert (await self.request(event))[0] == 200

    async def request(self, event, secret=None):
        body, headers = self.signed(event, secret or self.secret)
        return await self.receive("team", headers, body.encode())


class Slack(Service):
    token, secret, app_token = "xoxb-stand-in-0001", "signing-secret-0001", "xapp-stand-in-0001"
    ana, ben, boss, eve = "UANA", "UBEN", "UBOSS", "UEVE"
    SEND, EDIT = "chat.postMessage", "chat.update"
    group = "CROOM/1.000001"

    def __init__(self, listens):
        super().__init__(listens)
        self.sockets, self.said, self.connections = [], [], 0
        self.api = "/"  # The path that its methods are under.

    def settings(self):
        way = {"app_token": self.app_token} if self.listens else {"secret": self.secret}
        return {"kind": "slack", "token": self.token, "base_url": self.url, **way}

    def private(self, sender):
        return f"D{sender[1:]}"

    def message(self, sender, text, *, group=False, to_bot=True, file=None, **more):
        event = {
            "type": "message",
            "user": sender,
            "ts": f"{time.time():.0f}.{next(self.ids):06}",
            "text": text,
        }
        event |= {"channel": self.private(sender), "channel_type": "im"}
        if group:
            event |= {"channel": "CROOM", "channel_type": "channel", "thread_ts": "1.000001"}
            event["text"] = f"<@UBOT> {text}" if to_bot else text
            self.said.append(event)
        if file:
            self.files[name := file[0]] = file[1]
            label = {"name": name, "mimetype": "", "url_private_download": f"{self.url}/files/{name}"}
            event |= {"subtype": "file_share", "files": [label]}
        return {"type": "event_callback", "event_id": f"Ev{next(self.ids)}", "event": event | more}

    def pressing(self, sender, post, value):
        place, _, thread = post.chat.partition("/")
        return {
            "type": "block_actions",
            "user": {"id": sender},
            "channel": {"id": place},
            "message": {"ts": post.id, **({"thread_ts": thread} if thread else {})},
            "actions": [{"type": "button", "action_id": value, "value": value}],
        }

    def signed(self, event, secret, at=None):
        body = json.dumps(event)
        body = urlencode({"payload": body}) if event["type"] == "block_actions" else body
        stamp = str(int(at or time.time()))
        signature = SignatureVerifier(secret).generate_signature(timestamp=stamp, body=body)
        return body, {"X-Slack-Request-Timestamp": stamp, "X-Slack-Signature": signature}

    async def offer(self, event):
        kind = "interactive" if event["type"] == "block_actions" else "events_api"
        id = f"envelope-{next(self.ids)}"
        self.unacknowledged[id] = {"type": kind, "envelope_id": id, "payload": event}
        assert SocketModeRequest.from_dict(self.unacknowledged[id])
        for socket in self.sockets[-1:]:
            await socket.send_json(self.unacknowledged[id])
        return id

    async def _socket(self, request):
        await (socket := web.WebSocketResponse()).prepare(request)
        self.sockets.append(socket)
        self.connections += 1
        try:
            for frame in [{"type": "hello"}, *self.unacknowledged.values()]:
                await socket.send_json(frame)
            async for frame in socket:
                assert SocketModeResponse(**frame.json()).to_dict() == frame.json()
                self.unacknowledged.pop(frame.json()["envelope_id"], None)
        finally:
            self.sockets.remove(socket)
        return socket

    async def serve(self, request):
        method, bearer = request.path[1:].removeprefix("api/"), request.headers.get("authorization")
        if method == "socket":
            return await self._socket(request)
        if method.startswith("upload/"):
            assert bearer is None
            self.files[method] = await request.read()
            return web.Response(text="OK")
        if bearer != f"Bearer {self.app_token if method == 'apps.connections.open' else self.token}":
            return self.refusal("invalid_auth")
        if method.startswith("files/"):
            return web.Response(body=self.files[method.removeprefix("files/")])
        if request.path != self.api + method:
            return web.Response(status=404)
        arguments = await request.json() if "json" in request.content_type else dict(await request.post())
        token = {"app_token": ""} if method == "apps.connections.open" else {}
        takes(getattr(WebClient, method.replace(".", "_")), arguments | token)
        return await self.answer(request, method, arguments)

    def slow_down(self, seconds):
        return web.json_response({"ok": False}, status=429, headers={"Retry-After": str(seconds)})

    def refusal(self, error):
        return web.json_response({"ok": False, "error": error})

    def ok(self, **answer):
        return web.json_response({"ok": True, **answer})

    def _fill(self, post, sent):
        blocks = sent["blocks"]
        for block in blocks:
            parsed = Block.parse(block)
            parsed.validate_json()
            assert parsed.to_dict() == block
        if "metadata" in sent:
            assert Metadata(**sent["metadata"]).to_dict() == sent["metadata"]
        assert 0 < len(sent["text"]) <= 4_000 and not re.search("[<>]", sent["text"])
        rich, *actions = blocks
        texts, post.code, post.sent = [], [], sent
        for section in rich["elements"]:
            assert all(one["type"] in ("text", "link") for one in section["elements"])
            pieces = [one.get("text") or one["url"] for one in section["elements"]]
            texts.append("".join(pieces))
            for piece, one in zip(pieces, section["elements"], strict=True):
                if section["type"] == "rich_text_preformatted" or one.get("style", {}).get("code"):
                    post.code.append(piece)
        post.text = "\n\n".join(texts)
        post.buttons = {one["text"]["text"]: one["value"] for row in actions for one in row["elements"]}
        return post

    async def auth_test(self):
        return self.ok(user="rondel", user_id="UBOT")

    async def apps_connections_open(self):
        return self.ok(url=f"{self.url.replace('http', 'ws')}/socket")

    async def conversations_open(self, users):
        return self.ok(channel={"id": self.private(users)})

    async def chat_postMessage(self, channel, thread_ts=None, **sent):
        assert (sent["unfurl_links"], sent["unfurl_media"], sent["mrkdwn"]) == (False,) * 3
        channel = self.private(channel) if channel[0] == "U" else channel
        post = Posted(f"{time.time():.0f}.{next(self.ids):06}", "/".join(filter(None, (channel, thread_ts))))
        self.posts.append(self._fill(post, sent))
        return self.ok(channel=channel, ts=post.id)

    async def chat_update(self, channel, ts, **sent):
        if not (post := self.post(ts)):
            return self.refusal("message_not_found")
        assert post.chat.startswith(channel)
        self._fill(post, sent)
        return self.ok()

    async def chat_delete(self, channel, ts):
        if not (post := self.post(ts)):
            return self.refusal("message_not_found")
        self.posts.remove(post)
        return self.ok()

    async def chat_postEphemeral(self, channel, user, thread_ts=None, **sent):
        self.notices.append(self._fill(Posted("", channel), sent).text)
        return self.ok()

    async def conversations_history(self, channel, include_all_metadata=None, latest=None, ts=None):
        chat = "/".join(filter(None, (channel, ts)))
        ours = [
            {"ts": one.id, "user": "UBOT", "text": one.text}
            | ({"metadata": one.sent["metadata"]} if include_all_metadata else {})
            for one in self.posts
            if one.chat == chat
        ]
        every = sorted(ours + self.said * bool(ts), key=lambda one: one["ts"])
        return self.ok(messages=[one for one in every if not latest or one["ts"] < latest])

    conversations_replies = conversations_history

    async def files_getUploadURLExternal(self, filename, length):
        return self.ok(upload_url=f"{self.url}/upload/F{length}", file_id=f"F{length}")

    async def files_completeUploadExternal(self, files, channel_id, thread_ts=None):
        [file] = json.loads(files)
        data = self.files[f"upload/{file['id']}"]
        assert file["id"] == f"F{len(data)}"
        self.uploads.append((channel_id, file["title"], data))
        return self.ok()


def as_telegram_has_it(kind, value):
    """The library keeps the keys that it does not know apart."""

    def is_known(part):
        inner = [getattr(part, name, None) for name in part._get_attrs_names(False) if name != "api_kwargs"]
        parts = [one for some in inner for one in (some if isinstance(some, tuple) else [some])]
        return not part.api_kwargs and all(
            is_known(one) for one in parts if isinstance(one, telegram.TelegramObject)
        )

    made = kind.de_json(value)
    assert is_known(made), value
    return made


class Telegram(Service):
    token, secret = "4242:stand-in-token-0001", "secret-token-0001"
    ana, ben, boss, eve = "11", "12", "13", "14"
    SEND, EDIT = "sendMessage", "editMessageText"
    group = "-100"
    BOT = {"id": 4242, "is_bot": True, "first_name": "Rondel", "username": "rondel_bot"}  # noqa: RUF012

    def __init__(self, listens):
        super().__init__(listens)
        self.polling = self.most_polling = 0
        self.webhook = "" if listens else "https://example.com/channels/team"

    def settings(self):
        way = {} if self.listens else {"secret": self.secret}
        return {"kind": "telegram", "token": self.token, "base_url": self.url, **way}

    def private(self, sender):
        return sender

    def _person(self, sender):
        return {"id": int(sender), "is_bot": False, "first_name": "Someone"}

    def _chat(self, chat):
        return {"id": int(chat), "type": "supergroup" if chat == self.group else "private"}

    def message(self, sender, text, *, group=False, to_bot=True, file=None, **more):
        message = {"message_id": next(self.ids), "date": int(time.time()), "from": self._person(sender)}
        message["chat"] = self._chat(self.group if group else sender)
        message["caption" if file else "text"] = f"@Rondel_bot {text}" if group and to_bot else text
        if file:
            self.files[name := file[0]] = file[1]
            message["document"] = {"file_id": name, "file_unique_id": name, "file_name": name}
        return {"update_id": next(self.ids), "message": message | more}

    def pressing(self, sender, post, value):
        message = {"message_id": int(post.id), "date": 1, "chat": self._chat(post.chat)}
        press = {
            "id": "1",
            "from": self._person(sender),
            "chat_instance": "1",
            "data": value,
            "message": message,
        }
        return {"update_id": next(self.ids), "callback_query": press}

    def signed(self, event, secret):
        as_telegram_has_it(telegram.Update, event)
        return json.dumps(event), {"X-Telegram-Bot-Api-Secret-Token": secret}

    async def offer(self, event):
        as_telegram_has_it(telegram.Update, event)
        id = next(self.ids)
        self.unacknowledged[id] = event | {"update_id": id}
        return id

    async def serve(self, request):
        if request.path.startswith(files := f"/file/bot{self.token}/documents/"):
            return web.Response(body=self.files[request.path.removeprefix(files)])
        bot, _, method = request.path[1:].partition("/")
        if bot != f"bot{self.token}":
            return self.refusal("Unauthorized", 401)
        arguments = await request.json() if "json" in request.content_type else dict(await request.post())
        takes(getattr(telegram.Bot, method), arguments)
        return await self.answer(request, method, arguments)

    def slow_down(self, seconds):
        return web.json_response({"ok": False, "parameters": {"retry_after": seconds}}, status=429)

    def refusal(self, description, status=400):
        return web.json_response(
            {"ok": False, "error_code": status, "description": description}, status=status
        )

    def ok(self, result=True):
        return web.json_response({"ok": True, "result": result})

    def _fill(self, post, sent):
        text, size = sent["text"], len(sent["text"].encode("utf-16-le")) // 2
        assert "parse_mode" not in sent and text == text.rstrip() and 0 < size <= MessageLimit.MAX_TEXT_LENGTH
        assert as_telegram_has_it(telegram.LinkPreviewOptions, sent["link_preview_options"]).is_disabled
        entities = [as_telegram_has_it(telegram.MessageEntity, one) for one in sent["entities"]]
        assert len(entities) <= MessageLimit.MESSAGE_ENTITIES
        assert all(one.type in ("bold", "italic", "strikethrough", "code", "pre") for one in entities)
        assert all(0 <= one.offset < one.offset + one.length <= size for one in entities)
        message = telegram.Message(1, None, None, text=text, entities=entities)
        post.text, post.sent, post.buttons = text, sent, {}
        post.code = list(message.parse_entities(["code", "pre"]).values())
        if "reply_markup" in sent:
            for [button] in as_telegram_has_it(
                telegram.InlineKeyboardMarkup, sent["reply_markup"]
            ).inline_keyboard:
                assert len(button.callback_data.encode()) <= InlineKeyboardButtonLimit.MAX_CALLBACK_DATA
                post.buttons[button.text] = button.callback_data
        return post

    async def getMe(self):
        return self.ok(self.BOT)

    async def getWebhookInfo(self):
        return self.ok({"url": self.webhook})

    async def getUpdates(self, timeout, allowed_updates, offset=0):
        assert timeout > 0 and set(allowed_updates) <= set(telegram.Update.ALL_TYPES)
        for id in [id for id in self.unacknowledged if id < offset]:
            del self.unacknowledged[id]
        self.polling += 1
        self.most_polling = max(self.most_polling, self.polling)
        try:
            while not self.unacknowledged:
                await asyncio.sleep(0.01)
        finally:
            self.polling -= 1
        return self.ok(list(self.unacknowledged.values()))

    async def sendMessage(self, chat_id, message_thread_id=None, **sent):
        post = Posted(str(next(self.ids)), "/".join(map(str, filter(None, (chat_id, message_thread_id)))))
        self.posts.append(self._fill(post, sent))
        return self.ok({"message_id": int(post.id)})

    async def editMessageText(self, chat_id, message_id, **sent):
        if not (post := self.post(message_id)):
            return self.refusal("Bad Request: message to edit not found")
        assert post.chat == str(chat_id)
        if sent == post.sent:
            return self.refusal("Bad Request: message is not modified")
        self._fill(post, sent)
        return self.ok()

    async def deleteMessage(self, chat_id, message_id):
        if not (post := self.post(message_id)):
            return self.refusal("Bad Request: message to delete not found")
        self.posts.remove(post)
        return self.ok()

    async def answerCallbackQuery(self, callback_query_id, text):
        assert len(text) <= telegram.CallbackQuery.MAX_ANSWER_TEXT_LENGTH
        self.notices.append(text)
        return self.ok()

    async def getFile(self, file_id):
        return self.ok({"file_id": file_id, "file_path": f"documents/{file_id}"})

    async def sendDocument(self, chat_id, document):
        self.uploads.append((chat_id, document.filename, document.file.read()))
        return self.ok({"message_id": next(self.ids)})
