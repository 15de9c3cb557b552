"""Erases the text of purged versions from the registry.

Text can be in more places than its own version. Versions with equal content share one stored copy, across all of a
team's names, and each prompt version is stored with a copy of its tool set. No index lists these, so a purge reads
every version's item. Each step is one transaction, and a purge that is cut short is finished by repeating it.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from cachegate import background, jsontext
from cachegate.prompts import items
from cachegate.prompts.items import Kind, Manifest, Resource
from cachegate.storage.table import Clock, Item, Put, Table

_PARALLEL_QUERIES = 16


class StoredVersion(NamedTuple):
    resource: Resource
    number: int
    item: Item
    retired: bool

    def __str__(self) -> str:
        return f"{self.resource.name}@{self.number}"


class Eraser:
    def __init__(self, registry: Table, team: str, clock: Clock) -> None:
        self._registry = registry
        self._team = team
        self._clock = clock

    def erase(self, resource: Resource, number: int) -> list[StoredVersion]:
        """Erases a purged version's content, or returns the other versions that share it."""

        def attempt() -> list[StoredVersion] | None:
            item = items.read_version(self._registry, resource, number)
            lock = items.content_lock(self._registry, self._team, item["digest"])
            if sharing := [each for each in self._unpurged(resource.kind) if each.item["digest"] == item["digest"]]:
                return sharing
            erasure = items.erasure_puts(self._team, item, self._clock())
            return [] if self._registry.transact([lock, *erasure]) else None

        return items.retry(resource, attempt)

    def prompts_with(self, tool_set: str) -> list[StoredVersion]:
        """The prompt versions that have a copy of a tool set, which is given as NAME@NUMBER."""
        return [version for version in self._unpurged("prompt") if self._tool_set_of(version) == tool_set]

    def erase_copies(self, tool_set: str) -> list[StoredVersion]:
        """Removes a tool set's copy from each retired prompt version. Returns the versions that still have one."""
        users = self.prompts_with(tool_set)
        for version in [each for each in users if each.retired]:
            users.remove(version)
            shared = any(other.item["digest"] == version.item["digest"] for other in users)
            items.retry(version.resource, partial(self._erase_copy, version, shared))
        return users

    def _erase_copy(self, version: StoredVersion, shared: bool) -> bool | None:
        manifest = items.read_manifest(self._registry, version.resource)
        item = items.read_version(self._registry, version.resource, version.number)
        if version.number in manifest.purged or item != version.item:
            return True  # Another purge came first.
        content = jsontext.loads(items.read_content(self._registry, self._team, item))
        del content["tools"]
        text = jsontext.dumps(content)
        lock = items.content_lock(self._registry, self._team, digest := items.digest(text))
        self._registry.write(items.content_puts(self._team, text))
        moved = item | {"digest": digest, "bytes": len(text), "toolSet": ""}
        puts = [lock, manifest.put(version.resource), Put(version.resource.key("version", version.number), moved)]
        erasure = [] if shared else items.erasure_puts(self._team, item, self._clock())
        return self._registry.transact([*puts, *erasure]) or None

    def _tool_set_of(self, version: StoredVersion) -> str:
        """An item that the first release wrote has no `toolSet`, so its content is read instead."""
        item = version.item
        named = item if "toolSet" in item else jsontext.loads(items.read_content(self._registry, self._team, item))
        return str(named.get("toolSet", ""))

    def _unpurged(self, kind: Kind) -> list[StoredVersion]:
        rows = self._registry.query(items.list_partition(kind, self._team))
        jobs = [
            partial(self._versions, Resource(kind, self._team, key.sk), Manifest.from_item(row)) for key, row in rows
        ]
        batches = (jobs[start : start + _PARALLEL_QUERIES] for start in range(0, len(jobs), _PARALLEL_QUERIES))
        return [version for batch in batches for versions in background.run_all(batch) for version in versions]

    def _versions(self, resource: Resource, manifest: Manifest) -> Sequence[StoredVersion]:
        return [
            StoredVersion(resource, number, item, number in manifest.retired)
            for number, item in items.read_versions(self._registry, resource).items()
            if number not in manifest.purged
        ]
