"""Addresses and credentials. Every credential is made up, and every token endpoint is on loopback."""

import asyncio
import json
import logging
import os
import subprocess
import sys
import threading
import time
from functools import cache

import pytest

from rondel import Agent, ConfigError, Model, Region, Runtime
from rondel.models.endpoint import Endpoint

from helpers.cloud_types import is_signed
from helpers.clouds import KINDS
from helpers.provider import Raw, error
from helpers.running import run_once, stored_bytes
from helpers.websites import self_signed, website

AZURE = "https://shop.openai.azure.com"
AWS_KEYS = {"AWS_ACCESS_KEY_ID": "AKIDMADEUP", "AWS_SECRET_ACCESS_KEY": "made-up-secret-0001"}
VERTEX = "projects/shop/locations/{}/publishers/google/models/g:streamGenerateContent?alt=sse"


async def run_with(model, env, times=1):
    async with Runtime([agent := Agent("a", model=model)], db=":memory:", env=env) as rondel:
        return [await rondel.run(agent, "Hello") for _ in range(times)][-1]


def as_json(body, status=200):
    return Raw(json.dumps(body), status, {"content-type": "application/json"})


@pytest.mark.parametrize(
    ("name", "settings", "env", "address"),
    [
        ("azure:prod", {}, {"AZURE_OPENAI_ENDPOINT": f"{AZURE}/"}, f"{AZURE}/openai/v1/responses"),
        ("azure:prod", {"base_url": f"{AZURE}/openai/v1/"}, {}, f"{AZURE}/openai/v1/responses"),
        ("azure:DeepSeek-V4", {"base_url": AZURE}, {}, f"{AZURE}/openai/v1/chat/completions"),
        ("azure:prod", {"base_url": AZURE, "base_model": "jamba"}, {}, f"{AZURE}/openai/v1/chat/completions"),
        ("azure:claude-opus-5-5", {"base_url": AZURE}, {}, f"{AZURE}/anthropic/v1/messages"),
        *[
            ("azure:prod", {"base_url": f"{AZURE}{path}"}, {}, f"{AZURE}{path}")
            for path in (
                "/openai/deployments/prod/chat/completions?api-version=2025-01-01-preview",
                "/openai/responses?api-version=2025-04-01-preview",
                "/anthropic/v1/messages",
            )
        ],
        *[
            (f"bedrock:{id}", settings, env, f"https://bedrock-runtime.{host}/model/{path}/converse-stream")
            for id, settings, env, host, path in (
                ("a.b:0", {}, {"AWS_REGION": "eu-west-1"}, "eu-west-1.amazonaws.com", "a.b%3A0"),
                (
                    "m",
                    {"location": "cn-north-1"},
                    {"AWS_REGION": "eu-west-1"},
                    "cn-north-1.amazonaws.com.cn",
                    "m",
                ),
                (
                    "arn:aws:bedrock:us-east-2:1:p/x",
                    {},
                    {},
                    "us-east-2.amazonaws.com",
                    "arn%3Aaws%3Abedrock%3Aus-east-2%3A1%3Ap%2Fx",
                ),
            )
        ],
        *[
            (
                "vertex:g",
                {},
                env | {"GOOGLE_CLOUD_PROJECT": "shop"},
                f"https://{host}.googleapis.com/v1/{VERTEX.format(place)}",
            )
            for env, host, place in (
                ({}, "aiplatform", "global"),
                ({"GOOGLE_CLOUD_LOCATION": "eu"}, "aiplatform.eu.rep", "eu"),
                ({"GOOGLE_CLOUD_LOCATION": "us-east5"}, "us-east5-aiplatform", "us-east5"),
            )
        ],
    ],
)
def test_a_models_address_is_worked_out_and_nothing_is_contacted(name, settings, env, address):
    assert Endpoint(Model(name, api_key="made-up", **settings), env).wire.address() == address


@pytest.mark.parametrize(
    ("name", "settings", "env", "said"),
    [
        ("azure:prod", {}, {}, "Set AZURE_OPENAI_ENDPOINT"),
        ("bedrock:m", {}, {}, "Set AWS_REGION"),
        ("bedrock:m", {}, {"AWS_REGION": "a.example/"}, "not the name of an AWS region"),
        ("bedrock:m", {}, {"AWS_PROFILE": "gone"}, "gone"),
        ("bedrock:m", {"temperature": 1.5}, {}, "1 at most"),
        ("vertex:g", {"api_key": "made-up"}, {}, "Set GOOGLE_CLOUD_PROJECT"),
        ("vertex:g", {}, {"GOOGLE_CLOUD_LOCATION": "a.example/"}, "GOOGLE_CLOUD_LOCATION must be an id"),
        ("vertex:meta/llama", {}, {}, "by its id alone"),
        ("openai:m", {"location": "eu"}, {}, "location is for bedrock: and vertex:"),
        ("openai:m", {"reasoning": "hihg"}, {}, "Did you mean 'high'"),
        ("openai:m", {"temperature": 3}, {}, "temperature must be a number from 0 to 2"),
        ("openai:m", {"api_key": 7}, {}, "api_key must be text"),
    ],
)
def test_wrong_settings_are_named(name, settings, env, said):
    with pytest.raises(ConfigError, match=said):
        Endpoint(Model(name, **settings), env)


