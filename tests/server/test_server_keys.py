import pytest

from rondel import ConfigError, NotFound, Runtime
from rondel.server.auth.caller import Caller
from rondel.service.operating import keys
from rondel.store.access import keys as stored


@pytest.fixture
async def runtime():
    async with Runtime([], db=":memory:", worker=False) as opened:
        yield opened


async def test_only_an_admin_key_can_span_tenants(runtime):
    made = [(await keys.create(runtime, role))[0] for role in ("admin", "service", "approver")]
    assert [key.tenant for key in made] == [None, "default", "default"]
    assert await runtime._db.read(stored.every, "default") == made[1:]


@pytest.mark.parametrize(
    ("role", "whose", "says"),
    [
        ("user", {}, "--user"),
        ("user", {"user": ""}, "user must be"),
        ("admin", {"tenant": ""}, "tenant must be"),
        ("service", {"user": "ana"}, "Leave --user out"),
        ("admn", {}, "Did you mean 'admin'"),
    ],
)
async def test_a_key_that_would_reach_more_than_was_meant_is_refused(runtime, role, whose, says):
    with pytest.raises(ConfigError, match=says):
        await keys.create(runtime, role, **whose)


@pytest.mark.parametrize(
    "fields", [("user", "acme"), ("user", "acme", ""), ("service", "acme", "ana"), ("admin", None, "ana")]
)
def test_an_authenticator_cannot_make_a_caller_without_bounds(fields):
    with pytest.raises(ConfigError, match="A caller"):
        Caller(*fields)
    assert Caller("service").tenant == "default"


async def test_revoking_twice_changes_nothing_and_a_pasted_key_is_not_repeated(runtime):
    key, secret = await keys.create(runtime, "service")
    first, again = [await runtime._db.write(stored.revoke, key.id) for _ in "12"]
    assert first.revoked_at and first == again
    with pytest.raises(NotFound) as missing:
        await runtime._db.write(stored.revoke, secret)
    assert secret not in str(missing.value)
