"""Fetching and converting the default model, with a tiny checkpoint and a stand-in for the hub."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from rondel.common.errors import ConfigError
from rondel.models import local
from rondel.models.local import fetch

gguf = pytest.importorskip("gguf")
np = pytest.importorskip("numpy")

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
COMMIT = "c" * 40


def write_checkpoint(folder: Path) -> dict:
    """A random two-layer llama with a byte tokenizer. Returns its weights."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [*SPECIAL, *map(chr, visible), *map(chr, range(256, 512 - len(visible))), "hi", "<tool_call>"]
    config = {
        "vocab_size": len(tokens),
        "max_position_embeddings": 8192,
        "num_hidden_layers": 2,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "rms_norm_eps": 1e-5,
        "rope_theta": 130000,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    tokenizer = {
        "added_tokens": [{"id": n, "content": text, "special": True} for n, text in enumerate(SPECIAL)],
        "model": {"vocab": {text: n for n, text in enumerate(tokens)}, "merges": [["h", "i"]]},
    }
    layer = {
        "input_layernorm": (64,),
        "post_attention_layernorm": (64,),
        "self_attn.q_proj": (64, 64),
        "self_attn.k_proj": (32, 64),
        "self_attn.v_proj": (32, 64),
        "self_attn.o_proj": (64, 64),
        "mlp.gate_proj": (96, 64),
        "mlp.up_proj": (96, 64),
        "mlp.down_proj": (64, 96),
    }
    shapes = {"embed_tokens": (len(tokens), 64), "norm": (64,)}
    shapes |= {f"layers.{n}.{name}": shape for n in range(2) for name, shape in layer.items()}
    random = np.random.default_rng(0)
    weights, header, data = {}, {"__metadata__": {"format": "pt"}}, b""
    for name, shape in shapes.items():
        values = weights[name] = (random.integers(-64, 65, shape) / 64).astype("<f4")  # Exact in bfloat16.
        raw = values.view("<u2")[..., 1::2].tobytes()
        span = [len(data), len(data) + len(raw)]
        header[f"model.{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": span}
        data += raw
    head = json.dumps(header).encode()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.safetensors").write_bytes(len(head).to_bytes(8, "little") + head + data)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return weights


def write_model(folder: Path) -> Path:
    """Convert the checkpoint in `folder`."""
    from rondel.models.local.convert import convert

    target = folder / "tiny.gguf"
    convert({name: folder / name for name in fetch.SOURCES}, target, fetch.chat_template(), lambda *_: None)
    return target


def test_conversion_keeps_the_weights_and_interleaves_the_rotated_rows(tmp_path):
    weights = write_checkpoint(tmp_path)
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(write_model(tmp_path)).tensors}

    def stored(name):
        return gguf.dequantize(tensors[name].data, tensors[name].tensor_type)

    def paired(heads):
        return [16 * head + row + half for head in range(heads) for row in range(8) for half in (0, 8)]

    assert len(tensors) == len(weights)
    assert np.array_equal(stored("output_norm.weight"), weights["norm"])
    for name, expected in {
        "token_embd.weight": weights["embed_tokens"],
        "blk.1.ffn_down.weight": weights["layers.1.mlp.down_proj"],
        "blk.0.attn_v.weight": weights["layers.0.self_attn.v_proj"],
        "blk.0.attn_q.weight": weights["layers.0.self_attn.q_proj"][paired(4)],
        "blk.1.attn_k.weight": weights["layers.1.self_attn.k_proj"][paired(2)],
    }.items():
        assert tensors[name].tensor_type.name == "Q8_0"
        assert np.abs(stored(name) - expected).max() < 0.005, name


def test_conversion_describes_the_model_and_its_tokenizer(tmp_path):
    write_checkpoint(tmp_path)
    fields = {name: field.contents() for name, field in gguf.GGUFReader(write_model(tmp_path)).fields.items()}
    assert fields["llama.attention.head_count_kv"] == 2
    assert fields["llama.rope.freq_base"] == 130000
    assert fields["tokenizer.ggml.merges"] == ["h i"]
    assert fields["tokenizer.ggml.tokens"][:4] == [*SPECIAL, "!"]
    assert fields["tokenizer.ggml.token_type"][:4] == [gguf.TokenType.CONTROL] * 3 + [gguf.TokenType.NORMAL]


