import json
import subprocess
import sys
from pathlib import Path

import pytest

from cachegate.planning.lint import RULES
from tests.advice.desk import POLICY, SONNET, clock, policy, static, talks
from tests.support.bodies import HOUR, POINT, chat, request, text, tool, user

ROOT = Path(__file__).parents[2]
STATIC, NOW = {"text": POLICY}, {"text": "Current time: 2026-12-25 14:03:22"}
OLD_SONNET, LLAMA = "us.anthropic.claude-sonnet-4-20250514-v1:0", "meta.llama3-70b-instruct-v1:0"


def body(*system, messages=(), model=SONNET, **fields):
    return lambda desk: desk.body(request(*messages, system=system, **fields), model=model)


def stored(*system, variables=("name",), **fields):
    return lambda desk: desk.file("prompt.yaml", {"system": list(system), "variables": list(variables), **fields})


def log(system, **timing):
    return lambda desk: desk.log(talks(system, **{"count": 30, "turns": 1} | timing))


CASES = {
    "dynamic-value": (
        body({"text": f"{NOW['text']}\n{POLICY}"}, POINT),
        body(STATIC, POINT, messages=[user("Hi", NOW)]),
    ),
    "static-after-variable": (stored("Greet {{name}}.", POLICY), stored(POLICY, "Greet {{name}}.")),
    "unused-variable": (stored(POLICY), stored(POLICY, variables=())),
    "below-minimum": (body(text(500), POINT), body(text(1100), POINT)),
    "early-point": (body(text(10), POINT, STATIC, POINT), body(STATIC, POINT, text(10), POINT)),
    "unique-input": (body(STATIC, messages=[user("Hi", POINT)]), body(STATIC, POINT, messages=[user("Hi", POINT)])),
    "too-many-points": (body(*[STATIC, POINT] * 5), body(*[STATIC, POINT] * 4)),
    "unsupported-model": (body(STATIC, POINT, model=LLAMA), body(STATIC, model=LLAMA)),
    "ttl-order": (body(STATIC, POINT, STATIC, HOUR), body(STATIC, HOUR, STATIC, POINT)),
    "ttl-unsupported": (body(STATIC, HOUR, model=OLD_SONNET), body(STATIC, POINT, model=OLD_SONNET)),
    "ttl-too-long": (log(static(HOUR), every=10), log(static(HOUR), every=900)),
    "ttl-too-short": (log(static(POINT), every=900), log(static(POINT), every=10)),
}
WARNINGS = {"unused-variable", "early-point"}


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_fires(desk, rule):
    (finding,) = desk.findings(CASES[rule][0](desk))
    assert (finding["rule"], finding["severity"]) == (rule, "warning" if rule in WARNINGS else "error")
    assert finding["text"]
    assert finding["fix"]
    assert (finding["place"] and finding["tokens"]) or rule == "unused-variable"


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_stays_quiet(desk, rule):
    assert desk.findings(CASES[rule][1](desk)) == []


