"""How prompts and tool sets are stored in the registry table.

    pk                    sk            has
    KINDs#TEAM            NAME          the manifest: the latest number, labels and canaries, what is retired or purged
    KIND#TEAM#NAME        version#N     where a version's content is, and who published it
    KIND#TEAM#NAME        event#N       one change
    content#TEAM#DIGEST   part#N        a slice of the content's JSON text
    content#TEAM#DIGEST   lock          a counter that each publish or erasure of that content increments

Content is written first, under its own hash, where nothing refers to it. One transaction then writes the version
and updates the manifest, so a publisher that dies midway leaves nothing visible and uses up no number.
"""

import hashlib
import random
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self, TypeVar

from cachegate import jsontext
from cachegate.errors import Conflict, NotFound
from cachegate.storage.table import Item, Key, Put, Table, TableError

FORMAT = 1
PART_BYTES = 350_000
"""DynamoDB allows 400 KB an item."""

NAME = "[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
LABEL = "[A-Za-z][A-Za-z0-9._-]{0,63}"
"""A label starts with a letter, so that `NAME@3` can only mean a number."""
MAX_VERSION = 999_999_999

_CONTENTION_SECONDS = 20
_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.02, 0.5

_T = TypeVar("_T")
Kind = Literal["prompt", "tool-set"]


class Resource(NamedTuple):
    """One team's prompt or tool set, with all of its versions."""

    kind: Kind
    team: str
    name: str

    @property
    def partition(self) -> str:
        return f"{self.kind}#{self.team}#{self.name}"

    @property
    def manifest_key(self) -> Key:
        return Key(list_partition(self.kind, self.team), self.name)

    def key(self, series: Literal["version", "event"], number: int) -> Key:
        return Key(self.partition, f"{series}#{number:010d}")

    def __str__(self) -> str:
        return f"{self.kind.replace('-', ' ')} {self.name}"


class Canary(NamedTuple):
    """A second version, to which a label sends a share of new conversations."""

    version: int
    percent: int
    since: int = 0
    """When this version became the canary. A change of share keeps it."""


@dataclass(frozen=True, slots=True)
class Manifest:
    """The mutable state of a resource. Each change replaces it, with `revision` as an optimistic lock."""

    revision: int = 0
    latest: int = 0
    digest: str = ""
    """The SHA-256 of the latest version's content."""
    updated: int = 0
    labels: dict[str, int] = field(default_factory=dict)
    retired: frozenset[int] = frozenset()
    canaries: dict[str, Canary] = field(default_factory=dict)
    """By label."""
    purged: frozenset[int] = frozenset()
    """Each of these is retired too."""

    @classmethod
    def from_item(cls, item: Item) -> Self:
        labels, retired = jsontext.loads(item["labels"]), frozenset(jsontext.loads(item["retired"]))
        canaries = {label: Canary(*fields) for label, fields in jsontext.loads(item.get("canaries", "{}")).items()}
        purged = frozenset(jsontext.loads(item.get("purged", "[]")))
        return cls(item["revision"], item["latest"], item["digest"], item["updated"], labels, retired, canaries, purged)

    def put(self, resource: Resource) -> Put:
        """Stores this as the next revision, on condition that the stored revision is still `self.revision`."""
        item: Item = {
            "format": FORMAT,
            "revision": self.revision + 1,
            "latest": self.latest,
            "digest": self.digest,
            "updated": self.updated,
            "labels": jsontext.dumps(self.labels).decode(),
            "retired": jsontext.dumps(sorted(self.retired)).decode(),
            "canaries": jsontext.dumps(self.canaries).decode(),
            "purged": jsontext.dumps(sorted(self.purged)).decode(),
        }
        return Put(resource.manifest_key, item, expect={"revision": self.revision or None})

    def labels_on(self, version: int) -> list[str]:
        return sorted(label for label, number in self.labels.items() if number == version)

    def canaries_on(self, version: int) -> list[str]:
        """The labels whose canary it is."""
        return sorted(label for label, canary in self.canaries.items() if canary.version == version)

    def find(self, selector: str | int) -> int | None:
        """The number that a label or a number stands for."""
        if isinstance(selector, str) and not re.fullmatch("[0-9]{1,18}", selector):
            return self.labels.get(selector)
        return int(selector) if 1 <= int(selector) <= self.latest else None


