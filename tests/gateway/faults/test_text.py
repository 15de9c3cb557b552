"""Callers' text is kept nowhere, and the names that they choose stay text wherever they are shown."""

import csv
import io
import json
import sqlite3
from base64 import b64encode

import pytest

from cachegate.local.emulator import Emulator, Fault
from tests.support.bodies import filler, request
from tests.support.gateway import SONNET, serving
from tests.support.terminal import Terminal

MARK = "zqmarkerzq"
ENCODED = b64encode(MARK.encode() * 3).decode()
KEY = f"key-{MARK}"
SCHEMA = {"type": "object", "properties": {MARK: {"type": "string", "description": MARK}}, "required": [MARK]}
LONG = f"{MARK} {filler(2000)} {MARK}"

CONVERSE = {
    "system": [{"text": LONG}, {"guardContent": {"text": {"text": MARK}}}],
    "toolConfig": {"tools": [{"toolSpec": {"name": MARK, "description": MARK, "inputSchema": {"json": SCHEMA}}}]},
    "messages": [
        {
            "role": "user",
            "content": [
                {"text": MARK},
                {"document": {"format": "txt", "name": MARK, "context": MARK, "source": {"bytes": ENCODED}}},
                {"image": {"format": "png", "source": {"s3Location": {"uri": f"s3://{MARK}/{MARK}"}}}},
            ],
        },
        {
            "role": "assistant",
            "content": [
                {"reasoningContent": {"reasoningText": {"text": MARK, "signature": MARK}}},
                {"text": MARK},
                {"toolUse": {"toolUseId": MARK, "name": MARK, "input": {MARK: MARK}}},
            ],
        },
        {
            "role": "user",
            "content": [{"toolResult": {"toolUseId": MARK, "content": [{"text": MARK}, {"json": {MARK: MARK}}]}}],
        },
        {"role": "assistant", "content": [{"text": MARK}]},
        {"role": "user", "content": [{"text": f"Call {MARK}"}]},
    ],
    "inferenceConfig": {"stopSequences": [MARK]},
    "guardrailConfig": {"guardrailIdentifier": MARK, "guardrailVersion": "1"},
    "additionalModelRequestFields": {"metadata": {"user_id": MARK}},
    "additionalModelResponseFieldPaths": [f"/{MARK}"],
    "requestMetadata": {MARK: MARK},
}
MESSAGES = {
    "max_tokens": 99,
    "system": [{"type": "text", "text": f"x-anthropic-billing-header: {MARK}"}, {"type": "text", "text": LONG}],
    "tools": [{"name": MARK, "description": MARK, "input_schema": SCHEMA}],
    "messages": [
        {
            "role": "user",
            "content": [
                {"type": "text", "text": MARK, "cache_control": {"type": "ephemeral", "scope": MARK}},
                {
                    "type": "document",
                    "title": MARK,
                    "source": {"type": "text", "media_type": "text/plain", "data": MARK},
                },
                {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ENCODED}},
            ],
        },
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": MARK, "signature": MARK},
                {"type": "tool_use", "id": MARK, "name": MARK, "input": {MARK: MARK}},
            ],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": MARK, "content": MARK}]},
        {"role": "assistant", "content": MARK},
        {"role": "user", "content": f"Call {MARK}"},
    ],
    "stop_sequences": [MARK],
    "metadata": {"user_id": MARK},
}
INVOKE = MESSAGES | {"anthropic_version": "bedrock-2023-05-31"}
_CALL = {"id": MARK, "type": "function", "function": {"name": MARK, "arguments": json.dumps({MARK: MARK})}}
CHAT = {
    "model": SONNET,
    "messages": [
        {"role": "developer", "content": LONG},
        {
            "role": "user",
            "name": MARK,
            "content": [
                {"type": "file", "file": {"filename": MARK, "file_data": f"data:text/plain;base64,{ENCODED}"}},
                {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{ENCODED}"}},
            ],
        },
        {"role": "assistant", "content": MARK, "tool_calls": [_CALL]},
        {"role": "tool", "tool_call_id": MARK, "content": MARK},
        {"role": "assistant", "content": MARK},
        {"role": "system", "content": MARK},
        {"role": "user", "content": f"Call {MARK}"},
    ],
    "tools": [{"type": "function", "function": {"name": MARK, "description": MARK, "parameters": SCHEMA}}],
    "response_format": {"type": "json_schema", "json_schema": {"name": MARK, "schema": SCHEMA}},
    "reasoning_effort": "low",
    "metadata": {MARK: MARK},
    **dict.fromkeys(("stop", "user", "prompt_cache_key"), MARK),
}
CALLS = [
    (f"/model/{SONNET}/converse", CONVERSE),
    (f"/model/{SONNET}/converse-stream", CONVERSE),
    (f"/model/{SONNET}/invoke", INVOKE),
    (f"/model/{SONNET}/invoke-with-response-stream", INVOKE),
    ("/v1/messages", MESSAGES | {"model": SONNET}),
    ("/v1/messages", MESSAGES | {"model": SONNET, "stream": True}),
    ("/v1/chat/completions", CHAT),
    ("/openai/v1/chat/completions", CHAT | {"stream": True}),
]
HEADERS = {
    "user-agent": MARK,
    "x-amzn-bedrock-trace": MARK,
    "x-amzn-bedrock-request-metadata": json.dumps({MARK: MARK}),
    "x-amzn-request-context": json.dumps({"requestId": MARK}),
    "anthropic-beta": f"oauth-{MARK}",
}
STORED = {"x-cachegate-prompt": "tides", "x-cachegate-variables": json.dumps({"port": MARK})}


def test_a_marker_in_every_text_field_reaches_no_log_metric_or_table_item(tmp_path):
    """The real process, with both of its output streams, and every byte of its data folder."""
    with Emulator(keep=1) as bedrock, serving(tmp_path, f"--bedrock={bedrock.url}", keys=[f"acme={KEY}"]) as server:
        server.http.headers.update({"authorization": f"Bearer {KEY}", **HEADERS})
        server.publish("tides", system=[{"text": "The port is {{port}}."}], variables=["port"])

        def post(path, body, headers=None):
            return server.http.post(f"{path}?{MARK}", json=body, headers=headers)

        for path, body in CALLS:
            for headers in ({}, {}, STORED, STORED):
                assert post(path, body, headers).status_code == 200
                assert bedrock.received[-1].body.count(MARK.encode()) >= 20
            changed = json.loads(json.dumps(body).replace(LONG, f"{LONG} {MARK}"))
            assert post(path, changed).status_code == 200
            for fault in (
                Fault("throttle", status=400, message=f"Bedrock quotes {MARK}."),
                Fault("stream-error", message=MARK),
                Fault("cut"),
            ):
                bedrock.inject(fault)
                post(path, body)
            for headers in (
                {"authorization": f"Bearer cg_{MARK}_{'0' * 48}"},
                {"x-cachegate-prompt": MARK},
                {"x-cachegate-prompt": f"tides@{MARK}"},
                {"x-cachegate-ttl": MARK},
                {f"x-cachegate-{MARK}": MARK},
                STORED | {"x-cachegate-variables": MARK},
            ):
                assert post(path, body, headers).is_client_error
            assert post(path.replace(SONNET, MARK), body | {"model": MARK, "messages": MARK}).is_client_error
            assert post(path, body | {"messages": [{"role": MARK, "content": MARK}]}).is_client_error
            assert server.http.post(path, content=f'{{"messages": {MARK}').is_client_error
        bedrock.inject(Fault("refuse-points", message=f"cachePoint after {MARK}"))
        assert "points-refused" in post(*CALLS[0]).headers["x-cachegate-repairs"]
        assert MARK in post(*CALLS[0]).text, "the reply has it too"
        assert post(f"/model/{SONNET}/count-tokens", {"input": {"converse": CONVERSE}}).status_code < 500
        assert post("/v1/messages/count_tokens", CALLS[4][1]).status_code < 500
        assert server.http.post("/v1/plan", json={"modelId": SONNET, "request": CONVERSE}).is_success
        assert post("/anthropic/v1/messages", CALLS[4][1]).is_success
        assert post("/v1/chat/completions", CHAT | {MARK: MARK}).is_client_error
        guarded = {"source": "INPUT", "content": [{"text": {"text": MARK}}]}
        assert post(f"/guardrail/{MARK}/version/1/apply", guarded).is_success
        assert server.http.get(f"/v1/models/{MARK}").status_code == 404
        assert post("/v1/responses", {"model": SONNET, "input": MARK, "instructions": MARK}).is_success
        assert post(f"/{MARK}", CONVERSE).status_code == 404
        calls = server.get("/v1/usage", by="team")["items"][0]["requests"]

    assert server.output.read_text().count('"CloudWatchMetrics"') == calls > 90
    kinds, kept = set(), [file.read_bytes() for file in tmp_path.iterdir()]
    for file in tmp_path.glob("*.sqlite"):
        # In the file, a long item is cut into pages.
        for pk, sk, item in sqlite3.connect(file).execute("SELECT pk, sk, item FROM items"):
            kinds.add(pk.partition("#")[0])
            kept += [f"{pk} {sk}".encode(), item]
    assert kinds >= {"request", "timeline", "usage", "spend", "prefix", "turn", "head", "ledger", "pin"}
    for needle in (MARK, ENCODED, MARK.encode().hex()):
        assert [data[:600] for data in kept if needle.encode() in data.lower() or needle.encode() in data] == []


@pytest.mark.parametrize("name", ['=HYPERLINK("http://x","y")', "a;@SUM(1)", '","Team":"other', "<b>%s {0} ${x} #/"])
def test_a_chosen_name_stays_text(team, name):
    record = team.record(team.converse(request(), workload=name, conversation=name))
    assert (record["workload"], record["conversation"]) == (name, name)
    assert [each["id"] for each in team.get("/v1/requests", conversation=name)["items"]] == [record["id"]]
    assert name not in team.gateway.metrics[-1].values()
    assert team.gateway.metrics[-1]["Team"] == team.name
    _, row = csv.reader(io.StringIO(Terminal(team.url, team.key)("usage --by workload --csv")))
    assert row[0].replace("'", "") == name
    assert not any(cell.startswith(("=", "@")) for cell in row[0].split(";"))


@pytest.mark.parametrize("text", ["a\r\nx-evil: 1", "\x1b[2J", "모델", "a\x00"])
def test_text_that_could_break_a_header_or_a_log_line_never_does(team, logged, text):
    for option in ("workload", "conversation", "prompt"):
        assert team.converse(request(requestMetadata={f"cachegate-{option}": text})).status_code == 400
    assert team.converse(request(), model=text).status_code in (400, 404)
    body = {
        "anthropic_version": "bedrock-2023-05-31",
        "anthropic_beta": [f"oauth-{text}"],
        "max_tokens": 9,
        "messages": [{"role": "user", "content": "Hi"}],
    }
    headers = {"x-amzn-bedrock-request-metadata": json.dumps({"a": text})}
    response = team.http.post(f"/model/{SONNET}/invoke", json=body, headers=headers)
    assert response.headers["x-cachegate-repairs"].isprintable()
    assert "x-evil" not in {*response.headers, *team.sent[-1].headers}
    assert logged == []
