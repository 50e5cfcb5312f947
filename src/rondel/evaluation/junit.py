"""JUnit XML, as CI servers read it."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from rondel.core.costs.money import usd_to_json
from rondel.evaluation.cases import Suite
from rondel.evaluation.results import Score, Trial

# XML cannot hold these, even as references.
_ILLEGAL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ELEMENTS = {"failed": "failure", "capped": "error"}


def xml(suite: Suite, scores: Sequence[Score]) -> bytes:
    root = Element("testsuites", _counts(suite.name, [trial for score in scores for trial in score.trials]))
    for score in scores:
        group = SubElement(root, "testsuite", _counts(score.name, score.trials))
        SubElement(
            SubElement(group, "properties"), "property", name="usd", value=usd_to_json(score.usd) or ""
        )
        for trial in score.trials:
            name = f"{trial.case} [{trial.repeat}]" if suite.repeat > 1 else trial.case
            case = SubElement(group, "testcase", name=name, classname=score.name, time=f"{trial.seconds:.3f}")
            if tag := _ELEMENTS.get(trial.outcome):
                SubElement(case, tag, message=trial.problems[0]).text = "\n".join(trial.problems)
            SubElement(case, "system-out").text = "\n\n".join(
                f"> {one.run.input}\n{one.text}" for one in trial.turns
            )
    indent(root)
    text = _ILLEGAL.sub(lambda found: ascii(found[0])[1:-1], tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'.encode()


def _counts(name: str, trials: Sequence[Trial]) -> dict[str, str]:
    return {
        "name": name,
        "tests": str(len(trials)),
        **{
            f"{tag}s": str(sum(one.outcome == outcome for one in trials))
            for outcome, tag in _ELEMENTS.items()
        },
        "time": f"{sum(trial.seconds for trial in trials):.3f}",
    }