def test_a_finding_is_printed_with_its_line_text_stake_and_fix(desk):
    desk.file("prompt.md", f"\n\nBe kind.\nToday is 25 December 2026. Be brief.\n{'x' * 4400}")
    assert desk.run("lint prompt.md", exit_code=1).stdout.splitlines()[:5] == [
        "prompt.md:4: \x1b[31m\x1b[1merror\x1b[0m [dynamic-value]",
        "  > Today is 25 December 2026.",
        "  The date 25 December 2026 is inside the cached prefix. "
        "If it changes every day, 1,004 tokens miss each time.",
        "  At stake: about 1,004 tokens a call.",
        "  Fix: Move it to a block of its own at the end of the system prompt, with a point ahead of it.",
    ]


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (body(STATIC, POINT, NOW), []),
        (body(STATIC, POINT, NOW, messages=chat(3)), ["warning dynamic-value"]),
        (body(STATIC, NOW, messages=chat(3)), ["error dynamic-value"]),
        (body(STATIC, NOW, POINT), ["error dynamic-value"]),
        (body(STATIC, {"text": "User ID: 48213"}, messages=chat(3)), []),
        (body(STATIC, POINT, messages=[user(NOW, text(2000), POINT, "Why?")]), ["error dynamic-value"]),
        (body(STATIC, POINT, messages=[user(text(2000), POINT, "Why?")]), []),
        (body(STATIC, POINT, messages=[user(text(2000), POINT)]), ["warning unique-input"]),
        (body(STATIC, tools=[{"toolSpec": {"name": "a", "description": NOW["text"]}}]), ["error dynamic-value"]),
        (body({"text": f"{NOW['text']}\n{policy(300)}"}), ["warning dynamic-value", "warning below-minimum"]),
        (body(text(650), POINT, tools=[tool("a", 20)]), []),
        (body(text(900), POINT), ["warning below-minimum"]),
        (stored(f"{NOW['text']}\n{POLICY}", variables=()), ["warning dynamic-value"]),
        (stored(POLICY, "It is {{now}}.", variables=["now"]), ["warning dynamic-value"]),
        (stored(POLICY, "Greet {{name}}.", POINT), ["warning dynamic-value"]),
        (stored("Greet {{name}}.", messages=[user(STATIC)]), ["error static-after-variable"]),
        (lambda desk: desk.file("p.txt", f"{POLICY}\nGreet ${{name}}."), ["warning dynamic-value"]),
        (lambda desk: desk.file("p.txt", f"Greet {{user_name}}.\n{POLICY}"), ["error static-after-variable"]),
    ],
)
def test_severity_follows_what_is_lost(desk, make, expected):
    assert desk.rules(make(desk)) == expected


def test_both_dialects_and_every_wrapping_give_the_same_findings(desk):
    system = f"{NOW['text']}\n{POLICY}"
    converse = request(system=[{"text": system}, POINT])
    blocks = [{"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}]
    messages = {"max_tokens": 9, "system": blocks, "messages": [{"role": "user", "content": "Hi"}]}
    expected = desk.findings(desk.body(converse, "a.json"))
    assert len(expected) == 1
    assert desk.findings(desk.file("a.json", {"modelId": SONNET, "request": converse})) == expected
    assert desk.findings(desk.file("a.json", messages | {"model": "claude-sonnet-4-6"})) == expected
    assert desk.findings(desk.file("a.json", messages), "--model", SONNET) == expected


def test_traffic_clears_a_date_that_never_changes_and_only_that(desk):
    dated = f"{clock(0)}\n{POLICY}"
    desk.file("prompt.md", dated)
    desk.log(talks(lambda number, time: [{"text": dated}]), "fixed.jsonl")
    desk.log(talks(lambda number, time: [{"text": f"{clock(time)}\n{POLICY}"}]), "live.jsonl")
    assert desk.rules("fixed.jsonl") == desk.rules("prompt.md", "--traffic", "fixed.jsonl") == []
    assert desk.rules("live.jsonl") == desk.rules("prompt.md", "--traffic", "live.jsonl") == ["error dynamic-value"]
    assert desk.rules("prompt.md", "--ignore", "dynamic-value") == []


def test_traffic_tells_unique_input_from_a_conversation(desk):
    assert desk.rules(desk.log(talks(static(POINT), count=30, turns=1, end=[POINT]))) == ["error unique-input"]
    assert desk.rules(desk.log(talks(static(POINT), turns=4, end=[POINT]))) == []


def test_traffic_shows_a_value_that_no_spelling_gives_away(desk):
    calls = talks(lambda number, time: [{"text": f"Mood: {'calm' * (number + 1)}\n{POLICY}"}])
    (finding,) = desk.findings(desk.log(calls))
    assert (finding["rule"], finding["place"], finding["text"]) == ("dynamic-value", "system.0", "Mood: calm")


def test_a_clock_is_found_across_a_release(desk):
    calls = talks(
        lambda number, time: [{"text": f"{clock(time)}\n{POLICY if number < 6 else POLICY.lower()}"}], turns=1
    )
    assert desk.rules(desk.log(calls)) == ["error dynamic-value"]


def test_a_release_in_the_middle_of_a_log_is_not_a_dynamic_value(desk):
    assert desk.rules(desk.log(talks(lambda number, time: [{"text": f"Rules, v{number // 6}.\n{POLICY}"}]))) == []


@pytest.mark.parametrize("name", ["p.md", "p.json", "p.yaml", "p.jsonl"])
def test_a_bom_crlf_and_blank_lines_change_nothing(desk, name):
    system = f"Greet {{{{name}}}}. {NOW['text']}\n{POLICY}"
    clean = {
        "p.md": system,
        "p.json": json.dumps({"modelId": SONNET, **request(system=[{"text": system}])}, indent=1),
        "p.yaml": "variables: [name]\nsystem: |\n  " + system.replace("\n", "\n  "),
        "p.jsonl": Path(desk.log(talks(lambda number, time: [{"text": f"{clock(time)}\n{POLICY}"}]))).read_text(),
    }[name]
    expected = desk.findings(desk.file(name, clean))
    assert expected
    assert desk.findings(desk.file(name, "\ufeff" + clean.replace("\n", "\r\n") + "\r\n\r\n")) == expected


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", '{\n "system": [\n  {"text": "a"},\n ]\n}', "a.json: line 4: Malformed JSON: trailing comma"),
        ("a.json", '{\n "system": [', "a.json: line 2: Malformed JSON"),
        ("a.json", "[]", "a.json: The JSON must be an object."),
        ("a.json", {"name": "left-pad"}, "a.json: it has no `system`, `messages` or tools"),
        ("a.json", request(), "a.json: it names no model."),
        ("a.json", request(system=[{"cachePoint": {"ttl": "2h"}}]), 'system.0.cachePoint.ttl must be "5m" or "1h".'),
        ("a.md", "Привет".encode("cp1251"), "a.md: it is not UTF-8."),
        ("a.md", b"a\nb\0", "a.md: line 2: it holds a NUL"),
        ("a.md", " \n", "a.md: it is empty."),
        ("a.yaml", "system: [a\nb: c", "a.yaml: line 2:"),
        ("a.jsonl", '\n{"time": "noon"}', "a.jsonl, line 2: time must be"),
    ],
)
def test_an_unreadable_file_is_named_and_the_others_are_still_checked(desk, name, content, cause):
    desk.file("good.md", f"{NOW['text']}\n{POLICY}")
    result = desk.run("lint", desk.file(name, content), "good.md", exit_code=2)
    assert cause in result.stderr
    assert "good.md:1:" in result.stdout


