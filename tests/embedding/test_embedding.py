import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from rondel import Runtime
from rondel.common.errors import ConfigError, RondelError
from rondel.common.ids import new_id
from rondel.embedding import minilm
from rondel.embedding.nearest import Matrix
from rondel.embedding.vectors import Vectors
from rondel.embedding.words import WordIndex
from rondel.memory.people import Memory
from rondel.settings.embedder import Embedder

from helpers.people import query

KEY = "sk-test-0123456789"


async def test_minilm_gives_unit_rows_in_order_whatever_the_batch():
    vectors, seen = Vectors(Embedder(), {}), []
    texts = ["word " * 5000, "", "Loves hiking.", "\x00\ud800", *(f"line {n}" for n in range(40))]
    rows = await vectors.embed(texts, progress=lambda *at: seen.append(at))
    assert (rows.shape, rows.dtype, seen[-1]) == ((44, 384), np.float32, (44, 44))
    assert np.allclose(np.linalg.norm(rows, axis=1), 1, atol=1e-5)
    # The model reads no case, so this is the same text, though not one that it has seen.
    assert np.allclose(rows[2], (await vectors.embed(["LOVES HIKING."]))[0], atol=1e-4)


async def test_a_text_that_is_searched_on_and_then_stored_is_embedded_once(monkeypatch):
    encoder, computed, text = minilm.load(), [], f"Keeps {new_id('bee')} in a jar."
    compute = encoder._computed
    monkeypatch.setattr(encoder, "_computed", lambda texts: computed.extend(texts) or compute(texts))
    vectors = Vectors(Embedder(), {})
    asked = await vectors.query(text)
    assert np.array_equal(await vectors.embed([text, text]), [asked, asked])
    assert computed == [text]


def test_a_large_matrix_gives_the_nearest_rows_exactly_and_the_rest_closely():
    rows = np.random.default_rng(0).standard_normal((9_000, 384), np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    rows[5] = 0  # A passage that has no vector.
    exact, found = np.vecdot(rows, rows[-1]), Matrix(rows).cosines(rows[-1])
    assert np.array_equal(found[best := np.argsort(-exact)[:100]], exact[best])
    assert np.abs(found - exact).max() < 0.005


def test_an_open_graph_keeps_no_copy_of_its_bytes():
    rows = np.ones((9_000, 384), np.float32)
    Matrix(rows)  # The first one imports onnxruntime.
    tracemalloc.start()
    try:
        matrix, (held, _) = Matrix(rows), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert matrix.cosines(rows[0]).shape == (9_000,)
    assert held < rows.size / 4


@pytest.mark.slow
async def test_a_cached_model_is_loaded_without_the_hub(monkeypatch):
    await Vectors(Embedder(), {}).warm()
    monkeypatch.setattr(minilm, "_loaded", None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("It asked the hub."))
    assert (await Vectors(Embedder(), {}, download=False).embed(["a"])).shape == (1, 384)


@pytest.mark.slow
def test_a_first_download_is_announced_and_its_failure_explained(tmp_path):
    env = os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-m", "rondel", "memory", "add", "Hikes.", "--user", "ana"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=90)
    assert done.returncode == 2
    assert "Downloading the embedding model, once" in done.stderr
    assert "error: Cannot download Xenova/all-MiniLM-L6-v2" in done.stderr


@pytest.mark.parametrize("settings", [{"name": "minilm"}, {"name": "openai:"}, {"api_key": KEY}])
def test_a_wrong_embedder_is_refused(settings):
    with pytest.raises(ConfigError, match="openai:"):
        Embedder(**settings)


@pytest.fixture
async def hosted(monkeypatch):
    """A stand-in server, whose vectors count letters. It first sends whatever is in `replies`."""
    monkeypatch.setattr("rondel.embedding.hosted._WAITS", (0, 0))
    made = []

    async def embeddings(request):
        body = await request.json()
        make.keys.append(request.headers.get("authorization"))
        if make.replies:
            return make.replies.pop(0)
        rows = [[text.count(letter) for letter in body["model"]] for text in body["input"]]
        return web.json_response(
            {"data": [{"index": n, "embedding": row} for n, row in enumerate(rows)][::-1]}
        )

    def make(letters, **options):
        embedder = Embedder(f"openai:{letters}", base_url=str(server.make_url("/v1")), **options)
        made.append(Vectors(embedder, {"OPENAI_API_KEY": "sk-for-openai-only"}))
        return made[-1]

    make.keys, make.replies = [], []
    app = web.Application()
    app.router.add_post("/v1/embeddings", embeddings)
    async with TestServer(app) as server:
        yield make
        for vectors in made:
            await vectors.close()


async def test_a_hosted_embedder_retries_and_gets_only_its_own_key(hosted):
    hosted.replies.append(web.Response(status=429))
    assert (await hosted("ab").embed(["aaabbbb", "b"])).tolist() == [pytest.approx([0.6, 0.8]), [0, 1]]
    keyed = hosted("ab", api_key=KEY)
    await keyed.embed(["a"])
    assert (hosted.keys, keyed.secrets) == ([None, None, f"Bearer {KEY}"], [KEY])


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (401, f'{{"error": {{"message": "Bad key {KEY}"}}}}', "HTTP 401.*api_key"),
        (200, "<html>Hello</html>", "one vector for each"),
        (200, '{"data": []}', "one vector for each"),
        (200, '{"data": [{"embedding": [1e99]}]}', "one vector for each"),
    ],
)
async def test_a_hosted_failure_is_explained_without_the_key(hosted, status, body, cause):
    hosted.replies.append(web.Response(status=status, text=body))
    with pytest.raises(RondelError, match=cause) as raised:
        await hosted("ab", api_key=KEY).embed(["a"])
    assert KEY not in str(raised.value)


