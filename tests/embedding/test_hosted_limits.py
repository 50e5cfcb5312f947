"""A hosted embedder's limits, and what it costs."""

import json
from decimal import Decimal

import pytest

from rondel import Agent, ConfigError, Embedder, Knowledge, Runtime, Tenant
from rondel.common.errors import RondelError
from rondel.embedding.vectors import Vectors
from rondel.testing import ScriptedModel, call

from helpers.provider import Raw, error
from helpers.running import sql, until
from helpers.small import Small

FREE = {"input": 0, "output": 0}


def vectors_for(request):
    """Each text is counted as one token."""
    texts = request.json["input"]
    rows = [{"index": n, "embedding": [text.count("a"), text.count("b") + 1]} for n, text in enumerate(texts)]
    return Raw(json.dumps({"data": rows, "usage": {"prompt_tokens": len(texts)}}))


def embedder(server, name="stand-in", **settings):
    server.answer = vectors_for
    return Embedder(f"openai:{name}", base_url=server.url, **settings)


@pytest.fixture
async def vectors(fallback):
    yield (made := Vectors(embedder(fallback), {}))
    await made.close()


@pytest.mark.parametrize("status", [400, 413, 422])
async def test_batches_shrink_to_what_the_server_takes_and_stay_so(fallback, vectors, status):
    texts = ["a" * n for n in range(1, 131)]
    wanted = await vectors.embed(texts)
    fallback.requests.clear()
    fallback.answer = lambda request: (
        error(status) if len(request.json["input"]) > 10 else vectors_for(request)
    )
    assert (await vectors.embed(texts) == wanted).all()
    assert [len(one.json["input"]) for one in fallback.requests] == [64, 32, 16, *[8] * 16, 2]


async def test_a_text_that_is_too_long_for_the_server_is_embedded_by_its_start(fallback, vectors):
    fallback.answer = lambda one: error(413) if max(map(len, one.json["input"])) > 1000 else vectors_for(one)
    assert len(await vectors.embed(["a", "b", "a" * 4000])) == 3
    assert fallback.requests[-1].json["input"] == ["a" * 1000]
    await vectors.embed(["a"] * 20)
    assert len(fallback.requests[-1].json["input"]) == 20


async def test_a_refusal_that_size_does_not_explain_is_reported(fallback, vectors):
    fallback.answer = lambda request: error(400, "No such model")
    with pytest.raises(RondelError, match="No such model"):
        await vectors.embed(["a"] * 64)
    assert len(fallback.requests) == 7


async def spent(rondel):
    rows = await rondel.spend(by=["user", "agent"])
    return {(row["user"], row["agent"]): Decimal(row["usd"]) for row in rows}


async def test_a_turns_embeddings_count_toward_its_caps(provider, fallback, db):
    Small(provider)
    model, caps = provider.model(price=FREE), {"usd_per_user_per_day": "0.1"}
    agent = Agent("a", model=model, memory=True, spend=caps)
    async with Runtime([agent], db=db, embedder=embedder(fallback, price=1000)) as rondel:
        for text in ("I live in Oslo.", "Where is my home town?"):
            await rondel.run(agent, text, user="ann")
            await rondel.idle()
        sent = sum(len(one.json["input"]) for one in fallback.requests)
        assert await spent(rondel) == {("ann", "a"): Decimal("0.001") * sent}
        assert sent >= 3

        await rondel.memory.add([{"text": f"Fact {n}"} for n in range(100)], user="ann")
        assert (await spent(rondel))["ann", None] == Decimal("0.1")


async def test_an_embedding_that_a_cap_has_no_room_for_is_not_sent(provider, fallback, db):
    Small(provider)
    agent = Agent("a", model=provider.model(), memory=True)
    tenants = [Tenant("default", spend={"usd_per_day": 1})]
    async with Runtime([agent], db=db, tenants=tenants, embedder=embedder(fallback, price=10**6)) as rondel:
        await rondel.memory.add([{"text": "Lives in Oslo."}], user="ann")
        run = await rondel.run(agent, "Where is my home town?", user="ann")
        assert (run.reason, len(fallback.requests), provider.requests) == ("spend_cap", 1, [])


