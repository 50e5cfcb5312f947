"""What is on the chart: its lanes, phases, nodes and views."""

from typing import NamedTuple

LANES = {
    "interface": "User interface",
    "runtime": "Agent runtime",
    "policy": "Policy and recovery",
    "tools": "Tools and evidence",
}
PHASES = {"intake": "Intake", "plan": "Plan and route", "report": "Execute and report"}


class NodeKind(NamedTuple):
    title: str
    lane: str
    type: str  # In the workflow format.
    icon: str
    about: str


# fmt: off
KINDS = {
    "trigger": NodeKind("Trigger", "interface", "external", "bolt",
        "A message, a tick, a queue row or a webhook becomes one stored run."),
    "guard_in": NodeKind("Guard in", "policy", "security", "shield",
        "Rules check the input. A flag travels with the run and blocks nothing."),
    "session": NodeKind("Session", "runtime", "service", "chat",
        "Recent turns, the thread's summary and the person's profile are read."),
    "rewrite": NodeKind("Rewrite", "runtime", "service", "spark",
        "The small model makes a follow-up stand alone, for the searches."),
    "memory": NodeKind("Memory", "tools", "database", "store",
        "A search of this person's memory, and of nobody else's."),
    "knowledge": NodeKind("Knowledge", "tools", "database", "book",
        "A search of shared knowledge, side by side with that of memory."),
    "pack": NodeKind("Pack", "runtime", "service", "box",
        "What the turn is told about its person and the world, under a token budget."),
    "takeover": NodeKind("Take-over", "policy", "queue", "swap",
        "Another worker goes on from the journal."),
    "context": NodeKind("Context", "runtime", "service", "layers",
        "Instructions, tools, history, the pack and this run's results, built from the journal."),
    "breaker": NodeKind("Breaker", "runtime", "gateway", "gauge",
        "Passes, tokens, dollars and time are checked, and the worst case reserved, before the call."),
    "model": NodeKind("Model", "runtime", "external", "spark",
        "One request and one reply. The model executes nothing."),
    "retry": NodeKind("Retry", "runtime", "queue", "again",
        "A failed call is tried again, or the next model takes its place."),
    "decide": NodeKind("Decide", "runtime", "gateway", "fork",
        "Tool calls lead to the gate, and a final answer to the exit."),
    "gate": NodeKind("Gate", "policy", "security", "lock",
        "Arguments, scope and consent are checked before any leg starts."),
    "blocked": NodeKind("Blocked", "policy", "queue", "person",
        "The call waits until a person approves, edits or denies it."),
    "revise": NodeKind("Revise", "policy", "security", "pen",
        "A call that may not run goes back to the model with the reason."),
    "leg": NodeKind("Legs", "tools", "external", "tool",
        "One tool call. A pass's legs run side by side."),
    "return": NodeKind("Return", "runtime", "service", "back",
        "Results, errors and denials go back to the model as data, which closes the ring."),
    "guard_out": NodeKind("Guard out", "policy", "security", "shield",
        "Secrets, framing and citations without a source are removed from the answer."),
    "validate": NodeKind("Validate", "runtime", "gateway", "check",
        "The answer is held to its schema. A malformed one goes back for another pass."),
    "cancel": NodeKind("Cancel", "interface", "client", "stop",
        "A person or a program ended the run."),
    "commit": NodeKind("Commit", "runtime", "database", "store",
        "One transaction stores the outcome, its cost, the history and the jobs that follow."),
    "reply": NodeKind("Reply", "interface", "client", "chat",
        "What the person or the program gets."),
    "write_back": NodeKind("Write-back", "runtime", "service", "spark",
        "After the answer, the small model finds durable facts in the person's own words."),
    "learned": NodeKind("Learned", "tools", "database", "store",
        "What the turn added to the person's memory."),
    "summary": NodeKind("Summary", "tools", "database", "spark",
        "The thread's oldest turns are folded into a summary."),
}
OF_WORKFLOWS = {
    "step": NodeKind("Step", "tools", "external", "tool",
        "One call of a tool. Its value is journaled, and it is not made again."),
    "agent": NodeKind("Agent", "runtime", "service", "spark",
        "A run of an agent or of another workflow, under this one's budget. It has a chart of its own."),
    "approval": NodeKind("Approval", "policy", "security", "person",
        "The step waits for a person, and holds no worker."),
    "ask": NodeKind("Question", "interface", "client", "chat",
        "The function waits for a person's answer, and holds no worker."),
    "sleep": NodeKind("Sleep", "policy", "queue", "clock",
        "The function waits for a time, and holds no worker."),
    "gather": NodeKind("Gather", "runtime", "gateway", "fork",
        "Its branches run side by side."),
    "join": NodeKind("Join", "runtime", "gateway", "check",
        "The function goes on once every branch has ended."),
}
# fmt: on

VIEWS = {
    "ring": (
        "Ring",
        "What repeats: one model call in each pass, and code for all the rest.",
        "context breaker model retry decide gate blocked revise leg return",
    ),
    "turn": (
        "Turn",
        "What happens once: the stages before the ring, and those after it.",
        "trigger guard_in session rewrite memory knowledge pack context model guard_out validate commit "
        "reply write_back learned summary",
    ),
    "gate": (
        "Gate",
        "Each call is allowed, held for a person, or sent back to be revised.",
        "decide gate blocked revise leg return",
    ),
}


def kind_of(node: str) -> str:
    return node.partition("-")[0]


def about(node: str) -> NodeKind:
    return KINDS.get(kind_of(node)) or OF_WORKFLOWS[kind_of(node)]


def described(node: str, title: str | None, phase: str) -> dict[str, str]:
    kind = about(node)
    return {"id": node, "title": title or kind.title, "about": kind.about, "lane": kind.lane, "phase": phase}
