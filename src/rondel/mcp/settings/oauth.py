"""What `oauth` may say beyond `true`."""

import time
from typing import Any, Literal
from urllib.parse import urlsplit

from rondel.common.checks import Filled, Many
from rondel.common.declare import Kept, check_fields, setting, settings
from rondel.common.errors import ConfigError
from rondel.common.ids import new_id
from rondel.settings.values.web import Url


@settings
class OAuth:
    client_id: Kept[str | None, Filled] = setting(None, "Where the server does not let clients register.")
    client_secret: Kept[str | None, Filled] = setting(None, "The secret of that client.")
    private_key: Kept[str | None, Filled] = setting(None, "Or its RSA or P-256 key, in PEM, to sign with.")
    issuer: Kept[str | None, Url] = setting(None, "The authorization server that knows that client.")
    client_metadata_url: Kept[str | None, Url] = setting(None, "The address of your client's metadata.")
    scopes: Kept[list[str] | None, Many[Filled]] = setting(None, "In place of those that the server names.")
    grant: Literal["authorization_code", "client_credentials"] = setting(
        "authorization_code", "With client_credentials nobody signs in, and all calls are the client's."
    )

    def __post_init__(self) -> None:
        check_fields(self, "oauth.{}")
        if self.client_id and not self.issuer:
            raise ConfigError("oauth.client_id needs an issuer, so that no other server is given the client.")
        self.secrets = [secret for secret in (self.client_secret, self.private_key) if secret]
        if len(self.secrets) > bool(self.client_id):
            raise ConfigError(
                "oauth takes a client_secret or a private_key, not both, and only with a client_id."
            )
        if not (self.is_personal or self.secrets):
            raise ConfigError("The grant client_credentials needs a client_id, with its secret or key.")
        if self.private_key:
            self._key, self._algorithm = _signing_key(self.private_key)
        url = urlsplit(self.client_metadata_url or "")
        if self.client_metadata_url and (url.scheme != "https" or not url.path.strip("/")):
            raise ConfigError("oauth.client_metadata_url must start with https:// and have a path.")

    async def assertion(self, audience: str) -> str:
        """Proves to the authorization server that we hold the client's key."""
        import jwt

        now, client = int(time.time()), self.client_id
        claims = {
            "iss": client,
            "sub": client,
            "aud": audience,
            "iat": now,
            "exp": now + 60,
            "jti": new_id("jwt"),
        }
        return jwt.encode(claims, self._key, self._algorithm)

    @property
    def is_personal(self) -> bool:
        return self.grant == "authorization_code"


def _signing_key(pem: str) -> tuple[Any, str]:
    from cryptography.hazmat.primitives.asymmetric import ec, rsa
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        key = load_pem_private_key(pem.encode(), None)
    except (ValueError, TypeError):
        key = None
    if isinstance(key, rsa.RSAPrivateKey):
        return key, "RS256"
    if isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1):
        return key, "ES256"
    raise ConfigError("oauth.private_key must be an RSA or P-256 key in PEM, with no password.")
