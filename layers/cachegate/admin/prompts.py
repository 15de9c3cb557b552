"""The routes of prompts and tool sets."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import msgspec

from cachegate.admin import prompt_schemas as schemas
from cachegate.admin.identity import key_note
from cachegate.admin.prompt_schemas import Label, Name, Number, as_int
from cachegate.admin.routing import AdminRequest, Limit, Routes, page, timestamp
from cachegate.errors import Invalid
from cachegate.jsontext import Json
from cachegate.prompts import content
from cachegate.prompts.content import NewPrompt, NewToolSet
from cachegate.prompts.items import Canary, Kind, Manifest
from cachegate.prompts.linting import findings_of
from cachegate.prompts.listing import lines
from cachegate.prompts.repository import PromptRepository, Version
from cachegate.storage.table import Item

routes = Routes()


@routes.add("POST /v1/prompts/{name}/versions", "manage", statuses=(201, 404, 409, 413))
def publish_prompt(request: AdminRequest, name: Name, body: NewPrompt) -> schemas.Published:
    """Publish a version of a prompt.

    Answers 201 for a new version, and 200 when the latest version already has this content.
    """
    repository = _repository(request, body)
    return _publish(request, repository, "prompt", name, repository.with_tools(content.prompt_content(body)))


@routes.add("GET /v1/prompts", "read", "manage")
def list_prompts(request: AdminRequest, cursor: Name | None = None, limit: Limit = 100) -> schemas.PromptList:
    """List the team's prompts by name."""
    return cast(schemas.PromptList, _list(request, "prompt", _prompt_summary, cursor, limit))


@routes.add("GET /v1/prompts/{name}", "read", "manage", statuses=(404,))
def get_prompt(
    request: AdminRequest, name: Name, cursor: Number | None = None, limit: Limit = 100
) -> schemas.PromptHistory:
    """Get a prompt's labels and its history, newest first."""
    summary = _prompt_summary(name, _repository(request).manifest("prompt", name))
    return {**summary, **_history(request, "prompt", name, cursor, limit)}


@routes.add("GET /v1/prompts/{name}/versions/{version}", "read", "manage", statuses=(404,))
def get_prompt_version(request: AdminRequest, name: Name, version: Number) -> schemas.PromptVersion:
    """Get the content of a version of a prompt, even a retired one, unless it was purged."""
    found = _repository(request).version("prompt", name, version)
    return {
        **_metadata(request, name, version, found),
        "retired": found.retired,
        "system": found.content["system"],
        "variables": found.content["variables"],
        "defaults": found.content.get("defaults", {}),
        "messages": found.content["messages"],
        "toolSet": found.content.get("toolSet"),
    }


@routes.add("GET /v1/prompts/{name}/versions/{version}/text", "read", "manage", statuses=(404,))
def get_prompt_text(request: AdminRequest, name: Name, version: Number) -> schemas.VersionText:
    """Get a version of a prompt, with its tools, laid out to be read and compared line by line."""
    return {"lines": list(lines(_repository(request).version("prompt", name, version).content))}


@routes.add("PUT /v1/prompts/{name}/labels/{label}", "manage", statuses=(404, 409, 413))
def move_label(request: AdminRequest, name: Name, label: Label, body: schemas.LabelTarget) -> schemas.MovedLabel:
    """Point a label at a version, to promote it or to roll back, and start, change or end its canary.

    Answers 409 if the version needs a variable that the label's does not, unless this is a rollback or is forced.
    """
    share = body.get("canary")
    if not share and "version" not in body:
        raise Invalid("version is missing.")
    if share and body.get("unattended"):
        raise Invalid("An unattended request cannot set a canary.")
    canary = Canary(as_int(share["version"]), as_int(share["percent"])) if share else None
    version, unattended, force = as_int(body.get("version")), body.get("unattended", False), body.get("force", False)
    state = _repository(request, body).label(name, label, version, canary, unattended=unattended, force=force)
    moved: schemas.MovedLabel = {"label": label, "version": state.version, "previous": state.previous}
    if state.canary:
        moved["canary"] = _running(state.canary)
    if state.ended_canary:
        moved["endedCanary"] = state.ended_canary
    if state.new_variables:
        moved["newVariables"] = list(state.new_variables)
    if state.reason_to_stay:
        moved["held"] = state.reason_to_stay
    return moved


@routes.add("DELETE /v1/prompts/{name}/labels/{label}", "manage", statuses=(404, 409))
def delete_label(request: AdminRequest, name: Name, label: Label) -> schemas.DeletedLabel:
    """Remove a label and its canary. Calls through it then fail, even in conversations under way."""
    return {"label": label, "previous": _repository(request).unlabel(name, label)}


@routes.add("POST /v1/prompts/{name}/versions/{version}/retire", "manage", statuses=(404, 409))
def retire_prompt_version(request: AdminRequest, name: Name, version: Number) -> schemas.RetiredVersion:
    """Stop serving a version, even to conversations that began with it."""
    before = _repository(request).retire(name, version)
    retired: schemas.RetiredVersion = {"version": version, "labels": before.labels_on(version)}
    if ended := before.canaries_on(version):
        retired["endedCanaries"] = ended
    return retired


@routes.add("DELETE /v1/prompts/{name}/versions/{version}", "manage", statuses=(404, 409))
def purge_prompt_version(request: AdminRequest, name: Name, version: Number) -> schemas.PurgedVersion:
    """Erase a version's text for good. Its number, history and usage stay.

    Answers 409 while a label or a canary is on it. Gateways stop serving it within 10 seconds, and the table's
    backups keep it for up to 35 days.
    """
    return {"version": version, "keptFor": _repository(request).purge("prompt", name, version)}


