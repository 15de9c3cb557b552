"""InvokeModel calls that Bedrock really answered, with the replies that it gave."""

import json
from base64 import b64decode
from urllib.parse import quote

import pytest

from cachegate.bedrock import frames
from tests.gateway.faults.test_replies import buffered, chunk, shared_gateway, streamed  # noqa: F401
from tests.support.bodies import unmarked
from tests.support.teams import Team

COUNTS = {
    "inputTokens": "input_tokens",
    "cacheReadInputTokens": "cache_read_input_tokens",
    "cacheWriteInputTokens": "cache_creation_input_tokens",
    "outputTokens": "output_tokens",
}


def as_blocks(original, sent):
    """A string cannot carry a point, so one that got a point was sent as one text block."""
    match original, sent:
        case str(), [{"cache_control": _}]:
            return [{"type": "text", "text": original}]
        case dict(), dict():
            return {key: as_blocks(value, sent.get(key)) for key, value in original.items()}
        case list(), list():
            return [as_blocks(*pair) for pair in zip(original, sent, strict=True)]
    return original


@pytest.fixture
def team(shared_gateway):  # noqa: F811
    with Team(shared_gateway) as team:
        yield team


def test_every_recorded_call_passes_through_and_is_recorded_with_its_counts(shared, team):
    with (shared / "data" / "invoke_recordings.jsonl").open(encoding="utf-8", newline="\n") as lines:
        recordings = [json.loads(line) for line in lines]
    assert len(recordings) == 30
    for number, recording in enumerate(recordings):
        body, answer, streams = recording["request"], recording["response"], "stream" in recording["operation"]
        team.bedrock.replies[:] = [streamed(*map(chunk, answer)) if streams else buffered(answer)]
        reply = team.http.post(f"/model/{quote(recording['model_id'], safe='')}/{recording['operation']}", json=body)

        sent = json.loads(team.bedrock.received[-1])
        # As text, so that key order counts.
        assert json.dumps(unmarked(sent)) == json.dumps(unmarked(as_blocks(body, sent))), number
        if streams:
            events = [
                json.loads(b64decode(json.loads(frame.payload)["bytes"])) for frame in frames.decode([reply.content])
            ]
        assert (events if streams else reply.json()) == answer, number
        record = team.record(reply)
        for ours, theirs in COUNTS.items():
            assert record["usage"][ours] == recording["usage"].get(theirs, 0), number
        assert (record["status"], record["usage"]["uncertain"], record["costUsd"] is None) == (200, False, False), (
            number
        )
