"""Writes a reply as Responses does: an item of output for each part, and in a stream the events around each."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from cachegate.dialects.openai import reasoning
from cachegate.dialects.openai.reply import Events, Part, ReplyTranslator, ascii_json
from cachegate.dialects.request import dig
from cachegate.jsontext import Json

_ID_PREFIXES = {"text": "msg", "reasoning": "rs", "function": "fc", "custom": "ctc", "tool_search": "tsc"}
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ECHOED: Json = {
    **dict.fromkeys(("model", "instructions", "max_output_tokens", "temperature", "top_p", "reasoning")),
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "metadata": {},
    "text": {"format": {"type": "text"}},
}
"""The request's fields that a response repeats, with their defaults."""


@dataclass
class ResponsesReply(ReplyTranslator):
    _output: dict[int, Json] = field(default_factory=dict)
    """The items that are done."""
    _sequence_number: int = -1

    def started(self) -> Events:
        for kind in ("created", "in_progress"):
            yield self._event(kind, response=self._response("in_progress"))

    def opened(self, part: Part) -> Events:
        yield self._event("output_item.added", output_index=part.number, item=self._item(part, "in_progress"))
        if part.kind == "text":
            yield self._inner("content_part.added", part, content_index=0, part=_output_text(""))

    def added(self, part: Part, text: str) -> Events:
        """The input of a custom tool or a search is inside the JSON, so it is given only once that is whole."""
        match _kind(part):
            case "text":
                yield self._inner("output_text.delta", part, content_index=0, delta=text, logprobs=[])
            case "reasoning":
                if len(part.pieces) == 1:
                    yield self._inner("reasoning_summary_part.added", part, summary_index=0, part=_summary(""))
                yield self._inner("reasoning_summary_text.delta", part, summary_index=0, delta=text)
            case "function":
                yield self._inner("function_call_arguments.delta", part, delta=text)

    def closed(self, part: Part) -> Events:
        self._output[part.number] = item = self._item(part, "completed" if self.ending == "stop" else "incomplete")
        match _kind(part):
            case "text":
                yield self._inner("output_text.done", part, content_index=0, text=part.text, logprobs=[])
                yield self._inner("content_part.done", part, content_index=0, part=_output_text(part.text))
            case "reasoning" if part.text:
                yield self._inner("reasoning_summary_text.done", part, summary_index=0, text=part.text)
                yield self._inner("reasoning_summary_part.done", part, summary_index=0, part=_summary(part.text))
            case "function":
                yield self._inner("function_call_arguments.done", part, name=part.tool.name, arguments=part.text)
            case "custom":
                yield self._inner("custom_tool_call_input.delta", part, delta=item["input"])
                yield self._inner("custom_tool_call_input.done", part, input=item["input"])
        yield self._event("output_item.done", output_index=part.number, item=item)

    def finished(self) -> Events:
        response = self.result()
        yield self._event(response["status"], response=response)

    def failed(self, error: Json) -> Events:
        """Some clients look only for the first of these two events, and others only for the second."""
        yield from self.start()
        yield self._event("error", **error, error=error) | {"type": "error"}
        code = "rate_limit_exceeded" if error["code"] == "rate_limit_exceeded" else "server_error"
        response = self._response("failed") | {"error": {"code": code, "message": error["message"]}}
        yield self._event("failed", response=response)

    def result(self) -> Json:
        reason = _INCOMPLETE.get(self.ending)
        response = self._response("incomplete" if reason else "completed") | self.tier
        if reason:
            response["incomplete_details"] = {"reason": reason}
        if self.counts:
            prompt, output, read, written = self.counts
            response["usage"] = {
                "input_tokens": prompt,
                "input_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
                "output_tokens": output,
                # Clients require a number here, and Converse does not count reasoning apart from the rest.
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": prompt + output,
            }
        return response

    def framed(self, events: list[Json], *, is_last: bool = False) -> bytes:
        return b"".join(b"event: %s\ndata: %s\n\n" % (event["type"].encode(), ascii_json(event)) for event in events)

    def _response(self, status: str) -> Json:
        return {
            "id": f"resp_{self.request_id}",
            "object": "response",
            "created_at": self.created,
            "status": status,
            "output": [self._output[number] for number in sorted(self._output)],
            "store": False,
            "error": None,
            "incomplete_details": None,
        } | {name: self.request.get(name, default) for name, default in _ECHOED.items()}

    def _item(self, part: Part, status: str) -> Json:
        item, tool = {"id": self._item_id(part), "status": status}, part.tool
        call = item | {"call_id": part.call_id, "name": tool.name}
        call |= {"namespace": tool.namespace} if tool.namespace else {}
        match _kind(part):
            case "text":
                content = [] if status == "in_progress" else [_output_text(part.text)]
                return item | {"type": "message", "role": "assistant", "content": content}
            case "reasoning":
                signed, model = part.signed_reasoning(), self.translation.reasoning_model
                packed = (
                    {"encrypted_content": reasoning.PREFIX + reasoning.pack(model, signed)} if signed and model else {}
                )
                return {
                    "id": item["id"],
                    "type": "reasoning",
                    "summary": [_summary(part.text)] * bool(part.text),
                } | packed
            case "custom":
                text = dig(_parsed(part.text), "input")
                return call | {"type": "custom_tool_call", "input": text if isinstance(text, str) else part.text}
            case "tool_search":
                search = {"type": "tool_search_call", "execution": "client", "arguments": _parsed(part.text) or {}}
                return item | {"call_id": part.call_id} | search
        return call | {"type": "function_call", "arguments": part.text}

    def _item_id(self, part: Part) -> str:
        return f"{_ID_PREFIXES[_kind(part)]}_{self.request_id}_{part.number}"

    def _inner(self, kind: str, of: Part, **fields: Any) -> Json:
        return self._event(kind, item_id=self._item_id(of), output_index=of.number, **fields)

    def _event(self, kind: str, **fields: Any) -> Json:
        self._sequence_number += 1
        return {"type": f"response.{kind}", "sequence_number": self._sequence_number} | fields


def _kind(part: Part) -> str:
    return part.tool.kind if part.kind == "call" else part.kind


def _output_text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def _summary(text: str) -> Json:
    return {"type": "summary_text", "text": text}


def _parsed(arguments: str) -> Any:
    """None if the model was cut off inside them."""
    with suppress(ValueError, RecursionError):
        return json.loads(arguments)
    return None
