"""The CPU of a workflow's step, beside a DBOS step and a LangGraph node, and how it grows with the run.

scripts/uv run benchmarks/workflows.py [--steps 1000] [--rounds 3]

The first run installs each peer as speed.py does. Each figure is the median of its rounds, which take turns.
"""

import argparse
import statistics
from collections import defaultdict

from speed import figures_of, python_for

# Each set-up's label, and whose environment it runs in.
SET_UPS = {
    "rondel-write": ("Rondel, a `write` step", "rondel"),
    "rondel-idempotent": ("Rondel, an `idempotent` step", "rondel"),
    "dbos-sync": ("DBOS, a sync step", "pydantic_ai"),
    "dbos-async": ("DBOS, an async step", "pydantic_ai"),
    "langgraph-sync": ("LangGraph, a sync node", "langgraph"),
    "langgraph-async": ("LangGraph, an async node", "langgraph"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=1000, help="The long run has ten times as many.")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    short, long = options.steps, 10 * options.steps

    pythons = {home: python_for(home) for home in {home for _, home in SET_UPS.values()}}
    seconds = defaultdict(list)
    for _ in range(options.rounds):
        for name, (_, home) in SET_UPS.items():
            sizes = (short, long) if name == "rondel-write" else (short,)
            for steps, cpu in figures_of(pythons[home], "steps.py", name, *sizes).items():
                seconds[name, int(steps)].append(cpu)
    cpu = {key: statistics.median(found) for key, found in seconds.items()}

    best_peer = min(cpu[name, short] for name in SET_UPS if not name.startswith("rondel"))
    print("| On SQLite | CPU per step, ms | Of the best peer's (the target is 0.5) |\n|---|---|---|")
    for name, (label, _) in SET_UPS.items():
        print(f"| {label} | {1000 * cpu[name, short] / short:.3f} | {cpu[name, short] / best_peer:.2f} |")
    growth = cpu["rondel-write", long] / cpu["rondel-write", short]
    print(f"\n{long:,} steps cost {growth:.1f} times as much as {short:,} (the target is 12).")


if __name__ == "__main__":
    main()
