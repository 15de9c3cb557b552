"""The interface that Cachegate needs from a table.

There are two tables. The registry (prompts, tool sets, teams, keys) is kept, and the gateway only reads it.
The activity table (memory, request records, usage) expires.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self

Clock = Callable[[], float]
"""Seconds since the epoch."""

Item = dict[str, Any]
"""Flat attributes whose values are str, int or bytes. The names in RESERVED are the table's own."""

RESERVED = frozenset({"pk", "sk", "expires"})

# DynamoDB's limits. Every store keeps to them, so that what works locally works on AWS.
MAX_ITEM_BYTES = 400 * 1024
MAX_TRANSACTION_BYTES = 4 * 1024 * 1024
MAX_TRANSACTION_PUTS = 100
MAX_PK_BYTES = 2048
MAX_SK_BYTES = 1024
_NUMBER_BYTES, _KEY_AND_EXPIRY_OVERHEAD = 12, 32


class Key(NamedTuple):
    pk: str
    sk: str = "-"


@dataclass(frozen=True, slots=True)
class Put:
    """Replace an item. `expect` makes it conditional: each named attribute has that value, or is absent for None.

    An expired item has no attributes.
    """

    key: Key
    item: Item
    expires: int | None = None
    expect: Mapping[str, str | int | None] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Add:
    """Add to an item's counters atomically, and set `fixed` on it.

    A missing or expired item starts from nothing. Without `expires`, the item keeps the expiry that it has.
    """

    key: Key
    counts: Mapping[str, int]
    fixed: Item = field(default_factory=dict)
    expires: int | None = None
    if_in_doubt: Mapping[str, int] = field(default_factory=dict)
    """What to add after a failure that leaves it unknown whether `counts` were added, so that the doubt shows."""
    within: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """Makes it conditional, in `write`: before the add, each named counter is in its range, both ends included."""

    def allows(self, item: Item) -> bool:
        return all(low <= item.get(name, 0) <= high for name, (low, high) in self.within.items())

    def in_doubt(self) -> list["Add"]:
        return [replace(self, counts=self.if_in_doubt)] if self.if_in_doubt else []


Write = Put | Add


class TableError(Exception):
    """The table could not be reached, or it refused."""

    unapplied: Sequence[Add] = ()
    """Of a failed write, the adds to make later: those that surely had no effect, and any other's `if_in_doubt`."""

    @classmethod
    def before(cls, message: str, writes: Sequence[Write]) -> Self:
        """For a failure that kept all of these writes from being applied."""
        error = cls(message)
        error.unapplied = [write for write in writes if isinstance(write, Add)]
        return error


class TableBusy(TableError):
    """Another process has a local table locked. Nothing was done."""


class Table(Protocol):
    """Reads are strongly consistent and never return an expired item. Any method may raise TableError."""

    def get(self, keys: Sequence[Key]) -> dict[Key, Item | None]:
        """One round trip for up to 100 keys. None means absent; a key left out of the result is unknown."""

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
        """The items of one partition whose sort key starts with `prefix`, in order, from just past `after`.

        `below` keeps to the sort keys that are less than it. It is ignored with a prefix: DynamoDB takes one condition.
        """

    def write(self, writes: Sequence[Write], *, wait: bool = True) -> list[Write]:
        """Apply independent writes in one round, and return those whose condition failed.

        One that cannot be applied does not stop the others; TableError is raised once all have been tried.
        Without `wait`, a local table that another process has locked raises TableBusy at once.
        """

    def add(self, add: Add, remove: Collection[str] = ()) -> Item:
        """Apply one add, remove those other attributes in the same step, and return the item as it then is."""

    def transact(self, puts: Sequence[Put]) -> bool:
        """Apply all of the puts or, if a condition fails, none."""


class Tables(NamedTuple):
    registry: Table
    activity: Table


def check_key(key: Key) -> None:
    if not (0 < len(key.pk.encode()) <= MAX_PK_BYTES and 0 < len(key.sk.encode()) <= MAX_SK_BYTES):
        raise TableError("A key is empty or too long.")


def check_write(write: Write) -> int:
    """Refuse what DynamoDB would refuse, and return the item's size in bytes, a little over if anything."""
    check_key(write.key)
    item = write.item if isinstance(write, Put) else {**write.fixed, **write.counts}
    size = len(write.key.pk.encode()) + len(write.key.sk.encode()) + _KEY_AND_EXPIRY_OVERHEAD
    for name, value in item.items():
        if not name or name in RESERVED or type(value) not in (str, int, bytes):
            raise TableError(f"The attribute {name!r} has a reserved name, or a value that is not str, int or bytes.")
        if type(value) is int and abs(value) >= 2**63:
            raise TableError(f"The attribute {name!r} does not fit in 64 bits.")
        size += len(name) + (
            _NUMBER_BYTES if type(value) is int else len(value.encode() if type(value) is str else value)
        )
    if size > MAX_ITEM_BYTES:
        raise TableError(f"An item of {size} bytes is over the limit of {MAX_ITEM_BYTES}.")
    return size


def check_transaction(puts: Sequence[Put]) -> None:
    if len({put.key for put in puts}) < len(puts):
        raise TableError("A transaction names one key twice.")
    if len(puts) > MAX_TRANSACTION_PUTS or sum(map(check_write, puts)) > MAX_TRANSACTION_BYTES:
        raise TableError("A transaction is over the limit of 100 items or 4 MB.")


def split_valid(writes: Sequence[Write]) -> tuple[list[Write], list[TableError]]:
    """The writes that a table can take, and what is wrong with the rest."""
    valid, errors = [], []
    for write in writes:
        try:
            check_write(write)
        except TableError as error:
            errors.append(error)
        else:
            valid.append(write)
    return valid, errors
