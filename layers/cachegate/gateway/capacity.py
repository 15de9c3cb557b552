"""Which calls a process takes, so that its memory is bounded and no team can fill it.

A call is weighed by the memory that it may need. It is taken only if its team would then have at most four times what
is still free. So one team can have four fifths of the process, and however many teams press on it, room is left for a
team that has little under way.
"""

import threading

from cachegate.bedrock.call_errors import CallError
from cachegate.hosts import MIB

MAX_CALLS = 2000
OPEN_FILES = 5 * MAX_CALLS
"""A call has a thread and two sockets, and idle connections come on top."""

_TEAM_SHARE = 4
_BYTES_PER_BODY_BYTE = 8
"""A body is in memory as it came, parsed, and as it is sent. Python keeps some texts at four bytes a character."""
_FOR_CALLS = 0.75
"""Of the process's memory. The rest is for the program, its caches and the allocator's waste."""


class Capacity:
    def __init__(self, memory_mb: int) -> None:
        self.refused = 0
        self._total = self._free = int(memory_mb * MIB * _FOR_CALLS)
        self._teams: dict[str, int] = {}
        self._lock = threading.Lock()

    @property
    def used_percent(self) -> float:
        return 100 * (1 - self._free / self._total)

    def weight(self, body_bytes: int) -> int:
        return self._total // MAX_CALLS + _BYTES_PER_BODY_BYTE * body_bytes

    def take(self, team: str, weight: int) -> None:
        """Raises at once if there is no room. A call that waited here would have nothing to bound it."""
        with self._lock:
            taken = self._teams.get(team, 0) + weight
            if taken > _TEAM_SHARE * (self._free - weight):
                raise self.refusal("has as many of this team's calls under way as it can take")
            self._teams[team], self._free = taken, self._free - weight

    def give_back(self, team: str, weight: int) -> None:
        with self._lock:
            self._free += weight
            if left := self._teams.pop(team) - weight:
                self._teams[team] = left

    def refusal(self, reason: str) -> CallError:
        """An error that every SDK retries, which through a load balancer reaches another process."""
        self.refused += 1
        error = CallError.of_status(503, f"This instance of the gateway {reason}. Try again.")
        error.headers["retry-after"] = "1"
        return error
