"""Remembers where a reply's reasoning was made, so that the conversation stays there.

Claude's is bound to an account, and Bedrock silently drops it in any other. GPT's is bound to a Region too.
"""

import hmac

from cachegate.memory import items
from cachegate.storage.table import Key, Put

_KEPT_SECONDS = 30 * 86_400


def key(hash_key: bytes, signature: str) -> Key:
    return items.key("reasoning", hmac.digest(hash_key, signature.encode(errors="replace"), "sha256")[:16])


def put(key: Key, place: str, now: float) -> Put:
    return Put(key, items.pack([place]), int(now) + _KEPT_SECONDS)


def place(found: items.Found, key: Key, default: str) -> str:
    return (items.unpack(found.get(key), list[str]) or [default])[0]
