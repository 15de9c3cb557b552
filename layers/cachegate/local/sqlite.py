"""The tables on SQLite: a file each, which several threads and processes can share."""

import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from math import inf
from pathlib import Path
from typing import TypeVar

import msgspec

from cachegate.storage.table import (
    Add,
    Clock,
    Item,
    Key,
    Put,
    TableBusy,
    TableError,
    Tables,
    Write,
    check_key,
    check_transaction,
    check_write,
    split_valid,
)

BUSY_SECONDS = 10
"""How long to wait for another process's lock. SQLite's own wait would keep this process's readers waiting too."""
_RETRY_SECONDS = 0.005

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS items (
    pk TEXT NOT NULL, sk TEXT NOT NULL, expires INTEGER, item BLOB NOT NULL, PRIMARY KEY (pk, sk)
);
CREATE INDEX IF NOT EXISTS expiry ON items (expires) WHERE expires IS NOT NULL;
"""
_LIVE = "(expires IS NULL OR expires > ?)"
_GET = f"SELECT item, expires FROM items WHERE pk = ? AND sk = ? AND {_LIVE}"
_SET = (
    "INSERT INTO items VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET expires = excluded.expires, item = excluded.item"
)
_PURGE = "DELETE FROM items WHERE rowid IN (SELECT rowid FROM items WHERE expires <= ? LIMIT ?)"
_EMPTY_THE_LOG = f"PRAGMA busy_timeout = {BUSY_SECONDS}000; PRAGMA wal_checkpoint(TRUNCATE); PRAGMA busy_timeout = 0"

_T = TypeVar("_T")
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Item).decode


def open_tables(folder: Path | None, clock: Clock = time.time) -> Tables:
    """The tables in `folder`, which is made if it is missing, or in memory for None."""
    if folder is None:
        return Tables(SqliteTable(":memory:", clock), SqliteTable(":memory:", clock))
    return Tables(SqliteTable(folder / "registry.sqlite", clock), SqliteTable(folder / "activity.sqlite", clock))


class SqliteTable:
    def __init__(self, path: Path | str, clock: Clock = time.time) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        try:
            Path(path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._db = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
            weakref.finalize(self, self._db.close).atexit = False  # Other threads may still be writing at exit.
            self._when_free(partial(self._db.executescript, _SCHEMA), BUSY_SECONDS)
        except (OSError, sqlite3.Error) as error:
            raise TableError(f"Cannot open {path}: {error}.") from error

    def get(self, keys: Sequence[Key]) -> dict[Key, Item | None]:
        for key in keys:
            check_key(key)
        rows = ", ".join(["(?, ?)"] * len(keys)) or "(NULL, NULL)"
        select = f"SELECT pk, sk, item FROM (VALUES {rows}) JOIN items ON pk = column1 AND sk = column2 WHERE {_LIVE}"
        values = (*chain.from_iterable(keys), self._clock())
        found = self._run(lambda: self._db.execute(select, values).fetchall())
        return dict.fromkeys(keys) | {Key(pk, sk): _decode(item) for pk, sk, item in found}

    def query(
        self,
        pk: str,
        prefix: str = "",
        *,
        after: str | None = None,
        below: str | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> list[tuple[Key, Item]]:
        check_key(Key(pk, prefix or "-"))
        # No UTF-8 has the byte FF, so the prefix followed by it is past every key that has the prefix.
        low, high = prefix.encode(), below.encode() if below and not prefix else prefix.encode() + b"\xff"
        if after is not None:
            low, high = (low, min(high, after.encode())) if reverse else (max(low, after.encode() + b"\0"), high)
        select = (
            f"SELECT sk, item FROM items WHERE pk = ? AND sk >= CAST(? AS TEXT) AND sk < CAST(? AS TEXT) AND {_LIVE} "
            f"ORDER BY sk {'DESC' if reverse else 'ASC'} LIMIT ?"
        )
        bounds, most = (pk, low, high), -1 if limit is None else limit
        rows = self._transaction("DEFERRED", lambda now: self._db.execute(select, (*bounds, now, most)).fetchall())
        return [(Key(pk, sk), _decode(item)) for sk, item in rows]

    def write(self, writes: Sequence[Write], *, wait: bool = True) -> list[Write]:
        valid, errors = split_valid(writes)
        try:
            failed = self._transaction("IMMEDIATE", partial(self._write, valid), BUSY_SECONDS if wait else 0)
        except TableError as error:
            if _is_busy(error.__cause__) and not wait:
                raise TableBusy(str(error)) from error
            raise TableError.before(str(error), valid) from error.__cause__  # The transaction was rolled back.
        self._forget_erased(valid)
        if errors:
            raise errors[0]
        return failed

    def add(self, add: Add, remove: Collection[str] = ()) -> Item:
        check_write(add)
        return self._transaction("IMMEDIATE", lambda now: self._add(add, now, remove))

    def transact(self, puts: Sequence[Put]) -> bool:
        def apply(now: float) -> bool:
            if applies := all(self._matches(put, now) for put in puts):
                for put in puts:
                    self._store(put.key, put.item, put.expires)
            return applies

        check_transaction(puts)
        if not self._transaction("IMMEDIATE", apply):
            return False
        self._forget_erased(puts)
        return True

    def _forget_erased(self, writes: Sequence[Write]) -> None:
        """Text is erased by an expired item with only a format, and would live on in the write-ahead log."""
        if any(isinstance(put, Put) and len(put.item) == 1 and (put.expires or inf) <= self._clock() for put in writes):
            with self._lock, suppress(sqlite3.OperationalError):
                self._db.executescript(_EMPTY_THE_LOG)

    def _transaction(self, mode: str, work: Callable[[float], _T], seconds: float = BUSY_SECONDS) -> _T:
        """`work` is given the time."""

        def attempt() -> _T:
            with self._db:
                self._db.execute(f"BEGIN {mode}")
                return work(self._clock())

        return self._run(attempt, seconds)

    def _run(self, attempt: Callable[[], _T], seconds: float = BUSY_SECONDS) -> _T:
        try:
            return self._when_free(attempt, seconds)
        except (sqlite3.Error, OverflowError) as error:
            raise TableError(f"SQLite failed: {error}.") from error

    def _when_free(self, attempt: Callable[[], _T], seconds: float) -> _T:
        deadline = time.monotonic() + seconds
        while True:
            try:
                with self._lock:
                    return attempt()
            except sqlite3.OperationalError as error:
                if not _is_busy(error) or time.monotonic() >= deadline:
                    raise
            time.sleep(_RETRY_SECONDS)

    def _write(self, writes: list[Write], now: float) -> list[Write]:
        failed = []
        for write in writes:
            if not self._matches(write, now):
                failed.append(write)
            elif isinstance(write, Add):
                self._add(write, now)
            else:
                self._store(write.key, write.item, write.expires)
        # Rows go faster than they come, and no one call pays for a backlog.
        self._db.execute(_PURGE, (now, 2 * len(writes)))
        return failed

    def _read(self, key: Key, now: float) -> tuple[Item | None, int | None]:
        row = self._db.execute(_GET, (*key, now)).fetchone()
        return (_decode(row[0]), row[1]) if row else (None, None)

    def _store(self, key: Key, item: Item, expires: int | None) -> None:
        self._db.execute(_SET, (*key, expires, _encode(item)))

    def _matches(self, write: Write, now: float) -> bool:
        if isinstance(write, Add):
            return not write.within or write.allows(self._read(write.key, now)[0] or {})
        item = (write.expect and self._read(write.key, now)[0]) or {}
        return all(item.get(name) == value for name, value in write.expect.items())

    def _add(self, add: Add, now: float, remove: Collection[str] = ()) -> Item:
        found, expires = self._read(add.key, now)
        item = (found or {}) | add.fixed
        for name, count in add.counts.items():
            item[name] = item.get(name, 0) + count
        for name in remove:
            item.pop(name, None)
        self._store(add.key, item, expires if add.expires is None else add.expires)
        return item


def _is_busy(error: BaseException | None) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
