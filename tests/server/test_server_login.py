"""`asgi(authenticate=...)`, inside FastAPI and inside Django."""

import asyncio
import contextlib
import subprocess
import sys

import httpx2
import pytest
from fastapi import FastAPI, HTTPException

from rondel import Agent, Caller, ConfigError, Knowledge, Runtime, Server, Tenant
from rondel.service.operating import keys
from rondel.testing import ScriptedModel

from helpers.provider import hang
from helpers.running import until

ASK = {"agent": "a", "input": "Hi", "wait": True}
PEOPLE = {
    "ana": Caller(role="user", user="ana", tenant="shop"),
    "bo": Caller(role="user", user="bo"),
    "sam": Caller(role="approver", user="sam", tenant="shop"),
}


def by_cookie(request):
    return PEOPLE.get(request.cookies.get("session"))


async def by_token(request):
    return PEOPLE.get(request.headers.get("authorization", "").removeprefix("Bearer "))


def cookie(name):
    return {"cookie": f"session={name}"}


@contextlib.asynccontextmanager
async def mounted(who, model=None, **settings):
    rondel = Runtime([Agent("a", model=model or ScriptedModel(["Hello."] * 3))], db=":memory:", **settings)
    app = FastAPI(lifespan=rondel.lifespan)
    app.mount("/agents", rondel.asgi(authenticate=who))
    async with httpx2.AsyncClient(
        transport=httpx2.ASGITransport(app), base_url="http://shop.test/agents"
    ) as web:
        assert (await web.get("/healthz")).status_code == 503
        async with app.router.lifespan_context(app):
            yield web, rondel


@pytest.mark.parametrize(
    ("who", "sign"), [(by_cookie, cookie), (by_token, lambda name: {"authorization": f"Bearer {name}"})]
)
async def test_each_person_reaches_only_their_own(who, sign):
    async with mounted(who) as (web, rondel):
        run = (await web.post("/v1/runs", json=ASK, headers=sign("ana"))).json()
        assert (run["output"], run["user"], run["tenant"]) == ("Hello.", "ana", "shop")
        seen = [await web.get(f"/v1/runs/{run['id']}", headers=sign(name)) for name in ("ana", "bo", "eve")]
        assert [one.status_code for one in seen] == [200, 404, 401]
        assert (await web.post("/v1/runs", json=ASK, headers=sign("sam"))).status_code == 403
        assert (await web.get("/v1/approvals", headers=sign("sam"))).status_code == 200
        assert (await web.get("/v1/runs")).status_code == 401
        _, key = await keys.create(rondel, role="admin", tenant=None, user=None, name=None)
        listed = await web.get("/v1/runs", headers=cookie("bo") | {"authorization": f"Bearer {key}"})
        assert [one["id"] for one in listed.json()["items"]] == [run["id"]]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"sec-fetch-site": "same-origin", "origin": "https://behind-a-proxy.test"}, 200),
        ({"origin": "http://shop.test"}, 200),
        ({"sec-fetch-site": "same-site", "origin": "https://app.shop.test"}, 200),
        ({"sec-fetch-site": "same-site", "origin": "https://blog.shop.test"}, 403),
        ({"sec-fetch-site": "cross-site", "authorization": "Basic YTpi"}, 403),
        ({"origin": "http://shop.test:81"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://["}, 403),
    ],
)
async def test_another_sites_page_changes_nothing_with_the_cookie(headers, status):
    async with mounted(by_cookie, server=Server(cors=["https://app.shop.test", "*"])) as (web, rondel):
        run = await rondel.submit("a", "Hi", user="ana", tenant="shop", delay=600)
        answer = await web.post(f"/v1/runs/{run.id}/cancel", headers=cookie("ana") | headers)
        assert (answer.status_code, (await rondel.get(run.id)).status == "cancelled") == (
            status,
            status == 200,
        )
        assert "access-control-allow-credentials" not in answer.headers


@pytest.mark.parametrize(
    ("outcome", "status", "logged"),
    [
        (lambda: {}["cookie-value"], 503, "authenticate raised KeyError"),
        (lambda: {"role": "admin"}, 503, "must return a Caller or None, not dict"),
        (lambda: Caller(role="user", user=7), 503, "A caller's user must be"),
        (lambda: Caller(role="user"), 503, "needs a user"),
        (lambda: Caller(role="root"), 503, "A caller's role cannot be"),
        (HTTPException(402, "Pay first."), 402, ""),
    ],
)
async def test_a_login_that_goes_wrong_lets_nobody_in(outcome, status, logged, caplog):
    def who(request):
        if isinstance(outcome, Exception):
            raise outcome
        return outcome()

    async with mounted(who) as (web, rondel):
        answer = await web.post("/v1/runs", json=ASK)
        assert (answer.status_code, await rondel.runs()) == (status, [])
    assert logged in caplog.text and "cookie-value" not in caplog.text + answer.text


