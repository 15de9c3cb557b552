"""Chat Completions requests that real clients sent to OpenAI: each is served intact, or refused as the docs say."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest

from tests.dialects.openai.calls import MODEL, PATH, validated

PAGE = (Path(__file__).parents[2] / "docs/reference/openai.md").read_text()
REFUSED = PAGE.partition("## What is refused")[2].partition("\n## ")[0]
OUTCOMES = {
    "openai_requests.jsonl": {
        "served": 97,
        "file_id": 2,
        "input_audio": 7,
        "image_url": 4,
        "web_search_options": 4,
        "moderation": 3,
    },
    "openai_requests_more.jsonl": {"served": 26, "input_audio": 3, "moderation": 1},
}
ADDS_TEXT = re.compile("(text|turn|instruction)-added|name-as-text")


def given_content(request):
    """What the model should read, in order."""
    for message in request["messages"]:
        content = message.get("content") or []
        if message["role"] == "tool":
            yield message["tool_call_id"]
        for part in [{"text": content}] if isinstance(content, str) else content:
            url = part.get("image_url", {}).get("url") or part.get("file", {}).get("file_data")
            yield url.partition(",")[2] if url else part["text"]
        for call in message.get("tool_calls", ()):
            yield call["id"], call["function"]["name"], json.loads(call["function"]["arguments"])


def sent_content(blocks):
    for block in blocks:
        match block:
            case {"text": value} | {"image": {"source": {"bytes": value}}} | {"document": {"source": {"bytes": value}}}:
                yield value
            case {"toolUse": use}:
                yield use["toolUseId"], use["name"], use["input"]
            case {"toolResult": result}:
                yield from (result["toolUseId"], *sent_content(result["content"]))


@pytest.mark.parametrize(("file", "expected"), OUTCOMES.items())
def test_every_recorded_request_is_served_intact_or_refused_for_a_documented_reason(shared, gateway, file, expected):
    outcomes = Counter()
    for line in (shared / "data" / file).read_text().splitlines():
        request = json.loads(line)["request"] | {"model": MODEL}
        response = gateway.http.post(PATH, json=request)
        if response.status_code == 400:
            field = response.json()["error"]["param"].removesuffix(".url").rpartition(".")[2]
            assert f"`{field}`" in REFUSED
            outcomes[field] += 1
            continue
        validated(response)
        sent = gateway.sent
        content = [*sent_content([*sent.get("system", ()), *(b for m in sent["messages"] for b in m["content"])])]
        repairs = response.headers.get("x-cachegate-repairs", "")
        given = [*given_content(request)]
        if ADDS_TEXT.search(repairs):
            content = [each for each in content if each in given]
        assert content == given
        specs = [tool["toolSpec"] for tool in sent.get("toolConfig", {}).get("tools", ()) if "toolSpec" in tool]
        tools = [(spec["name"], spec.get("description", ""), spec["inputSchema"]["json"]) for spec in specs]
        functions = [
            (f["name"], f["description"], f["parameters"]) for f in (t["function"] for t in request.get("tools", ()))
        ]
        assert "tools-declared" in repairs or tools[: -1 if "format-as-tool" in repairs else None] == functions
        outcomes["served"] += 1

    assert outcomes == expected
