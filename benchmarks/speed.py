"""Rondel beside its peers and the bare floor. docs/performance.md has the method and the figures.

scripts/uv run benchmarks/speed.py [--only floor rondel] [--chart docs/images/speed.svg] [--before PYTHON]

The first run installs each peer in an environment of its own, under .tools/peers. It needs Linux.
"""

import argparse
import compileall
import json
import os
import platform
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from speed_chart import chart

ROOT = Path(__file__).resolve().parent.parent
CONTENDERS = ROOT / "benchmarks/contenders"
NAMES = {
    "floor": "Floor",
    "rondel": "Rondel",
    "before": "Rondel before",
    "agno": "Agno",
    "openai_agents": "OpenAI Agents",
    "langgraph": "LangGraph",
    "pydantic_ai": "Pydantic AI + DBOS",
    "mem0": "Mem0",
}
CLIENT = "openai[aiohttp]==3.76.1"
PEERS = {
    "agno": ["agno==3.1.10", "sqlalchemy[asyncio]==2.1.10", CLIENT],
    "openai_agents": ["openai-agents==0.30.0", CLIENT],
    "langgraph": [
        *("langgraph==1.3.6", "langchain==1.7.1", "langchain-openai==1.8.11"),
        *("langgraph-checkpoint-sqlite==3.2.0", CLIENT),
    ],
    "pydantic_ai": ["pydantic-ai-slim[openai,dbos]==2.85.0", "dbos==3.9.0", CLIENT],
    "mem0": ["mem0ai==2.2.1", "qdrant-client==1.21.0", "fastembed==0.10.0"],
}
NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "MEM0_TELEMETRY": "False",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
}


class Row(NamedTuple):
    key: str
    label: str
    target: float | None = None  # How many times better than the best peer.
    more_is_better: bool = False


ROWS = (
    Row("two_pass", "CPU per two-pass run, ms", 3.5),
    Row("pass_10", "CPU per pass, 10 rounds, ms"),
    Row("pass_100", "CPU per pass, 100 rounds, ms", 7),
    Row("throughput", "Runs a second, 200 at once", 8, more_is_better=True),
    Row("crowded", "CPU per two-pass run then, ms"),
    Row("token", "CPU per streamed token, µs", 4),
    Row("start", "Start to first answer, s", 2),
    Row("resident", "Resident memory then, MB", 1 / 0.8),
    Row("stored_100", "Stored by a 100-round run, KB"),
    Row("search_600", "CPU per search of 600 memories, ms", 10),
    Row("search_6000", "CPU per search of 6,000 memories, ms", 10),
)


def python_for(name):
    if name not in PEERS:
        return sys.executable
    home, uv = ROOT / ".tools/peers" / name, ROOT / "scripts/uv"
    if not home.exists():
        print(f"Installing {NAMES[name]}", file=sys.stderr)
        subprocess.run([uv, "venv", "-q", "--python", sys.executable, home], check=True)
    subprocess.run(
        [uv, "pip", "install", "-q", "--compile-bytecode", "--python", home, *PEERS[name]], check=True
    )
    return home / "bin/python"


def figures_of(python, script, *arguments, **more_env):
    """What one fresh process reports, in a folder of its own."""
    # Not the system's temporary folder, which is often in memory and never syncs.
    with tempfile.TemporaryDirectory(dir=ROOT / "benchmarks") as folder:
        env = os.environ | NO_TELEMETRY | {"MEM0_DIR": folder, **more_env}
        command, found = [python, CONTENDERS / script, *map(str, arguments)], {}
        began = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE) as process:
            for line in process.stdout:
                found |= (figure := json.loads(line))
                if "resident" in figure:
                    found["start"] = time.perf_counter() - began
    if process.returncode:
        sys.exit(f"{script} failed for {arguments[0]}.")
    return found


def one_turn(name, python, url, seconds):
    """The figures of each set-up of one contender."""
    arguments = name, url, "bench.db", seconds, "two_pass", "passes", "tokens"
    if name in ("rondel", "mem0"):
        yield "search", figures_of(python, "search.py", name, ".", seconds)
    if name != "mem0":
        yield (
            "plain",
            figures_of(python, "measure.py", *arguments, "crowd", *["long_run"] * (name == "rondel")),
        )
    if name != "mem0" and name in PEERS:
        yield "aiohttp", figures_of(python, "measure.py", *arguments, "crowd", OVER_AIOHTTP="1")


