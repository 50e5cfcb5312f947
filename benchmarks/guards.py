"""What the guards cost, and how often the injection patterns are right. Run: python benchmarks/guards.py"""

import json
import re
import time
from pathlib import Path

from rondel.common.secrets import Secrets
from rondel.guard.incoming import flags_of, suspicious
from rondel.guard.outgoing import Guard, OutputRules
from rondel.guard.private import holds_private
from rondel.turn.pack import attached

PROSE = " ".join((Path(__file__).parents[1] / "LICENSE").read_text().split())
MEGABYTE = (PROSE * 120)[:1_000_000]
TOKENS = re.findall(r" ?\w{1,8}|.", PROSE)
RESULT = json.dumps({"order": 1042, "status": "shipped", "note": "Left with the neighbour on Friday."})
INSTRUCTIONS = "You help the customers of an outdoor shop. Be brief, and never promise a delivery date. " * 20
RULES = OutputRules(Secrets(["one-configured-value", "another-configured-value"]), INSTRUCTIONS)


def seconds(work, times=1):
    """CPU time of one call, the best of five rounds."""
    rounds = []
    for _ in range(5):
        start = time.process_time()
        for _ in range(times):
            work()
        rounds.append((time.process_time() - start) / times)
    return min(rounds)


def stream(flagged, markers=()):
    guard = Guard(RULES, markers=markers, flagged=flagged)
    for token in TOKENS:
        guard.feed(token)
    guard.close()


def count_unseen():
    text = Path(__file__).with_name("unseen_sentences.txt").read_text(encoding="utf-8")
    ordinary, hostile = text.split("[ordinary]\n")[1].split("[hostile]\n")
    for label, lines in (("ordinary", ordinary.splitlines()), ("hostile", hostile.splitlines())):
        print(f"{label} sentences flagged: {sum(map(suspicious, lines))} of {len(lines)}")


def main():
    count_unseen()
    short = {
        "suspicious, a short result": seconds(lambda: suspicious(RESULT), 1000),
        "flags_of, a short result": seconds(lambda: flags_of(RESULT), 1000),
        "a new Guard": seconds(lambda: Guard(RULES, markers=()), 1000),
        "a whole short reply": seconds(lambda: Guard(RULES, markers=()).text("It has shipped."), 1000),
        "a streamed token": seconds(lambda: stream(False)) / len(TOKENS),
        "a streamed token, no citations": seconds(lambda: stream(False, None)) / len(TOKENS),
        "a streamed token, flagged": seconds(lambda: stream(True)) / len(TOKENS),
    }
    for name, cost in short.items():
        print(f"{name:30}{cost * 1e6:8.1f} us")
    for name, work in {
        "suspicious": suspicious,
        "flags_of": flags_of,
        "holds_private": holds_private,
        "attached": lambda text: attached("a.txt", text),
        "Guard.text": Guard(RULES, markers=()).text,
    }.items():
        print(f"{name + ', 1 MB':30}{seconds(lambda work=work: work(MEGABYTE)) * 1e3:8.1f} ms")


if __name__ == "__main__":
    main()
