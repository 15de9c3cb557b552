"""Keeps a long report for a while, so that its later pages need not compute it again.

Rows are ranked by figures that live traffic changes. Pages that were computed apart would repeat some and skip others.
"""

import re
import secrets
import zlib
from typing import Any

import msgspec

from cachegate.errors import Invalid, Unavailable
from cachegate.jsontext import Json
from cachegate.storage.table import Key, Put, Table
from cachegate.usage import items

KEPT_SECONDS = 15 * 60
_ROWS_AN_ITEM = 100


def first_page(activity: Table, reader: str, report: Json, limit: int, now: float) -> Json:
    """`reader` names who asked, and with what rights. Nobody else can read the further pages."""
    rows, id = report["items"], secrets.token_hex(16)
    if len(rows) > limit:
        puts = []
        for part in range(limit // _ROWS_AN_ITEM, (len(rows) - 1) // _ROWS_AN_ITEM + 1):
            some = report | {"items": rows[part * _ROWS_AN_ITEM : (part + 1) * _ROWS_AN_ITEM]}
            item = {"v": items.FORMAT, "rows": len(rows), "report": zlib.compress(msgspec.json.encode(some), 1)}
            puts.append(Put(_key(reader, id, part), item, int(now) + KEPT_SECONDS))
        activity.write(puts)
    return report | {"items": rows[:limit], "next": f"{id}-{limit}" if len(rows) > limit else None}


def later_page(activity: Table, reader: str, cursor: str, limit: int) -> Json:
    if not (parts := re.fullmatch(r"([0-9a-f]{32})-([0-9]{1,9})", cursor)):
        raise Invalid("The page token is not one that this gateway gave out.")
    id, start = parts[1], int(parts[2])
    first, skipped = divmod(start, _ROWS_AN_ITEM)
    keys = [_key(reader, id, part) for part in range(first, (start + limit - 1) // _ROWS_AN_ITEM + 1)]
    if len(found := activity.get(keys)) < len(keys):
        raise Unavailable("The activity table is busy. Try again.")
    if not (stored := found[keys[0]]):
        raise Invalid(f"A report's pages are kept for {KEPT_SECONDS // 60} minutes. Ask for its first page again.")
    reports: list[Any] = [msgspec.json.decode(zlib.decompress(item["report"])) for key in keys if (item := found[key])]
    rows = [row for report in reports for row in report["items"]][skipped : skipped + limit]
    return {**reports[0], "items": rows, "next": f"{id}-{start + limit}" if start + limit < stored["rows"] else None}


def _key(reader: str, id: str, part: int) -> Key:
    return Key(f"report#{items.digest(reader + id)}#{part}")
