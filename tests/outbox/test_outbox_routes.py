import pytest

from rondel import Agent
from rondel.server.routes.deliveries import Delivery
from rondel.testing import ScriptedModel

from helpers.running import until
from helpers.server import live


@pytest.mark.slow
async def test_failed_deliveries_are_paged_and_resent_over_http(receiver):
    receiver.answer = lambda got: 410
    agent = Agent("a", model=ScriptedModel(["Done."] * 3), deliver=[receiver.target()])
    async with live([agent]) as server:
        client = await server.client("service", tenant="default")
        runs = [await server.runtime.run("a", "Hi", user=user) for user in ("ana", "bob", "cy")]
        await server.runtime.idle()

        async def listed(**params):
            return (await client.get("/v1/deliveries", params=params)).json()

        first = await listed(status="failed", limit=2)
        assert set(first["items"][0]) == set(Delivery.model_fields)
        assert (await listed(status="pending"))["items"] == []
        assert [one["run_id"] for one in (await listed(user="bob"))["items"]] == [runs[1].id]

        receiver.answer = lambda got: 200
        assert (await client.post(f"/v1/deliveries/{first['next']}/resend")).status_code == 202
        await until(lambda: len(receiver.got) == 4)
        await server.runtime.idle()
        assert receiver.got[-1].id == first["next"]
        for id in (first["next"], "%00"):
            assert (await client.post(f"/v1/deliveries/{id}/resend")).status_code == 404

        # The cursor's own delivery is gone by now.
        second = await listed(cursor=first["next"])
        assert sorted(one["user"] for one in first["items"] + second["items"]) == ["ana", "bob", "cy"]
        assert second["next"] is None
