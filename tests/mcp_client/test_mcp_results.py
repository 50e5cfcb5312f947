"""What the model gets of a result."""

import base64
import json
import random

import pytest
from mcp import types

from rondel import File
from rondel.common.secrets import Secrets
from rondel.mcp.results import output_of
from rondel.testing import call

from .rig import opened, scripted

PNG = b"\x89PNG\r\n\x1a\n" + random.Random(1).randbytes(30_001)
JPEG = b"\xff\xd8\xff\xe0" + random.Random(2).randbytes(30_002)
WEBP = b"RIFF\0\0\0\0WEBP" + random.Random(3).randbytes(3000)


def b64(data):
    return base64.b64encode(data).decode()


def text(value):
    return {"type": "text", "text": value}


def image(data, label="image/png"):
    return {"type": "image", "data": b64(data), "mimeType": label}


def output(*content, secrets=(), **more):
    return output_of(types.CallToolResult.model_validate({"content": content, **more}), Secrets(secrets))


async def test_fault_48_an_image_comes_once_and_never_as_text(odd):
    content = [text("The chart."), image(PNG, "image/jpeg")]
    odd.plan(answer={"content": content, "structuredContent": {"chart": b64(PNG)}})
    async with opened(odd.mcp()) as server:
        answer = await server.call("odd__answer")
    assert (answer.value, answer.images) == ("The chart.\n[Image 1]", [File(PNG, "image/png")])


async def test_fault_48_the_model_gets_an_image_and_no_base64_text(odd):
    odd.plan(answer={"content": [], "structuredContent": {"shots": [{"png": b64(PNG)}]}})
    _, [(outcome, shown)], requests = await scripted([odd.mcp()], call("odd__answer"))
    assert outcome == "ok" and '{"shots":[{"png":"[Image 1]"}]}' in str(shown) and len(str(shown)) < 500
    picture = requests[-1]["messages"][-1]["content"][-1]
    assert picture["image_url"]["url"] == f"data:image/png;base64,{b64(PNG)}"
    assert json.dumps(requests[-1]).count(b64(PNG)) == 1


@pytest.mark.parametrize("data", [PNG, JPEG, WEBP], ids=["png", "jpeg", "webp"])
@pytest.mark.parametrize(
    "spell",
    [
        b64,
        lambda data: f"data:image/png;base64,{b64(data)}",
        lambda data: base64.urlsafe_b64encode(data).decode().rstrip("="),
        lambda data: base64.encodebytes(data).decode().strip(),
    ],
    ids=["plain", "uri", "urlsafe", "lines"],
)
def test_fault_48_a_hidden_image_is_found(data, spell):
    hidden = {"a": spell(data)}
    for found, expected in [
        (output(structuredContent=hidden), '{"a":"[Image 1]"}'),
        (output(text(json.dumps(hidden)), structuredContent=hidden), '{"a": "[Image 1]"}'),
        (output(text(json.dumps(hidden).replace("/", "\\/"))), '{"a": "[Image 1]"}'),
        (output(structuredContent={"a": f"See\n{spell(data)}"}), '{"a":"See\\n[Image 1]"}'),
        (output(text(f"See\n{spell(data)}\nabove.")), "See\n[Image 1]\nabove."),
    ]:
        assert (found.value, [one.data for one in found.images]) == (expected, [data])


def test_fault_48_other_binary_parts_leave_a_short_note():
    sound = b64(bytes(3000))
    parts = [
        {"type": "audio", "data": sound, "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "file:///a.png", "blob": b64(PNG)}},
        {"type": "resource", "resource": {"uri": "file:///a.txt", "text": "Hello"}},
        {"type": "resource_link", "uri": "file:///b", "name": "b"},
        {"type": "image", "data": "a", "mimeType": "image/png"},
    ]
    assert output(*parts, structuredContent={"sound": sound}).value.splitlines() == [
        "[A file of 3,000 bytes.]",
        *["file:///a.png:", "[Image 1]", "file:///a.txt:", "Hello", "b: file:///b"],
        "[Left out: image/png that is not valid base64.]",
    ]


def test_a_servers_files_go_to_the_person_and_its_images_only_if_it_says_so():
    def resource(uri, audience=None, **contents):
        marked = {"annotations": {"audience": audience}} if audience else {}
        return {"type": "resource", "resource": {"uri": uri, **contents}} | marked

    found = output(
        resource("file:///out/June%20sales.pdf?v=2", blob=b64(b"%PDF-1"), mimeType="application/pdf"),
        resource("file:///internal.bin", ["assistant"], blob=b64(b"\x00\x01")),
        resource("file:///screen.png", blob=b64(PNG)),
        resource("file:///chart.png", ["user"], blob=b64(PNG), mimeType="image/png"),
        resource("file:///source.py", text="pass"),
        resource("file:///rows.csv", ["user", "assistant"], text="a,b", mimeType="text/csv"),
    )
    assert [(one.name, one.media_type, one.data) for one in found.files] == [
        ("June sales.pdf", "application/pdf", b"%PDF-1"),
        ("chart.png", "image/png", PNG),
        ("rows.csv", "text/csv", b"a,b"),
    ]


def test_images_and_text_have_limits():
    found = output(image(PNG + bytes(5_000_000)), *(image(PNG + bytes(n)) for n in range(9)))
    assert len(found.images) == 8
    assert "The limit is 5,000,000" in found.value and "after the first 8" in found.value
    secret = "sk-" + "s" * 40
    long = output(text("a" * 749_980 + secret + "b" * 2_000_000), secrets=[secret]).value
    assert len(long) < 1_000_100 and "left out here" in long and "sk-" not in long


@pytest.mark.parametrize(
    ("said", "structured", "shown"),
    [
        ('{"a": "\\u003c"}', {"a": "<"}, '{"a": "\\u003c"}'),
        ("Hello", {"result": "Hello"}, "Hello"),
        ("Found 1 order.", {"ids": [1042]}, 'Found 1 order.\n{"ids":[1042]}'),
        ("Checked.", {"paid": False}, 'Checked.\n{"paid":false}'),
        ("", {"ids": []}, '{"ids":[]}'),
    ],
)
def test_structured_content_is_sent_only_if_it_adds_something(said, structured, shown):
    assert output(text(said), structuredContent=structured).value == shown


def test_text_that_only_looks_encoded_is_kept():
    plain = f"/9j/ is a path, {'ab12' * 500} a digest, and {b64(b'just some words ' * 9)} a file."
    kept = output(text(plain))
    assert (kept.value, kept.images, kept.files) == (plain, [], [])


async def test_broken_unicode_from_a_child_is_mended(odd):
    async with opened(odd.plan(answer={"content": [text("a\ud800\0b")]}).mcp()) as server:
        assert (await server.call("odd__answer")).value == "a\ufffd\0b"
