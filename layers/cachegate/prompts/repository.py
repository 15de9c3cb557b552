"""One team's prompts and tool sets, as their authors see them: publishing, labels, retiring, purging and history."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from cachegate import jsontext
from cachegate.errors import Conflict, Invalid, NotFound
from cachegate.jsontext import Json
from cachegate.prompts import items
from cachegate.prompts.erasure import Eraser
from cachegate.prompts.items import FORMAT, Canary, Kind, Manifest, Resource
from cachegate.prompts.moves import ReasonToStay, is_rollback, reason_to_stay
from cachegate.prompts.template import required_variables
from cachegate.storage.table import Clock, Item, Put, Table

MAX_LABELS = 100
_MAX_NAMED = 10
"""How many versions an error message lists."""

_T = TypeVar("_T")


class Publication(NamedTuple):
    version: int
    created: bool


class Version(NamedTuple):
    item: Item
    """The version's own item, with `time`, `by` and perhaps `note` and `source`."""
    retired: bool
    content: Json


class LabelState(NamedTuple):
    """A label after a request to move it."""

    version: int
    canary: Canary | None
    previous: int | None
    ended_canary: int | None = None
    reason_to_stay: ReasonToStay | None = None
    new_variables: Sequence[str] = ()
    """Those that calls through the label must now send, and did not have to before."""


