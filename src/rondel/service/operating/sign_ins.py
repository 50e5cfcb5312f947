"""The console's links and sessions. Only hashes of their secrets are stored."""

import secrets

from rondel.service.base import Base
from rondel.service.operating import keys
from rondel.service.operating.keys import hashed
from rondel.store.access import sign_ins


async def new_link(service: Base, base_url: str) -> str:
    """A link that signs one browser in as an admin.

    The token is in the fragment, which no request carries.
    """
    await service._db.write(sign_ins.add_link, hashed(token := secrets.token_hex(24)))
    return f"{base_url}/#/sign-in?token={token}"


async def revoke_links(service: Base) -> int:
    return await service._db.write(sign_ins.revoke_links)


async def open(service: Base, kind: str, secret: str, cookie: str, csrf: str) -> int | None:
    """For a link's "token" or a "key". Gives the seconds that the session lasts, or None for a wrong one."""
    db, given, new = service._db, hashed(secret), sign_ins.Hashes(hashed(cookie), hashed(csrf))
    # Each is read first, so that a wrong guess never takes the write lock.
    if kind == "token":
        if await db.read(sign_ins.has_link, given) and await db.write(sign_ins.use_link, given, new):
            return sign_ins.LINK_SESSION_SECONDS
    elif key := await keys.find(service, secret):
        await db.write(sign_ins.use_key, key, new)
        return sign_ins.KEY_SESSION_SECONDS
    return None


async def find(service: Base, cookie: str) -> sign_ins.SignIn | None:
    return await service._db.read(sign_ins.find, hashed(cookie))


async def close(service: Base, cookie: str) -> None:
    await service._db.write(sign_ins.close, hashed(cookie))
