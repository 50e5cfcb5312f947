import os
import pty

import pytest

from helpers.provider import Says, calls

pytestmark = pytest.mark.slow


def test_a_reminder_is_set_listed_and_cancelled(project):
    project.write(top="timezone = 'Asia/Tokyo'")
    made = project.json("schedules", "add", "Stretch", "--at", "2031-05-17T09:00", "--user", "ana")
    assert made["next_at"] == "2031-05-17T09:00:00.000+09:00"
    assert "2031-05-17 09:00 Asia/Tokyo" in project.rondel("schedules", "list", "--user", "ana").stdout
    project.rondel("schedules", "cancel", made["id"])
    assert project.json("schedules", "list") == []


def test_a_reminder_arrives_in_the_chat_while_it_waits_for_a_line(project, provider):
    project.write("tools = ['builtin:reminders']")
    provider.play(
        calls("set_reminder", text="Tea", in_minutes=0.02), Says("Set."), Says("Tea time!"), Says("Bye.")
    )
    ours, theirs = pty.openpty()
    try:
        chat = project.start("chat", stdin=theirs)
        os.write(ours, b"Remind me\n")
        assert [chat.stdout.readline().strip() for _ in range(2)] == ["Set.", "Tea time!"]
        os.write(ours, b"Thanks\n/exit\n")
        said, notes = chat.communicate(timeout=60)
    finally:
        os.close(ours)
        os.close(theirs)
    assert (said.strip(), chat.returncode) == ("Bye.", 0) and "Reminder: Tea" in notes
