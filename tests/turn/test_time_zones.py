"""The date and time that a turn is told."""

import re
import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from rondel import Agent, ConfigError, Runtime
from rondel.memory import card, rows
from rondel.turn.pack import Item, pack

from helpers.small import Small

SATURDAY_NIGHT = datetime(2026, 7, 4, 23, 15, tzinfo=UTC).timestamp()
WRONG = ["Tokyo", "Asia", "UTC+9", "../UTC", "__init__/x", "zone.tab", "a/" * 90 + "a", "東京"]


def packed(zone):
    memories = [Item("memory", "m", "Loves hiking", 1, at=SATURDAY_NIGHT)]
    rest = {"profile": {}, "hot": [], "tone": None, "knowledge": []}
    return pack(**rest, memories=memories, now=SATURDAY_NIGHT, zone=zone).text


@pytest.fixture
def small(provider):
    return Small(provider)


@pytest.fixture
def agent(provider):
    return Agent("a", model=provider.model(), instructions="Help.", memory=True)


@pytest.mark.parametrize(
    ("zone", "told", "day"),
    [
        ("Asia/Tokyo", "Sunday, 2026-07-05, 08:15 (Asia/Tokyo, UTC+09:00)", "2026-07-05"),
        ("America/St_Johns", "Saturday, 2026-07-04, 20:45 (America/St_Johns, UTC-02:30)", "2026-07-04"),
        ("UTC", "Saturday, 2026-07-04, 23:15 (UTC)", "2026-07-04"),
    ],
)
def test_the_time_and_the_dates_of_memories_are_in_one_zone(zone, told, day):
    assert f"Today is {told}." in packed(ZoneInfo(zone))
    assert f"({day}) Loves hiking" in packed(ZoneInfo(zone))


def test_with_no_zone_it_is_the_machines(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        text = packed(None)
    time.tzset()
    assert "Sunday, 2026-07-05, 08:15 (JST, UTC+09:00)" in text and "(2026-07-05) Loves" in text


async def test_the_profile_comes_before_the_runtime_and_only_the_last_message_has_the_time(small, agent):
    async with Runtime([agent], db=":memory:", timezone="America/Lima") as rondel:
        await rondel.run(agent, "Hello", user="ana", thread="t")
        assert "(America/Lima, UTC-05:00)" in small.prompt
        await rondel.memory.set_profile({"timezone": "Asia/Tokyo"}, user="ana")
        await rondel.run(agent, "Hello again", user="ana", thread="t")
        [told] = re.findall(r"Today is \w+, (.*) \(Asia/Tokyo, UTC\+09:00\)", small.prompt)
        at = datetime.strptime(f"{told}+0900", "%Y-%m-%d, %H:%M%z")
        assert abs(time.time() - at.timestamp()) < 1800
        assert "Today is" not in str(small.asked()[-1].messages[:-1])


async def test_a_wrong_name_is_refused_where_it_is_set_and_fails_no_turn(small, agent):
    async with Runtime([agent], db=":memory:", timezone="America/Lima") as rondel:
        for name in WRONG:
            with pytest.raises(ConfigError, match="timezone must be a time zone"):
                Runtime([], timezone=name)
            with pytest.raises(ConfigError, match="must be a time zone"):
                await rondel.memory.set_profile({"timezone": name}, user="ana")
            await rondel._db.write(card.write, rows.person(None, "ana"), {"timezone": name})
            assert (await rondel.run(agent, "Hello", user="ana")).status == "done"
            assert "(America/Lima, UTC-05:00)" in small.prompt


def test_the_settings_file_names_the_zone(tmp_path):
    file, rest = tmp_path / "rondel.toml", '\n[agents.a]\nmodel = "ollama:small"\n'
    file.write_text(f'timezone = "Asia/Tokyo"{rest}')
    assert Runtime.from_config(file)._search_settings.zone == ZoneInfo("Asia/Tokyo")
    file.write_text(f'timezone = "Asia/Tokio"{rest}')
    with pytest.raises(ConfigError, match=r"timezone.*Asia/Tokyo"):
        Runtime.from_config(file)
