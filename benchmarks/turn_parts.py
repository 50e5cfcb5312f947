"""What turn.py and soak.py share: a served project with memory and knowledge, and its scripted model."""

import asyncio
import contextlib
import json
import os
import random
import re
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import aiohttp
import numpy as np
from aiohttp import web

from rondel import Embedder, Knowledge
from rondel.embedding.vectors import Vectors
from rondel.knowledge.library import Library
from rondel.memory import rows
from rondel.memory.items import CheckedItem
from rondel.store.database import Database

HERE = Path(__file__).resolve().parent
RONDEL = [sys.executable, "-m", "rondel"]
REWRITE, FIRST_TOKEN = 0.25, 0.55
PROSE = " ".join(" ".join(topics.values()).split())
SENTENCES = list(dict.fromkeys(re.findall(r"[A-Z][a-z ,]{40,160}\.", PROSE)))
WORDS = [word for word in PROSE.split() if word.isalpha()]
ANSWER = "That depends on the kind of object, and the reference has an example of each case."
SETTINGS = """
{more}
[models.main]
name = "openai-chat:scripted"
base_url = "http://127.0.0.1:{port}/v1"
api_key = "scripted-key-0123456789"
price = {{ input = 2, output = 10 }}
[knowledge.manual]
paths = ["manual"]
[agents.helper]
model = "main"
instructions = "You help people who are learning to program. Answer briefly, from their notes and the manual."
memory = true
knowledge = ["manual"]
budget = {{ usd = 1 }}
"""


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Model:
    """It rewrites, answers, extracts one fact from each message and judges it, each after its pause."""

    def __init__(self):
        self.pace = 1
        self.unpacked = 0  # Answers asked for without both a memory and a passage.

    async def complete(self, request):
        messages = (await request.json())["messages"]
        system, said = messages[0]["content"], messages[-1]["content"]
        pause, text = REWRITE, '{"verdicts": []}'
        if system.startswith("Rewrite the"):
            text = said.rpartition("rewrite: ")[2].replace("it mean", "the reference mean")
        elif system.startswith("Split the"):
            text = json.dumps(
                {"facts": [{"text": re.search(r"I own [^.]+", said)[0], "kind": "fact", "value": ""}]}
            )
        elif not system.startswith("Compare two"):
            pause, text = FIRST_TOKEN, ANSWER
            self.unpacked += not ("[M1]" in said and "[K1]" in said)
        await asyncio.sleep(pause * self.pace)
        chunks = [
            {"choices": [{"index": 0, "delta": {"content": word}}]} for word in re.findall(r"\s*\S+", text)
        ]
        usage = {"prompt_tokens": len(str(messages)) // 4, "completion_tokens": len(chunks)}
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": usage})
        lines = "".join(f"data: {line}\n\n" for line in [*map(json.dumps, chunks), "[DONE]"])
        return web.Response(text=lines, content_type="text/event-stream")


class Blends:
    """Stored vectors are blends of real ones, because embedding all would take hours."""

    available, multilingual, reranker = True, None, None

    def __init__(self, name, real):
        self.name, self._real, self._noise = name, real, np.random.default_rng(0)

    async def embed(self, texts):
        first, second = self._noise.integers(len(self._real), size=(2, len(texts)))
        blends = self._real[first] + 0.5 * self._real[second]
        return blends / np.linalg.norm(blends, axis=1, keepdims=True)


class Project:
    def __init__(self, folder, model, port):
        self.folder, self.model, self.port = folder, model, port
        self.chance = random.Random(0)

    async def fill(self, people, memories, passages):
        real = Vectors(Embedder(), {})
        vectors, chance = Blends(real.name, await real.embed(SENTENCES)), self.chance
        (self.folder / "manual").mkdir()
        for file in range(passages // 20):
            parts = (f"## Part {part}\n\n{' '.join(chance.choices(WORDS, k=100))}\n" for part in range(20))
            (self.folder / f"manual/{file}.md").write_text("\n".join(parts), encoding="utf-8")
        # A third are facts, and the rest are episodes.
        given = [
            CheckedItem(" ".join(chance.choices(WORDS, k=16)), thread=f"old {n // 30}" if n % 3 else None)
            for n in range(memories)
        ]
        stored = [
            rows.row(one, time.time() - 3600 * (memories - n))._replace(
                embedder=real.name, vector=vector.tobytes(), language=0
            )
            for n, (one, vector) in enumerate(zip(given, await vectors.embed(given), strict=True))
        ]
        with contextlib.closing(Database(str(self.folder / "rondel.db"))) as db:
            await Library(db, vectors).sync(Knowledge("manual", paths=[self.folder / "manual"]))
            for person in people:
                await db.write(rows.add, rows.person(None, person), stored, {one.id for one in stored})

    @contextlib.asynccontextmanager
    async def served(self, more=""):
        """Gives the process of `rondel serve`."""
        (self.folder / "rondel.toml").write_text(SETTINGS.format(port=self.port, more=more))
        made = subprocess.check_output([*RONDEL, "keys", "create", "--role=admin", "--json"], cwd=self.folder)
        server = await asyncio.create_subprocess_exec(
            *RONDEL, "serve", "--port=0", cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        try:
            url = (await server.stdout.readline()).split()[-1].decode()
            headers = {"Authorization": f"Bearer {json.loads(made)['key']}"}
            async with aiohttp.ClientSession(url, headers=headers) as self.session:
                yield server
        finally:
            server.send_signal(signal.SIGTERM)
            await server.communicate()

    async def turn(self, person):
        """The seconds to the first visible token, and the run."""
        book, sentence = self.chance.randrange(10**6), self.chance.choice(SENTENCES)
        message = f"I own book {book}. What does it mean by: {sentence}"
        began, first = time.perf_counter(), None
        body = {"input": message, "user": person, "thread": "chat", "stream": True}
        async with self.session.post("/v1/runs", json=body, raise_for_status=True) as response:
            async for line in response.content:
                if line.startswith(b"data: "):
                    event = json.loads(line[6:])
                    if event["type"] == "text.delta":
                        first = first or time.perf_counter() - began
        if event["run"]["output"] != ANSWER or "degraded" in event["run"]["flags"]:
            sys.exit(f"A turn went wrong: {event['run']}")
        return first, event["run"]

    async def turns(self, people, a_second):
        """Each starts on time, whether or not those before it have ended."""

        async def timed(place, person):
            await asyncio.sleep(place / a_second)
            return await self.turn(person)

        return await asyncio.gather(*(timed(*each) for each in enumerate(people)))

    def sql(self, query, *values):
        with contextlib.closing(sqlite3.connect(self.folder / "rondel.db")) as db:
            return db.execute(query, values).fetchall()

    async def written_back(self):
        while self.sql("SELECT 1 FROM jobs LIMIT 1"):
            await asyncio.sleep(0.2)


@contextlib.asynccontextmanager
async def project():
    model, app = Model(), web.Application()
    app.router.add_post("/v1/chat/completions", model.complete)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        # Not the system's temporary folder, which is often in memory and never syncs.
        with tempfile.TemporaryDirectory(dir=HERE) as folder:
            yield Project(Path(folder), model, runner.addresses[0][1])
    finally:
        await runner.cleanup()