class PromptRepository:
    """History credits each change to the key whose id is `author`, and shows `note` and `source` beside it."""

    def __init__(
        self, registry: Table, team: str, author: str, clock: Clock = time.time, *, note: str = "", source: str = ""
    ) -> None:
        self._registry = registry
        self._team = team
        self._clock = clock
        self._attribution = {"by": author} | _non_empty(note=note, source=source)

    def with_tools(self, prompt: Json) -> Json:
        """A prompt is stored with a copy of its tool set, so that the gateway has one thing to read."""
        if "toolSet" not in prompt:
            return prompt
        name, _, number = prompt["toolSet"].partition("@")
        return prompt | self.version("tool-set", name, int(number)).content

    def publish(self, kind: Kind, name: str, content: Json) -> Publication:
        """Content that equals the latest version makes no new one, unless that version is retired."""
        resource = Resource(kind, self._team, name)
        text = jsontext.dumps(content)
        digest = items.digest(text)
        lock_when_written: Put | None = None

        def attempt(manifest: Manifest) -> Publication | None:
            nonlocal lock_when_written
            if manifest.digest == digest and manifest.latest not in manifest.retired:
                return Publication(manifest.latest, created=False)
            # If the lock has changed since an earlier attempt wrote the content, a purge may have erased it.
            if (lock := items.content_lock(self._registry, self._team, digest)) != lock_when_written:
                self._registry.write(items.content_puts(self._team, text))
                lock_when_written = lock
            number = manifest.latest + 1
            item = {"digest": digest, "bytes": len(text), "toolSet": content.get("toolSet", "")}
            item |= {"textDigest": _text_digest(content)} if kind == "prompt" else {}
            puts = [Put(resource.key("version", number), self._attributed(item)), lock]
            changed, event = replace(manifest, latest=number, digest=digest), {"action": "publish", "version": number}
            return Publication(number, created=True) if self._commit(resource, changed, event, puts) else None

        return self._change(resource, attempt)

    def label(
        self,
        name: str,
        label: str,
        version: int | None,
        canary: Canary | None = None,
        *,
        unattended: bool = False,
        force: bool = False,
    ) -> LabelState:
        """Points a label at a version, and sets or ends its canary. With None for `version`, only the canary changes.

        An `unattended` move comes from a pipeline. It is not made if `reason_to_stay` finds a reason. Only a
        rollback or a forced move may make the label need a new variable.
        """
        resource = Resource("prompt", self._team, name)

        def attempt(manifest: Manifest) -> LabelState | None:
            previous, running = manifest.labels.get(label), manifest.canaries.get(label)
            main = version or items.select(resource, manifest, label)
            _check_label(resource, manifest, label, main, canary)
            new = canary and canary._replace(since=int(self._clock()))
            if unattended and previous:
                if main == previous:
                    return LabelState(previous, running, previous)
                equal = self._equal_versions(resource, main)
                alike = equal | self._versions_with_new_text(resource, previous, main)
                if reason := reason_to_stay(label, running, alike, self.history("prompt", name)):
                    return LabelState(previous, running, previous, reason_to_stay=reason)
                if previous in equal:  # The label's own content under a new number is no reason to end its canary.
                    new = new or running

            ended = running.version if running else None
            if running and new and running.version == new.version:
                new, ended = running._replace(percent=new.percent), None
            if (main, new) == (previous, running):
                return LabelState(main, new, previous)
            variables = self._new_variables(resource, label, previous, main, force=force) if previous else []
            if new and (not running or ended):
                variables += self._new_variables(resource, label, main, new.version, force=force, canary=True)
            state = LabelState(main, new, previous, ended, new_variables=variables)
            canaries = _without(manifest.canaries, label) | ({label: new} if new else {})
            changed = replace(manifest, labels=manifest.labels | {label: main}, canaries=canaries)
            event = _non_empty(action="label", version=main, label=label, previous=previous, endedCanary=ended)
            event |= {"canary": new.version, "percent": new.percent} if new else {}
            return state if self._commit(resource, changed, event) else None

        return self._change(resource, attempt)

    def unlabel(self, name: str, label: str) -> int:
        """Removes a label with its canary, and returns the version that it pointed at."""
        resource = Resource("prompt", self._team, name)

        def attempt(manifest: Manifest) -> int | None:
            version = items.select(resource, manifest, label)
            labels, canaries = _without(manifest.labels, label), _without(manifest.canaries, label)
            changed = replace(manifest, labels=labels, canaries=canaries)
            event = {"action": "unlabel", "version": version, "label": label}
            return version if self._commit(resource, changed, event) else None

        return self._change(resource, attempt)

    def retire(self, name: str, version: int) -> Manifest:
        """Stops serving a version, and ends its canaries. Returns the manifest from before."""
        resource = Resource("prompt", self._team, name)

        def attempt(manifest: Manifest) -> Manifest | None:
            if items.select(resource, manifest, version) in manifest.retired:
                return manifest
            canaries = _without(manifest.canaries, *manifest.canaries_on(version))
            changed = replace(manifest, retired=manifest.retired | {version}, canaries=canaries)
            return manifest if self._commit(resource, changed, {"action": "retire", "version": version}) else None

        return self._change(resource, attempt)

    def purge(self, kind: Kind, name: str, version: int) -> list[str]:
        """Retires a version and erases its text. Returns the other versions for which the same text is kept."""
        resource, reference = Resource(kind, self._team, name), f"{name}@{version}"
        eraser = Eraser(self._registry, self._team, self._clock)

        def attempt(manifest: Manifest) -> bool | None:
            if items.select(resource, manifest, version) in manifest.purged:
                return True
            if labels := manifest.labels_on(version):
                raise Conflict(f"{reference} has the label {_listed(labels)}. Move or delete it first.")
            if labels := manifest.canaries_on(version):
                raise Conflict(f"{reference} is the canary of {_listed(labels)}. Retire it first to end the canary.")
            users = eraser.prompts_with(reference) if kind == "tool-set" else []
            if live := [str(each) for each in users if not each.retired]:
                raise Conflict(f"{reference} is used by {_listed(live)}. Retire or purge each of them first.")
            changed = replace(manifest, retired=manifest.retired | {version}, purged=manifest.purged | {version})
            return self._commit(resource, changed, {"action": "purge", "version": version}) or None

        self._change(resource, attempt)
        kept = eraser.erase(resource, version) + (eraser.erase_copies(reference) if kind == "tool-set" else [])
        return list(map(str, kept))

    def purged_equal(self, kind: Kind, name: str, version: int) -> int | None:
        """The latest purged version that had the same content as this one."""
        resource = Resource(kind, self._team, name)
        purged = items.read_manifest(self._registry, resource).purged
        return max(purged & self._equal_versions(resource, version), default=None) if purged else None

    def manifests(self, kind: Kind, *, after: str | None, limit: int) -> list[tuple[str, Manifest]]:
        """Lists the team's prompts or tool sets by name."""
        rows = self._registry.query(items.list_partition(kind, self._team), after=after, limit=limit)
        return [(key.sk, Manifest.from_item(item)) for key, item in rows]

    def manifest(self, kind: Kind, name: str) -> Manifest:
        resource = Resource(kind, self._team, name)
        manifest = items.read_manifest(self._registry, resource)
        if not manifest.latest:
            raise NotFound(f"There is no {resource}.")
        return manifest

    def history(self, kind: Kind, name: str, *, before: int | None = None, limit: int | None = None) -> list[Item]:
        """The newest change first. `before` is a change's `revision`."""
        resource = Resource(kind, self._team, name)
        after = None if before is None else resource.key("event", before).sk
        rows = self._registry.query(resource.partition, "event#", after=after, limit=limit, reverse=True)
        return [item for _, item in rows]

    def version(self, kind: Kind, name: str, number: int) -> Version:
        resource = Resource(kind, self._team, name)
        manifest = items.read_manifest(self._registry, resource)
        if items.select(resource, manifest, number) in manifest.purged:
            raise NotFound(f"The {resource}@{number} was purged, and its text is gone.")
        item = items.read_version(self._registry, resource, number)
        content = jsontext.loads(items.read_content(self._registry, self._team, item))
        return Version(item, number in manifest.retired, content)

    def _new_variables(
        self, resource: Resource, label: str, current: int, target: int, *, force: bool, canary: bool = False
    ) -> list[str]:
        """The variables that `target` needs and `current` does not. Raises Conflict if the label may not need any."""
        name = resource.name
        before, after = (required_variables(self.version("prompt", name, each).content) for each in (current, target))
        new = [variable for variable in after if variable not in before]
        if not new or force:
            return new
        equal, history = self._equal_versions(resource, target), self.history("prompt", name)
        if not canary and is_rollback(label, current, target, equal, history):
            return new
        raise Conflict(
            f"{name}@{target} needs a value for {_listed(new)}, which {name}@{label} (version {current}) does not, so "
            "calls that send none would fail. Either publish it with a value under `defaults`, or, once every caller "
            'sends one, force the change: --force, or "force": true in the API.'
        )

    def _equal_versions(self, resource: Resource, version: int) -> set[int]:
        versions = items.read_versions(self._registry, resource)
        return {number for number, item in versions.items() if item["digest"] == versions[version]["digest"]}

    def _versions_with_new_text(self, resource: Resource, old: int, new: int) -> set[int]:
        """The versions with `new`'s text, whatever their tools, so that editing a tool set cannot undo a rollback.

        There are none if `old` has that text too: only the tools differ then, and new ones may be the fix.
        """
        before, after = (_text_digest(self.version("prompt", resource.name, each).content) for each in (old, new))
        versions = items.read_versions(self._registry, resource) if after != before else {}
        return {number for number, item in versions.items() if item.get("textDigest") == after}

    def _change(self, resource: Resource, attempt: Callable[[Manifest], _T | None]) -> _T:
        """Runs `attempt` on a freshly read manifest, and again each time that another writer got there first."""
        return items.retry(resource, lambda: attempt(items.read_manifest(self._registry, resource)))

    def _commit(self, resource: Resource, changed: Manifest, event: Item, also: Sequence[Put] = ()) -> bool:
        """Writes the manifest and its history event, or returns False if another writer has changed the manifest."""
        revision = changed.revision + 1
        logged = Put(resource.key("event", revision), self._attributed(event | {"revision": revision}))
        return self._registry.transact([replace(changed, updated=int(self._clock())).put(resource), logged, *also])

    def _attributed(self, item: Item) -> Item:
        return {"format": FORMAT, "time": int(self._clock())} | self._attribution | item


