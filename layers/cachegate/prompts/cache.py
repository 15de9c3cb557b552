"""The gateway's view of stored prompts: read-only, cached, and still served while the table is down.

A version's content never changes, so it is read once. A prompt's manifest holds its labels, which move, so a call
reads it again after `FRESH_SECONDS` and waits only briefly for the result. Nothing is refreshed between calls, because
Lambda freezes an idle instance. The first call after `STALE_SECONDS` therefore waits longer: the cached labels may be
hours old, and the connections are cold.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from cachetools import LRUCache, cached

from cachegate import jsontext
from cachegate.background import CachedRead, Freshness
from cachegate.errors import NotFound, Unavailable
from cachegate.prompts import items
from cachegate.prompts.items import Canary, Manifest, Resource
from cachegate.prompts.template import Prompt
from cachegate.storage.table import Clock, Table, TableError

FRESH_SECONDS = 9
WAIT_SECONDS = 0.1
STALE_SECONDS = 30
STALE_WAIT_SECONDS = 2
CACHE_BYTES = 32 * 2**20

_FRESHNESS = Freshness(FRESH_SECONDS, STALE_SECONDS, retry_after=FRESH_SECONDS)


class Retired(NotFound):
    """The version exists, but is no longer served."""


class Target(NamedTuple):
    """What a label or a number stands for."""

    version: int
    canary: Canary | None
    changed: int | None
    """When the prompt last changed, or None if it has no other version that a conversation could be on."""
    stale: bool
    """The manifest has not been read for `STALE_SECONDS`, so the label may have moved."""
    has_canary: bool
    """Some label of the prompt has a canary, so its calls are counted for comparison."""


class PromptCache:
    """Safe to share between threads."""

    def __init__(
        self,
        registry: Table,
        clock: Clock = time.time,
        *,
        cache_bytes: int = CACHE_BYTES,
        wait_seconds: float = WAIT_SECONDS,
    ) -> None:
        self._registry = registry
        self._clock = clock
        self._wait_seconds = wait_seconds
        self._lock = threading.Lock()
        self._manifests: dict[Resource, CachedRead[Manifest]] = {}
        self._prompts: LRUCache[tuple[Resource, int], tuple[Prompt, int]] = LRUCache(cache_bytes, itemgetter(1))
        # With a condition, calls that miss together share one read.
        self._prompt = cached(self._prompts, condition=threading.Condition(self._lock))(self._read_prompt)

    def resolve(self, team: str, name: str, selector: str | int) -> Target:
        resource = Resource("prompt", team, name)
        manifest = self._manifest(resource, selector)
        return Target(
            items.select(resource, manifest, selector),
            manifest.canaries.get(str(selector)),
            changed=manifest.updated if manifest.latest - len(manifest.retired) > 1 else None,
            stale=self._manifests[resource].is_stale,
            has_canary=bool(manifest.canaries),
        )

    def load(self, team: str, name: str, version: int) -> Prompt:
        resource = Resource("prompt", team, name)
        manifest = self._manifest(resource, version)
        if items.select(resource, manifest, version) in manifest.retired:
            raise Retired(f"The prompt {name}@{version} is retired.")
        return self._prompt(resource, version)[0]

    def _manifest(self, resource: Resource, selector: str | int) -> Manifest:
        entry = self._manifests.get(resource)
        if entry is None:
            read = partial(self._read_manifest, resource)
            entry = CachedRead(read, self._clock, _FRESHNESS, "Reading a prompt's labels failed")
        elif entry.value.find(selector):  # What the cached manifest lacks may have been published a moment ago.
            return entry.get(STALE_WAIT_SECONDS, self._wait_seconds)
        with _reading(resource):
            manifest = entry.load()
        if manifest.latest:  # Callers choose the names, so only those that exist take up memory.
            self._manifests.setdefault(resource, entry)
        return manifest

    def _read_manifest(self, resource: Resource) -> Manifest:
        manifest = items.read_manifest(self._registry, resource)
        with self._lock:
            for version in manifest.retired:
                self._prompts.pop((resource, version), None)
        return manifest

    def _read_prompt(self, resource: Resource, version: int) -> tuple[Prompt, int]:
        """The prompt, and its size in bytes."""
        with _reading(resource):
            item = items.read_version(self._registry, resource, version)
            content = items.read_content(self._registry, resource.team, item)
        return Prompt(resource.name, version, jsontext.loads(content)), len(content)


@contextmanager
def _reading(resource: Resource) -> Iterator[None]:
    try:
        yield
    except TableError as error:
        raise Unavailable(f"The {resource} could not be read just now. Try again.") from error
