"""How often `find_tools` loads the right tool, through real runs with default settings.

    python benchmarks/tool_search.py FILE [--questions N]

FILE is one JSON object: `tools`, a description by name, and `questions`, each with a `query` and its `gold`
tool. The scripted model searches for each query as it is. To see what an unrelated query loads, each is also
put to five tools that are drawn at random from the wrong ones.
"""

import argparse
import asyncio
import json
import random
import re
import statistics
import time
from pathlib import Path

from rondel import Agent, Runtime, tool
from rondel.embedding import minilm
from rondel.testing import ScriptedModel, call


def valid(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


async def measure(described: dict[str, str], questions: list[dict[str, str]]) -> None:
    tools = [tool(lambda: "", name=valid(name), description=about) for name, about in described.items()]
    model = ScriptedModel(
        [step for one in questions for step in (call("find_tools", query=one["query"]), "Ok")]
    )
    agent = Agent("a", model=model, tools=tools, tool_search=True)
    hits, counts, seconds, strays, chance = [], [], [], [], random.Random(0)
    async with Runtime([agent], db=":memory:") as rondel:
        for question in questions:
            start = time.perf_counter()
            await rondel.run(agent, "Help me.")
            seconds.append(time.perf_counter() - start)
            loaded = [one["function"]["name"] for one in model.requests[-1]["tools"][1:]]
            hits.append(valid(question["gold"]) in loaded)
            counts.append(len(loaded))
            wrong = chance.sample(
                [one.definition() for one in tools if one.name != valid(question["gold"])], 5
            )
            strays.append(
                bool((await rondel._search._tool_search.best(question["query"], wrong, 5, 60)).places)
            )
    print(f"{len(tools)} tools, {len(questions)} questions")
    print(
        f"The right tool is loaded for {statistics.mean(hits):.1%}, among {statistics.mean(counts):.1f} tools"
    )
    print(f"Among five wrong tools, nothing is loaded for {1 - statistics.mean(strays):.1%}")
    print(f"First request: {len(json.dumps(model.requests[0])):,} bytes")
    print(f"Median run with one search: {1000 * statistics.median(seconds):.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--questions", type=int, help="Only the first N.")
    options = parser.parse_args()
    data = json.loads(options.file.read_bytes())
    minilm.load()  # A runtime with only scripted models downloads nothing.
    asyncio.run(measure(data["tools"], data["questions"][: options.questions]))


if __name__ == "__main__":
    main()
