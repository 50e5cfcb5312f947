"""A forget searches before it takes the writer, and again only if the memories have changed."""

import pytest

from rondel import Agent, Runtime
from rondel.memory.removing import forgetting, mentions

pytestmark = pytest.mark.store


@pytest.mark.parametrize("is_said_meanwhile", [False, True])
async def test_the_writer_searches_only_if_something_has_changed(
    provider, db, monkeypatch, is_said_meanwhile
):
    searches, search = [], mentions.of
    monkeypatch.setattr(mentions, "of", lambda *given: searches.append(1) or search(*given))
    async with Runtime([Agent("a", model=provider.model(), memory=True)], db=db, embedder=None) as rondel:
        memory, write, text = rondel.memory, rondel._db.write, "My sister lives in Ouagadougou."
        await memory.add([{"id": "sister", "text": text}], user="ana")

        async def after_another(work, *given):
            if work is forgetting.forget and is_said_meanwhile:
                await memory.add([{"text": text, "thread": "t"}], user="ana")
            return await write(work, *given)

        with monkeypatch.context() as meanwhile:
            meanwhile.setattr(rondel._db, "write", after_another)
            gone = await memory.forget("sister", user="ana")
        assert len(gone) == len(searches) == 1 + is_said_meanwhile
        assert await memory.list(user="ana") == []