class Hub(ThreadingHTTPServer):
    """Serves a folder as the hub serves a model, and starts processes that fetch from it."""

    def __init__(self, root: Path) -> None:
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.root, self.files, self.cache = root, root / "hub", root / "cache"
        self.downloads: list[str] = []
        self.headers: list[str] = []
        self.stall = False
        self.stalled, self.released = threading.Event(), threading.Event()
        write_checkpoint(self.files)

    def fetch(self, setup: str = "", **env: str) -> subprocess.Popen:
        # The hub's client reads its settings on import, so each fetch needs a process of its own.
        code = f"""
from rondel.common.errors import ConfigError
from rondel.models.local import fetch
fetch.DOWNLOAD_BYTES = fetch.KEPT_BYTES = 1000
{setup}
try:
    fetch.prepare()
except ConfigError as error:
    print(error)
"""
        env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("HF_")},
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "HF_HOME": str(self.root / "hf"),
            "NO_PROXY": "127.0.0.1",
            "RONDEL_CACHE": str(self.cache),
            **env,
        }
        pipe = subprocess.PIPE
        return subprocess.Popen([sys.executable, "-c", code], env=env, stdout=pipe, stderr=pipe, text=True)

    def kept(self) -> list[str]:
        return [path.suffix for path in self.cache.iterdir() if path.suffix != ".lock"]


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self) -> bytes:
        self.server.headers.append(str(self.headers))
        file = self.server.files / self.path.rpartition("/")[2]
        body = file.read_bytes() if file.is_file() else b""
        self.send_response(200 if body else 403)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        return body

    def do_GET(self) -> None:
        body = self.do_HEAD()
        self.server.downloads.append(self.path.rpartition("/")[2])
        if self.server.stall and self.path.endswith(fetch.WEIGHTS):
            self.wfile.write(body[:1000])
            self.server.stalled.set()
            self.server.released.wait()
        else:
            self.wfile.write(body)

    def log_message(self, *_) -> None:
        pass


@pytest.fixture
def hub(tmp_path) -> Iterator[Hub]:
    with Hub(tmp_path) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.released.set()
        server.shutdown()


@pytest.mark.slow
def test_two_processes_fetch_once_and_keep_only_the_model(hub):
    processes = [hub.fetch(HF_TOKEN="hf_made_up"), hub.fetch(HF_TOKEN="hf_made_up")]
    outputs, notices = map("".join, zip(*(process.communicate() for process in processes), strict=True))
    assert outputs == ""
    assert notices.count("GB download") == 1
    assert "model.safetensors: 100%" in notices
    assert "Converting: 100%" in notices
    assert "\r" not in notices and "\x1b" not in notices
    assert sorted(hub.downloads) == sorted(fetch.SOURCES)
    assert "hf_made_up" not in "".join(hub.headers)
    assert hub.kept() == [".gguf"]
    assert next(hub.cache.glob("*.gguf")).read_bytes() == write_model(hub.files).read_bytes()


@pytest.mark.slow
def test_files_in_the_users_cache_are_used_and_left_alone(hub):
    repo = hub.root / "hf/hub" / f"models--{fetch.REPO.replace('/', '--')}"
    write_checkpoint(repo / "snapshots" / COMMIT)
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text(COMMIT)
    (repo / "snapshots" / COMMIT / "config.json").unlink()
    before = sorted(repo.rglob("*"))
    assert "already downloaded" in hub.fetch().communicate()[1]
    assert hub.downloads == ["config.json"]
    assert sorted(repo.rglob("*")) == before
    assert hub.kept() == [".gguf"]


@pytest.mark.slow
def test_a_killed_fetch_leaves_no_model_and_the_next_one_finishes(hub):
    hub.stall = True
    with hub.fetch() as process:
        stalled = hub.stalled.wait(60)
        process.kill()
    assert stalled
    assert hub.kept() == [".work"]
    hub.stall = False
    assert hub.fetch().communicate()[0] == ""
    assert hub.kept() == [".gguf"]
    assert hub.downloads.count("tokenizer.json") == 1


@pytest.mark.slow
def test_a_hub_that_refuses_is_named(hub):
    (hub.files / "config.json").unlink()
    error = hub.fetch().communicate()[0]
    assert f"Cannot download {fetch.REPO} from http://127.0.0.1:{hub.server_port}: 403" in error
    assert "HF_ENDPOINT" in error


@pytest.mark.slow
def test_a_damaged_download_is_thrown_away(hub):
    os.truncate(hub.files / fetch.WEIGHTS, 50_000)
    assert "damaged (model.safetensors is cut short). Try again." in hub.fetch().communicate()[0]
    assert hub.kept() == []


@pytest.mark.slow
def test_free_space_is_checked_before_the_download(hub):
    error = hub.fetch("fetch.KEPT_BYTES = 10**18").communicate()[0]
    assert "Free some space, or set RONDEL_CACHE" in error
    assert hub.headers == []


@pytest.mark.slow
def test_a_disk_that_fills_up_leaves_no_model_but_keeps_the_download(hub):
    setup = "import os\ndef full(_): raise OSError(28, 'No space left on device')\nos.fsync = full"
    assert "is full. Free some space" in hub.fetch(setup).communicate()[0]
    assert hub.kept() == [".work"]
    assert not list(hub.cache.rglob("draft"))
    assert list(hub.cache.rglob(fetch.WEIGHTS))


def test_a_cache_folder_that_cannot_be_made_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RONDEL_CACHE", str(tmp_path / "file/cache"))
    with pytest.raises(ConfigError, match=r"Cannot write the local model .* RONDEL_CACHE"):
        fetch.prepare()


def test_check_names_the_cache_folder_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("RONDEL_CACHE", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert local.check(None).startswith("will download 3.4 GB on first use")
    assert str(tmp_path / ".cache/rondel") in local.check(None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert str(tmp_path / "xdg/rondel") in local.check(None)
    monkeypatch.setenv("RONDEL_CACHE", str(tmp_path / "own"))
    assert str(tmp_path / "own") in local.check(None)
    assert list(tmp_path.iterdir()) == []
