"""Amazon Bedrock: its address, and botocore's credentials and signature."""

import logging
import re
import time
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from rondel.common.errors import ConfigError, missing_extra
from rondel.models.credentials import MARGIN, Credentials, Token, from_library, no_token
from rondel.models.providers import with_key
from rondel.models.wires.wire import Wire
from rondel.settings.model import Model
from rondel.settings.values.web import check_url

try:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import EnvProvider
    from botocore.exceptions import BotoCoreError
    from botocore.session import Session

    from rondel.models.wires.converse import Converse
except ImportError:
    raise missing_extra("A bedrock: model", "bedrock") from None

_ENDPOINT = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"
_REGION_IN_HOST = re.compile(r"bedrock-runtime(?:-fips)?\.([a-z0-9-]+)\.")
_REGION_IN_ARN = re.compile(r"arn:[^:]+:[^:]+:([a-z0-9-]+):")
# botocore renews its credentials ten minutes or more before they expire, when it is asked for them.
_ASK_EVERY = 60

# At its DEBUG level botocore logs what it signs, which has the session's token in it.
_signing = ContextVar("signing", default=False)
logging.getLogger("botocore.auth").addFilter(lambda record: not _signing.get())


def wire_for(model: Model, env: Mapping[str, str]) -> Wire:
    if model.temperature and model.temperature > 1:
        raise ConfigError(
            f"Bedrock takes a temperature of 1 at most, and {model.name} has {model.temperature}."
        )
    address = model.base_url or (env.get(_ENDPOINT) and check_url(_ENDPOINT, env[_ENDPOINT]))
    target = with_key(model, address or "", env)
    is_signed = not (target.api_key or target.credentials or "authorization" in model.headers)
    region = _region(model, target.host, env) if is_signed or not address else ""
    if not address:
        domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
        target = replace(target, base_url=f"https://bedrock-runtime.{region}.{domain}")
        if not re.fullmatch("[a-z0-9-]{1,40}", region):
            raise ConfigError(f"{region!r}, for {model.name}, is not the name of an AWS region.")
    wire = _Bedrock(replace(target, credentials=_usual_credentials(env)) if is_signed else target)
    wire.region = region
    return wire


def _region(model: Model, host: str, env: Mapping[str, str]) -> str:
    named = _REGION_IN_HOST.search(host) or _REGION_IN_ARN.match(model.id)
    region = model.location or (named and named[1]) or env.get("AWS_REGION") or env.get("AWS_DEFAULT_REGION")
    try:
        region = region or _session(env).get_config_variable("region")
    except BotoCoreError as error:
        raise ConfigError(f"AWS's settings cannot be read for {model.name}: {error}") from None
    if not region:
        raise ConfigError(f"{model.name} needs a region. Set AWS_REGION, or give the model a location.")
    return region


def _session(env: Mapping[str, str]) -> Any:
    # botocore reads only the process's own environment, which lacks what is in .env.
    return Session(profile=env.get("AWS_PROFILE") or None)


def _usual_credentials(env: Mapping[str, str]) -> Credentials:
    found = None

    def fetch(was_refused: bool) -> Token:
        nonlocal found
        if was_refused or found is None:
            found = EnvProvider(dict(env)).load() or _session(env).get_credentials()
        if found is None:
            raise no_token(
                "No AWS credentials were found. Run `aws configure` or `aws sso login`, "
                "or set AWS_BEARER_TOKEN_BEDROCK.",
                lasting=True,
            )
        keys = found.get_frozen_credentials()
        return Token(keys.secret_key, time.time() + MARGIN + _ASK_EVERY, keys, (keys.token or "",))

    return from_library("your AWS sign-in", fetch)


class _Bedrock(Converse):
    region = ""

    def address(self) -> str:
        return self.beside(f"/model/{quote(self.target.model.id, safe='')}{self.path}")

    def free_address(self) -> str:
        return self.beside("/async-invoke")

    def may_refuse_key(self, status: int, headers: Mapping[str, str]) -> bool:
        # AWS answers bad keys with a 403, as it does good ones that may not read that list.
        return status == 403 and not headers.get("x-amzn-errortype", "").startswith("AccessDenied")

    def authorize(self, method: str, url: str, body: bytes, token: Token) -> tuple[str, dict[str, str]]:
        if token.detail is None:
            return super().authorize(method, url, body, token)
        # AWS refuses a header of its own that the signature does not cover.
        own = {name: value for name, value in self.target.model.headers.items() if name.startswith("x-amz")}
        request = AWSRequest(method, url, own, body)
        mark = _signing.set(True)
        try:
            SigV4Auth(token.detail, "bedrock", self.region).add_auth(request)
        finally:
            _signing.reset(mark)
        return url, {name.lower(): value for name, value in request.headers.items()}
