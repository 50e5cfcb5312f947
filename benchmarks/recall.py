"""Recall of `memory.search`, with default settings or the reranker, on public data sets.

    python benchmarks/recall.py FOLDER [--rerank]

Each line of FOLDER's locomo*.jsonl and prefeval*.jsonl is a person: a `user`, the `items` for `memory.add`,
and `questions`, each with a `query` and the `gold` ids. Recall@k is the share of a question's gold ids among
the top k, averaged over questions.
"""

import argparse
import asyncio
import json
import statistics
import tempfile
import time
from pathlib import Path

from rondel import Embedder, Runtime

K = {"locomo": 5, "prefeval": 3}


async def measure(path: Path, k: int, rerank: bool) -> str:
    recalls, seconds = [], []
    with tempfile.TemporaryDirectory() as folder:
        async with Runtime(
            [], db=Path(folder, "recall.db"), worker=False, embedder=Embedder(rerank=rerank)
        ) as rondel:
            for line in path.read_bytes().splitlines():
                person = json.loads(line)
                await rondel.memory.add(person["items"], user=person["user"])
                for question in person["questions"]:
                    start = time.perf_counter()
                    hits = await rondel.memory.search(question["query"], user=person["user"], k=k)
                    seconds.append(time.perf_counter() - start)
                    gold = set(question["gold"])
                    recalls.append(len(gold & {hit.id for hit in hits}) / len(gold))
    return (
        f"{path.name}: recall@{k} {100 * statistics.mean(recalls):.1f} over {len(recalls)} questions, "
        f"median search {1000 * statistics.median(seconds):.1f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rerank", action="store_true")
    options = parser.parse_args()
    folder = options.folder
    files = [(path, k) for name, k in K.items() for path in sorted(folder.glob(f"{name}*.jsonl"))]
    if not files:
        parser.error(f"{folder} holds no locomo*.jsonl or prefeval*.jsonl.")
    for path, k in files:
        print(asyncio.run(measure(path, k, options.rerank)), flush=True)


if __name__ == "__main__":
    main()
