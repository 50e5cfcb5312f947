import json
import logging
import os

from rondel.common.secrets import Secrets
from rondel.server import logs


def test_a_line_is_json_without_secrets_or_an_exceptions_message(capfd):
    with logs.structured(Secrets(['pass"wörd-1'])):
        logging.getLogger("rondel").info("Used %s\nand \ud800", 'pass"wörd-1')
        logging.getLogger("library").info("Chatter")
        logging.getLogger("library").error("Failed", exc_info=ValueError("private words"))
    ours, theirs = map(json.loads, capfd.readouterr().err.splitlines())
    assert ours["message"] == "Used [secret]\nand \ud800"
    assert theirs["error"] == "ValueError" and "private" not in str(theirs)


def test_a_reader_that_has_stopped_costs_lines_and_never_blocks(monkeypatch):
    reading, writing = os.pipe()
    monkeypatch.setattr(logs, "_STDERR", writing)
    monkeypatch.setattr(logs, "_WAITING_LINES", 5)
    with os.fdopen(reading) as pipe, logs.structured(Secrets()):
        for _ in range(100):
            logs.log.info("x" * 100_000)
        lines = [json.loads(pipe.readline()) for _ in range(5)]
        logs.log.info("Last")
        while lines[-1]["message"] != "Last":
            lines.append(json.loads(pipe.readline()))
    os.close(writing)
    assert len(lines) < 20 and len(lines) + sum(line.get("lines_dropped", 0) for line in lines) == 101
