"""What is on the chart: its lanes, phases, nodes and views."""

from typing import NamedTuple

LANES = {
    "interface": "User interface",
    "runtime": "Agent runtime",
    "policy": "Policy and recovery",
    "tools": "Tools and evidence",
}
PHASES = {"intake": "Intake", "plan": "Plan and route", "report": "Execute and report"}


class Kind(NamedTuple):
    title: str
    lane: str
    type: str  # In the workflow format.
    icon: str
    about: str


# fmt: off
KINDS = {
    "trigger": Kind("Trigger", "interface", "external", "bolt",
        "A message, a tick, a queue row or a webhook becomes one stored run."),
    "guard_in": Kind("Guard in", "policy", "security", "shield",
        "Rules check the input. A flag travels with the run and blocks nothing."),
    "session": Kind("Session", "runtime", "service", "chat",
        "Recent turns, the thread's summary and the person's profile are read."),
    "rewrite": Kind("Rewrite", "runtime", "service", "spark",
        "The small model makes a follow-up stand alone, for the searches."),
    "memory": Kind("Memory", "tools", "database", "store",
        "A search of this person's memory, and of nobody else's."),
    "knowledge": Kind("Knowledge", "tools", "database", "book",
        "A search of shared knowledge, side by side with that of memory."),
    "pack": Kind("Pack", "runtime", "service", "box",
        "What the turn is told about its person and the world, under a token budget."),
    "takeover": Kind("Take-over", "policy", "queue", "swap",
        "Another worker goes on from the journal."),
    "context": Kind("Context", "runtime", "service", "layers",
        "Instructions, tools, history, the pack and this run's results, built from the journal."),
    "breaker": Kind("Breaker", "runtime", "gateway", "gauge",
        "Passes, tokens, dollars and time are checked, and the worst case reserved, before the call."),
    "model": Kind("Model", "runtime", "external", "spark",
        "One request and one reply. The model executes nothing."),
    "retry": Kind("Retry", "runtime", "queue", "again",
        "A failed call is tried again, or the next model takes its place."),
    "decide": Kind("Decide", "runtime", "gateway", "fork",
        "Tool calls lead to the gate, and a final answer to the exit."),
    "gate": Kind("Gate", "policy", "security", "lock",
        "Arguments, scope and consent are checked before any leg starts."),
    "blocked": Kind("Blocked", "policy", "queue", "person",
        "The call waits until a person approves, edits or denies it."),
    "revise": Kind("Revise", "policy", "security", "pen",
        "A call that may not run goes back to the model with the reason."),
    "leg": Kind("Legs", "tools", "external", "tool",
        "One tool call. A pass's legs run side by side."),
    "return": Kind("Return", "runtime", "service", "back",
        "Results, errors and denials go back to the model as data, which closes the ring."),
    "guard_out": Kind("Guard out", "policy", "security", "shield",
        "Secrets, framing and citations without a source are removed from the answer."),
    "validate": Kind("Validate", "runtime", "gateway", "check",
        "The answer is held to its schema. A malformed one goes back for another pass."),
    "cancel": Kind("Cancel", "interface", "client", "stop",
        "A person or a program ended the run."),
    "commit": Kind("Commit", "runtime", "database", "store",
        "One transaction stores the outcome, its cost, the history and the jobs that follow."),
    "reply": Kind("Reply", "interface", "client", "chat",
        "What the person or the program gets."),
    "write_back": Kind("Write-back", "runtime", "service", "spark",
        "After the answer, the small model finds durable facts in the person's own words."),
    "learned": Kind("Learned", "tools", "database", "store",
        "What the turn added to the person's memory."),
    "summary": Kind("Summary", "tools", "database", "spark",
        "The thread's oldest turns are folded into a summary."),
}
OF_WORKFLOWS = {
    "step": Kind("Step", "tools", "external", "tool",
        "One call of a tool. Its value is journaled, and it is not made again."),
    "agent": Kind("Agent", "runtime", "service", "spark",
        "A run of an agent or of another workflow, under this one's budget. It has a chart of its own."),
    "approval": Kind("Approval", "policy", "security", "person",
        "The step waits for a person, and holds no worker."),
    "ask": Kind("Question", "interface", "client", "chat",
        "The function waits for a person's answer, and holds no worker."),
    "sleep": Kind("Sleep", "policy", "queue", "clock",
        "The function waits for a time, and holds no worker."),
    "gather": Kind("Gather", "runtime", "gateway", "fork",
        "Its branches run side by side."),
    "join": Kind("Join", "runtime", "gateway", "check",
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


def about(node: str) -> Kind:
    return KINDS.get(kind_of(node)) or OF_WORKFLOWS[kind_of(node)]


def described(node: str, title: str | None, phase: str) -> dict[str, str]:
    kind = about(node)
    return {"id": node, "title": title or kind.title, "about": kind.about, "lane": kind.lane, "phase": phase}
