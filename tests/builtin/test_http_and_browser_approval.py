"""From the model's call, through a person's approval, to the server."""

import re

import pytest

from rondel import Agent, Runtime
from rondel.builtin import Browser, Http
from rondel.testing import ScriptedModel, call

from helpers.websites import hang_up, website


async def test_a_write_waits_across_a_restart_and_is_sent_once_as_edited(db):
    async with website() as api:
        request = {"method": "POST", "url": api.answer("/refunds", status=201)}
        model = ScriptedModel([call("http_send", **request, json={"amount": 80}), "Done."])
        agent = Agent("a", model=model, tools=[Http(hosts=[api.host])])
        async with Runtime([agent], db=db) as rondel:
            run = await rondel.run(agent, "Refund me")
        assert run.status == "waiting" and api.connections == 0
        async with Runtime([agent], db=db) as rondel:
            await rondel.approve(run.approvals[0].id, arguments=request | {"json": {"amount": 20}})
            assert (await rondel.wait(run.id)).output == "Done."
        assert [seen.body for seen in api.seen] == [b'{"amount":20}']


async def test_an_unanswered_write_flags_the_run_and_its_repeat_waits():
    async with website() as api:
        pay = call("http_send", method="PUT", url=api.serve("/pay", hang_up))
        agent = Agent(
            "a",
            model=ScriptedModel([pay, pay]),
            tools=[Http(hosts=[api.host], approval=False, untrusted=False)],
        )
        async with Runtime([agent], db=":memory:") as rondel:
            run = await rondel.run(agent, "Pay")
        assert run.status == "waiting" and "outcome_unknown" in run.flags and len(api.seen) == 1


class Clicker(ScriptedModel):
    """Clicks by the reference that the page was shown with."""

    async def post(self, body, reader):
        if len(self.requests) == 1:
            ref = re.search(rb"\[(\w+-[0-9a-f]{6})\]", body)[1].decode()
            self._steps[1] = [call("browser_click", ref=ref)]
        await super().post(body, reader)


@pytest.mark.slow
@pytest.mark.needs("chromium")
async def test_a_click_waits_for_a_person_who_is_told_what_it_is():
    async with website() as shop:
        url = shop.serve("/", "<form method=post action=/paid><button>Pay</button></form>")
        shop.serve("/paid", "Thank you")
        model = Clicker([call("browser_open", url=url), "The click goes here.", "Done."])
        agent = Agent("a", model=model, tools=[Browser(hosts=[shop.host])])
        async with Runtime([agent], db=":memory:") as rondel:
            run = await rondel.run(agent, "Pay", user="ana")
            assert run.status == "waiting" and not shop.requests("/paid")
            assert run.approvals[0].preview == f'Click button "Pay" on {url}'
            await rondel.approve(run.approvals[0].id)
            assert (await rondel.wait(run.id)).output == "Done."
        assert (
            len(shop.requests("/paid")) == 1 and "Thank you" in model.requests[-1]["messages"][-1]["content"]
        )
