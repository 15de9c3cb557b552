"""Responses requests that real clients sent: each is served intact, or refused with a 400 that says why."""

import json
import re
from collections import Counter

from tests.dialects.openai.calls import MODEL, RESPONSES, response_of
from tests.public.test_openai_requests import sent_content

NEEDS_MORE = {"previous_response_id", "item_reference", "conversation", "background", "hosted_tools", "images", "files"}


def given_content(request):
    """The texts, media and calls that the model should read."""
    items = request["input"]
    for item in [
        {"content": request.get("instructions")},
        *([{"content": items}] if isinstance(items, str) else items),
    ]:
        content = (item.get("content") or item.get("output") or []) if item.get("type") != "reasoning" else []
        for part in [{"text": content}] if isinstance(content, str) else content:
            yield part["text"] if "text" in part else (part.get("image_url") or part["file_data"]).partition(",")[2]
        if item.get("type") == "function_call":
            yield item["call_id"], json.loads(item["arguments"])


def test_every_recorded_request_is_served_intact_or_refused_with_its_reason(shared, gateway):
    outcomes, plain = Counter(), Counter()
    for line in (shared / "data/responses_requests.jsonl").read_text().split("\n")[:-1]:
        call = json.loads(line)
        response = gateway.http.post(RESPONSES, json=call["request"] | {"model": MODEL})
        if response.status_code == 400:
            outcome = re.sub(r"input\.\d+\.(content|output)\.\d+\.|\.\d+", "", response.json()["error"]["param"])
        else:
            assert response_of(response).output
            outcome, sent = "served", gateway.sent
            blocks = [*sent.get("system", ()), *(block for message in sent["messages"] for block in message["content"])]
            content = [each[::2] if isinstance(each, tuple) else each for each in sent_content(blocks)]
            assert [each for each in given_content(call["request"]) if each and each not in content] == []
        outcomes[outcome] += 1
        if call["status"] == 200 and not NEEDS_MORE.intersection(call["features"]):
            plain[outcome] += 1

    assert plain == {"served": 138, "input.type": 2, "include": 1, "provider": 1}
    state = {"input": 13, "previous_response_id": 6, "background": 4, "conversation": 4}
    files = {"image_url": 7, "file_url": 5, "file_id": 4}
    assert outcomes == {"served": 169, "tools.type": 24, "input.type": 2, "include": 1, "provider": 1} | state | files
