import asyncio
import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from rondel import ConfigError, Server
from rondel.server.answers import Problem
from rondel.server.auth import tokens
from rondel.server.auth.caller import Caller

from helpers.provider import Raw

SECRET = "s" * 64
PINNED = {"issuer": "https://id.example.com", "audience": "rondel"}


def token(key=SECRET, algorithm="HS256", headers=None, **changes):
    claims = {"iss": PINNED["issuer"], "aud": "rondel", "sub": "ana", "org": "acme", "exp": time.time() + 600}
    return jwt.encode({k: v for k, v in (claims | changes).items() if v is not None}, key, algorithm, headers)


async def me(live, token):
    answer = await live.anyone.get("/v1/me", headers={"Authorization": f"Bearer {token}"})
    return answer.json() if answer.status_code == 200 else answer.status_code


async def test_only_a_token_that_is_right_in_every_way_passes(start):
    live = await start(jwt=PINNED | {"secret": SECRET, "tenant_claim": "org"})
    live.anyone = live.using()
    who = await me(live, token(role="admin"))
    assert (who["role"], who["tenant"], who["user"]) == ("user", "acme", "ana")
    assert (await me(live, token(aud=None, client_id="rondel", token_use="access")))["user"] == "ana"
    wrong = [
        token("x" * 64),
        token(None, "none"),
        token(algorithm="HS512"),
        token(exp=time.time() - 60),
        token(exp=1e999),
        token(nbf=time.time() + 600),
        token(aud="billing"),
        token(aud="billing", client_id="rondel"),
        token(aud=[], client_id="rondel"),
        token(aud=None, client_id="billing"),
        token("x" * 64, aud=None, client_id="rondel"),
        token(iss="https://id.example.org"),
        token(sub=""),
        token(org=["acme"]),
        *(token(**{claim: None}) for claim in ("exp", "aud", "iss", "sub", "org")),
        "a.b.c",
    ]
    assert [await me(live, one) for one in wrong] == [401] * len(wrong)
    assert (await me(live, (await live.client()).key))["role"] == "service"


async def test_keys_are_fetched_kept_and_rotated(start, fallback, monkeypatch):
    old, new = rsa.generate_private_key(65537, 2048), ec.generate_private_key(ec.SECP256R1())

    def publish(kid, key, algorithm):
        public = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
        fallback.models_reply = Raw(json.dumps({"keys": [{"kty": "odd", "kid": "x"}, public | {"kid": kid}]}))

    live = await start(jwt=PINNED | {"jwks_url": f"{fallback.url}/keys", "tenant": "shop"})
    live.anyone, first, second = (
        live.using(),
        token(old, "RS256", {"kid": "1"}),
        token(new, "ES256", {"kid": "2"}),
    )
    monkeypatch.setattr(tokens, "_RETRY_SECONDS", 0)
    fallback.models_reply = Raw("Down", 500)
    assert await me(live, first) == 503
    publish("1", old, "RS256")
    assert (await me(live, first))["tenant"] == "shop"
    for wrong in (
        token(headers={"kid": "1"}),
        token(new, "ES256", {"kid": "1"}),
        token(old, "RS256", {"kid": "x"}),
    ):
        assert await me(live, wrong) == 401

    publish("2", new, "ES256")
    monkeypatch.setattr(tokens, "_RETRY_SECONDS", 600)
    assert await me(live, second) == 401  # An unknown key is not looked for again so soon.
    monkeypatch.setattr(tokens, "_RETRY_SECONDS", 0)
    assert ((await me(live, second))["user"], await me(live, first)) == ("ana", 401)
    fallback.models_reply = Raw("Down", 500)
    monkeypatch.setattr(tokens, "_FRESH_SECONDS", 0)
    assert (await me(live, second))["user"] == "ana"


async def test_a_subject_may_be_a_number(start):
    live = await start(jwt=PINNED | {"secret": SECRET})
    live.anyone = live.using()
    assert (await me(live, token(sub=1042)))["user"] == "1042"
    assert [await me(live, token(sub=odd)) for odd in (True, 1.5, ["ana"])] == [401] * 3


async def test_keys_on_loopback_are_never_fetched_through_a_proxy(start, provider, fallback, monkeypatch):
    key = ec.generate_private_key(ec.SECP256R1())
    public = jwt.get_algorithm_by_name("ES256").to_jwk(key.public_key(), as_dict=True)
    fallback.models_reply = Raw(json.dumps({"keys": [public]}))
    live = await start(jwt=PINNED | {"jwks_url": f"{fallback.url}/keys"})
    live.anyone = live.using()
    monkeypatch.setenv("http_proxy", provider.url.removesuffix("/v1"))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert (await me(live, token(key, "ES256")))["user"] == "ana"


async def test_a_failed_fetch_of_keys_does_not_log_their_address(start, caplog):
    async def nonsense(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"Not HTTP\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(nonsense, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/keys?access=private-value"
        live = await start(jwt=PINNED | {"jwks_url": url})
        live.anyone = live.using()
        assert await me(live, token(ec.generate_private_key(ec.SECP256R1()), "ES256")) == 503
    assert "gave no keys" in caplog.text and "private-value" not in caplog.text


async def test_a_stream_ends_when_its_token_expires(start, monkeypatch):
    live = await start(jwt=PINNED | {"secret": SECRET}, keep_alive_seconds=0.02)
    run = await live.runtime.run("a", "call refund", user="ana")
    async with live.using(token()).stream("GET", f"/v1/runs/{run.id}/events") as response:
        monkeypatch.setattr(tokens, "_CLOCK_SKEW", -1_000)
        assert response.status_code == 200 and b"run.ended" not in await asyncio.wait_for(
            response.aread(), 30
        )


async def test_a_cookie_can_join_at_the_seam_and_never_overrides_a_header(start):
    live = await start()

    async def from_cookie(request):
        if request.cookies.get("test") and request.method != "GET":
            raise Problem(403, "No CSRF token.")
        return Caller("user", "acme", "ana") if request.cookies.get("test") else None

    live.api.authenticators.append(from_cookie)
    client, cookie = live.using(), {"Cookie": "test=1"}
    assert (await client.get("/v1/me", headers=cookie)).json()["user"] == "ana"
    assert (await client.post("/v1/runs", headers=cookie, json={"input": "Hi"})).status_code == 403
    assert (await client.get("/v1/me", headers=cookie | {"Authorization": "Bearer x"})).status_code == 401


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"jwt": PINNED}, "either a secret or a jwks_url"),
        ({"jwt": {"secret": SECRET}}, "an issuer and an audience"),
        ({"jwt": PINNED | {"secret": "short"}}, "at least 32 bytes"),
        ({"jwt": PINNED | {"secret": SECRET, "algorithms": ["none"]}}, "cannot be 'none'"),
        ({"jwt": PINNED | {"jwks_url": "https://id.example.com/k", "algorithms": ["HS256"]}}, "cannot be"),
        ({"jwt": PINNED | {"jwks_url": "http://id.example.com/k"}}, "https://"),
        ({"jwt": PINNED | {"secrets": SECRET}}, "Did you mean 'secret'"),
        ({"requests_per_minute": {"users": 5}}, "Did you mean 'user'"),
        ({"cors": ["https://app.example.com/chat"]}, "no path"),
        ({"user_profile_keys": ["Segment"]}, "segment"),
        ({"port": 70_000}, "0 to 65535"),
    ],
)
def test_wrong_settings_name_their_fix(settings, says):
    with pytest.raises(ConfigError, match=says):
        Server(**settings)