def list_partition(kind: Kind, team: str) -> str:
    return f"{kind}s#{team}"


def read_manifest(table: Table, resource: Resource) -> Manifest:
    """An empty manifest stands for a resource that was never published."""
    if not re.fullmatch(NAME, resource.name):
        raise NotFound("That is not a valid name. A name is 1 to 64 letters, digits, dots, dashes and underscores.")
    (item,) = read(table, [resource.manifest_key])
    return Manifest.from_item(item) if item else Manifest()


def select(resource: Resource, manifest: Manifest, selector: str | int) -> int:
    """Like `Manifest.find`, but raises NotFound with what does exist."""
    if not manifest.latest:
        raise NotFound(f"There is no {resource}.")
    if number := manifest.find(selector):
        return number
    if re.fullmatch(LABEL, str(selector)):
        labels = ", ".join(sorted(manifest.labels))
        others = f"Its labels are {labels}" if labels else "Promote a version first"
        raise NotFound(f"The {resource} has no label {selector}. {others}.")
    wanted = f"version {selector}" if re.fullmatch("[0-9]{1,18}", str(selector)) else "such label or version"
    raise NotFound(f"The {resource} has no {wanted}. The latest version is {manifest.latest}.")


def read_version(table: Table, resource: Resource, number: int) -> Item:
    (item,) = read(table, [resource.key("version", number)])
    if item is None:
        raise TableError(f"version {number} of the {resource} is missing")
    return item


def read_versions(table: Table, resource: Resource) -> dict[int, Item]:
    return {int(key.sk.removeprefix("version#")): item for key, item in table.query(resource.partition, "version#")}


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def content_puts(team: str, content: bytes) -> list[Put]:
    return [
        Put(key, {"format": FORMAT, "data": content[index * PART_BYTES : (index + 1) * PART_BYTES]})
        for index, key in enumerate(_part_keys(team, digest(content), len(content)))
    ]


def erasure_puts(team: str, version: Item, now: float) -> list[Put]:
    """Overwrites a version's content with empty items that have already expired, which the table then deletes."""
    keys = _part_keys(team, version["digest"], version["bytes"])
    return [Put(key, {"format": FORMAT}, expires=int(now)) for key in keys]


def content_lock(table: Table, team: str, digest: str) -> Put:
    """A put that fails its transaction if this content is published or erased between this call and the transaction.

    Equal content is stored once. Without the lock, a purge could erase it just as another version began to share it.
    """
    key = Key(f"content#{team}#{digest}", "lock")
    (item,) = read(table, [key])
    revision = item["revision"] if item else 0
    return Put(key, {"format": FORMAT, "revision": revision + 1}, expect={"revision": revision or None})


def read_content(table: Table, team: str, version: Item) -> bytes:
    parts = read(table, _part_keys(team, version["digest"], version["bytes"]))
    content = b"".join(part["data"] for part in parts if part)
    if digest(content) != version["digest"]:
        raise TableError("a version's content does not match its hash")
    return content


def read(table: Table, keys: Sequence[Key]) -> list[Item | None]:
    """Reads every key. A batched get may return only some of them, especially when the items are large."""
    found: dict[Key, Item | None] = {}
    while unknown := [key for key in keys if key not in found]:
        if not (answers := table.get(unknown)):
            raise TableError("the table answered for none of the keys")
        found |= answers
    return [found[key] for key in keys]


def retry(resource: Resource, attempt: Callable[[], _T | None]) -> _T:
    """Repeats a conditional write, with jittered backoff. `attempt` returns None when its condition failed."""
    deadline = time.monotonic() + _CONTENTION_SECONDS
    pause = _FIRST_PAUSE_SECONDS
    while time.monotonic() < deadline:
        if (result := attempt()) is not None:
            return result
        time.sleep(random.uniform(0, pause))
        pause = min(2 * pause, _MAX_PAUSE_SECONDS)
    raise Conflict(f"Too many others are changing the {resource} at once. Try again.")


def _part_keys(team: str, digest: str, size: int) -> list[Key]:
    return [Key(f"content#{team}#{digest}", f"part#{index:03d}") for index in range(-(-size // PART_BYTES))]