@pytest.mark.parametrize(
    ("kind", "key", "header"),
    [
        ("azure", "a-plain-key", "api-key"),
        ("azure", "eyJ0.a.token", "authorization"),
        ("azure-mistral", "a-plain-key", "api-key"),
        ("azure-claude", "a-plain-key", "x-api-key"),
        ("bedrock-nova", "a-bedrock-key", "authorization"),
        ("vertex-claude", "ya29.a-token", "authorization"),
        ("vertex-gemini", "AIzaMadeUp", "x-goog-api-key"),
    ],
)
async def test_a_key_goes_in_the_header_that_its_cloud_reads(stand_in, kind, key, header):
    served = stand_in(kind).play("Hi.")
    await run_once(Agent("a", model=served.model(api_key=key)))
    headers = served.requests[0].headers
    assert headers[header].removeprefix("Bearer ") == key and ("authorization" in headers) == (
        header == "authorization"
    )


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "own"])
async def test_a_key_function_is_asked_once_and_again_when_its_token_is_refused(stand_in, kind):
    asked, good = [], ["token-number-1"]

    def token():
        asked.append(threading.current_thread())
        return f"token-number-{len(asked)}\n"

    served = stand_in(kind)
    served.answer(lambda seen: "Hi." if seen.headers["authorization"] == f"Bearer {good[0]}" else error(401))
    agent = Agent("a", model=served.model(api_key=token, retries=0))
    async with Runtime([agent], db=":memory:") as rondel:
        runs = await asyncio.gather(*(rondel.run(agent, "Hello") for _ in range(3)))
        good[0] = "token-number-2"
        runs += await asyncio.gather(*(rondel.run(agent, "Hello") for _ in range(3)))

    assert [run.output for run in runs] == ["Hi."] * 6
    assert len(asked) == 2 and threading.current_thread() not in asked


async def test_no_token_reaches_an_error_a_log_or_the_database(stand_in, db, caplog):
    tokens = iter(["first-made-up-token", "second-made-up-token"])

    async def token():
        return next(tokens)

    caplog.set_level(logging.DEBUG)
    served = stand_in("azure")
    served.answer(lambda _: error(401, " and ".join(one.headers["authorization"] for one in served.requests)))
    run, _ = await run_once(Agent("a", model=served.model(api_key=token)), db=db)

    assert "Check what the api_key function returns" in run.error and run.error.count("[secret]") == 2
    assert b"made-up-token" not in stored_bytes(db) + caplog.text.encode()


async def test_a_token_that_has_not_changed_is_not_sent_again(stand_in):
    served = stand_in("openai").play(error(403), "Hi.")
    run, _ = await run_once(Agent("a", model=served.model(api_key=lambda: "always-the-same")))
    assert (run.status, len(served.requests)) == ("failed", 1)


def _raises():
    raise KeyError("made-up-token")


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (_raises, "The api_key function raised KeyError"),
        (lambda: None, "must be text, not NoneType"),
        (lambda: " ", "an empty key"),
        (lambda: "made-up-token\nmore", "holds a line break"),
        (lambda: asyncio.Event().wait(), "No token came in"),
    ],
)
async def test_a_key_function_that_fails_costs_nothing_and_says_how(stand_in, function, said, monkeypatch):
    if "No token" in said:
        monkeypatch.setattr("rondel.models.credentials._PATIENCE", 0.5)
    served = stand_in("openai")
    run, _ = await run_once(Agent("a", model=served.model(api_key=function, retries=0)))
    assert said in run.error and "made-up-token" not in run.error
    assert (run.usage.usd, served.requests) == (0, [])


@pytest.mark.parametrize(
    "name", ["us.amazon.nova-pro-v1:0", "arn:aws:bedrock:eu-west-1:1:inference-profile/eu.x"]
)
async def test_bedrock_is_signed_with_the_keys_in_the_runtimes_environment(stand_in, name, caplog):
    caplog.set_level(logging.DEBUG)
    served = stand_in("bedrock-nova").play("Hi.")
    model = served.model(f"bedrock:{name}", api_key=None, headers={"X-Amzn-Bedrock-Trace": "on"})
    run = await run_with(
        model, AWS_KEYS | {"AWS_REGION": "eu-west-1", "AWS_SESSION_TOKEN": "made-up-session"}
    )

    [request] = served.requests
    assert (run.output, request.headers["x-amz-security-token"]) == ("Hi.", "made-up-session")
    assert is_signed(request, "made-up-secret-0001", "eu-west-1") and not is_signed(
        request, "other", "eu-west-1"
    )
    assert "made-up-s" not in caplog.text


