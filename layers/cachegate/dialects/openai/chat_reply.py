"""Writes a reply as Chat Completions does."""

from dataclasses import dataclass, field
from itertools import takewhile

from cachegate.dialects.openai import reasoning
from cachegate.dialects.openai.reply import Events, Part, ReplyTranslator, ascii_json
from cachegate.dialects.request import dig
from cachegate.jsontext import Json


@dataclass
class ChatReply(ReplyTranslator):
    _calls: dict[int, tuple[int, str]] = field(default_factory=dict)
    """Each call's place among the calls, and its id, by the number of its part."""

    @property
    def _streams_usage(self) -> bool:
        return bool(dig(self.request, "stream_options", "include_usage"))

    def started(self) -> Events:
        yield self._chunk({"role": "assistant", "content": ""})

    def opened(self, part: Part) -> Events:
        if part.kind == "call":
            self._calls[part.number] = len(self._calls), self._call_id(part)
            yield self._chunk({"tool_calls": [{"index": self._calls[part.number][0]} | self._call(part)]})

    def added(self, part: Part, text: str) -> Events:
        if part.kind == "call":
            yield self._chunk({"tool_calls": [{"index": self._calls[part.number][0], "function": {"arguments": text}}]})
        else:
            yield self._chunk({"content" if part.kind == "text" else "reasoning_content": text})

    def closed(self, part: Part) -> Events:
        yield from ()

    def finished(self) -> Events:
        yield self._chunk({}, self._finish_reason())
        if self._streams_usage and self.counts:
            yield self._envelope("chat.completion.chunk", []) | self.tier | self._usage()

    def failed(self, error: Json) -> Events:
        yield {"error": error}

    def result(self) -> Json:
        said, thought = (
            "".join(part.text for part in self.parts if part.kind == kind) for kind in ("text", "reasoning")
        )
        calls = [self._call(part) for part in self.parts if part.kind == "call"]
        message: Json = {"role": "assistant", "content": said if said or not calls else None, "refusal": None}
        message |= {"reasoning_content": thought} if thought else {}
        message |= {"tool_calls": calls} if calls else {}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": self._finish_reason()}
        return self._envelope("chat.completion", [choice]) | self.tier | self._usage()

    def framed(self, events: list[Json], *, is_last: bool = False) -> bytes:
        return b"".join(b"data: %s\n\n" % ascii_json(event) for event in events) + b"data: [DONE]\n\n" * is_last

    def _call_id(self, call: Part) -> str:
        """It carries the reasoning since the call before."""
        since = takewhile(lambda part: part.kind != "call", reversed(self.parts[: call.number]))
        signed = [content for part in reversed(list(since)) for content in part.signed_reasoning()]
        if not (signed and (model := self.translation.reasoning_model)):
            return call.call_id
        return call.call_id + reasoning.SEPARATOR + reasoning.pack(model, signed)

    def _call(self, part: Part) -> Json:
        function = {"name": part.tool.name, "arguments": part.text}
        return {"id": self._calls[part.number][1], "type": "function", "function": function}

    def _finish_reason(self) -> str:
        return "tool_calls" if self._calls and self.ending == "stop" else self.ending

    def _usage(self) -> Json:
        if not self.counts:
            return {}
        prompt, output, read, written = self.counts
        counts = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
        return {"usage": counts | {"prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written}}}

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return self._envelope("chat.completion.chunk", [choice]) | ({"usage": None} if self._streams_usage else {})

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        names = {"id": f"chatcmpl-{self.request_id}", "object": kind}
        return names | {"created": self.created, "model": self.request["model"], "choices": choices}
