"""What a label's history says about a move: whether it is a rollback, and whether a pipeline may make it.

A pipeline pushes the same folder on every commit, and knows nothing of what people did in between. It must not undo
their rollback, nor give all the traffic to a version that they are trying on a share of it.
"""

from collections.abc import Collection, Iterable
from typing import Literal

from cachegate.prompts.items import Canary
from cachegate.storage.table import Item

ReasonToStay = Literal["rolled-back", "canary"]


def is_rollback(label: str, current: int, target: int, equal: Collection[int], events: Iterable[Item]) -> bool:
    """Whether the label goes back to an earlier version, or to the content of one that it has been on.

    `equal` are the versions with the target's content, which gets a new number when a commit is reverted and pushed.
    """
    served = (event["version"] for event in events if event.get("label") == label)
    return target < current or any(version < current and version in equal for version in served)


def reason_to_stay(
    label: str, canary: Canary | None, versions: Collection[int], events: Iterable[Item]
) -> ReasonToStay | None:
    """Why the label must not move to some content, going by the last thing that it did with that content.

    `versions` are all that have the content, because retired content gets a new number when it is pushed again.
    `events` is the prompt's history, newest first.
    """
    if canary and canary.version in versions:
        return "canary"
    for event in events:
        if event.get("label") != label:
            continue
        if event["action"] == "unlabel" or event["version"] in versions:
            return None
        if event.get("previous") in versions:
            return "rolled-back" if event["version"] < event["previous"] else None
        if event.get("canary") in versions:
            return "rolled-back"  # That canary has ended, and was not promoted.
    return None
