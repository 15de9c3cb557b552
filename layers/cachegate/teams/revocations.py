"""Tells running instances at once that a team was deleted or a key revoked.

An instance trusts what it has read from the registry for a minute. So the operator's command also leaves a notice in
the activity table, which every request reads. If that table does not answer, the minute applies.
"""

from collections.abc import Mapping

from cachegate.errors import Unauthenticated
from cachegate.storage.background_table import TimeBudget
from cachegate.storage.table import Add, Item, Key, Table
from cachegate.teams.authenticator import KEY_ENDED, TEAM_DELETED, Caller
from cachegate.teams.directory import FORMAT

_WHOLE_TEAM = "team"
_KEPT_SECONDS = 900
"""Well past that minute, since the operator's clock may be behind."""


def announce(activity: Table, namespace: str, now: float, key_id: str | None = None) -> None:
    """Call it once the registry has the change. Without `key_id`, it is the whole team that has ended."""
    notice = Add(notice_key(namespace), {key_id or _WHOLE_TEAM: 1}, {"v": FORMAT}, int(now) + _KEPT_SECONDS)
    activity.write([notice])


def refuse_if_revoked(caller: Caller, table: TimeBudget, found: Mapping[Key, Item | None] | None = None) -> None:
    """`found` is the result of a read that included `notice_key`, which spares a round trip."""
    key = notice_key(caller.namespace)
    notice = (table.get([key]) if found is None else found).get(key) or {}
    if _WHOLE_TEAM in notice:
        raise Unauthenticated(TEAM_DELETED.format(team=caller.team))
    if caller.key_id in notice:
        raise Unauthenticated(KEY_ENDED.format(id=caller.key_id, status="revoked"))


def notice_key(namespace: str) -> Key:
    return Key(f"revoked#{namespace}")