@routes.add("POST /v1/tool-sets/{name}/versions", "manage", statuses=(201, 409, 413))
def publish_tool_set(request: AdminRequest, name: Name, body: NewToolSet) -> schemas.Published:
    """Publish a version of a tool set.

    Answers 201 for a new version, and 200 when the latest version already has this content.
    """
    return _publish(request, _repository(request, body), "tool-set", name, content.tool_set_content(body))


@routes.add("GET /v1/tool-sets", "read", "manage")
def list_tool_sets(request: AdminRequest, cursor: Name | None = None, limit: Limit = 100) -> schemas.ToolSetList:
    """List the team's tool sets by name."""
    return cast(schemas.ToolSetList, _list(request, "tool-set", _summary, cursor, limit))


@routes.add("GET /v1/tool-sets/{name}", "read", "manage", statuses=(404,))
def get_tool_set(
    request: AdminRequest, name: Name, cursor: Number | None = None, limit: Limit = 100
) -> schemas.ToolSetHistory:
    """Get a tool set's history, newest first."""
    summary = _summary(name, _repository(request).manifest("tool-set", name))
    return {**summary, **_history(request, "tool-set", name, cursor, limit)}


@routes.add("GET /v1/tool-sets/{name}/versions/{version}", "read", "manage", statuses=(404,))
def get_tool_set_version(request: AdminRequest, name: Name, version: Number) -> schemas.ToolSetVersion:
    """Get the tools of a version of a tool set."""
    found = _repository(request).version("tool-set", name, version)
    return {**_metadata(request, name, version, found), "tools": found.content["tools"]}


@routes.add("GET /v1/tool-sets/{name}/versions/{version}/text", "read", "manage", statuses=(404,))
def get_tool_set_text(request: AdminRequest, name: Name, version: Number) -> schemas.VersionText:
    """Get a version of a tool set, laid out to be read and compared line by line."""
    return {"lines": list(lines(_repository(request).version("tool-set", name, version).content))}


@routes.add("DELETE /v1/tool-sets/{name}/versions/{version}", "manage", statuses=(404, 409))
def purge_tool_set_version(request: AdminRequest, name: Name, version: Number) -> schemas.PurgedVersion:
    """Erase a version's tools for good, with the copies that retired prompts have.

    Answers 409 while a prompt version that is not retired uses it. The table's backups keep it for up to 35 days.
    """
    return {"version": version, "keptFor": _repository(request).purge("tool-set", name, version)}


def _repository(request: AdminRequest, body: Mapping[str, Any] = {}) -> PromptRepository:
    caller, note, source = request.caller, body.get("note", ""), body.get("source", "")
    return PromptRepository(
        request.tables.registry, caller.namespace, caller.name, request.clock, note=note, source=source
    )


def _publish(
    request: AdminRequest, repository: PromptRepository, kind: Kind, name: str, stored: Json
) -> schemas.Published:
    version, created = repository.publish(kind, name, stored)
    request.status = 201 if created else 200
    published: schemas.Published = {"version": version, "findings": msgspec.to_builtins(findings_of(stored))}
    if created and (purged := repository.purged_equal(kind, name, version)):
        published["wasPurged"] = purged
    return published


def _list(
    request: AdminRequest, kind: Kind, summary: Callable[[str, Manifest], object], cursor: str | None, limit: int
) -> Json:
    manifests = _repository(request).manifests(kind, after=cursor, limit=limit + 1)
    manifests, following = page(manifests, limit, lambda entry: entry[0])
    return {"items": [summary(name, manifest) for name, manifest in manifests], "next": following}


def _history(request: AdminRequest, kind: Kind, name: str, cursor: int | None, limit: int) -> schemas.History:
    events = _repository(request).history(kind, name, before=cursor, limit=limit + 1)
    events, following = page(events, limit, lambda event: event["revision"])
    key_notes = _key_notes(request, events)
    return {"history": [_change(event, key_notes) for event in events], "next": following}


def _summary(name: str, manifest: Manifest) -> schemas.ToolSetSummary:
    updated, purged = timestamp(manifest.updated), sorted(manifest.purged)
    return {"name": name, "latest": manifest.latest, "updated": updated, "purged": purged}


def _prompt_summary(name: str, manifest: Manifest) -> schemas.PromptSummary:
    canaries = {label: _running(canary) for label, canary in manifest.canaries.items()}
    retired = sorted(manifest.retired)
    return {**_summary(name, manifest), "labels": manifest.labels, "canaries": canaries, "retired": retired}


def _running(canary: Canary) -> schemas.RunningCanary:
    return {"version": canary.version, "percent": canary.percent, "since": timestamp(canary.since)}


def _change(event: Item, key_notes: Mapping[str, str | None]) -> schemas.Change:
    return {
        **_attribution(event, key_notes),
        "action": event["action"],
        "version": event["version"],
        "label": event.get("label"),
        "previous": event.get("previous"),
        "canary": {"version": event["canary"], "percent": event["percent"]} if "canary" in event else None,
        "endedCanary": event.get("endedCanary"),
    }


def _metadata(request: AdminRequest, name: str, number: int, version: Version) -> schemas.VersionMetadata:
    return {"name": name, "version": number, **_attribution(version.item, _key_notes(request, [version.item]))}


def _attribution(item: Item, key_notes: Mapping[str, str | None]) -> schemas.Attribution:
    return {
        "time": timestamp(item["time"]),
        "by": item["by"],
        "keyNote": key_notes[item["by"]],
        "note": item.get("note"),
        "source": item.get("source"),
    }


def _key_notes(request: AdminRequest, changes: Sequence[Item]) -> dict[str, str | None]:
    return {key_id: key_note(request, key_id) for key_id in {change["by"] for change in changes}}