@pytest.mark.parametrize(("cap", "is_sent"), [("0.0005", False), ("1", True)])
async def test_embeddings_after_a_hand_off_are_under_both_caps(provider, fallback, db, cap, is_sent):
    Small(provider)
    second = Agent("b", model=ScriptedModel(["Oslo."]), memory=True, spend={"usd_per_day": cap})
    model = ScriptedModel([call("transfer_to_b")])
    first = Agent("a", model=model, small_model=provider.model(price=FREE), handoffs=[second])
    async with Runtime([first], db=db, embedder=embedder(fallback, price=1000)) as rondel:
        await rondel.memory.add([{"text": "Lives in Oslo."}], user="ann")
        assert (await rondel.run(first, "Where is my home town?", user="ann")).output == "Oslo."
        await rondel.idle()
    assert (len(fallback.requests) > 1) == is_sent


@pytest.mark.parametrize(
    ("name", "usd", "unpriced"), [("text-embedding-3-small", "0.00000002", 0), ("unknown", "0", 1)]
)
async def test_a_sync_is_reported_at_the_tables_price(fallback, tmp_path, name, usd, unpriced):
    (tmp_path / "a.md").write_text("Fees are low.")
    async with Runtime([], db=":memory:", embedder=embedder(fallback, name)) as rondel:
        await rondel.knowledge.sync(Knowledge("k", paths=[tmp_path]))
        [row] = await rondel.spend()
    assert (row["usd"], row["unpriced"], row["input_tokens"]) == (usd, unpriced, 1)


@pytest.mark.parametrize(("reply", "tokens"), [(error(401), 0), (Raw("{}"), len("Oslo") + 4)])
async def test_a_failed_embedding_costs_nothing_or_its_worst_case(fallback, db, reply, tokens):
    async with Runtime([], db=db, embedder=embedder(fallback, price=10**6)) as rondel:
        fallback.play(reply)
        with pytest.raises(RondelError):
            await rondel.memory.add([{"text": "Oslo"}], user="ann")
        assert await spent(rondel) == {("ann", None): tokens}


def test_a_spend_cap_needs_the_price_of_an_embedder_elsewhere(provider):
    def runtime(spend, memory=True, **settings):
        hosted = Embedder("openai:unknown", base_url="https://vectors.invalid/v1", **settings)
        return Runtime([Agent("a", model=provider.model(), memory=memory, spend=spend)], embedder=hosted)

    with pytest.raises(ConfigError, match="price of the embedder openai:unknown is not known"):
        runtime({"usd_per_day": 1})
    assert runtime({"usd_per_day": 1}, price=0) and runtime({"usd_per_day": 1}, memory=False) and runtime({})


@pytest.mark.parametrize("known", [0, 2], ids=["nothing to compare with", "neighbours to find"])
@pytest.mark.parametrize("trouble", ["outage", "cap"])
async def test_a_message_is_remembered_though_the_embedder_cannot_be_used(
    provider, fallback, db, trouble, known
):
    Small(provider)
    caps = {"usd_per_day": 1} if trouble == "cap" else None
    agent = Agent("a", model=provider.model(price=FREE), memory=True, spend=caps)
    async with Runtime([agent], db=db, embedder=embedder(fallback, price=10**6)) as rondel:
        await rondel.memory.add([{"text": f"Fact {n}"} for n in range(known)], user="ann")
        if trouble == "outage":
            fallback.answer = lambda request: error(401)
        await rondel.run(agent, "I keep bees.", user="ann")
        await rondel.idle()
        assert sql(db, "SELECT count(*) FROM memories WHERE kind = 'episode'") == [(1,)]
        # Facts that cannot be judged wait, which is no failure.
        assert sql(db, "SELECT failures FROM jobs") == [(0,)] * bool(known)

    agent = Agent("a", model=provider.model(price=FREE), memory=True)
    async with Runtime([agent], db=db, embedder=embedder(fallback, price=0)) as rondel:
        await until(lambda: not sql(db, "SELECT 1 FROM jobs"))
        found = await rondel.memory.search("bees", user="ann")
    assert [hit.kind for hit in found if "bees" in hit.text and "meaning" in hit.why].count("fact") == 1
