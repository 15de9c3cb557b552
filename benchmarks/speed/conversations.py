"""An agent's conversations: a shared system prompt and tools, then questions, tool calls, results and answers."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count

from cachegate.jsontext import Json, dumps

MODEL = "global.anthropic.claude-sonnet-4-6"
TURNS = 5

_WORDS = """
the of and to in is for that on with as it be by at from or an are this not order refund customer account invoice
shipment warehouse policy balance payment address delivery carrier tracking approved pending cancelled returned item
quantity price total discount warranty replacement escalate supervisor "quoted" 2026 14 30 $12.50
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Turn:
    body: bytes
    """A Converse request with no cache points."""
    reply: Json
    """The assistant's message, which the next turn repeats."""
    cached_bytes: int
    """The size of the previous turn's request. 0 for the first that is sent."""


def conversations(size: int, turns: int, seed: int = 0, message_kb: int = 1) -> Iterator[list[Turn]]:
    """Each is joined in progress, so that its requests average `size` bytes."""
    rng = random.Random(f"{size}/{seed}")
    head = dumps(_head(random.Random(seed)))[:-1]
    # Drawing 4 MB of words would take longer than sending them.
    paragraphs = [_prose(rng, message_kb * rng.randrange(300, 2300)) for _ in range(500)]
    while True:
        messages = _messages(rng, paragraphs)
        history = dumps(next(messages))
        while len(head) + len(history) < size - turns * message_kb * 1000:
            history += b",%b,%b" % (dumps(next(messages)), dumps(next(messages)))
        made: list[Turn] = []
        for _ in range(turns):
            reply = next(messages)
            made.append(Turn(b'%b,"messages":[%b]}' % (head, history), reply, len(made[-1].body) if made else 0))
            history += b",%b,%b" % (dumps(reply), dumps(next(messages)))
        yield made


def all_turns(size: int, seed: int = 0, message_kb: int = 1) -> Iterator[Turn]:
    return chain.from_iterable(conversations(size, TURNS, seed, message_kb))


def questions_on_documents(size: int) -> Iterator[Turn]:
    """Five questions on each document, every one sent as the last line of a single text: the case for splitting."""
    rng = random.Random(size)
    reply = {"role": "assistant", "content": [{"text": _prose(rng, 1000)}]}
    while True:
        document = ""
        while len(document) < size:
            document += _prose(rng, 200)
        for asked in range(TURNS):
            body = {"messages": [{"role": "user", "content": [{"text": document + _prose(rng, 100)}]}]}
            yield Turn(dumps(body), reply, len(document) if asked else 0)


def as_messages(converse: Json) -> Json:
    """The same request in Anthropic's format."""
    specs = [tool["toolSpec"] for tool in converse["toolConfig"]["tools"]]
    return {
        "max_tokens": converse["inferenceConfig"]["maxTokens"],
        "system": list(map(as_messages_block, converse["system"])),
        "tools": [
            {"name": s["name"], "description": s["description"], "input_schema": s["inputSchema"]["json"]}
            for s in specs
        ],
        "messages": [
            each | {"content": list(map(as_messages_block, each["content"]))} for each in converse["messages"]
        ],
    }


def as_messages_block(block: Json) -> Json:
    if use := block.get("toolUse"):
        return {"type": "tool_use", "id": use["toolUseId"], "name": use["name"], "input": use["input"]}
    if result := block.get("toolResult"):
        return {"type": "tool_result", "tool_use_id": result["toolUseId"], "content": result["content"][0]["text"]}
    return {"type": "text", **block}


def _head(rng: random.Random) -> Json:
    tools = [
        {
            "toolSpec": {
                "name": f"tool_{number}",
                "description": _prose(rng, 200),
                "inputSchema": {
                    "json": {
                        "type": "object",
                        "properties": {
                            name: {"type": "string", "description": _prose(rng, 50)} for name in ("id", "query", "note")
                        },
                        "required": ["id"],
                    }
                },
            }
        }
        for number in range(8)
    ]
    system = [{"text": _prose(rng, 5000)}]
    return {
        "system": system,
        "toolConfig": {"tools": tools},
        "inferenceConfig": {"maxTokens": 1024, "temperature": 0.2},
    }


def _messages(rng: random.Random, paragraphs: list[str]) -> Iterator[Json]:
    """For ever: a question, up to two tool calls with their results, and an answer. No two blocks are the same."""

    def text() -> Json:
        return {"text": f"{rng.getrandbits(48):x} {rng.choice(paragraphs)}"}

    for number in count():
        yield {"role": "user", "content": [text()]}
        for _ in range(number % 3):
            use_id = f"tooluse_{rng.getrandbits(88):x}"
            arguments = {"id": f"{rng.getrandbits(32):x}", "query": rng.choice(paragraphs)[:120]}
            use = {"toolUseId": use_id, "name": f"tool_{rng.randrange(8)}", "input": arguments}
            yield {"role": "assistant", "content": [{"toolUse": use}]}
            yield {"role": "user", "content": [{"toolResult": {"toolUseId": use_id, "content": [text()]}}]}
        yield {"role": "assistant", "content": [text()]}


def _prose(rng: random.Random, size: int) -> str:
    """One text in three is not ASCII, which is slower to decode. Public chat and agent logs have from 2 to 38%."""
    words = rng.choices(_WORDS, k=size // 7)
    if rng.randrange(3) == 0:
        words[rng.randrange(len(words))] = "“déjà vu”"
    return " ".join(words) + ".\n"
