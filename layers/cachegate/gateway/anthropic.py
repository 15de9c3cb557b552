"""Makes a Messages body fit for InvokeModel, which refuses a whole call for one beta or field that it does not know.

No change here alters what the model reads. A field such as `inference_geo` or `mcp_servers` stays for Bedrock to
refuse, because the caller must not believe that it was obeyed. The lists here were checked on 2026-12-25 against
users' reports, LiteLLM 1.114.2, and what Claude Code 2.1.358 sends to each of the two APIs.
"""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from cachegate.bedrock.call_errors import CallError
from cachegate.dialects.request import dig, expect, listed, without
from cachegate.jsontext import Json, loads
from cachegate.planning.model import Model, ModelSpec
from cachegate.planning.points import Repair

_BEDROCK_VERSION = "bedrock-2023-05-31"
_SDK_VERSION = "2026-10-21"
"""What Anthropic's Bedrock clients ask for, and Bedrock refuses before Claude 4.7."""
_LONG_CONTEXT = "context-1m-2025-08-07"
_TOOL_SEARCH = "tool-search-tool-2025-10-19"
_BETAS_THAT_DEFER = ("tool-search-tool-", "mid-conversation-tool-changes-")
_BEDROCK_NAMES = {"advanced-tool-use-2025-11-20": _TOOL_SEARCH}

# Some models on Bedrock may take these, so they are removed only on the Messages route, not from InvokeModel calls.
_ANTHROPIC_BETAS = ("claude-code-*", "thinking-token-count-*")
_ANTHROPIC_FIELDS = ("diagnostics", "service_tier")
_ANTHROPIC_TOOL_FIELD = "eager_input_streaming"
_KEEP_ALL_THINKING = {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]}


def claude_body(model: Model, raw: bytes) -> Json | None:
    """An InvokeModel body, if it is in the Messages format."""
    if model.name.startswith("anthropic.") or (model.spec.caching == "unknown" and b'"anthropic_version"' in raw):
        return body if "messages" in (body := expect(loads(raw), dict, "The request body")) else None
    return None


def from_anthropic_api(body: Json, headers: Mapping[str, str], spec: ModelSpec) -> tuple[Json, list[Repair]]:
    """Moves into the body what Anthropic's own API takes in headers, and drops what Bedrock takes from the path."""
    if body.get("thread") is not None:
        raise _no_threads()
    asked = headers.get("anthropic-version", "")
    betas = [*_betas(body), *filter(None, map(str.strip, headers.get("anthropic-beta", "").split(",")))]
    if body["model"].endswith("[1m]"):
        betas.append(_LONG_CONTEXT)
    betas, repairs = _without_betas(betas, _ANTHROPIC_BETAS)

    fields = [name for name in _ANTHROPIC_FIELDS if name in body]
    # The models with adaptive thinking keep all of it anyway. On older ones this edit changes what the model reads.
    if body.get("context_management") == _KEEP_ALL_THINKING and spec.reasoning == "adaptive":
        fields.append("context_management")
    repairs += [Repair("field-removed", name) for name in fields]
    body, removed = _without_tool_field(without(body, "model", "stream", *fields), _ANTHROPIC_TOOL_FIELD)
    body["anthropic_version"] = asked if asked in spec.api_versions else _BEDROCK_VERSION
    return _with_betas(body, betas), repairs + removed


def without_refused(body: Json, spec: ModelSpec) -> tuple[Json, list[Repair]]:
    """Removes or renames what Bedrock is known to refuse, whichever route the body came by."""
    betas, repairs = _without_betas(_betas(body), spec.refused_betas)
    repairs += [Repair("beta-renamed", beta) for beta in betas if beta in _BEDROCK_NAMES]
    betas = [_BEDROCK_NAMES.get(beta, beta) for beta in betas]

    if not any(beta.startswith(_BETAS_THAT_DEFER) for beta in betas):
        # Anthropic's API defers and searches tools without a beta. Bedrock refuses even `defer_loading: false`.
        if any(map(_needs_tool_search, listed(body, "tools"))):
            betas.append(_TOOL_SEARCH)
            repairs.append(Repair("beta-added", _TOOL_SEARCH))
        else:
            body, removed = _without_tool_field(body, "defer_loading")
            repairs += removed
    # The new version only removes features, so a request that is valid in it means the same in the old one.
    if body.get("anthropic_version") == _SDK_VERSION and _SDK_VERSION not in spec.api_versions:
        body = body | {"anthropic_version": _BEDROCK_VERSION}
        repairs.append(Repair("version-changed", "anthropic_version"))
    return _with_betas(body, betas) if repairs else body, repairs


def _needs_tool_search(tool: Any) -> bool:
    return bool(dig(tool, "defer_loading")) or str(dig(tool, "type")).startswith("tool_search_tool_")


def _no_threads() -> CallError:
    """The SDK's tool runner asks for a thread by default. This error code makes it send the whole history."""
    failure = CallError.of_status(400, "thread: Bedrock holds no conversations. Send the whole history with each call.")
    failure.fields["details"] = {"error_code": "thread_unsupported_request"}
    return failure


def _betas(body: Json) -> list[str]:
    given = listed(body, "anthropic_beta")
    return [expect(beta, str, f"anthropic_beta.{index}") for index, beta in enumerate(given)]


def _with_betas(body: Json, betas: Sequence[str]) -> Json:
    return body | {"anthropic_beta": list(dict.fromkeys(betas))} if betas else without(body, "anthropic_beta")


def _without_betas(betas: Sequence[str], patterns: Sequence[str]) -> tuple[list[str], list[Repair]]:
    refused = {beta: any(fnmatchcase(beta, pattern) for pattern in patterns) for beta in betas}
    kept = [beta for beta in refused if not refused[beta]]
    return kept, [Repair("beta-removed", beta) for beta in refused if refused[beta]]


def _without_tool_field(body: Json, name: str) -> tuple[Json, list[Repair]]:
    tools, repairs = list(listed(body, "tools")), []
    for index, tool in enumerate(tools):
        if isinstance(tool, dict) and name in tool:
            tools[index] = without(tool, name)
            repairs.append(Repair("field-removed", f"tools.{index}.{name}"))
    return body | {"tools": tools} if repairs else body, repairs