def _check_label(resource: Resource, manifest: Manifest, label: str, version: int, canary: Canary | None) -> None:
    for number in [version, *([canary.version] if canary else [])]:
        if items.select(resource, manifest, number) in manifest.retired:
            state = "was purged" if number in manifest.purged else "is retired"
            raise Conflict(f"The {resource}@{number} {state}. Publish its content again to use it.")
    if canary and canary.version == version:
        raise Invalid(f"Version {version} cannot be both the main version of {label} and its canary.")
    if label not in manifest.labels and len(manifest.labels) >= MAX_LABELS:
        raise Conflict(f"The {resource} already has {MAX_LABELS} labels, which is the limit. Delete one first.")


def _text_digest(prompt: Json) -> str:
    """The hash of a prompt without its tool set."""
    fields = ("system", "variables", "messages", "defaults")
    return items.digest(jsontext.dumps([prompt[field] for field in fields if field in prompt]))


def _non_empty(**attributes: str | int | None) -> Item:
    return {name: value for name, value in attributes.items() if value}


def _without(by_label: dict[str, _T], *labels: str) -> dict[str, _T]:
    return {label: value for label, value in by_label.items() if label not in labels}


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MAX_NAMED
    return ", ".join(names[:_MAX_NAMED]) + (f" and {more} more" if more > 0 else "")
