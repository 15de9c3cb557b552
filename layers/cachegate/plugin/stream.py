"""Reads a streamed reply's counts as the caller reads its events."""

import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from cachegate.jsontext import Json
from cachegate.plugin.call import CALLER_HUNG_UP, REPLY_BROKE_OFF, BotoCall, despite_failure


class MeteredStream:
    """Stands in for botocore's `EventStream`, and shows each event to the call on its way to the caller."""

    def __init__(
        self,
        stream: Any,
        call: BotoCall,
        finish: Callable[[BotoCall, int, str | None], object],
        abandon: Callable[[BotoCall], None],
    ) -> None:
        self._stream, self._call, self._finish = stream, call, finish
        self._unfinished = weakref.finalize(self, abandon, call)
        self._ready: deque[Json] = deque()

    def __iter__(self) -> Iterator[Json]:
        """Many callers stop at `messageStop`, so the counts that follow it are read before it is passed on."""
        yield from self._take_ready()
        try:
            for event in self._metered():
                self._ready.append(event)
                if "messageStop" not in event:
                    yield from self._take_ready()
        except Exception:
            yield from self._take_ready()
            raise
        yield from self._take_ready()

    def _take_ready(self) -> Iterator[Json]:
        while self._ready:
            yield self._ready.popleft()

    def _metered(self) -> Iterator[Json]:
        try:
            for event in self._stream:
                with despite_failure():
                    self._call.read_event(event)
                if self._call.meter.finished:  # Before the last event, after which a client may send its next turn.
                    self._end(200, None)
                yield event
        except Exception as error:
            self._end(REPLY_BROKE_OFF, type(error).__name__)
            raise
        self._end(REPLY_BROKE_OFF, "StreamCut")

    def close(self) -> None:
        self._end(CALLER_HUNG_UP, "StreamAbandoned")
        self._stream.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _end(self, status: int, error: str | None) -> None:
        if self._unfinished.detach():
            self._finish(self._call, status, error)
