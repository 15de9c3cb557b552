"""Passes Bedrock's reply on, reads its usage, and has the call recorded before the last byte leaves.

A client may send its next turn at once, and Lambda freezes the instance when the reply ends, so the record comes first.
SDKs take a cut body or a stream that just stops for a whole reply, so either is turned into an error.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from cachegate.bedrock import frames
from cachegate.bedrock.call_errors import CallError, call_error_of
from cachegate.bedrock.client import BedrockResponse
from cachegate.dialects.replies import InvokeMeter, parse_event
from cachegate.errors import RequestError
from cachegate.gateway.headers import bedrock_id_header, plan_headers
from cachegate.gateway.model_call import ModelCall
from cachegate.usage.record import Record

RecordCall = Callable[[CallError | None, float | None], Record]
"""Takes the error that ended the call, if any, and the milliseconds to the reply's first byte."""

_UNREADABLE = (ValueError, RecursionError, RequestError)


def whole(call: ModelCall, response: BedrockResponse, record: RecordCall) -> tuple[bytes, Record]:
    meter, first_byte_ms = call.request.meter, call.elapsed_ms()
    try:
        body = response.read()
        meter.whole(None if isinstance(meter, InvokeMeter) else json_object(body))
        body = call.request.response_format.body(body)
    except Exception as exception:
        error = call_error_of(exception, call.http.id)
        record(error, first_byte_ms)
        raise replace(error, headers=bedrock_id_header(response) | error.headers | plan_headers(call)) from None
    return body, record(None, first_byte_ms)


def json_object(body: bytes) -> object:
    """Parses with Python's own JSON: a reply may be deeper than a request may, or have half a surrogate pair."""
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(body), dict):
            return parsed
    raise CallError.of_status(503, "Bedrock's reply was not whole JSON.")


def stream(call: ModelCall, response: BedrockResponse, record: RecordCall) -> Iterator[bytes]:
    """Yields whole events, and ends with an error event unless the stream's last event came."""
    meter, response_format = call.request.meter, call.request.response_format
    received = response.frames()
    first_byte_ms, error_frame, unless_unreadable = None, None, suppress(*_UNREADABLE)
    try:
        for frame in received:
            first_byte_ms, is_first = first_byte_ms or call.elapsed_ms(), first_byte_ms is None
            if frame.error:
                error_frame = frame
                raise CallError.of_frame(frame.error, frame.payload)
            if is_first:
                call.note_answer()
            # Its checksum says that it is whole. That we cannot read it is no reason to keep it from the caller.
            with unless_unreadable:
                meter.event(frame.event, parse_event(frame.payload))
            event = response_format.event(frame)
            if meter.finished:
                break
            yield event
        else:
            raise frames.BrokenStream
    except GeneratorExit:
        response.close()
        record(CallError.of_status(503, "The gateway is shutting down."), first_byte_ms)
        raise
    except Exception as exception:
        response.close()
        if isinstance(exception, (frames.BrokenStream, *_UNREADABLE)):
            error = CallError.of_broken_stream()
        else:
            error = call_error_of(exception, call.http.id)
        record(error, first_byte_ms)
        yield response_format.stream_error(error, error_frame)
        return
    record(None, first_byte_ms)
    yield event
    with suppress(CallError, frames.BrokenStream, *_UNREADABLE):
        # The reply is whole and billed, and a late error would only have the caller ask for it again.
        yield from (response_format.event(frame) for frame in received if not frame.error)
