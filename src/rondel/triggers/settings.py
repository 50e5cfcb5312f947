"""A trigger's settings."""

import re
import time
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from rondel.common import checks
from rondel.common.checks import Many, Seconds, rule
from rondel.common.declare import Kept, Named, check_fields, setting, settings, written
from rondel.common.errors import ConfigError
from rondel.common.times.cron import Schedule
from rondel.core.entries import Identity, RunQueued
from rondel.intake import submission
from rondel.settings.agent import AgentSettings, require_agent
from rondel.settings.values import signing

Missed = Literal["latest", "all", "skip"]
Overlap = Literal["wait", "skip", "allow"]
Sender = Literal["standard", "github", "stripe", "slack"]
_Agent = Annotated[AgentSettings[Any] | str, written(str)]
_Events = Annotated[
    Many[str],
    rule(lambda names: names and all(names), "must name at least one event. Leave it out to take them all."),
]

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")


@settings
class Trigger(Named):
    """A schedule (`cron`) or a `webhook` that wakes an agent.

    `input`, `user`, `thread` and the values of `context` are Jinja templates, and `when` is a Jinja
    condition. A schedule gives them `tick`; a webhook gives them `payload` and `event`.
    """

    agent: Kept[str, _Agent | None] = setting(None, "The agent to wake.")
    input: str | None = setting(None, "A template of the message.")
    user: str | None = setting(None, "A template of the run's user.")
    thread: str | None = setting(None, "A template of the run's thread.")
    context: Mapping[str, str] | None = setting(None, "Templates of the run's context.")
    tenant: Kept[str, str | None] = setting(None, "The tenant of its runs.")
    cron: str | None = setting(None, 'The schedule, such as "0 3 * * *".')
    timezone: str | None = setting(None, "The schedule's time zone. By default, UTC.")
    missed: Kept[Missed, Missed | None] = setting(None, "Which missed ticks run. By default, the latest.")
    overlap: Kept[Overlap, Overlap | None] = setting(None, "What a tick does while the last one runs.")
    grace_seconds: Kept[float, Seconds | None] = setting(None, "How late a tick may be, and not be missed.")
    webhook: Sender | None = setting(None, "Who sends the webhook, which says how it is signed.")
    secret: signing.Secret | None = setting(None, "The signing secret, or a list of them for rotation.")
    events: _Events | None = setting(None, "The events to take, where * stands for anything.")
    when: str | None = setting(None, "A condition that an event must meet.")
    trust_delivery_id: Kept[bool, bool | None] = setting(None, "Tell GitHub's repeats by their unsigned id.")
    untrusted: Kept[bool, bool | None] = setting(
        None, "Whether its runs are marked. By default, a webhook's are."
    )

    def __post_init__(self) -> None:
        from rondel.triggers.templates import Template

        check_fields(self)
        if self.untrusted is None:
            self.untrusted = self.webhook is not None
        name, cron, webhook = self.name, self.cron, self.webhook
        if not _NAME.fullmatch(name):
            raise ConfigError(f"{name!r} cannot name a trigger. Use up to 100 of A-Z, a-z, 0-9, _, . and -.")
        if self.agent is None:
            raise ConfigError('A trigger needs an agent, such as agent = "support".')
        if (cron is None) == (webhook is None):
            raise ConfigError(
                'A trigger needs either cron = "0 3 * * *" or webhook = "github", and not both.'
            )
        if cron is None:
            self._only_for("cron", "timezone", "missed", "overlap", "grace_seconds")
        if webhook is None:
            self._only_for("webhook", "secret", "events", "when")
        if webhook != "github":
            self._only_for('webhook = "github"', "trust_delivery_id")
        if cron is not None and self.input is None:
            raise ConfigError('A cron trigger needs an input, such as input = "Report on {{ tick }}."')
        if (self.missed, self.overlap) == ("all", "skip"):
            raise ConfigError('overlap = "skip" would drop the ticks that missed = "all" keeps. Use "wait".')

        self.kind = "webhook" if webhook else "cron"
        self.source = f"{self.kind}:{name}"
        agent: object = self.agent
        self.agent = agent.name if isinstance(agent, AgentSettings) else checks.text("agent", agent)
        self.tenant = submission.name("tenant", self.tenant) or submission.DEFAULT_TENANT
        self.schedule = (
            None if cron is None else Schedule(cron, "UTC" if self.timezone is None else self.timezone)
        )
        self.missed, self.overlap = self.missed or "latest", self.overlap or "wait"
        self.grace_seconds = self.grace_seconds or 10.0
        self.secrets = (
            signing.checked("secret", self.secret, standard=webhook == "standard") if webhook else []
        )
        self.trust_delivery_id = webhook != "github" or bool(self.trust_delivery_id)

        known = ("payload", "event") if webhook else ("tick",)
        when, input, user, thread, context = self.when, self.input, self.user, self.thread, self.context or {}
        self._when = None if when is None else Template("when", _as_template(when), known)
        self._input = Template("input", "{{ payload | tojson }}" if input is None else input, known)
        self._user = None if user is None else Template("user", user, known, identifies=True)
        self._thread = None if thread is None else Template("thread", thread, known, identifies=True)
        self._context = {key: Template(f"context.{key}", source, known) for key, source in context.items()}
        if self.schedule:
            self.message({"tick": self.schedule.local(next(self.schedule.after(time.time())))})

    def _only_for(self, kind: str, *names: str) -> None:
        if given := [name for name in names if getattr(self, name) is not None]:
            raise ConfigError(f"{given[0]} belongs only to a trigger with {kind}. Remove it.")

    def wants(self, names: Sequence[str], variables: Mapping[str, Any]) -> bool:
        if self.events and not any(fnmatchcase(name, wanted) for name in names for wanted in self.events):
            return False
        return self._when is None or bool(self._when.render(variables))

    def user_of(self, variables: Mapping[str, Any]) -> str | None:
        return submission.name("user", self._user.render(variables).strip()) if self._user else None

    def message(
        self, variables: Mapping[str, Any], max_chars: int | None = None
    ) -> tuple[Identity, RunQueued]:
        """The run for a tick or an event. Blocks, and raises ConfigError where there can be none."""
        thread = self._thread.render(variables).strip() if self._thread else ""
        who = submission.identity(
            self.agent, user=self.user_of(variables), tenant=self.tenant, thread=thread or None
        )
        context = {key: template.render(variables) for key, template in self._context.items()}
        return who, submission.first_entry(
            self._input.render(variables),
            context or None,
            trigger=self.source,
            untrusted=self.untrusted,
            max_chars=max_chars,
        )


def by_name(triggers: Sequence[Trigger], agents: Collection[str]) -> dict[str, Trigger]:
    """Checks the triggers against each other and against a runtime's agents."""
    named = checks.named("triggers", triggers, Trigger)
    for trigger in named.values():
        require_agent(f"The trigger {trigger.name}", trigger.agent, agents)
    return named


def _as_template(condition: str) -> str:
    bare = condition.strip()
    if bare.startswith("{{") and bare.endswith("}}"):
        bare = bare[2:-2]
    return f"{{% if {bare} %}}yes{{% endif %}}"
