"""Each reason for a miss in plain words, under the cause that it is reported as."""

from typing import Literal, NamedTuple

Reason = Literal[
    "first-seen", "expired", "expired-5m", "lengthened", "short-prompt", "short-prefix", "long-prefix",
    "tools-changed", "tool-keys-reordered", "tools-reordered", "system-changed", "history-changed",
    "settings-changed", "model-changed", "prompt-version-changed", "concurrent-write", "declined",
    "unsupported", "self-caching", "refused", "no-place", "off", "out-of-reach", "unmarked", "after-document",
    "provider-miss", "upstream-changed", "unsplit", "unsplit-system", "raced-text", "holdout", "early-point",
    "over-allowance",
]  # fmt: skip


class Cause(NamedTuple):
    name: str
    what: str
    fix: str


CAUSES: dict[Reason, Cause] = {
    "first-seen": Cause(
        "first-seen",
        "no earlier call had cached this prompt",
        "None is needed: the next call that starts the same way can read it.",
    ),
    "expired-5m": Cause(
        "expired",
        "the entry up to {place} went unused for more than five minutes",
        "If such pauses are common the planner moves to 1h by itself. To ask for it now, set cachegate-ttl to 1h.",
    ),
    "expired": Cause(
        "expired",
        "the entry up to {place} went unused for longer than the model keeps one",
        "Send related calls closer together.",
    ),
    "lengthened": Cause(
        "expired",
        "the five-minute entry up to {place} was given up for one that lasts an hour",
        "None is needed: this happens once.",
    ),
    "short-prompt": Cause(
        "below-minimum",
        "the prompt has {prompt} tokens, and this model caches nothing under {minimum}",
        "A shared prefix needs at least {minimum} tokens, or a model with a lower minimum.",
    ),
    "short-prefix": Cause(
        "below-minimum",
        "the prefix up to {place} is shorter than this model's minimum of {minimum} tokens",
        "Put the last point after at least {minimum} tokens.",
    ),
    "tools-changed": Cause(
        "tools-changed",
        "the tool list changed at {place} since an earlier call",
        "Send the same tools on every call, and narrow the choice with toolChoice, not by trimming the list.",
    ),
    "tool-keys-reordered": Cause(
        "tools-changed",
        "the JSON key order in {place} changed since an earlier call",
        "Serialise tool schemas with one key order, or keep them in a stored tool set.",
    ),
    "tools-reordered": Cause(
        "tools-reordered",
        "the same tools came in another order, from {place} on",
        "Send tools in a fixed order, or set cachegate-normalize to tools.",
    ),
    "system-changed": Cause(
        "system-changed",
        "{place} changed since an earlier call",
        "Move what changes after the static blocks, best into the newest user message.",
    ),
    "unsplit-system": Cause(
        "system-changed",
        "{place} changed since an earlier call, but only after its first {shared} tokens",
        "Set cachegate-split to auto, so that a point can stand before the change. What follows the change is read "
        "only if the change moves into the newest user message.",
    ),
    "unsplit": Cause(
        "shared-inside-block",
        "the first {shared} tokens of {place} had been sent before, but a point can stand only at the end of a block",
        "Set cachegate-split to auto, or send the shared text as a block of its own.",
    ),
    "history-changed": Cause(
        "history-changed",
        "the history changed at {place} since the previous turn",
        "Only append to a conversation. When it must be trimmed, trim a lot at once, not a little on each turn.",
    ),
    "settings-changed": Cause(
        "settings-changed",
        "the tool choice, thinking, effort, output format or presence of images changed since an earlier call",
        "Keep these settings the same through a conversation.",
    ),
    "model-changed": Cause(
        "model-changed",
        "an earlier call sent this prompt to another model or inference profile, and each has its own cache",
        "Keep a conversation on one model id.",
    ),
    "upstream-changed": Cause(
        "upstream-changed",
        "the entry up to {place} is on another upstream, and each Region and account has its own cache",
        "None on the caller's side: the conversation now stays here. If it is common, raise the other's quota.",
    ),
    "prompt-version-changed": Cause(
        "prompt-version-changed",
        "the stored prompt's version changed, from {place} on",
        "None is needed after a promotion. Name a label, not a number, and a running conversation keeps its version.",
    ),
    "concurrent-write": Cause(
        "concurrent-write",
        "another call was writing the same prefix, which cannot be read until that call's reply begins",
        "Set cachegate-hold to more seconds than the model takes to begin answering, so that such calls wait and read.",
    ),
    "raced-text": Cause(
        "concurrent-write",
        "another call was sending the same text in {place}, up to its last lines or further",
        "Set cachegate-hold to more seconds than the model takes to begin answering. Unless the calls send the very "
        "same text, also set cachegate-split to auto, so that a point can stand before the lines that differ.",
    ),
    "declined": Cause(
        "not-worth-caching",
        "this workload rarely sends such content again, so it was not written",
        "None is needed: writing resumes when reuse does. To overrule, mark the request in manual mode.",
    ),
    "over-allowance": Cause(
        "not-worth-caching",
        "too many of this workload's writes have not been read yet, so this one was not written",
        "None is needed: writing resumes when they are read. To overrule, mark the request with a cache point.",
    ),
    "unsupported": Cause(
        "unsupported-model",
        "this model is not known to support cache points",
        "Use a model that does, or describe this one in the model catalogue.",
    ),
    "self-caching": Cause(
        "unsupported-model",
        "this model takes no cache points, and its own caching read nothing",
        "Keep the start of the prompt the same from call to call.",
    ),
    "refused": Cause(
        "unsupported-model",
        "Bedrock refused cache points on this request, so it was sent without",
        "If this goes on, correct the model's entry in the model catalogue.",
    ),
    "no-place": Cause(
        "unsupported-model",
        "this model takes no cache point at the end of this request, nor far enough into it",
        "Put a text block at the end of the content that is to be cached.",
    ),
    "after-document": Cause(
        "unsupported-model",
        "the document in {place} had been sent before, but this model takes no cache point directly after it",
        "Put a short text block that never changes between the document and the question.",
    ),
    "long-prefix": Cause(
        "unsupported-model",
        "the prefix up to {place} is longer than this model caches",
        "Split the long block, so that a point can stand within the model's limit.",
    ),
    "off": Cause(
        "caching-off",
        "automatic placement was off, and no points were sent",
        "Set cachegate-cache to auto.",
    ),
    "out-of-reach": Cause(
        "caching-off",
        "automatic placement was off, and the request's own points could not reach the entry at {place}",
        "Keep a point there, or set cachegate-cache to auto.",
    ),
    "unmarked": Cause(
        "caching-off",
        "the prompt up to {place} had been sent before, but every point comes after what changed",
        "Put a point after {place}, or set cachegate-cache to auto.",
    ),
    "early-point": Cause(
        "caching-off",
        "the prompt up to {place} had been sent before, but the last point stands ahead of that",
        "Put a point after {place}, or set cachegate-cache to auto.",
    ),
    "holdout": Cause(
        "holdout",
        "this conversation is in the team's holdout, so it was served as sent",
        "None is needed. The gateway's operator can end the holdout once the saving has been measured.",
    ),
    "provider-miss": Cause(
        "provider-miss",
        "the prefix was unchanged and within its TTL, but Bedrock did not find it",
        "None on the caller's side. Cross-Region profiles miss more often under load.",
    ),
}


def in_words(place: str | None) -> str:
    """`system.1` is "system block 2": places count from 0, and people from 1."""
    match (place or "").split("."):
        case ["tools", index]:
            return f"tool {int(index) + 1}"
        case ["system", index]:
            return f"system block {int(index) + 1}"
        case ["messages", message, index]:
            return f"block {int(index) + 1} of message {int(message) + 1}"
    return "the request"
