"""Embedders from Hugging Face or a folder, and the reranker."""

import json
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from rondel import ConfigError, Embedder, Knowledge, Runtime
from rondel.embedding import local, minilm
from rondel.embedding.vectors import Vectors

from helpers.languages import CASES

pytestmark = pytest.mark.slow

WORDS = ["[UNK]", "find", "store", "red", "green", "blue"]
WIDTH = 8


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A BERT of one layer with random weights."""
    monkeypatch.setenv("RONDEL_CACHE", str(tmp_path / "cache"))
    (folder := tmp_path / "tiny").mkdir()
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"model_type": "bert", "num_hidden_layers": 1, "num_attention_heads": 2}
    write(folder / "config.json", config | {"max_position_embeddings": 16})
    tables = {"word": len(WORDS), "position": 16, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (rows, WIDTH) for name, rows in tables.items()}
    layer = "encoder.layer.0"
    attention = [f"attention.{part}" for part in ("self.query", "self.key", "self.value", "output.dense")]
    for name in (*attention, "intermediate.dense", "output.dense"):
        shapes |= {f"{layer}.{name}.weight": (WIDTH, WIDTH), f"{layer}.{name}.bias": WIDTH}
    for name in ("embeddings", f"{layer}.attention.output", f"{layer}.output"):
        shapes |= {f"{name}.LayerNorm.weight": WIDTH, f"{name}.LayerNorm.bias": WIDTH}
    chance = np.random.default_rng(0)
    weights = {name: chance.normal(size=shape).astype("f2") for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors")
    return folder


def write(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))


def pooled_by(folder, config):
    write(folder / "modules.json", [{"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"}])
    write(folder / "1_Pooling/config.json", config)


async def test_safetensors_and_the_default_in_8_bits_give_the_vectors_of_the_published_graph():
    """Version 0.1.0 stored those, and they are still compared with new ones."""
    texts = ["Loves hiking.", "word " * 400, "Plays the cello in a quartet on Sundays."]
    names = f"local:{minilm.REPO}", "local:sentence-transformers/all-MiniLM-L6-v2", "local"
    published, converted, default = [await Vectors(Embedder(name), {}).embed(texts) for name in names]
    assert np.vecdot(converted, published).min() > 0.9995
    assert np.vecdot(default, published).min() > 0.99


async def test_one_multilingual_model_can_read_everything():
    async with Runtime([], db=":memory:", embedder=Embedder("local:multilingual")) as rondel:
        await rondel.memory.add([{"text": text} for text in CASES["korean"]], user="ana")
        [hit] = await rondel.memory.search("What should I feed my pet?", user="ana", k=1)
    assert hit.text == "브루노라는 개를 키워요."


async def test_prefixes_come_from_the_models_own_settings(folder):
    plain = local.LocalModel(str(folder)).load().embed(["find red", "store red"])
    plain /= np.linalg.norm(plain, axis=1, keepdims=True)
    write(folder / "config_sentence_transformers.json", {"prompts": {"query": "find ", "passage": "store "}})
    vectors = Vectors(Embedder(f"local:{folder}"), {})
    assert np.allclose([await vectors.query("red"), *await vectors.embed(["red"])], plain, atol=1e-5)


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, lambda tokens: tokens.sum(0)),
        ({"pooling_mode_cls_token": True}, lambda tokens: tokens[0]),
        ({"pooling_mode_max_tokens": True}, lambda tokens: tokens.max(0)),
        ({"pooling_mode": "lasttoken"}, lambda tokens: tokens[-1]),
    ],
)
def test_pooling_comes_from_the_models_own_settings_and_ignores_padding(folder, config, pool):
    pooled_by(folder, config)
    encoder = local.LocalModel(str(folder)).load()
    [tokens], _ = encoder._run([encoder.tokenizer.encode("red green")])
    assert np.allclose(encoder.embed(["red green", "blue " * 99])[0], pool(tokens), atol=1e-3)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: write(folder / "config.json", {"model_type": "mpnet"}), "'mpnet' model"),
        (lambda folder: (folder / "config.json").write_text("{"), "config.json is not JSON"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "no tokenizer.json"),
        (lambda folder: (folder / "model.safetensors").unlink(), "neither onnx/model.onnx nor"),
        (lambda folder: (folder / "model.safetensors").write_text("cut"), "header"),
        (lambda folder: write(folder / "modules.json", [{"type": "models.Dense"}]), "Dense module"),
        (lambda folder: pooled_by(folder, {"pooling_mode": "weightedmean"}), "'weightedmean'"),
        (lambda folder: folder.rename(folder.with_name("moved")), "is not a folder"),
    ],
)
async def test_a_model_that_cannot_be_run_is_explained(folder, damage, cause):
    damage(folder)
    with pytest.raises(ConfigError, match=f"tiny cannot be run: .*{cause}"):
        await Vectors(Embedder(f"local:{folder}"), {}).query("red")


def test_processes_that_start_at_once_build_one_graph(folder, tmp_path):
    script = "import sys, rondel.embedding.local as m; print(m.model(sys.argv[1]).load().embed(['red']))"
    children = [
        subprocess.Popen([sys.executable, "-c", script, folder], stdout=subprocess.PIPE) for _ in range(3)
    ]
    assert len({child.communicate()[0] for child in children}) == 1
    assert [child.returncode for child in children] == [0] * 3
    assert [path.suffix for path in (tmp_path / "cache/encoders").iterdir() if path.suffix != ".lock"] == [
        ".onnx"
    ]


def test_a_folder_in_the_settings_is_relative_to_their_file(folder, tmp_path):
    settings = '[agents.a]\nmodel = "openai:m"\n[embedder]\nname = "local:./tiny"\n'
    (tmp_path / "rondel.toml").write_text(settings)
    command = [
        sys.executable,
        "-m",
        "rondel",
        "memory",
        "add",
        "red",
        "--user",
        "ana",
        "--config",
        "../rondel.toml",
    ]
    (elsewhere := tmp_path / "elsewhere").mkdir()
    subprocess.run(command, cwd=elsewhere, check=True)
    assert list((tmp_path / "cache/encoders").glob("*.onnx"))


LINES = [
    "Ticket costs are listed with the tickets.",
    "A ticket is $12 for adults, and children under six get in free.",
    "Parking is free on Sundays.",
]


async def test_the_reranker_puts_the_answer_first(tmp_path):
    question, orders = "How much does a ticket cost?", []
    for n, text in enumerate(LINES):
        (tmp_path / f"{n}.txt").write_text(text)
    for rerank in (False, True):
        async with Runtime([], db=":memory:", embedder=Embedder(rerank=rerank)) as rondel:
            await rondel.knowledge.sync(Knowledge("notes", paths=[tmp_path]))
            await rondel.memory.add([{"text": text, "thread": text} for text in LINES], user="ana")
            [passage] = await rondel.knowledge.recall(question, ["notes"], k=1)
            [hit] = await rondel.memory._recall.recall(None, "ana", question, k=1)
            orders.append((passage.text, hit.text))
    assert orders == [(LINES[0], LINES[0]), (LINES[1], LINES[1])]
    assert hit.why["rerank"] > 0 and sum(hit.why.values()) == pytest.approx(hit.score)


@pytest.mark.parametrize(
    ("told", "asked"), [("german", "german"), ("japanese", "english"), ("english", "spanish")]
)
async def test_the_reranker_leaves_other_languages_in_their_order(told, asked):
    found = []
    for rerank in (False, True):
        async with Runtime([], db=":memory:", embedder=Embedder(rerank=rerank)) as rondel:
            await rondel.memory.add([{"text": text} for text in CASES[told]], user="ana")
            searches = [
                await rondel.memory.search(question, user="ana") for question in CASES[asked].values()
            ]
            found.append([[hit.text for hit in hits] for hits in searches])
    assert found[0] == found[1]


async def test_the_reranker_finds_a_reply_by_the_line_before_it():
    talk = [
        ("Ben", "Which instrument did you learn as a child?"),
        ("Ana", "The oboe, for six years."),
        ("Ben", "I never had the patience to learn an instrument as a child."),
        ("Ana", "My child wants to learn to swim."),
    ]
    async with Runtime([], db=":memory:", embedder=Embedder(rerank=True)) as rondel:
        await rondel.memory.add(
            [{"text": text, "speaker": who, "thread": "t"} for who, text in talk], user="ana"
        )
        [hit] = await rondel.memory.search("Which instrument did Ana learn as a child?", user="ana", k=1)
    assert hit.text == "The oboe, for six years."
