"""The cost of each pass of a long run: write(path, 4 kB) again and again, with a window of 16,000 tokens.

    python benchmarks/long_run.py [--passes N]

The model is a provider in this process, which counts four bytes to a token and writes summaries of full
length. Each row is a fifth of the run, with its summaries.
"""

import argparse
import asyncio
import itertools
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path

from rondel import Agent, Budget, Model, Runtime
from rondel.providers import Finish, Request, ToolCall
from rondel.replay import replay

WINDOW = 16_000


def write(path: str, content: str) -> str:
    """Write a file."""
    return f"Wrote {path}."


class Writer:
    def __init__(self, passes: int) -> None:
        self.passes, self.tokens, self.summaries, self.largest = passes, 0, 0, 0
        self.marks: list[
            tuple[float, int, int]
        ] = []  # At each pass: CPU seconds, tokens and summaries so far.

    async def stream(self, request: Request) -> AsyncIterator[str | ToolCall | Finish]:
        texts = [one.text + "".join(str(call.arguments) for call in one.calls) for one in request.messages]
        tokens = (len(request.instructions) + len(str(request.tools)) + sum(map(len, texts))) // 4
        self.largest = max(self.largest, tokens)
        if not request.tools:
            self.summaries += 1
            yield "The files are being written. " * 200
        else:
            self.marks.append((time.process_time(), self.tokens, self.summaries))
            arguments = {"path": f"f{len(self.marks)}.txt", "content": "word " * 800}
            yield ToolCall("write", arguments) if len(self.marks) < self.passes else "Done."
        self.tokens += tokens
        yield Finish(tokens, 1_000)


async def measure(passes: int, folder: str) -> None:
    writer = Writer(passes)
    model = Model("own:writer", via=writer, context_window=WINDOW)
    agent = Agent("a", model=model, tools=[write], budget=Budget(passes=passes + 1, seconds=3600))
    async with Runtime([agent], db=Path(folder, "long.db")) as rondel:
        run = await rondel.run(agent, "Write the files.")
        difference = (await replay(rondel, run.id)).difference
    print(
        f"{run.status} after {run.usage.passes} passes, flags {run.flags}, largest input {writer.largest:,}"
    )
    print(f"Replay: {difference or 'identical'}\npasses       CPU ms/pass  input tokens/pass  summaries")
    for start, end in itertools.pairwise((len(writer.marks) - 1) * fifth // 5 for fifth in range(6)):
        cpu, tokens, summaries = (b - a for a, b in zip(writer.marks[start], writer.marks[end], strict=True))
        count = end - start
        print(f"{start + 1:5}-{end:<5} {1000 * cpu / count:12.2f} {tokens / count:18,.0f} {summaries:10}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--passes", type=int, default=300, help="At least 6.")
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(max(6, parser.parse_args().passes), folder))


if __name__ == "__main__":
    main()
