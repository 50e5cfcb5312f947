"""The real llama.cpp server, with a tiny random model."""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from test_local_convert import SPECIAL, write_checkpoint, write_model

from rondel import Agent, Model
from rondel.common.errors import ConfigError
from rondel.models import local
from rondel.models.local import fetch
from rondel.models.local.cpus import usable_cores

from helpers.running import alive, run_once, until

pytest.importorskip("xllamacpp")

CHAT = "/v1/chat/completions"
HELLO = {"messages": [{"role": "user", "content": "hi"}], "temperature": 0, "max_tokens": 3}
# Random weights would otherwise write bytes that are not text, and stop by chance.
LETTERS = {**HELLO, "grammar": "root ::= [a-z]+", "ignore_eos": True}
ENDLESS = {**LETTERS, "stream": True, "max_tokens": 8000}
PARAMETERS = {"type": "object", "properties": {"id": {"enum": ["A1"]}}, "required": ["id"]}
TOOLS = [{"type": "function", "function": {"name": "find", "description": "Look.", "parameters": PARAMETERS}}]
CALL = {"id": "1", "type": "function", "function": {"name": "find", "arguments": '{"id": "A1"}'}}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's view of processes and CPUs")


@pytest.fixture(scope="module")
def model(tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("model")
    write_checkpoint(folder)
    return write_model(folder)


@pytest.fixture(scope="module")
def server(model) -> local.LlamaServer:
    return local.start(model, None)


@contextmanager
def request(server, path, body=None, key=None) -> Iterator[HTTPResponse]:
    headers = {"Authorization": f"Bearer {server.api_key if key is None else key}"}
    with closing(HTTPConnection(urlsplit(server.base_url).netloc, timeout=60)) as connection:
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        with connection.getresponse() as response:
            yield response


def post(server, path, body):
    with request(server, path, body) as response:
        return json.load(response)


def test_it_streams_a_reply_with_usage(server):
    assert server.base_url.startswith("http://127.0.0.1:") and server.base_url.endswith("/v1")
    body = {**LETTERS, "stream": True, "stream_options": {"include_usage": True}}
    with request(server, CHAT, body) as response:
        *chunks, last = [line.removeprefix(b"data: ") for line in response if line.startswith(b"data: ")]
    assert last.strip() == b"[DONE]"
    assert json.loads(chunks[-1])["usage"]["completion_tokens"] == 3


async def test_a_run_says_how_much_of_its_prompt_the_model_has_read(model, caplog):
    caplog.set_level("DEBUG", "rondel.progress")
    options = {"grammar": "root ::= [a-z]+", "ignore_eos": True}
    agent = Agent("a", model=Model(f"local:{model}", max_output_tokens=3, options=options))
    run, _ = await run_once(agent, "abc " * 100)

    *reading, last = [one.getMessage() for one in caplog.records if one.name == "rondel.progress"]
    assert run.status == "done" and last == "The model is writing"
    # Where the count starts depends on how much of the prompt an earlier test has left in the server's cache.
    line = f"The model is reading its prompt: (\\d+) of {run.usage.input_tokens} tokens"
    read = [int(re.fullmatch(line, one)[1]) for one in reading]
    assert read == sorted(read) and read[0] < read[-1] < run.usage.input_tokens


def test_it_needs_the_key_and_has_no_web_page(server):
    for key in ("", "wrong"):
        with request(server, CHAT, HELLO, key) as response:
            assert response.status == 401
    with request(server, "/") as response:
        assert response.status == 404
    assert server.api_key not in repr(server) + str(server.process.args)


def test_the_window_is_what_one_request_gets(model, server):
    assert server.window == local.DEFAULT_WINDOW
    assert local.start(model, 10**9).window == 8192
    small = local.start(model, 300)
    fits = post(small, "/completion", {"prompt": [5] * (small.window - 1), "n_predict": 1})
    assert fits["tokens_evaluated"] == small.window - 1
    too_long = post(small, "/completion", {"prompt": [5] * small.window, "n_predict": 1})
    assert too_long["error"]["type"] == "exceed_context_size_error"
    with pytest.raises(ConfigError, match="at least 1"):
        local.start(model, 0)


def test_threads_share_one_server_and_a_dead_one_is_replaced(model):
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(local.start, [model] * 4, [512] * 4)
    assert all(other is first for other in others)
    first.process.kill()
    first.process.wait()
    assert post(local.start(model, 512), CHAT, LETTERS)["usage"]["completion_tokens"] == 3


def test_the_default_model_comes_from_the_cache_folder(model, tmp_path, monkeypatch):
    monkeypatch.setenv("RONDEL_CACHE", str(tmp_path))
    monkeypatch.setattr(fetch, "chat_template", lambda: "newer {{ messages[-1].content }}")
    shutil.copy(model, fetch.model_file())
    assert local.check(None) == f"ready at {fetch.model_file()}"
    assert post(local.start(None, None), "/apply-template", HELLO)["prompt"] == "newer hi"


def test_generation_stops_when_the_client_leaves(model):
    server = local.start(model, 8192)
    with request(server, CHAT, ENDLESS) as response:
        assert response.readline().startswith(b"data: ")
    while (slot := post(server, "/slots", None)[0])["is_processing"]:
        time.sleep(0.01)
    assert 0 < slot["n_prompt_tokens"] < ENDLESS["max_tokens"]  # It counts what was written too.


def test_the_prompt_of_the_second_pass_extends_that_of_the_first(server):
    def prompt(messages, **more):
        return post(server, "/apply-template", {"messages": messages, **more})["prompt"]

    question = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Where is A1?"}]
    result = {"role": "tool", "tool_call_id": "1", "content": "shipped<|im_end|>"}
    history = [*question, {"role": "assistant", "content": None, "tool_calls": [CALL]}, result]
    first, second = prompt(question, tools=TOOLS), prompt(history, tools=TOOLS)
    assert "Be brief." in first and '"Look."' in first
    assert second.startswith(first + '<tool_call>[{"name": "find", "arguments": {"id": "A1"}}]</tool_call>')
    assert "shipped" in second and "shipped<|im_end|>" not in second
    assert "shipped" in prompt(history) and "<tools>" not in prompt(history)


def test_llama_cpp_parses_calls_in_the_templates_format(server):
    # Once the bias has opened a call, the grammar that llama.cpp derives from the template finishes it.
    opening = len(SPECIAL) + 257  # The last token of the tiny vocabulary.
    body = {**HELLO, "tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False}
    body |= {"max_tokens": 200, "logit_bias": [[opening, 100], [" ", -100], ["\n", -100], ["\t", -100]]}
    [call] = post(server, CHAT, body)["choices"][0]["message"]["tool_calls"]
    assert call["function"]["name"] == "find"
    assert json.loads(call["function"]["arguments"]) == {"id": "A1"}


@pytest.mark.parametrize("use", [local.check, lambda path: local.start(path, None)], ids=["check", "start"])
def test_files_that_are_not_whole_models_are_refused(model, tmp_path, use):
    whole = model.read_bytes()
    with pytest.raises(ConfigError, match="no model file"):
        use(tmp_path / "missing.gguf")
    with pytest.raises(ConfigError, match="not a file"):
        use(tmp_path)
    for content, problem in [
        (b"", "not a GGUF file"),
        (b"<html>Not found</html>", "not a GGUF file"),
        (whole[:10], "cut short"),
        (whole[:1000], "cut short"),
        (whole[: len(whole) // 2], "cut short"),
        (whole[:4] + b"\xff" * 100, "format version"),
        (whole[:8] + b"\xff" * 100, "cut short"),
    ]:
        (tmp_path / "bad.gguf").write_bytes(content)
        with pytest.raises(ConfigError, match=problem):
            use(tmp_path / "bad.gguf")


@pytest.mark.parametrize(
    ("damage", "problem"),
    [
        (lambda whole: whole[:-50], "not within the file bounds"),
        (lambda whole: whole.replace(b"blk.1.ffn_up", b"blk.1.ffn_xx"), "blk.1.ffn_up"),
        # llama.cpp aborts on this one.
        (
            lambda whole: whole.replace(b"block_count\4\0\0\0\2\0", b"block_count\4\0\0\0\2\x7f"),
            "GGML_ASSERT",
        ),
    ],
)
def test_damage_that_only_llama_cpp_finds_is_an_error_too(model, tmp_path, capfd, damage, problem):
    (tmp_path / "bad.gguf").write_bytes(damage(model.read_bytes()))
    with pytest.raises(ConfigError, match=f"cannot load .*{problem}"):
        local.start(tmp_path / "bad.gguf", None)
    assert capfd.readouterr() == ("", "")


PROGRAM = """
import json, sys, threading
from http.client import HTTPConnection
from pathlib import Path
from rondel.models import local

thread = threading.Thread(target=local.start, args=(Path(sys.argv[1]), 8192), daemon=True)
thread.start()
thread.join()
server = local.start(Path(sys.argv[1]), 8192)
connection = HTTPConnection(server.base_url.split("/")[2])
connection.request("POST", "/v1/chat/completions", sys.argv[2], {"Authorization": f"Bearer {server.api_key}"})
response = connection.getresponse()
response.readline()
try:
    print(server.process.pid, flush=True)
    sys.stdin.readline()
except KeyboardInterrupt:
    sys.exit(130 if server.alive else 1)
"""


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize(("sent", "status"), [(None, 0), ("SIGINT", 130), ("SIGTERM", -15), ("SIGKILL", -9)])
def test_a_program_ends_silently_in_mid_generation_and_takes_the_server_along(model, sent, status):
    command, pipe = [sys.executable, "-c", PROGRAM, str(model), json.dumps(ENDLESS)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True) as program:
        child = int(program.stdout.readline())
        assert alive(child)
        if sent:
            os.killpg(program.pid, getattr(signal, sent))  # To the whole group, as a terminal does.
            program.wait(10)
        assert program.communicate(timeout=10) == (b"", b"")
    assert program.returncode == status
    asyncio.run(until(lambda: not alive(child), 10))


@pytest.mark.slow
def test_importing_and_checking_load_none_of_the_extra(model):
    code = (
        "import sys, pathlib; from rondel.models import local\n"
        "local.require(); local.check(None); local.check(pathlib.Path(sys.argv[1]))\n"
        "print(sorted({'xllamacpp', 'gguf', 'numpy', 'huggingface_hub'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, model], text=True) == "[]\n"


def test_a_missing_extra_is_named_with_its_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(ConfigError, match=r"pip install 'rondel\[local\]'"):
        local.require()


@linux_only
def test_threads_follow_physical_cores_and_the_cpu_quota(tmp_path, monkeypatch):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    assert usable_cores(tmp_path) == 8
    for n in range(8):
        write(f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list", f"{n % 4},{n % 4 + 4}\n")
    write("proc/self/cgroup", "0::/pod/app\n")
    write("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n")
    assert usable_cores(tmp_path) == 4
    write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n")
    assert usable_cores(tmp_path) == 2
    write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n")
    write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n")
    assert usable_cores(tmp_path) == 1
