"""What a PDF costs as it grows, and what heavy PDFs cost other users. It needs Linux.

python benchmarks/documents.py [PAGES]
"""

import asyncio
import io
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rondel import Agent, File, Runtime
from rondel.testing import ScriptedModel

sys.path.append(str(Path(__file__).parents[1] / "tests"))

TURNS = 100


def report(pages):
    """Half of each page is prose, and half is a table."""
    from reportlab.pdfgen.canvas import Canvas

    canvas = Canvas(file := io.BytesIO())
    for page in range(pages):
        for line in range(20):
            canvas.drawString(50, 790 - 14 * line, f"Order {page}-{line} may be returned within thirty days.")
            for column, cell in enumerate(("Part", f"{page}.50", f"{line}")):
                canvas.drawString(50 + 120 * column, 400 - 14 * line, cell)
        canvas.showPage()
    canvas.save()
    return file.getvalue()


def read_one():
    from rondel.documents import kinds, pdf  # noqa: F401 (importing is not what is measured)

    data, before = sys.stdin.buffer.read(), resource.getrusage(resource.RUSAGE_SELF)
    kinds.blocks_of(data, "a.pdf")
    after = resource.getrusage(resource.RUSAGE_SELF)
    more = (after.ru_maxrss - before.ru_maxrss) / 1000
    print(f"{after.ru_utime - before.ru_utime:.2f} s of CPU, {more:.0f} MB more memory")


async def quiet_turn(runtime):
    times = []
    for _ in range(TURNS):
        start = time.perf_counter()
        await runtime.run("a", "Hello", user="quiet")
        times.append(time.perf_counter() - start)
        await asyncio.sleep(0.02)
    return statistics.median(times) * 1000


async def beside_heavy_files():
    from helpers.documents import heavy_pdf

    agent, files = Agent("a", model=ScriptedModel(["Hi."] * 3 * TURNS)), [File(heavy_pdf(), "")]
    with tempfile.TemporaryDirectory() as folder:
        async with Runtime([agent], db=f"{folder}/a.db") as runtime:
            print(f"A quiet user's turn, alone: {await quiet_turn(runtime):.1f} ms")
            for senders, users in (("one user", "aaaaaa"), ("six users", "abcdef")):
                heavy = [asyncio.create_task(runtime.run("a", "Read", user=u, files=files)) for u in users]
                median = await quiet_turn(runtime)
                assert not any(task.done() for task in heavy)
                print(f"Beside six heavy PDFs from {senders}: {median:.1f} ms")
                for task in heavy:
                    task.cancel()
                await asyncio.gather(*heavy, return_exceptions=True)


def main(pages):
    for count in (pages // 10, pages):
        print(f"A PDF of {count} pages: ", end="", flush=True)
        subprocess.run([sys.executable, __file__, "-"], input=report(count), check=True)
    asyncio.run(beside_heavy_files())


if __name__ == "__main__":
    read_one() if sys.argv[1:] == ["-"] else main(int(sys.argv[1]) if sys.argv[1:] else 300)
