"""A version's content, laid out to be read and compared line by line, in the terminal and in the console."""

from collections.abc import Iterator, Sequence

import msgspec

from cachegate import jsontext
from cachegate.jsontext import Json

POINT_LINE = "== cache point"


def lines(version: Json) -> Iterator[str]:
    """Blocks are in the order that the model reads them. JSON keeps its key order and its digits."""
    if version.get("toolSet"):
        yield f"toolSet: {version['toolSet']}"
    if version.get("variables"):
        yield f"variables: {', '.join(version['variables'])}"
    for name, value in version.get("defaults", {}).items():
        yield f"defaults.{name}: {jsontext.dumps(value).decode()}"
    for section in ("tools", "system"):
        yield from _block_lines(version.get(section, ()), section)
    for turn, message in enumerate(version.get("messages", ())):
        yield from _block_lines(message["content"], f"messages.{turn}", f" ({message['role']})")


def _block_lines(blocks: Sequence[Json], place: str, role: str = "") -> Iterator[str]:
    """Cache points are not counted, as in the x-cachegate-points header."""
    index = 0
    for block in blocks:
        if "cachePoint" in block:
            yield f"{POINT_LINE} ({block['cachePoint'].get('ttl', '5m')}) =="
            continue
        yield f"{place}.{index}{role}:"
        text = block.get("text") or msgspec.json.format(jsontext.dumps(block)).decode()
        yield from (f"  {line}" if line else "" for line in text.split("\n"))
        index += 1