async def test_bedrock_reads_a_profile_and_reads_it_again_when_its_keys_are_refused(
    stand_in, tmp_path, monkeypatch
):
    def write(secret):
        keys = f"aws_access_key_id=AKIDMADEUP\naws_secret_access_key={secret}"
        (tmp_path / "aws").write_text(f"[profile shop]\nregion=ap-south-1\n{keys}\n")

    def answer(request):
        if is_signed(request, "the-new-secret", "ap-south-1"):
            return "Hi."
        write("the-new-secret")
        return as_json({"message": "The security token included in the request is expired"}, 403)

    write("the-old-secret")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "aws"))
    served = stand_in("bedrock-nova").answer(answer)
    run = await run_with(served.model(api_key=None, retries=0), {"AWS_PROFILE": "shop"})
    assert (run.output, len(served.requests)) == ("Hi.", 2)


async def test_bedrock_takes_a_bearer_token_from_its_variable(stand_in):
    served = stand_in("bedrock-nova").play("Hi.")
    await run_with(served.model(api_key=None), {"AWS_BEARER_TOKEN_BEDROCK": "made-up-bearer"})
    assert served.requests[0].headers["authorization"] == "Bearer made-up-bearer"


@cache
def _private_key():
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    return key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()).decode()


@pytest.fixture
def google_key(tmp_path, fallback):
    """A service account's file, whose token endpoint is the second stand-in."""
    account = {"type": "service_account", "project_id": "from-the-key", "client_email": "a@shop.example"}
    account |= {"private_key": _private_key(), "token_uri": f"{fallback.url}/token"}
    (tmp_path / "key.json").write_text(json.dumps(account))
    return str(tmp_path / "key.json")


@pytest.mark.parametrize("kind", ["vertex-gemini", "vertex-claude"])
@pytest.mark.parametrize(("lifetime", "fetched", "in_dotenv"), [(3600, 1, False), (60, 2, True)])
async def test_vertex_keeps_a_service_accounts_token_until_it_is_about_to_expire(
    stand_in, fallback, google_key, monkeypatch, kind, lifetime, fetched, in_dotenv
):
    fallback.answer = lambda _: as_json(
        {"access_token": f"ya29.{len(fallback.requests)}", "expires_in": lifetime}
    )
    env = {"GOOGLE_APPLICATION_CREDENTIALS": google_key}
    if not in_dotenv:
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", google_key)
    served = stand_in(kind).play("Hi.", "Hi.")
    run = await run_with(served.model(api_key=None, project=None), env, times=2)

    assert (run.output, len(fallback.requests)) == ("Hi.", fetched)
    assert served.requests[1].headers["authorization"] == f"Bearer ya29.{fetched}"
    assert served.requests[1].path.startswith("/v1/projects/from-the-key/locations/global/publishers/")


async def test_other_runs_go_on_while_a_token_is_fetched(stand_in, fallback, google_key):
    released = threading.Event()
    fallback.play(Raw([released, json.dumps({"access_token": "ya29.late", "expires_in": 3600})]))
    served = stand_in("vertex-gemini").play("Quick.", "Slow.")
    slow, quick = Agent("slow", model=served.model(api_key=None)), Agent("quick", model=served.model())
    env = {"GOOGLE_APPLICATION_CREDENTIALS": google_key}
    async with Runtime([slow, quick], db=":memory:", env=env) as rondel:
        waiting = asyncio.create_task(rondel.run(slow, "Hello"))
        while not fallback.requests and not waiting.done():
            await asyncio.sleep(0.01)
        assert (await rondel.run(quick, "Hello")).output == "Quick."
        released.set()
        assert (await waiting).output == "Slow."


async def test_azure_gets_a_token_from_entra_without_a_key(stand_in, fallback, monkeypatch):
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential")
    monkeypatch.setenv("IDENTITY_ENDPOINT", f"{fallback.url}/token")
    monkeypatch.setenv("IDENTITY_HEADER", "made-up")

    def issue(token):
        fallback.models_reply = as_json({"access_token": token, "expires_on": int(time.time()) + 9000})

    def answer(request):
        issue("second-token")
        return "Hi." if request.headers["authorization"] == "Bearer second-token" else error(401)

    issue("first-token")
    served = stand_in("azure").answer(answer)
    run = await run_with(served.model(api_key=None, retries=0), {})
    assert (run.output, len(served.requests)) == ("Hi.", 2)


