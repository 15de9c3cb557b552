"""Chooses the version of a call's stored prompt, and merges it into the request."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from cachegate.dialects.converse import CONVERSE
from cachegate.dialects.openai.tools import with_called_tools
from cachegate.dialects.request import ParsedMessage, ParsedRequest
from cachegate.engine.plan_input import PlanInput
from cachegate.errors import Invalid, RequestError
from cachegate.jsontext import dumps
from cachegate.memory.items import Found
from cachegate.memory.pins import Conversation, Exchange, Pin, PinStore, ReplySummary
from cachegate.prompts.cache import PromptCache, Retired
from cachegate.storage.table import Key, Put

Read = Callable[[Sequence[Key]], Found]
"""Reads the activity table, within the call's time budget."""


class UnfitVersion(Invalid):
    """The call lacks what this version needs, such as a new variable. Usage counts it as that version's error."""

    def __init__(self, message: str, version: int) -> None:
        super().__init__(message)
        self.version = version


class MergedRequest(NamedTuple):
    request: ParsedRequest
    version: int | None = None
    """None when the call names no stored prompt."""


class PromptChoice:
    """One call's choice: its conversation's pinned version, or else its label's canary or main version.

    Pins are read in the same batch as the planner's memory, whose keys depend on the prompt. So the call is built with
    the `expected` version first, and again if `pinned` gives another.
    """

    def __init__(
        self, prompts: PromptCache, pins: PinStore, plan_input: PlanInput, request: ParsedRequest, hash_key: bytes
    ) -> None:
        self._prompts, self._pins, self._input, self._request = prompts, pins, plan_input, request
        options = plan_input.options
        self._target = prompts.resolve(plan_input.team, options.prompt, options.selector) if options.prompt else None
        # Only a label can move, so a call that names a version needs no pin.
        follows_label = self._target and isinstance(options.selector, str)
        self._conversation = _conversation(plan_input, request, hash_key) if follows_label else None
        self._keys = self._conversation.keys_to_read() if self._conversation else []
        self._found_pins: list[Pin] | None = None if self._keys else []
        """None until they are known."""
        self.canary_hash: str | None = None
        """While the prompt has a canary, what the conversation is grouped by when its versions are compared."""
        if self._target and self._target.has_canary:
            self.canary_hash = (self._conversation or _conversation(plan_input, request, hash_key)).group_hash()

    def keys(self) -> list[Key]:
        return self._keys

    def expected(self, read: Read) -> MergedRequest:
        """The request with the version that it would get if its conversation had no pin."""
        if not self._target:
            return MergedRequest(self._request)
        version, canary = self._target.version, self._target.canary
        if canary and self._conversation and self._conversation.percentile(canary.version) < canary.percent:
            version = canary.version
        try:
            return self._merged(version)
        except RequestError:
            # The label's version may be retired, or need a new variable, while the pinned version still works.
            if not (self._keys and (pinned := self._pinned_version(read(self._keys)))):
                raise
            return self._merged(pinned)

    def pinned(self, found: Found, expected: int | None) -> MergedRequest | None:
        """The request with the conversation's pinned version, or None if that is the expected one or is retired."""
        if (version := self._pinned_version(found)) and version != expected:
            with suppress(Retired):
                return self._merged(version)
        return None

    def chosen(self, read: Read) -> MergedRequest:
        """`expected` and then `pinned`, for a call that does not read the planner's memory."""
        expected = self.expected(read)
        return self.pinned(read(self._keys) if self._keys else {}, expected.version) or expected

    def puts(self, version: int | None, reply: ReplySummary | None, now: float) -> list[Put]:
        """The pins for the next turn. There are none if the stored pins could not be read, so those are kept."""
        if not (self._target and self._conversation and version) or self._found_pins is None:
            return []
        provisional = self._target.stale and version != self._pinned_version({})
        return self._pins.remember(self._conversation.keys_to_write(reply), Pin(version, provisional), now)

    def _pinned_version(self, found: Found) -> int | None:
        """A provisional pin counts only if the history has thinking, which some models refuse under another prompt."""
        if self._target and self._found_pins is None:
            self._found_pins = self._pins.find(self._keys, found, self._target.changed)
        binding = (pin for pin in self._found_pins or () if not pin.provisional or _has_thinking(self._request))
        return next((pin.version for pin in binding), None)

    def _merged(self, version: int) -> MergedRequest:
        prompt = self._prompts.load(self._input.team, str(self._input.options.prompt), version)
        try:
            rendered = prompt.render(self._input.variables)
        except Invalid as error:
            raise UnfitVersion(str(error), version) from None
        stored = CONVERSE.read(rendered.body())
        request = self._request if stored.tools else with_called_tools(self._request, self._input.model)
        return MergedRequest(self._input.dialect.merge(stored, request), version)


def _conversation(plan_input: PlanInput, request: ParsedRequest, hash_key: bytes) -> Conversation:
    asking: list[ParsedMessage] = []
    replies: list[tuple[int, ParsedMessage]] = []
    for message in request.messages:
        if message.role == "user" and message.marked_blocks:
            asking.append(message)
        elif message.role == "assistant" and message is not request.messages[-1]:
            replies.append((len(asking), message))
    options = plan_input.options
    return Conversation(
        hash_key,
        reference=f"{options.prompt}@{options.selector}",
        id=options.conversation,
        variables=dumps(sorted(plan_input.variables.items())),
        opening=dumps([marked.block for message in asking[:1] for marked in message.marked_blocks]),
        questions=[dumps(message.marked_blocks[0].block) for message in asking],
        exchanges=[Exchange(count, _summary(plan_input, reply)) for count, reply in replies[:1] + replies[-1:]],
    )


def _summary(plan_input: PlanInput, reply: ParsedMessage) -> ReplySummary:
    blocks = [marked.block for marked in reply.marked_blocks]
    tool_use_ids = list(filter(None, map(plan_input.dialect.tool_use_id, blocks)))
    return ReplySummary([block.get("text", "") for block in blocks], tool_use_ids)


def _has_thinking(request: ParsedRequest) -> bool:
    blocks = (marked.block for message in request.messages for marked in message.marked_blocks)
    return any(
        "reasoningContent" in block or block.get("type") in ("thinking", "redacted_thinking") for block in blocks
    )
