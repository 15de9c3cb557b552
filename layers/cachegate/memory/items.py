"""How memory is stored: one MessagePack value an item, under a keyed hash."""

from base64 import urlsafe_b64encode
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from cachegate.storage.table import Item, Key

FORMAT = 1

Found = Mapping[Key, Item | None]
"""What a read returned. None is an item that is absent, and a key that is left out was not read in time."""

_T = TypeVar("_T")


def key(kind: str, digest: bytes) -> Key:
    return Key(f"{kind}#{urlsafe_b64encode(digest).decode().rstrip('=')}")


def pack(value: Any) -> Item:
    return {"format": FORMAT, "value": msgspec.msgpack.encode(value)}


def unpack(item: Item | None, kind: type[_T]) -> _T | None:
    """An item that cannot be read counts as absent, and is then overwritten. So a rollback only forgets."""
    try:
        return msgspec.msgpack.decode(item["value"], type=kind) if item and item["format"] == FORMAT else None
    except msgspec.DecodeError:
        return None