@pytest.mark.parametrize("is_right", [True, False])
async def test_azure_exchanges_a_client_secret_for_a_token(stand_in, tmp_path, monkeypatch, is_right):
    served, secret = stand_in("azure").play("Hi."), "made-up-secret-0002"
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate := tmp_path / "server.pem"))
    async with website(self_signed(certificate)) as entra:
        issued = {"access_token": "issued-token", "expires_in": 9000}
        refused = {"error": "invalid_client", "error_description": f"{secret} is wrong"}
        body, status = (issued, 200) if is_right else (refused, 401)
        token = entra.answer("/adfs/token", text=json.dumps(body), status=status)
        found = {"token_endpoint": token, "authorization_endpoint": token, "issuer": f"{entra.url}/adfs"}
        entra.answer("/adfs/.well-known/openid-configuration", text=json.dumps(found))
        # For any other tenant, the library asks Microsoft about the host.
        env = {"AZURE_TENANT_ID": "adfs", "AZURE_AUTHORITY_HOST": entra.url}
        env |= {"AZURE_CLIENT_ID": "shop", "AZURE_CLIENT_SECRET": secret}
        run = await run_with(served.model(api_key=None, retries=0), env)

    [exchange] = entra.requests("/adfs/token")
    assert secret.encode() in exchange.body and b"cognitiveservices" in exchange.body
    if is_right:
        assert (run.output, served.requests[0].headers["authorization"]) == ("Hi.", "Bearer issued-token")
    else:
        assert "AZURE_CLIENT_SECRET" in run.error and secret not in run.error


@pytest.mark.parametrize(
    ("kind", "said"),
    [("azure", "az login"), ("bedrock-nova", "aws configure"), ("vertex-gemini", "gcloud auth")],
)
async def test_missing_credentials_say_how_to_get_some(stand_in, kind, said):
    served = stand_in(kind)
    run = await run_with(served.model(api_key=None, retries=0), {"AWS_REGION": "eu-west-1"})
    assert said in run.error and (run.usage.usd, served.requests) == (0, [])


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_a_missing_extra_is_named():
    said = python(
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['botocore', 'google', 'azure']))\n"
        "from rondel import Agent, ConfigError, Model, Runtime\n"
        "for name in ('azure', 'bedrock', 'vertex'):\n"
        "    model = Model(name + ':m', base_url='http://127.0.0.1:9')\n"
        "    try: Runtime([Agent('a', model=model)], db=':memory:')\n"
        "    except ConfigError as error: print(error)"
    )
    assert [line.rpartition("Run: ")[2] for line in said.splitlines()] == [
        f"pip install 'rondel[{extra}]'" for extra in ("azure", "bedrock", "vertex")
    ]


@pytest.mark.slow
def test_a_run_on_another_provider_imports_none_of_the_clouds_libraries(provider):
    provider.play("Hi.", "Hi.", "Hi.")
    said = python(
        "import sys\n"
        "from rondel import Agent, Model\n"
        "for name in ('openai', 'openai-chat', 'anthropic'):\n"
        f"    model = Model(name + ':m', base_url='{provider.url}', api_key=lambda: 'made-up')\n"
        "    print(Agent('a', model=model).run_sync('Hello').output)\n"
        "theirs = ('botocore', 'google.auth', 'google.oauth2', 'azure', 'msal', 'rondel.models.clouds')\n"
        "print([name for name in sys.modules if name.startswith(theirs)])"
    )
    assert said.split() == ["Hi.", "Hi.", "Hi.", "[]"]


@pytest.mark.parametrize(
    ("name", "is_wrong"), [("UnrecognizedClientException", True), ("AccessDeniedException", False)]
)
async def test_a_check_tells_bad_aws_keys_from_good_ones_that_may_not_list(stand_in, name, is_wrong):
    served = stand_in("bedrock-nova")
    served.server.models_reply = Raw('{"Message": "Not so."}', 403, {"x-amzn-ErrorType": name})
    endpoint = Endpoint(served.model(api_key=None, location="eu-west-1"), AWS_KEYS)
    endpoint.connect()
    problem = await endpoint.probe()
    await endpoint.close()
    assert (
        ("Check your AWS sign-in" in problem and problem.endswith("It said: Not so."))
        if is_wrong
        else not problem
    )


def test_a_region_does_not_take_vertexs_global_endpoint_by_default():
    def runtime(env=None, **where):
        model = Model("vertex:gemini-3.8-flash", api_key="made-up", project="shop", **where)
        region = Region("eu", db=":memory:", models=[model])
        return Runtime([Agent("a")], regions=[region], region="eu", env=env or {})

    with pytest.raises(ConfigError, match="serves the region eu, but has no location"):
        runtime()
    runtime(location="global")
    runtime({"GOOGLE_CLOUD_LOCATION": "europe-west4"})
