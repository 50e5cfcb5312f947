import json
from decimal import Decimal

import pytest

from rondel import ConfigError
from rondel.evaluation import files
from rondel.evaluation.values import fits

YAML = """
- name: Café
  user: ana
  profile: {city: Köln}
  turns:
    - input: Hello, you
    - input: Refund 1042
      stand_ins: {refund: Paid.}
      expect: {contains: [paid, 80], tools: [find, refund], max_passes: 3, max_usd: 0.05}
"""
CSV = (
    "Name,Input,User,profile.city,stand_ins.refund,Contains,Tools,Max passes,max_usd\n"
    'Café,"Hello, you",ana,Köln,,,,,\n'
    'Café,Refund 1042,,,Paid.,"paid\n80","find, refund",3,$0.05\n'
)


@pytest.fixture
def read(tmp_path):
    def read(text, name="eval.yaml", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return files.read(tmp_path / name)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_three_formats_say_the_same_however_they_were_saved(read, encoding):
    [case] = read(YAML).cases
    assert (case.name, case.user, case.profile) == ("Café", "ana", {"city": "Köln"})
    assert case.turns[1].expect.wanted["contains"] == ["paid", "80"]
    assert case.turns[1].expect.wanted["max_usd"] == Decimal("0.05")

    line = json.dumps(files.yaml_text.parse("", YAML)[0], ensure_ascii=False)
    semicolons = "Our cases\n\n" + CSV.replace(", ", "~").replace(",", ";").replace("~", ", ")
    semicolons = semicolons.replace("$0.05", "0,05")
    for name, text in [("a.yml", YAML), ("a.jsonl", line), ("a.csv", CSV), ("b.csv", semicolons)]:
        assert read(text.replace("\n", "\r\n"), name, encoding).cases == [case]


def test_yaml_keeps_what_was_written(read):
    words = ["no", "On", "True", "1.10", "007", "12:30", "2027-03-01", "1e3", "0x1F", "1.5", "true", "-0"]
    [case] = read(f"- input: no\n  expect: {{contains: [{', '.join(words)}]}}").cases
    assert (case.turns[0].input, case.turns[0].expect.wanted["contains"]) == ("no", words)


def test_an_exported_null_is_a_key_left_out(read):
    exported = read('{"input": "Hi", "name": "", "user": null, "turns": null}', "a.jsonl")
    assert exported.cases == read("- input: Hi").cases


def test_defaults_and_aliases_are_merged(read):
    suite = read(
        "usd: 0.10\ndefaults: {expect: {max_passes: 2, contains: a}}\n"
        "cases:\n- &one {input: Hi, expect: {contains: b}}\n- {<<: *one, user: ana}"
    )
    assert suite.usd == Decimal("0.1")
    assert [(case.name, case.user) for case in suite.cases] == [("Hi", None), ("Hi (2)", "ana")]
    assert suite.cases[1].turns[0].expect.wanted == {"status": ["done"], "max_passes": 2, "contains": ["b"]}


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(20))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "casse: []", "Did you mean 'cases'"),
        ("a.yaml", "- {input: Hi, expect: {contain: x}}", "case 1: expect has no .* Did you mean 'contains'"),
        ("a.yaml", "- {turns: [Hi, {imput: x}]}", "case 1: turn 2: .* Did you mean 'input'"),
        ("a.yaml", "- {input: Hi, contains: x}", "belongs under expect"),
        ("a.yaml", "- {input: Hi, expect: {not_flags: leek}}", "Did you mean 'leak'"),
        ("a.yaml", "- {input: Hi, expect: {contains: }}", "missing or empty"),
        ("a.yaml", "- {input: Hi, expect: {not_contains: []}}", "checks nothing"),
        ("a.yaml", "- {input: Hi, expect: {matches: '('}}", "not a regular expression"),
        ("a.yaml", "- {input: Hi, expect: {function: 'os:getcwd'}}", "must be a function of"),
        ("a.yaml", "- {input: Hi, stand_ins: {find: {total: 3}}}", "goes under returns"),
        ("a.yaml", "- {input: Hi, name: x}\n- {input: Ho, name: x}", "Two cases are named"),
        ("a.yaml", "- input: Hi\n  input: Ho", "line 2: 'input' is given twice"),
        ("a.yaml", "- input: Refund order #1042", "line 1: YAML would drop"),
        ("a.yaml", "- input: \u201cHi\u201d", "curly quotes"),
        ("a.csv", 'input,max_usd\nHi,"1,000"', "amount of dollars"),
        ("a.yaml", "- input: Note: this", "Put quotes round text that holds a colon"),
        ("a.yaml", "- input: !!python/name:os.getcwd ''", "tags are not read"),
        ("a.yaml", "- input: \0", "not valid YAML"),
        ("a.yaml", "&a [*a]", "once its aliases are written out"),
        pytest.param("a.yaml", "- " * 5000, "levels deep", id="deep"),
        pytest.param("a.yaml", BOMB, "once its aliases are written out", id="bomb"),
        ("a.yaml", "# Nothing yet", "holds no cases"),
        ("a.jsonl", '{"input": "Hi"}\n{"input": Hi}', "line 2 is not JSON"),
        ("a.jsonl", '{"input": "Hi"}\n{"inputs": "Hi"}', "line 2: .* Did you mean 'input'"),
        ("a.csv", "input,contain\nHi,x", "Did you mean 'contains'"),
        ("a.csv", "input,contains\nHi, you,x", "row 2: a cell has no heading"),
        ("a.csv", 'input,contains\n"Hi,x', "never closed"),
        ("a.csv", "name,input,user\na,Hi,ana\na,Ho,ben", "row 3: user belongs in the first row"),
        ("a.csv", "question\nHi", "no column named 'input'"),
        ("a.xlsx", "", "must end in"),
    ],
)
def test_a_wrong_file_is_refused_with_its_place_and_its_fix(read, name, text, message):
    with pytest.raises(ConfigError, match=message):
        read(text, name)


def test_a_number_fits_its_other_spellings_and_text_fits_only_itself():
    for wanted, found in [
        (80, 80.0),
        ("80.50", 80.5),
        (1042, "1042"),
        ("TRUE", True),
        ({"a": 1}, {"a": 1, "b": 2}),
    ]:
        assert fits(wanted, found)
    for wanted, found in [
        ("1.10", "1.1"),
        (7, "007"),
        (1, True),
        ([1], [1, 2]),
        ({"a": None}, {}),
        ("a", "A"),
    ]:
        assert not fits(wanted, found)
