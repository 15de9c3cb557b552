"""Recognises a Chat Completions request where no route says what a body is, so that it is not read as Messages."""

from collections.abc import Callable

from cachegate.dialects.openai.chat_request import ChatRequest
from cachegate.dialects.openai.request import options_in
from cachegate.dialects.request import dig, expect
from cachegate.jsontext import Json
from cachegate.planning.model import Model
from cachegate.planning.options import PREFIX

_REFUSED_FIELDS = {"audio", "moderation", "web_search_options", "functions", "function_call"}
_ALSO_IN_MESSAGES = {
    *("model", "messages", "stream", "metadata", "max_tokens", "temperature", "top_p"),
    *("tools", "tool_choice", "service_tier"),
}
_KNOWN_FIELDS = {*ChatRequest.translated_fields, *ChatRequest.removed_fields, *ChatRequest.neutral_values}
_CHAT_ONLY_FIELDS = (_KNOWN_FIELDS | _REFUSED_FIELDS) - _ALSO_IN_MESSAGES


def as_converse_if_chat(body: Json, model: Callable[[], Model]) -> Json:
    """A Chat Completions body, translated as the gateway would. Any other is returned as it is.

    `model` is called only for a translation, since `--model` may stand in for a name that is not known.
    """
    if not chat_only_field(body):
        return body
    metadata = options_in(body) | expect(body.get("requestMetadata") or {}, dict, "requestMetadata")
    return ChatRequest(body, model()).translate().body | ({"requestMetadata": metadata} if metadata else {})


def chat_only_field(body: Json) -> str | None:
    """The first field whose name or value neither Converse nor Messages allows.

    A chat of plain text may have none, and then reads the same as Messages.
    """
    if body.keys() & {"anthropic_version", "system"}:
        return None
    for name, value in body.items():
        match name, value:
            case _ if name in _CHAT_ONLY_FIELDS and value is not None:
                return name
            case "metadata", dict() if any(key.startswith(PREFIX) for key in value):
                return name
            case "tools", list() if any(dig(tool, "function") for tool in value):
                return name
            case "messages", list() if any(map(_is_chat_message, value)):
                return name
    return None


def _is_chat_message(message: object) -> bool:
    match message:
        case {"role": "developer" | "tool"} | {"tool_calls": list()}:
            return True
        case {"content": list(parts)}:
            return any(dig(part, "type") in ("image_url", "file", "input_audio") for part in parts)
    return False