async def test_a_change_of_embedder_embeds_again_and_never_mixes(store, hosted):
    first, second, wider = (Memory(store, hosted(letters)) for letters in ("ab", "ba", "abc"))
    await first.add([{"text": "aaa"}], user="ana")
    await second.add([{"text": "bbb"}], user="ana")
    for memory, stale in ((second, 1), (wider, 2), (first, 2)):
        seen = []
        hits = await memory.search("a", user="ana", progress=lambda *at, seen=seen: seen.append(at))
        assert [(hit.text, round(hit.score)) for hit in hits] == [("aaa", 1), ("bbb", 0)]
        assert seen == [(stale, stale)]


@pytest.mark.parametrize(
    ("query", "row"),
    [("who hikes?", 0), ("CAFE", 1), ("東京", 2), ("猫", 3), ("서울", 4), ("किताब", 5), ("москва", 6)],
)
def test_words_match_across_endings_accents_and_scripts(query, row):
    texts = [
        "She's hiking",
        "Le café",
        "私は東京に住む",
        "我有一只猫",
        "서울에 삽니다",
        "मेरी किताब",
        "Москва",
        "",
    ]
    assert np.flatnonzero(WordIndex(texts).shared(query).bm25).tolist() == [row]


def test_a_rare_word_counts_for_more_and_a_common_one_for_nothing():
    words = WordIndex(["the red fox", "the red hen", "the red cow", "the blue cow"])
    assert words.shared("red blue").bm25.argmax() == 3
    assert not words.shared("the").bm25.any()
    assert words.shared("red fox").coverage[[0, 3]].tolist() == [pytest.approx(1), 0]
    assert WordIndex([]).shared("fox").bm25.size == 0


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux gives a thread its own priority.")
async def test_only_an_import_is_embedded_at_a_low_priority(monkeypatch):
    encoder, niceness = minilm.load(), set()
    embed = encoder.embed
    monkeypatch.setattr(encoder, "embed", lambda *a, **k: niceness.add(os.nice(0)) or embed(*a, **k))
    many = [{"text": f"Note {n}."} for n in range(40)]
    async with Runtime([], db=":memory:", worker=False) as rondel:
        await rondel.memory.add(many, user="ana")
        assert niceness == {min(19, os.nice(0) + 10)}
        niceness.clear()
        await rondel.memory.add(many[:2], user="ben")
        await query(rondel, "UPDATE memories SET vector = NULL")
        await rondel.memory.search("note", user="ana")
    assert niceness == {os.nice(0)}
