"""How the cost of input grows below the limits, and how soon it is refused past them.

Each case runs in a process of its own, with 2 GB of memory and 120 seconds of CPU at most. It needs Linux.
"""

import asyncio
import io
import json
import resource
import subprocess
import sys
import tempfile
import time
import zipfile
import zlib
from pathlib import Path

from rondel import Agent, ConfigError, Model, Runtime, tool
from rondel.config import Config
from rondel.documents.kinds import blocks_of
from rondel.evaluation import files
from rondel.knowledge.chunks import chunks
from rondel.memory.adding import importing
from rondel.testing import ScriptedModel, call

LINE = "Order {0} was sent on the third of May, and may be returned within thirty days."
WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"


def lines(count, form="{}"):
    return "".join(form.format(LINE.format(n)) for n in range(count))


def docx(*pieces):
    import docx

    blank, made = io.BytesIO(), io.BytesIO()
    docx.Document().save(blank)
    with zipfile.ZipFile(blank) as source, zipfile.ZipFile(made, "w", zipfile.ZIP_DEFLATED) as target:
        for name in set(source.namelist()) - {"word/document.xml"}:
            target.writestr(name, source.read(name))
        with target.open("word/document.xml", "w", force_zip64=True) as body:
            for piece in (f'<w:document xmlns:w="{WORD}"><w:body>', *pieces, "</w:body></w:document>"):
                body.write(piece.encode())
    return made.getvalue()


def pdf(pages, pieces):
    from pypdf import PdfWriter
    from pypdf.generic import DictionaryObject, EncodedStreamObject, NameObject

    def named(**values):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in values.items()})

    packer, writer, made = zlib.compressobj(), PdfWriter(), io.BytesIO()
    stream = EncodedStreamObject()
    stream[NameObject("/Filter")] = NameObject("/FlateDecode")
    stream._data = b"".join(packer.compress(piece.encode()) for piece in pieces) + packer.flush()
    font = named(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    shared = named(Contents=writer._add_object(stream), Resources=named(Font=named(F=font)))
    for _ in range(pages):
        writer.add_blank_page(600, 800).update(shared)
    writer.write(made)
    return made.getvalue()


def document(name, data):
    return lambda: list(chunks(blocks_of(data if isinstance(data, bytes) else data.encode(), name)))


def saved(read, name, text):
    Path(name).write_text(text)
    return lambda: read(Path(name))


def answered(agent, message):
    run = agent.run_sync(message)
    if run.status != "done":
        raise ConfigError(run.error)


def message(text):
    agent = Agent("a", model=ScriptedModel(["Done."]), max_input_chars=10**8)
    return lambda: answered(agent, text)


def result(text):
    agent = Agent("a", model=ScriptedModel([call("read"), "Done."]), tools=[tool(name="read")(lambda: text)])
    return lambda: answered(agent, "Read it")


def endless_reply():
    event = b"data: %s\n\n" % json.dumps({"choices": [{"delta": {"content": "and so on " * 20}}]}).encode()

    async def flood(_, writer):
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
        while not writer.is_closing():
            writer.write(event * 100)
            await asyncio.gather(writer.drain(), return_exceptions=True)

    async def ask():
        server = await asyncio.start_server(flood, "127.0.0.1", 0)
        model = Model("openai-chat:m", base_url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        async with Runtime([Agent("a", model=model)], db=":memory:") as rondel:
            raise ConfigError((await rondel.run("a", "Go on")).error)

    return lambda: asyncio.run(ask())


# Each is given a number of lines, and gives the work to measure.
GROWING = {
    "A message": lambda n: message(lines(n)),
    "A tool's result": lambda n: result(lines(10 * n)),
    "Markdown": lambda n: document("a.md", lines(n, "## Orders\n\n{}\n\n")),
    "HTML": lambda n: document("a.html", lines(n, "<p>{}</p>")),
    "CSV": lambda n: document("a.csv", "id;text\n" + lines(n, "1;{}\n")),
    "JSON": lambda n: document("a.jsonl", lines(n, '{{"text": "{}"}}\n')),
    "DOCX": lambda n: document("a.docx", docx(lines(n, "<w:p><w:r><w:t>{}</w:t></w:r></w:p>"))),
    "PDF": lambda n: document("a.pdf", pdf(n // 100, ["BT /F 9 Tf 12 TL", lines(50, " ({}) '"), " ET"])),
    "A memory import": lambda n: saved(importing.read, "a.csv", "text;at\n" + lines(n, "{};25/03/2026\n")),
    "An eval file": lambda n: saved(files.read, "a.yaml", lines(n // 10, "- input: {}\n")),
    "Settings": lambda n: saved(
        Config.read, "a.toml", "".join(f"[agents.a{i}]\ninstructions = '{LINE}'\n" for i in range(n))
    ),
}
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
REFUSED = {
    "A message of 11 million characters": lambda _: message("a" * 11_000_000),
    "A DOCX that unpacks to 1 GB": lambda _: document("a.docx", docx(*[" " * 10**6] * 1000)),
    "A PDF that unpacks to 1 GB": lambda _: document("a.pdf", pdf(1, [" " * 10**6] * 1000)),
    "HTML nested a million deep": lambda _: document("a.html", "<div>" * 10**6),
    "JSON nested a million deep": lambda _: document("a.json", "[" * 10**6),
    "YAML whose aliases double 60 times": lambda _: saved(files.read, "a.yaml", ALIASES),
    "Settings that never end": lambda _: lambda: Config.read("/dev/zero"),
    "A provider that never stops": lambda _: endless_reply(),
}


def megabytes(label):
    return int(Path("/proc/self/status").read_text().partition(f"{label}:")[2].split()[0]) / 1000


def in_this_process(name, count):
    resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
    if name in GROWING:
        GROWING[name](100)()  # Imports are no part of the growth.
    work, error = (GROWING | REFUSED)[name](count), None
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
    began, before = time.process_time(), megabytes("VmRSS")
    try:
        work()
    except ConfigError as refusal:
        error = str(refusal)
    print(json.dumps([time.process_time() - began, megabytes("VmHWM") - before, error]))


def measured(name, count=0):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, Path(__file__).resolve(), name, str(count)]
        seconds, grown, error = json.loads(subprocess.check_output(command, cwd=folder))
    assert bool(error) == (name in REFUSED), (name, error)
    return seconds, grown, error


def main():
    for name in GROWING:
        (seconds, grown, _), (more_seconds, more_grown, _) = measured(name, 5_000), measured(name, 50_000)
        print(
            f"{name}: {seconds:.2f} to {more_seconds:.2f} s ({more_seconds / seconds:.1f}x), "
            f"{grown:.0f} to {more_grown:.0f} MB"
        )
    for name in REFUSED:
        print("{}: {:.2f} s, {:.0f} MB. {}".format(name, *measured(name)))


if __name__ == "__main__":
    in_this_process(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