async def test_a_held_request_ends_when_its_login_becomes_anothers(provider):
    provider.play(hang())
    now = [PEOPLE["ana"]]
    settings = {"server": Server(keep_alive_seconds=0.05), "drain_seconds": 0}
    async with mounted(lambda _: now[0], provider.model(), **settings) as (web, _):
        held = asyncio.create_task(web.post("/v1/runs", json=ASK))
        await until(lambda: provider.requests)
        now[0] = PEOPLE["bo"]
        assert (await held).status_code == 401


async def test_the_console_and_the_application_share_a_browser():
    async with mounted(by_cookie) as (web, rondel):
        _, key = await keys.create(rondel, role="admin", tenant=None, user=None, name=None)
        csrf = (await web.post("/console/session", json={"key": key})).json()["csrf"]
        web.cookies["session"] = "bo"
        assert (await web.post("/v1/runs", json=ASK)).json()["user"] == "bo"
        assert (await web.post("/v1/runs", json=ASK, headers={"x-csrf-token": csrf})).json()["user"] is None


@pytest.mark.slow
async def test_tenants_from_a_function_are_kept_apart_over_http(tmp_path):
    (tmp_path / "fees.md").write_text("An overdraft costs 9.5% a year.")
    tenants = {"bank": Tenant("bank", knowledge=["fees"]), "shop": Tenant("shop"), "gone": None}

    def who(request):
        return Caller(role="service", tenant=request.cookies["session"])

    async with mounted(who, tenants=tenants.__getitem__) as (web, rondel):
        await rondel.knowledge.sync(Knowledge("fees", paths=[tmp_path]))
        path = f"/v1/knowledge/passages/{(await rondel.knowledge.search('overdraft'))[0].id}"
        answers = [await web.get(path, headers=cookie(name)) for name in (*tenants, "raises")]
    assert [one.status_code for one in answers] == [200, 404, 403, 503]


def test_authenticate_must_be_a_function():
    with pytest.raises(ConfigError, match="authenticate must be a function"):
        Runtime([], worker=False).asgi(authenticate="who")


DJANGO = """
import django
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.management import call_command
from django.http import HttpRequest, HttpResponse
from django.urls import path
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from rondel import Agent, Caller, Runtime
from rondel.testing import ScriptedModel

settings.configure(
    SECRET_KEY="stand-in", ALLOWED_HOSTS=["testserver"], ROOT_URLCONF="__main__",
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}},
    INSTALLED_APPS=[f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions")],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
)
django.setup()
call_command("migrate", verbosity=0)

from django.contrib import auth
from django.contrib.auth.models import User
from django.contrib.sessions.backends.db import SessionStore

urlpatterns = [
    path("in", lambda request: auth.login(request, User.objects.create_user("ana")) or HttpResponse()),
    path("out", lambda request: auth.logout(request) or HttpResponse()),
]


async def who(request):
    asked = HttpRequest()
    asked.session = SessionStore(request.cookies.get(settings.SESSION_COOKIE_NAME))
    user = await auth.aget_user(asked)
    return Caller(role="user", user=str(user.pk)) if user.is_authenticated else None


rondel = Runtime([Agent("a", model=ScriptedModel(["Hello."]))])
routes = [Mount("/agents", rondel.asgi(authenticate=who)), Mount("/", get_asgi_application())]
with TestClient(Starlette(routes=routes, lifespan=rondel.lifespan)) as web:
    for step in ("/in", "/out"):
        web.get(step).raise_for_status()
        answer = web.post("/agents/v1/runs", json={"agent": "a", "input": "Hi", "wait": True})
        print(answer.status_code, answer.json().get("user"), answer.json().get("output"))

# Served by itself, the API opens its own runtime.
with TestClient(rondel.asgi()) as web:
    print(web.get("/healthz").status_code)
"""


@pytest.mark.slow
def test_djangos_own_session_signs_a_user_in_and_out(tmp_path):
    done = subprocess.run([sys.executable, "-c", DJANGO], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["200 1 Hello.", "401 None None", "200"], done.stderr
