import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cachegate.bedrock import events
from cachegate.bedrock.frames import BrokenStream

STREAM = b': ping\r\n\r\nevent: a\r\ndata: {"type":\r\ndata: "a"}\r\n\r\ndata:{"type":"b"}\n\ndata: [DONE]\n\n'


def test_events_are_the_same_wherever_the_chunks_end():
    for cut in range(len(STREAM)):
        frames = list(events.decode([STREAM[:cut], STREAM[cut:]]))
        assert [(frame.event, json.loads(frame.payload)) for frame in frames] == [(x, {"type": x}) for x in "ab"]


@pytest.mark.parametrize(
    ("event", "kind"),
    [
        ({"type": "error", "code": "rate_limit_exceeded", "message": "No"}, "throttlingException"),
        ({"error": {"message": "No"}}, "internalServerException"),
        ({"type": "response.failed", "response": {"error": {"code": "bad", "message": "No"}}}, "validationException"),
    ],
)
def test_a_failure_is_an_exception_frame(event, kind):
    [frame] = events.decode([b"data: %s\n\n" % json.dumps(event).encode()])
    assert (frame.error, json.loads(frame.payload)) == (kind, {"message": "No"})


@pytest.mark.parametrize("stream", [b'data: {"type":"a"}\n', b"data: {\n\n"])
def test_a_cut_or_garbled_event_breaks_the_stream(stream):
    with pytest.raises(BrokenStream):
        list(events.decode([stream]))


@settings(max_examples=100, derandomize=True)
@given(st.integers(0, len(STREAM)), st.integers(0, 9), st.binary(max_size=4))
def test_any_bytes_give_frames_or_the_declared_error(start, length, noise):
    try:
        frames = list(events.decode([STREAM[:start], noise, STREAM[start + length :]]))
    except BrokenStream:
        return
    assert all(isinstance(json.loads(frame.payload), dict) for frame in frames)
