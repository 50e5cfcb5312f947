"""How each sender of webhooks signs a request, and what it calls the event. Header names are lower case."""

import hashlib
import hmac
import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import parse_qs

from rondel.common import jsontext
from rondel.common.errors import RondelError
from rondel.settings.values import signing
from rondel.triggers.payloads import at, list_at
from rondel.triggers.refusals import Reason

WINDOW_SECONDS = 300
_NO_MATCH = "The signature does not match. Check the secret, and that nothing on the way changes the body."
# Slack's name for a subscription to messages, by the `channel_type` that they come with.
_SUBSCRIPTIONS = {
    "channel": "channels",
    "group": "groups",
    "im": "im",
    "mpim": "mpim",
    "app_home": "app_home",
}
# The subtypes that are a person's new message, and not an edit or a notice.
NEW_MESSAGES = ("", "file_share", "thread_broadcast", "me_message")

Headers = Mapping[str, str]


class Unverified(RondelError):
    """Nothing shows that the request came from the sender, just now."""

    def __init__(self, message: object = "", reason: Reason = "signature") -> None:
        super().__init__(message)
        self.reason = reason


class WebhookEvent(NamedTuple):
    payload: Any
    names: Sequence[str] = ("",)  # What `events` may call it, the most exact first.
    id: str | None = None
    reply: dict[str, Any] | None = None  # An event with a reply starts no run.
    alias: str | None = None  # A further name, which no `*` in `events` stands for.


class Sender(NamedTuple):
    verify: Callable[[Sequence[str], Headers, bytes], None]
    read: Callable[[Headers, bytes], WebhookEvent]  # Raises ValueError.


def _verify_standard(secrets: Sequence[str], headers: Headers, body: bytes) -> None:
    from standardwebhooks import Webhook, WebhookVerificationError

    signed = {f"webhook-{part}": _standard(headers, part) for part in ("id", "timestamp", "signature")}
    _recent(signed["webhook-timestamp"])
    for key in (key for secret in secrets for key in signing.standard_keys(secret)):
        try:
            Webhook(key).verify(body, signed, json_parse=False)
        except WebhookVerificationError:
            continue
        return
    raise Unverified(_NO_MATCH)


def _read_standard(headers: Headers, body: bytes) -> WebhookEvent:
    payload = _parse(body)
    return WebhookEvent(payload, [_text(payload, "type")], _standard(headers, "id"))


def _standard(headers: Headers, part: str) -> str:
    """Svix, which sends for Clerk, Resend and others, has its own name in the same three headers."""
    prefix = "svix" if headers.get("svix-signature") and not headers.get("webhook-signature") else "webhook"
    return _header(headers, f"{prefix}-{part}")


def _verify_github(secrets: Sequence[str], headers: Headers, body: bytes) -> None:
    _match(secrets, body, "sha256=", [_header(headers, "x-hub-signature-256")])


def _read_github(headers: Headers, body: bytes) -> WebhookEvent:
    # Content-Type is not signed, so the body itself says which form it has.
    if body.startswith(b"payload="):
        payload = jsontext.parse(
            parse_qs(body.decode(), keep_blank_values=True, errors="strict", max_num_fields=10)["payload"][0]
        )
    else:
        payload = _parse(body)
    name, action = headers.get("x-github-event", ""), _text(payload, "action")
    if name == "ping":
        return WebhookEvent(payload, reply={"ignored": "ping"})
    names = [f"{name}.{action}", name] if action else [name]
    return WebhookEvent(payload, names, headers.get("x-github-delivery"))


def _verify_stripe(secrets: Sequence[str], headers: Headers, body: bytes) -> None:
    parts = [part.strip() for part in _header(headers, "stripe-signature").split(",")]
    stamp = _recent(next((part[2:] for part in parts if part.startswith("t=")), ""))
    _match(secrets, stamp + b"." + body, "v1=", parts)


def _read_stripe(headers: Headers, body: bytes) -> WebhookEvent:
    payload = _parse(body)
    return WebhookEvent(payload, [_text(payload, "type")], _text(payload, "id"))


def _verify_slack(secrets: Sequence[str], headers: Headers, body: bytes) -> None:
    stamp = _recent(_header(headers, "x-slack-request-timestamp"))
    _match(secrets, b"v0:" + stamp + b":" + body, "v0=", [_header(headers, "x-slack-signature")])


def _read_slack(headers: Headers, body: bytes) -> WebhookEvent:
    payload = _parse(body)
    if _text(payload, "type") == "url_verification":
        return WebhookEvent(payload, reply={"challenge": jsontext.well_formed(_text(payload, "challenge"))})
    if _text(payload, "type") != "event_callback":
        return WebhookEvent(payload, reply={"ignored": "not an event"})
    payload.pop("token", None)  # The app's verification token, which no model should be shown.
    if from_a_bot(payload):
        return WebhookEvent(payload, reply={"ignored": "from a bot"})
    kind, subtype, place = (_text(payload, "event", key) for key in ("type", "subtype", "channel_type"))
    is_new = kind == "message" and subtype in NEW_MESSAGES and place in _SUBSCRIPTIONS
    alias = f"message.{_SUBSCRIPTIONS[place]}" if is_new else None
    name = ".".join(filter(None, (kind, subtype)))
    return WebhookEvent(payload, [name], _text(payload, "event_id"), alias=alias)


def from_a_bot(payload: dict[str, Any]) -> bool:
    """Any bot, since two that answer each other loop as surely as one that answers itself."""
    grants = list_at(payload, "authorizations")
    ours = {_text(grant, "user_id") for grant in grants if at(grant, "is_bot")} - {""}
    # An edit or a deletion holds the message one level down.
    return any(
        _text(payload, *place, "bot_id")
        or _text(payload, *place, "subtype") == "bot_message"
        or _text(payload, *place, "user") in ours
        for place in (["event"], ["event", "message"], ["event", "previous_message"])
    )


SENDERS = {
    "standard": Sender(_verify_standard, _read_standard),
    "github": Sender(_verify_github, _read_github),
    "stripe": Sender(_verify_stripe, _read_stripe),
    "slack": Sender(_verify_slack, _read_slack),
}


def _header(headers: Headers, name: str) -> str:
    if not headers.get(name):
        missing = f"The header {name} is missing. Check that the sender has been given the secret."
        raise Unverified(missing, "unsigned")
    return headers[name]


def _recent(stamp: str) -> bytes:
    if not re.fullmatch(r"[0-9]{1,12}", stamp) or abs(time.time() - int(stamp)) > WINDOW_SECONDS:
        stale = f"The request's timestamp is not within {WINDOW_SECONDS} seconds of this clock."
        raise Unverified(stale, "timestamp")
    return stamp.encode()


def _match(secrets: Sequence[str], signed: bytes, prefix: str, given: Sequence[str]) -> None:
    wanted = [prefix + hmac.new(secret.encode(), signed, hashlib.sha256).hexdigest() for secret in secrets]
    if not any(hmac.compare_digest(one.encode(), other.encode()) for one in wanted for other in given):
        raise Unverified(_NO_MATCH)


def _parse(body: bytes) -> Any:
    return jsontext.parse(body.decode("utf-8-sig"))


def _text(value: Any, *path: str) -> str:
    return found if isinstance(found := at(value, *path), str) else ""
