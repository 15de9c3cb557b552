"""The checks of `doctor` for a GPT model: Bedrock's own Responses route, and the cache rules that plans rely on."""

import uuid
from collections.abc import Iterator

from cachegate.cli.client import Client, CommandError
from cachegate.cli.doctor_results import CheckResult, CheckSkipped, Failed, Warned, run_check
from cachegate.jsontext import Json
from cachegate.planning.model import Model
from cachegate.planning.prices import Usage

_READ_TRIES = 3  # Bedrock promises no hit, so one miss proves nothing.
_TEXT = "These words only make the prompt long enough for the cache. " * 130
_REPLY_TOKENS = 16  # The least that the API allows.
MAX_CALLS = 1 + 2 * (1 + _READ_TRIES)
MAX_USAGE = Usage(write_5m=MAX_CALLS * 2 * len(_TEXT) // 3, output=MAX_CALLS * _REPLY_TOKENS)

_OPTIONS = {"cachegate-cache": "manual", "cachegate-workload": "cachegate-doctor"}
_ROUTE_FIX = (
    "Give --model with its `global.` or `us.` prefix. The gateway's role, and any upstream's or team's, needs "
    "bedrock:InvokeModel on that profile and on the account's project/default."
)
_CACHE_FIX = 'Set own_responses = "implicit" for this model in the catalogue, so that it gets no breakpoints.'


class GptChecks:
    def __init__(self, gateway: Client, model: Model) -> None:
        self._gateway, self._model = gateway, model
        self.usages: list[tuple[Usage, str | None]] = []

    def run(self) -> Iterator[CheckResult]:
        yield (route := run_check("responses", self._route))
        if route.status == "ok":
            yield run_check("breakpoints", self._breakpoints)
            yield run_check("history", self._history)

    def _route(self) -> str:
        self._call([_message("user", "Hello")])
        return "Bedrock serves this model with store: false."

    def _breakpoints(self) -> str:
        if self._model.spec.own_responses != "points":
            raise CheckSkipped("This model takes none.")
        marked = {"type": "input_text", "text": _new_text(), "prompt_cache_breakpoint": {"mode": "explicit"}}
        for _ in range(1 + _READ_TRIES):
            items = [_message("developer", [marked]), _message("user", _new_text())]
            if (usage := self._call(items, prompt_cache_options={"mode": "explicit"})).read:
                if usage.write:
                    raise Failed("In the explicit mode, the text after the last breakpoint was written.", _CACHE_FIX)
                return f"{usage.read:,} tokens were read at a breakpoint, and what followed it was not written."
        raise Failed("Nothing was read at a breakpoint.", _CACHE_FIX)

    def _history(self) -> str:
        items = [_message("user", _new_text())]
        for _ in range(1 + _READ_TRIES):
            if read := self._call(items).read:
                return f"With no breakpoint, a later turn read {read:,} tokens."
            items += [_message("assistant", "Go on."), _message("user", "Reply with one word.")]
        raise Warned("With no breakpoint, later turns read nothing.", "Tool loops will cost as much as going direct.")

    def _call(self, items: list[Json], **fields: Json) -> Usage:
        body = {"model": self._model.id, "input": items, "max_output_tokens": _REPLY_TOKENS, "metadata": _OPTIONS}
        try:
            counts = self._gateway.send("POST", "responses", body=body | fields).body.get("usage") or {}
        except CommandError as failure:
            raise Failed(failure.message, _ROUTE_FIX) from None
        details = counts.get("input_tokens_details") or {}
        read, write = (details.get(f"{kind}_tokens") or 0 for kind in ("cached", "cache_write"))
        usage = Usage(counts.get("input_tokens", 0) - read - write, read, write, output=counts.get("output_tokens", 0))
        self.usages.append((usage, None))
        return usage


def _new_text() -> str:
    return f"Check {uuid.uuid4()}. {_TEXT}Reply with one word."


def _message(role: str, content: str | list[Json]) -> Json:
    return {"role": role, "content": content}
