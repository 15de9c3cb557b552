"""`usage` and `explain`, after real calls."""

import csv
import re
from pathlib import Path

import pytest

from cachegate.cli.output import dollars
from cachegate.local.emulator import Fault
from cachegate.usage.items import writes
from cachegate.usage.record import Record
from tests.support.gateway import KEY, OTHER_KEY, running
from tests.support.terminal import Terminal

EXAMPLES = Path(__file__).parents[2] / "examples" / "prompts"
POLICIES = (EXAMPLES / "support" / "policies.md").read_text(encoding="utf-8")


@pytest.fixture
def gateway():
    with running() as gateway:
        yield gateway


@pytest.fixture
def run(gateway):
    return Terminal(gateway.url, KEY)


def turn(text, role="user"):
    return {"role": role, "content": [{"text": text}]}


def call(gateway, body, **options):
    gateway.clock.advance(20)
    response = gateway.converse(body, **options)
    gateway.record(response)
    return response


def chat_with_a_clock_in_its_system_prompt(gateway):
    messages = [turn("Can I return a saddle?")]
    for time in ("09:00", "09:01"):
        body = {"system": [{"text": f"It is {time}."}, {"text": POLICIES}], "messages": messages}
        response = call(gateway, body, conversation="chat/1")
        messages = [*messages, response.json()["output"]["message"], turn("And a helmet?")]
    return response


def test_the_example_prompt_is_cached_across_customers_and_usage_adds_up(run, gateway):
    run("prompts push --label prod", EXAMPLES)
    usages = []
    for name in ("Mina", "Пётр", "Sam"):
        values = {"customer_name": {"text": name}, "membership": {"text": "Plus"}}
        body = {"messages": [turn("Where is my order?")], "promptVariables": values}
        usages.append(call(gateway, body, prompt="support").json()["usage"])
    names = ("cacheReadInputTokens", "cacheWriteInputTokens", "inputTokens")
    read, written, uncached = (sum(usage.get(name, 0) for usage in usages) for name in names)

    assert all(usage["cacheReadInputTokens"] > 1500 for usage in usages[1:])
    rate = read / (read + written + uncached)
    assert run.rows("usage")[3].startswith(f"support@1 3 {read:,} {written:,} {uncached:,} {rate:.1%} ")
    (row,) = run.json("usage --prompt support --by model")["items"]
    assert [row[name] for name in names] == [read, written, uncached]
    assert "less than with no caching" in run("explain --last")
    assert "no calls from 2020-01-01 to 2020-01-31" in run("usage --since 2020/1/1 --until 2020-01-31")
    assert Terminal(gateway.url, OTHER_KEY).json("usage")["items"] == []


def test_a_miss_is_explained_and_its_cause_is_ranked_first(run, gateway):
    missed = chat_with_a_clock_in_its_system_prompt(gateway)
    record = gateway.record(missed)
    call(gateway, {"messages": [turn("Hello")]})

    explained = run("explain", record["id"])

    assert "A miss: nothing was read" in explained
    assert "system-changed at system.0" in explained
    assert all(text in explained for text in (record["explanation"], record["fix"], f"{record['lostTokens']:,} tokens"))
    assert run("explain --last --conversation chat/1") == explained != run("explain --last")
    assert run.json("explain", record["id"]) == record
    assert run.rows("usage --by cause")[3].startswith(f"system-changed 1 {record['lostTokens']:,} $0.0")


def test_a_workload_that_cost_more_than_as_sent_is_named_with_its_cure(run, gateway):
    call(gateway, {"system": [{"text": POLICIES}], "messages": [turn("Hello")]}, workload="once")
    assert "`--by workload` says which" in run("usage")
    total = run.json("usage")["total"]
    assert (
        total["wastedUsd"]
        == pytest.approx(gateway.metrics[0]["WastedUSD"])
        == pytest.approx(-total["savedUsd"], rel=0.05)
    )
    assert re.search(
        r"once has cost about \$0\.00\d+ more .*\(unread-writes\).* cachegate-cache to manual",
        run("usage --by workload"),
    )


def test_a_failed_call_is_explained_as_failed(run, gateway):
    call(gateway, {"messages": [turn("")]})
    assert "The call failed with ValidationException (400).\x1b[0m\nBedrock refused" in run("explain --last")


def test_a_callers_text_is_not_a_formula_in_a_spreadsheet(run, gateway):
    for workload in ("=1+1", "@SUM(A1)", '-2,"x";=3', "plain"):
        call(gateway, {"system": [{"text": workload + POLICIES}], "messages": [turn("Hello")]}, workload=workload)
    rows = list(csv.DictReader(run("usage --by workload --csv").splitlines()))
    assert {row["workload"] for row in rows} == {"'=1+1", "'@SUM(A1)", "'-2,\"x\";'=3", "plain"}
    assert all(float(row["savedUsd"]) < 0 for row in rows)


@pytest.mark.parametrize(
    ("line", "exit_code", "message"),
    [
        ("explain", 2, "either a request's id or --last"),
        ("explain --last", 1, "no call on record"),
        ("explain nothing", 1, "no request with that id"),
        ("usage --since 01/02/2026", 2, "does not match the formats"),
        ("usage --since 2026-02-01 --until 2026-01-01", 1, "before it starts"),
        ("usage --csv --json", 2, "Choose one"),
    ],
)
def test_mistakes_get_short_messages(run, line, exit_code, message):
    assert message in run(line, exit_code=exit_code)


def test_a_prompts_versions_are_compared_per_call(run, gateway):
    gateway.publish("faq", system=[{"text": POLICIES}])
    gateway.publish("faq", label=None, system=[{"text": "Be brief. " + POLICIES}])
    run("prompts promote faq@2 --percent 10")
    body = {"messages": [turn("Where is my order?")]}
    first = [gateway.record(call(gateway, body, prompt="faq@1")) for _ in range(3)]
    second = gateway.record(call(gateway, body, prompt="faq@2"))
    gateway.bedrock.inject(Fault("throttle"))
    call(gateway, body, prompt="faq@2")

    rows = run.rows("usage --prompt faq")

    cost, wait = (sum(record[name] for record in first) / 3 for name in ("costUsd", "firstByteMs"))
    assert rows[2:5] == ["faq@1 faq@2", "Serves prod prod canary, 10%", "Calls 3 2"]
    assert re.fullmatch(r"Hit rate 6\d\.\d% \(3\) 0\.0% \(1\)", rows[5])
    assert rows[6] == f"Cost a call {dollars(cost)} (3) {dollars(second['costUsd'])} (1)"
    assert rows[8] == f"First byte {wait:,.0f} ms (3) {second['firstByteMs']:,.0f} ms (1)"
    assert rows[9] == "Errors 0.0% (3) 50.0% (2)"


def test_a_call_of_unknown_price_shows_what_the_budget_was_charged(run, gateway):
    record = gateway.record(call(gateway, {"messages": [turn(POLICIES)]}, model="global.anthropic.claude-sonnet-12"))
    assert f"{dollars(record['chargedUsd'])} to the budget, at a cautious rate" in run("explain --last")
    assert f"Budgets were charged {dollars(record['chargedUsd'])}" in run("usage --by model")


def test_explain_says_how_long_a_call_was_held(run, gateway):
    held = Record(id="held", time=gateway.clock(), team="acme", model="m", workload="w", held_ms=1250.0)
    gateway.services.tables.activity.write(writes(held))
    assert "Held 1,250 ms, waiting for another call that was writing the same prefix" in run.rows("explain held")
