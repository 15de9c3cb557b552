"""Remembers where Bedrock has rejected cache points, so that an instance does not send them again."""

import re
import threading

from cachetools import TTLCache

from cachegate.planning.outline import Outline
from cachegate.storage.table import Clock

_ABOUT_POINTS = re.compile(
    r"cache[ _]?(point|control)|prompt caching|available to cache|prompt_cache_(breakpoint|options)"
    r"|content\.\d+\.type: Field required|\bttl\b",
    re.IGNORECASE,
)
_ABOUT_THE_MODEL = re.compile(r"unsupported model|doesn.t support the cachePoint")
_ABOUT_MESSAGES = re.compile(r"messages[./]\d|reasoning block")

_FORGET_SECONDS = 900


def rejects_points(status: int, message: str) -> bool:
    return status in (400, 403) and bool(_ABOUT_POINTS.search(message))


class RejectedPoints:
    """A rejection applies as narrowly as its message allows, so one odd request cannot stop all caching."""

    def __init__(self, clock: Clock) -> None:
        self._head_allowed: TTLCache[tuple[str, ...], bool] = TTLCache(2000, _FORGET_SECONDS, clock)
        self._lock = threading.Lock()

    def note(self, team: str, model_id: str, workload: str, message: str, *, past_head: bool) -> None:
        """`past_head` says that the rejected call had a point in its messages, which may have been the only bad one."""
        scope = (team, model_id) if _ABOUT_THE_MODEL.search(message) else (team, model_id, workload)
        allowed = past_head and bool(_ABOUT_MESSAGES.search(message))
        with self._lock:
            self._head_allowed[scope] = allowed and self._head_allowed.get(scope, True)

    def limit(self, team: str, model_id: str, workload: str, outline: Outline) -> int | None:
        """The last position at which a point may still go, or None if nothing has been rejected."""
        with self._lock:
            known = [self._head_allowed.get(scope) for scope in ((team, model_id), (team, model_id, workload))]
        return 0 if False in known else outline.head_end if True in known else None
