"""CPU per search of one person's memory, without the embedder: search.py rondel|mem0 FOLDER SECONDS

Both get the same sentences, and the same made-up vectors. A query has a few of one sentence's words and a
vector near its own, and that sentence must be among the five hits.
"""

import asyncio
import contextlib
import itertools
import json
import logging
import random
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

NAME, FOLDER, SECONDS = sys.argv[1], Path(sys.argv[2]), float(sys.argv[3])
WIDTH = 384
STOP_WORDS = "a an and are as be by for if in is it not of or that the to"
WORDS = [word for word in " ".join(topics.values()).split() if word.isalpha()]


def corpus(size):
    """The sentences, pairs of a query and its answer, and the vector of each text."""
    chance, noise = random.Random(0), np.random.default_rng(0)
    sentences = [" ".join(chance.choices(WORDS, k=16)) for _ in range(size)]
    vectors = dict(zip(sentences, noise.standard_normal((size, WIDTH), np.float32), strict=True))
    asked = [(" ".join(one.split()[:8]) + "?", one) for one in chance.sample(sentences, 50)]
    vectors |= {query: vectors[one] + 0.7 * noise.standard_normal(WIDTH, np.float32) for query, one in asked}
    return sentences, asked, {text: vector / np.linalg.norm(vector) for text, vector in vectors.items()}


@contextlib.asynccontextmanager
async def rondel(folder, sentences, vectors):
    """A third are facts. The rest are episodes, which cost more to rank."""
    from rondel.memory.people import Memory
    from rondel.store.database import Database

    class Known:
        name, available, multilingual, reranker = "known", True, None, None

        async def embed(self, texts, progress=None):
            return np.array([vectors[text] for text in texts])

        async def query(self, text):
            return vectors[text]

    async def search(query):
        return [hit.text for hit in await memory.search(query, user="ana", k=5)]

    with contextlib.closing(Database(str(folder / "rondel.db"))) as db:
        memory = Memory(db, Known())
        threads = ({"thread": f"chat {n // 30}"} if n % 3 else {} for n in itertools.count())
        await memory.add([{"text": text, **next(threads)} for text in sentences], user="ana")
        yield search


@contextlib.asynccontextmanager
async def mem0(folder, sentences, vectors):
    """With its default store, Qdrant in the process, and without spaCy, which would add to its time."""
    from fastembed import SparseTextEmbedding
    from mem0 import Memory

    logging.getLogger("mem0").setLevel(logging.ERROR)

    class Known:
        def embed(self, text, _=None):
            return vectors[text].tolist()

    async def search(query):
        return [hit["memory"] for hit in memory.search(query, filters={"user_id": "ana"}, top_k=5)["results"]]

    store = {"provider": "qdrant", "config": {"path": str(folder / "qdrant"), "embedding_model_dims": WIDTH}}
    unused = {"provider": "openai", "config": {"api_key": "unused"}}
    memory = Memory.from_config(
        {
            "vector_store": store,
            "llm": unused,
            "embedder": unused,
            "history_db_path": str(folder / "history.db"),
        }
    )
    memory.embedding_model = Known()
    # Its BM25 model is only a list of stop words, so it is given one here and downloads nothing.
    (folder / "english.txt").write_text(STOP_WORDS.replace(" ", "\n"))
    memory.vector_store._bm25_encoder = SparseTextEmbedding("Qdrant/bm25", specific_model_path=str(folder))
    memory.add([{"role": "user", "content": text} for text in sentences], user_id="ana", infer=False)
    if not memory.vector_store.keyword_search(sentences[0], top_k=1, filters={"user_id": "ana"}):
        sys.exit("Mem0's search is not hybrid.")
    with contextlib.closing(memory.vector_store.client):
        yield search


async def main():
    for size in (600, 6000):
        sentences, asked, vectors = corpus(size)
        (folder := FOLDER / str(size)).mkdir()
        async with {"rondel": rondel, "mem0": mem0}[NAME](folder, sentences, vectors) as search:
            await search(asked[0][0])
            cpu, clock, done = time.process_time(), time.perf_counter(), 0
            while done < 10 or time.perf_counter() - clock < SECONDS:
                query, answer = asked[done % len(asked)]
                if answer not in await search(query):
                    sys.exit(f"{NAME} did not find {answer!r}.")
                done += 1
            print(json.dumps({f"search_{size}": (time.process_time() - cpu) * 1000 / done}), flush=True)


asyncio.run(main())
