"""An agent that outgrows its window, and a stand-in that enforces one."""

from rondel import Agent, Budget

from helpers.provider import Says, calls, error
from helpers.small import is_summary

WINDOW = 16_000


def write(path: str, content: str) -> str:
    return f"Wrote {path}."


def written(number):
    return {"path": f"src/f{number}.txt", "content": f"line {number} " * 500}


def of_the_ring(provider):
    return [request for request in provider.requests if not is_summary(request)]


class Works:
    """A model with a real window. It takes one step for each request of the ring, and then answers."""

    def __init__(self, provider, steps, summary="The notes say heron.", window=WINDOW):
        self.steps, self.summary, self.window = iter(steps), summary, window
        provider.answer = self

    def __call__(self, request):
        tokens = len(request.raw) // 4
        if tokens > self.window:
            return error(400, f"This model's maximum context length is {self.window} tokens.")
        step = self.summary if is_summary(request) else next(self.steps, "Done.")
        step = step(request) if callable(step) else step
        step = Says(step) if isinstance(step, str) else step
        step.usage = (tokens, 10)
        return step


def writes(count, first=1):
    return [calls("write", **written(number)) for number in range(first, first + count)]


def writer(provider, *tools, wire="chat", window=WINDOW, **settings):
    settings = {"budget": Budget(passes=400)} | settings
    return Agent("a", model=provider.model(wire, context_window=window), tools=[write, *tools], **settings)


def opening(request):
    return next(one["content"] for one in request.messages if one["role"] == "user")
