"""What the routes of prompts and tool sets take and answer. Each class is a schema in the OpenAPI document."""

from typing import Annotated, Any, Literal, NotRequired

import msgspec
from pydantic import BeforeValidator, Field
from typing_extensions import TypedDict

from cachegate.admin.planning import Finding
from cachegate.admin.routing import Next, Time
from cachegate.prompts import items
from cachegate.prompts.content import Message, Note, Source, SystemBlock, Tool, closed
from cachegate.prompts.moves import ReasonToStay


def as_int(value: Any) -> Any:
    """Turns `3.0` into 3, because JSON Schema counts it as an integer. Any other value is returned as it is."""
    return int(number) if isinstance(value, msgspec.Raw) and (number := float(bytes(value))).is_integer() else value


Name = Annotated[str, Field(pattern=f"^{items.NAME}$")]
Label = Annotated[str, Field(pattern=f"^{items.LABEL}$")]
Number = Annotated[int, Field(ge=1, le=items.MAX_VERSION)]
EndedCanary = Annotated[int, Field(description="The version whose canary this ended.")]


class Published(TypedDict):
    version: int
    findings: list[Finding]
    wasPurged: NotRequired[Annotated[int, Field(description="A purged version whose text this has stored again.")]]


@closed
class CanaryShare(TypedDict):
    """A second version, and the share of new conversations that get it."""

    version: Annotated[Number, BeforeValidator(as_int)]
    percent: Annotated[int, Field(ge=1, le=99), BeforeValidator(as_int)]


class RunningCanary(TypedDict):
    version: int
    percent: int
    since: Annotated[Time, Field(description="When this version became the canary.")]


class ToolSetSummary(TypedDict):
    name: str
    latest: int
    updated: Time
    purged: list[int]


class PromptSummary(ToolSetSummary):
    labels: dict[str, int]
    canaries: Annotated[dict[str, RunningCanary], Field(description="By label.")]
    retired: Annotated[list[int], Field(description="Purged versions are among them.")]


class ToolSetList(TypedDict):
    items: list[ToolSetSummary]
    next: Next


class PromptList(TypedDict):
    items: list[PromptSummary]
    next: Next


class Attribution(TypedDict):
    time: Time
    by: Annotated[str, Field(description="The id of the key that made the change, or its token's subject.")]
    keyNote: Annotated[str | None, Field(description="The operator's note on that key, such as whose it is.")]
    note: str | None
    source: str | None


class Change(Attribution):
    action: Literal["publish", "label", "unlabel", "retire", "purge"]
    version: int
    label: str | None
    previous: Annotated[int | None, Field(description="The version that the label pointed at before.")]
    canary: CanaryShare | None
    endedCanary: EndedCanary | None


class History(TypedDict):
    history: list[Change]
    next: Next


class ToolSetHistory(ToolSetSummary, History):
    pass


class PromptHistory(PromptSummary, History):
    pass


class VersionMetadata(Attribution):
    name: str
    version: int


class ToolSetVersion(VersionMetadata):
    tools: list[Tool]


class PromptVersion(VersionMetadata):
    retired: bool
    system: list[SystemBlock]
    variables: list[str]
    defaults: dict[str, str]
    messages: list[Message]
    toolSet: str | None


class VersionText(TypedDict):
    lines: list[str]


@closed
class LabelTarget(TypedDict, total=False):
    version: Annotated[
        Number, BeforeValidator(as_int), Field(description="With a canary, leave it out to keep the label's version.")
    ]
    canary: Annotated[CanaryShare | None, Field(description="Without it, the label's canary ends.")]
    unattended: Annotated[
        bool,
        Field(description="For a pipeline. Nothing changes if it would undo a rollback, or promote the canary."),
    ]
    force: Annotated[bool, Field(description="Make the change even if the label would then need a new variable.")]
    note: Note
    source: Source


class MovedLabel(TypedDict):
    label: str
    version: int
    previous: int | None
    canary: NotRequired[RunningCanary]
    endedCanary: NotRequired[EndedCanary]
    newVariables: NotRequired[
        Annotated[list[str], Field(description="Calls must now send these, after a rollback or a forced change.")]
    ]
    held: NotRequired[
        Annotated[ReasonToStay, Field(description="Why an unattended request left the label where it was.")]
    ]


class DeletedLabel(TypedDict):
    label: str
    previous: int


class RetiredVersion(TypedDict):
    version: int
    labels: Annotated[list[str], Field(description="The labels that still point at it. Calls through them fail.")]
    endedCanaries: NotRequired[Annotated[list[str], Field(description="The labels whose canary it was.")]]


class PurgedVersion(TypedDict):
    version: int
    keptFor: Annotated[
        list[str], Field(description="Other versions, as NAME@NUMBER, that have the same text. It stays until they go.")
    ]