def measure(options, url):
    """Each measure's figures, by contender. They take turns, so that a slow minute falls on all alike."""
    pythons = {name: options.before if name == "before" else python_for(name) for name in options.only}
    every = defaultdict(list)
    for folder in (ROOT / "src", CONTENDERS):
        compileall.compile_dir(folder, quiet=1)
    for repeat in range(options.repeats):
        print(f"Repeat {repeat + 1} of {options.repeats}", file=sys.stderr)
        for name, python in pythons.items():
            for set_up, found in one_turn(
                "rondel" if name == "before" else name, python, url, options.seconds
            ):
                for key, value in found.items():
                    every[key, name, set_up].append(value)
    figures = defaultdict(dict)
    for (key, name, _), values in every.items():
        best = max if key == "throughput" else min
        figures[key][name] = best(values, figures[key].get(name, values), key=statistics.median)
    return figures


def shown(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def verdict(met, target):
    return f"{'meets' if met else 'MISSES'} {target}"


def against_peers(row, medians):
    peers = [value for name, value in medians.items() if name in PEERS]
    if not (peers and "rondel" in medians):
        return ""
    times = medians["rondel"] / max(peers) if row.more_is_better else min(peers) / medians["rondel"]
    return f"{times:.1f}x" + (f", {verdict(times >= row.target, f'{row.target:g}x')}" if row.target else "")


def print_table(names, figures, medians):
    print("| |", " | ".join(NAMES[name] for name in names), "| Rondel against the best peer |")
    print("|---" * (len(names) + 2) + "|")
    for row in ROWS:
        spread = {
            name: (max(all) - min(all)) / 2 / medians[row.key][name] for name, all in figures[row.key].items()
        }
        cells = [
            f"{shown(medians[row.key][name])} ±{spread[name]:.0%}" if name in spread else "" for name in names
        ]
        print(f"| {row.label} |", " | ".join(cells), f"| {against_peers(row, medians[row.key])} |")


def print_own_targets(medians):
    ours = {key: each["rondel"] for key, each in medians.items() if "rondel" in each}
    for key, label in (("two_pass", "one at a time"), ("crowded", "200 at once")):
        if "floor" in medians[key]:
            times = ours[key] / medians[key]["floor"]
            print(f"A two-pass run, {label}: {times:.2f}x the floor, {verdict(times <= 2, '2x')}")
    times = ours["pass_100"] / ours["pass_10"]
    print(f"A pass at 100 rounds: {times:.2f}x one at 10, {verdict(times <= 1.3, '1.3x')}")
    print(f"A pass at 1,000 rounds: {ours['pass_1000'] / ours['pass_10']:.2f}x one at 10")
    stored = ours["stored_100"]
    print(f"100 rounds store {stored:.0f} KB, {verdict(stored <= 100, '100 KB')}")
    print(f"1,000 rounds store {ours['stored_1000'] / stored:.1f}x as much")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=list(NAMES))
    parser.add_argument(
        "--before", help="the Python of another checkout of Rondel, to measure beside this one"
    )
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1, help="the least that each measure lasts")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    options = parser.parse_args()
    options.only = [one for one in options.only if one != "before"] + ["before"] * bool(options.before)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, CONTENDERS / "model.py"], **pipes) as model:
        figures = measure(options, model.stdout.readline().strip())
    medians = {
        key: {name: statistics.median(values) for name, values in figures[key].items()}
        for key in {*figures, *(row.key for row in ROWS)}
    }
    print(f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, {os.cpu_count()} cores")
    print(f"Medians of {options.repeats} processes, ± half their range\n")
    print_table(options.only, figures, medians)
    if "rondel" in options.only:
        print()
        print_own_targets(medians)
    if options.chart:
        drawn = [row for row in ROWS if row.target and not row.key.startswith("search")]
        panels = {
            row.label: {NAMES[name]: value for name, value in medians[row.key].items()} for row in drawn
        }
        options.chart.write_text(chart(panels, shown), encoding="utf-8")


if __name__ == "__main__":
    main()