def test_a_mistyped_model_is_refused(desk):
    assert "not in the catalogue" in desk.run("lint --model sonet", desk.file("a.md", "Hi"), exit_code=2).stderr


def test_prompt_text_cannot_drive_the_terminal(desk):
    output = desk.run("lint", desk.file("a.md", f"{NOW['text']} \x1b]0;hi\x07\u202e\n{POLICY}"), exit_code=1).stdout
    assert "\\x1b]0;hi\\x07\\u202e" in output


def test_a_value_at_either_end_of_a_huge_prompt_is_found(desk):
    desk.file("a.md", f"User ID: 48213\n{'word ' * 200_000}\n{NOW['text']}")
    assert [finding["line"] for finding in desk.findings("a.md")] == [1, 3]


def test_the_examples_are_clean(desk):
    assert desk.run("lint", str(ROOT / "examples/prompts"), "--model", SONNET).stdout == "No findings in 3 files.\n"


def test_the_public_system_prompts_raise_only_their_two_clocks(desk, shared):
    errors = {}
    for path in sorted((shared / "data/workloads").glob("*.jsonl")):
        with path.open(encoding="utf-8") as lines:
            talk = json.loads(next(lines))
        head = {name: talk[name] for name in ("system", "toolConfig") if talk.get(name)}
        for finding in desk.findings(desk.body(head | {"messages": talk["messages"][:1]})):
            if finding["severity"] == "error":
                errors.setdefault(path.stem, []).append(finding["text"])
    clocks = ["The current time is 2024-05-15 15:00:00 EST."]
    assert errors == {"tau_airline": clocks, "tau2_airline_parallel": clocks}


def test_serving_loads_no_advice():
    script = "import sys, cachegate.cli.serve, cachegate.admin.app; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "cachegate.planning.lint" in modules
    assert [name for name in modules if name.startswith(("cachegate.advice", "jinja2"))] == []
