"""`cachegate replay` and `/v1/plan` on Messages bodies."""

import json

import pytest
from click.testing import CliRunner

from cachegate.cli import main
from tests.gateway.messages.calls import MARK, MODEL, create, marks, request
from tests.gateway.messages.twins import Block, in_both
from tests.support.bodies import points, unmarked
from tests.support.gateway import SONNET


def chat():
    turns = [[Block("text", 300, number)] for number in range(7)]
    return [in_both([Block("tool", 600, 0)], [Block("text", 3000, 99)], turns[:end]) for end in (1, 3, 5, 7)]


def as_sent_to_anthropic(time, body):
    body = {name: value for name, value in body.items() if name != "anthropic_version"}
    return {"time": time, "team": "acme", "modelId": MODEL, "request": body | {"model": MODEL, "stream": True}}


def as_logged_by_bedrock(time, body):
    entry = {"schemaType": "ModelInvocationLog", "timestamp": time, "operation": "InvokeModel", "modelId": SONNET}
    return entry | {"identity": {"arn": "arn:aws:iam::111122223333:user/acme"}, "input": {"inputBodyJson": body}}


def body_of(entry):
    return entry.get("request") or entry["input"]["inputBodyJson"]


def replay(folder, entry, bodies):
    entries = [entry(f"2026-12-01T09:0{minute}:00Z", body) for minute, body in enumerate(bodies)]
    log, out = folder / "log.jsonl", folder / "out.jsonl"
    log.write_text("\n".join(map(json.dumps, entries)))
    result = CliRunner().invoke(main, ["replay", str(log), "--json", f"--out={out}"])
    assert result.exit_code == 0, result.output
    written = [json.loads(line) for line in out.read_text().splitlines()]
    assert unmarked(written) == entries
    return json.loads(result.stdout), [body_of(line) for line in written]


@pytest.mark.parametrize("entry", [as_sent_to_anthropic, as_logged_by_bedrock])
def test_a_messages_log_is_priced_and_marked_as_its_converse_twin(tmp_path, entry):
    converse, messages = zip(*chat(), strict=True)
    expected, converse_out = replay(tmp_path, as_logged_by_bedrock, converse)
    report, messages_out = replay(tmp_path, entry, messages)

    assert report["outcomes"] == {"hit": 3, "first-seen": 1}
    assert report == expected
    assert [marks(body) for body in messages_out] == [points(body) for body in converse_out]


def test_a_dry_run_gives_the_points_that_the_call_then_gets(fresh):
    body = request(**MARK)
    planned = fresh.http.post("/v1/plan", json={"modelId": MODEL, "request": body}).json()

    assert not fresh.bedrock.received
    assert planned["points"] == create(fresh, body).headers["x-cachegate-points"] == "system.0=5m,messages.0.0=5m"
