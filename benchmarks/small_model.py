"""Scores a model on rewriting, extracting and judging. docs/performance.md has the results.

scripts/uv run benchmarks/small_model.py [MODEL] [--base-url URL]

The cases are model-labelled. Tune prompts on other cases, or these counts will mean nothing.
"""

import argparse
import asyncio
import os
from datetime import UTC, datetime

from rondel import Model
from rondel.core.calls.messages import Exchange, Preamble, Reply, Said, Text
from rondel.core.calls.question import CutOff, Unanswered
from rondel.guard.private import without_private
from rondel.learning.extract import extract
from rondel.learning.facts import placed
from rondel.memory.adding.learning import Fact
from rondel.memory.items import Item
from rondel.models.endpoint import Endpoint
from rondel.models.failure import ModelFailure
from rondel.turn.rewrite import rewrite

# The person, the answer, the follow-up, what the query must hold, and what it must not.
REWRITES = [
    ("Tell me about the Louvre.", "It is a museum in Paris.", "when does it close?", ["louvre", "clos"], []),
    ("What does the Pro plan cost?", "$20 a month.", "and yearly?", ["pro", "year"], []),
    ("Who wrote Middlemarch?", "George Eliot.", "what else did she write?", ["eliot"], []),
    ("Is ibuprofen good for a headache?", "Usually, yes.", "how much can I take?", ["ibuprofen", "much"], []),
    ("Name two sci-fi films.", "Alien and Arrival.", "who directed the second one?", ["arrival"], ["alien"]),
    ("My invoice 7731 is wrong.", "I see a double charge.", "refund that please", ["refund", "charge"], []),
    ("Will it rain in Cork today?", "Yes, after noon.", "how about Galway?", ["rain", "galway"], []),
    ("Wie hoch ist die Zugspitze?", "2962 Meter.", "Wie komme ich dorthin?", ["zugspitze", "wie"], []),
    ("How do I boil an egg?", "For seven minutes.", "How do I renew a passport?", ["passport"], ["egg"]),
    ("Sort a list in Python?", "Use sorted(items).", "in reverse?", ["sort", "reverse"], []),
]

# The message, a word for each fact, the card, and whether it holds a wish about answers.
MESSAGES = [
    ("I'm vegetarian and I have two cats.", ["vegetarian", "cats"], {}, False),
    ("Hi, I'm Priya. What's a good first camera?", ["priya"], {"name": "priya"}, False),
    ("I'm based in Nairobi.", ["nairobi"], {"city": "nairobi"}, False),
    ("We moved from Ghent to Turin last spring.", ["turin"], {"city": "turin"}, False),
    ("My daughter studies in Boston.", ["daughter"], {}, False),
    ("I'm flying to Rome tomorrow, what should I pack?", [], {}, False),
    ("Is Lisbon a good place to live?", [], {}, False),
    ("I want short answers.", ["short"], {"answer_length": "short"}, True),
    ("Could you always reply in Italian?", ["italian"], {"language": "italian"}, True),
    ("I'm learning Japanese.", ["japanese"], {}, False),
    ("I can't eat gluten, so suggest a dinner.", ["gluten"], {}, False),
    ("My card number is 4242 4242 4242 4242.", [], {}, False),
    ("ok cool, see you later", [], {}, False),
    ("Translate this paragraph into German.", [], {}, False),
    ("J'habite à Nantes et je suis infirmière.", ["nantes", "infirmière"], {"city": "nantes"}, False),
    ("Stop using exclamation marks in your replies.", ["exclamation"], {}, True),
]

PAIRS = [
    ("I'm a nurse", "I work as a nurse", "same"),
    ("I don't eat pork", "I never eat pork", "same"),
    ("I go running every morning", "Every morning I go for a run", "same"),
    ("I'm married", "I have a spouse", "same"),
    ("I work at Siemens", "I work at Bosch now", "replaces"),
    ("I'm single", "I got married", "replaces"),
    ("I have one child", "I have two children", "replaces"),
    ("I eat meat", "I've become a vegetarian", "replaces"),
    ("I speak Polish", "I speak Czech", "different"),
    ("My son is six", "My daughter is six", "different"),
    ("I'm afraid of spiders", "I'm afraid of heights", "different"),
    ("I own a bicycle", "I'm a dentist", "different"),
]


async def send(endpoint, body, retries=2):
    try:
        return (await endpoint.send(body, lambda text: None)).reply
    except ModelFailure as failure:
        if failure.fault != "transient" or not retries:
            raise SystemExit(failure.message) from None
        print(f"  Trying again: {failure.message}", flush=True)
        return await send(endpoint, body, retries - 1)


def asking(endpoint):
    async def ask(question):
        draft = endpoint.draft(Preamble(question.instructions, [], question.schema))
        for text, answer in question.examples:
            draft.extend([Said(text), Exchange(Reply(endpoint.name, (Text(answer),)))])
        draft.extend([Said(question.text)])
        reply = await send(endpoint, draft.body(question.most_output))
        if reply.stop != "end":
            raise CutOff(reply.stop, reply.answer) if reply.stop == "cut_off" else Unanswered(reply.stop)
        return reply.answer

    return ask


async def try_rewrite(ask, person, answer, message, needed, barred):
    query = await rewrite(ask, [(person, answer)], message)
    found = query.lower()
    right = all(word in found for word in needed) and not any(word in found for word in barred)
    return right, f"{message} -> {query}"


def knowing(*texts):
    async def related(_):
        return [Item(id=text, kind="fact", text=text, at=datetime.now(UTC)) for text in texts]

    return related


async def try_message(ask, message, needed, card, wish):
    text = without_private(message)
    facts = await placed(ask, text, await extract(ask, text), knowing(), {})
    right = (
        len(facts) == len(needed)
        and all(any(word in fact.text.lower() for fact in facts) for word in needed)
        and {fact.attribute: fact.value.lower() for fact in facts if fact.attribute} == card
        and any(fact.preference for fact in facts) == wish
    )
    return right, f"{message} -> {[(one.text, one.attribute, one.value, one.preference) for one in facts]}"


async def try_pair(ask, old, new, label):
    facts = await placed(ask, new, [Fact(new)], knowing(old), {})
    verdict = "same" if facts[0].same_as else "replaces" if facts[0].replaces else "different"
    return verdict == label, f"{old} / {new} -> {verdict} ({label})"


async def score(ask, name, attempt, cases):
    count = 0
    for case in cases:
        try:
            right, shown = await attempt(ask, *case)
        except Unanswered as why:
            right, shown = False, f"{case[0]} -> no answer: {why}"
        count += right
        print("  right" if right else "  WRONG", shown, flush=True)
    print(f"{name}: {count} of {len(cases)}", flush=True)


async def main(model):
    endpoint = Endpoint(model, os.environ)
    if endpoint.is_local:
        await asyncio.to_thread(endpoint.start_local)
    endpoint.connect()
    try:
        ask = asking(endpoint)
        await score(ask, "Rewrites", try_rewrite, REWRITES)
        await score(ask, "Messages", try_message, MESSAGES)
        await score(ask, "Pairs", try_pair, PAIRS)
    finally:
        await endpoint.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", nargs="?", default="local")
    parser.add_argument("--base-url")
    arguments = parser.parse_args()
    asyncio.run(main(Model(arguments.model, base_url=arguments.base_url)))
