"""Keeps a Responses request from using anything that is stored, fetched or run for it.

All teams would share one store at Bedrock, and a URL would be read with the gateway's role. So these checks come first,
whether the request is then translated or goes to Bedrock's own Responses route.
"""

from typing import Any

from cachegate.dialects.request import dig, expect, listed, without
from cachegate.errors import Invalid
from cachegate.jsontext import Json
from cachegate.planning.points import Repair

_STORED_STATE = {
    "previous_response_id": "Send the whole history in input. In the Agents SDK, use a session instead of "
    "previous_response_id or auto_previous_response_id; in LangChain, set use_previous_response_id=False.",
    "conversation": "Send the whole history in input. In the Agents SDK, use SQLiteSession or another session of your "
    "own instead of conversation_id.",
    "prompt": "Use one of the gateway's stored prompts, by naming it in metadata as cachegate-prompt.",
    "background": "Set background to false, and stream the reply if it is long.",
}
_SEND_ITEMS_WHOLE = "Send each item whole. In Vercel's AI SDK, set providerOptions: {openai: {store: false}}."
_CLIENT_TOOLS = ("function", "custom", "namespace", "computer", "computer_use_preview", "apply_patch", "local_shell")


def stateless(request: Json) -> tuple[Json, list[Repair]]:
    """The request without `store` and its null fields. Raises Invalid if it cannot be served without state."""
    repairs = [Repair("field-removed", "store")] if request.get("store") else []
    request = {name: value for name, value in request.items() if value is not None and name != "store"}
    for name, cure in _STORED_STATE.items():
        if request.pop(name, False):
            raise Invalid(f"{name}: the gateway stores nothing. {cure}")
    if "tools" in request:
        request["tools"] = _served_tools(request, repairs)
    if not isinstance(request.get("input", ""), str):
        items = enumerate(listed(request, "input"))
        request["input"] = [item for index, item in items if _is_kept(item, f"input.{index}", repairs)]
    return request, repairs


def _served_tools(request: Json, repairs: list[Repair]) -> list[Json]:
    tools, searches = [], False
    for index, tool in enumerate(listed(request, "tools")):
        path = f"tools.{index}"
        hosted_search = expect(tool, dict, path).get("type") == "tool_search" and not _is_client_tool(tool)
        if hosted_search or _is_offered_unasked(tool, request):
            repairs.append(Repair("tool-removed", path))
            searches |= hosted_search
        else:
            tools.append(_client_tool(tool, path))
    # With every tool loaded from the start, the model has nothing to search for.
    return list(map(_loaded, tools)) if searches else tools


def _is_offered_unasked(tool: Json, request: Json) -> bool:
    """Codex, known by its `client_metadata`, offers web search unless its user turns that off."""
    is_optional = request.get("tool_choice", "auto") in ("auto", "none")
    return tool.get("type") == "web_search" and "client_metadata" in request and is_optional


def _is_client_tool(tool: Any) -> bool:
    return dig(tool, "type") in _CLIENT_TOOLS or (dig(tool, "type"), dig(tool, "execution")) == (
        "tool_search",
        "client",
    )


def _client_tool(tool: Any, path: str) -> Json:
    if not _is_client_tool(expect(tool, dict, path)):
        raise Invalid(
            f"{path}.type: {str(tool.get('type'))[:40]!a} is a hosted tool, which the gateway cannot run. Take it out "
            'of tools, or offer it as a function. In Codex, set web_search = "disabled".'
        )
    return dict(tool)


def _loaded(tool: Any) -> Any:
    if not isinstance(tool, dict):
        return tool
    inner = {"tools": list(map(_loaded, tool["tools"]))} if isinstance(tool.get("tools"), list) else {}
    return without(tool, "defer_loading") | inner


def _is_kept(item: Any, path: str, repairs: list[Repair]) -> bool:
    kind = expect(item, dict, path).get("type")
    if kind == "item_reference" or (kind is None and "role" not in item and "id" in item):
        raise Invalid(f"{path}: the gateway stores nothing, so an item_reference finds nothing. {_SEND_ITEMS_WHOLE}")
    if kind == "reasoning" and not item.get("encrypted_content"):  # Its id alone would be looked up in the store.
        repairs.append(Repair("reasoning-removed", path))
        return False
    if kind in ("additional_tools", "tool_search_output"):
        for index, tool in enumerate(listed(item, "tools", f"{path}.tools")):
            _client_tool(tool, f"{path}.tools.{index}")
    for name in ("content", "output"):
        parts = item.get(name)
        for index, part in enumerate(parts if isinstance(parts, list) else [parts]):
            if isinstance(part, dict):
                refuse_references(part, f"{path}.{name}.{index}")
    return True


def refuse_references(part: Json, path: str) -> None:
    """An image or a file must come in the request itself."""
    if part.get("file_id") is not None:
        raise Invalid(f"{path}.file_id: the gateway stores no files. Send the file itself, as a base64 data: URL.")
    for name, value in part.items():
        is_url = name.endswith("_url") or (name == "file_data" and ":" in str(value)[:100])
        if is_url and value is not None and str(value)[:5].lower() != "data:":
            raise Invalid(f"{path}.{name}: the gateway fetches no URL. Send the content itself, as a base64 data: URL.")
