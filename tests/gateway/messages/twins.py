"""One conversation, written in both dialects side by side. It owes nothing to the gateway's own respelling."""

from typing import NamedTuple

from tests.gateway.messages import calls
from tests.support import bodies

_BLOCKS = {
    "text": lambda size, n: (bodies.text(size, f"text {n}"), calls.text(size, f"text {n}")),
    "tool": lambda size, n: (bodies.tool(f"tool_{n}", size), calls.tool(f"tool_{n}", size)),
    "image": lambda size, n: (bodies.IMAGE, calls.IMAGE),
    "thinking": lambda size, n: (bodies.REASONING, calls.THINKING),
    "use": lambda size, n: (bodies.tool_use(n), calls.tool_use(n)),
    "result": lambda size, n: (bodies.tool_result(n, size), calls.tool_result(n, calls.text(size, f"result {n}"))),
}


class Block(NamedTuple):
    kind: str
    size: int
    number: int
    mark: str | None = None
    """A TTL, or "" for a mark without one."""


def _ttl(mark):
    return {"ttl": mark} if mark else {}


def _converse(blocks):
    written = []
    for kind, size, number, mark in blocks:
        written.append(_BLOCKS[kind](size, number)[0])
        written += [] if mark is None else [{"cachePoint": {"type": "default"} | _ttl(mark)}]
    return written


def _messages(blocks):
    return [_BLOCKS[kind](size, number)[1] | _control(mark) for kind, size, number, mark in blocks]


def _control(mark):
    return {} if mark is None else {"cache_control": {"type": "ephemeral"} | _ttl(mark)}


def in_both(tools, system, turns, mark=None):
    """A Converse body and an InvokeModel body. `turns` alternate from the user's; `mark` is on the whole request."""

    def shared(write):
        said = [{"role": ("user", "assistant")[index % 2], "content": write(turn)} for index, turn in enumerate(turns)]
        return {"messages": said} | ({"system": write(system)} if system else {})

    converse = shared(_converse) | {"toolConfig": {"tools": _converse(tools)}}
    if mark is not None:
        converse["additionalModelRequestFields"] = _control(mark)
    fixed = {"anthropic_version": calls.VERSION, "max_tokens": 2000}
    return converse, shared(_messages) | {"tools": _messages(tools)} | _control(mark) | fixed
