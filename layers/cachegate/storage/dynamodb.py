"""The tables on DynamoDB: string keys `pk` and `sk`, the TTL attribute `expires`, and no indexes.

DynamoDB deletes an expired item up to days late, so every read and every condition checks the expiry itself.
"""

import math
import time
import uuid
from base64 import b64decode
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any, TypeVar

from cachegate.storage.dynamodb_client import AttributeValue, DynamoClient, Request, RequestFailed, attempts
from cachegate.storage.table import (
    RESERVED,
    Add,
    Clock,
    Item,
    Key,
    Put,
    TableError,
    Tables,
    Write,
    check_key,
    check_transaction,
    check_write,
    split_valid,
)

T = TypeVar("T")

LOCAL_REGISTRY = "cachegate-registry"
LOCAL_ACTIVITY = "cachegate-activity"

_MAX_BATCH_GET, _MAX_BATCH_WRITE = 100, 25
_CREATE_SECONDS = 25
_TYPES = {str: "S", bytes: "B", int: "N"}
_READERS: dict[str, Callable[[str], Any]] = {"S": str, "B": b64decode, "N": int}
_LIVE = "attribute_not_exists(#expires) OR #expires > :now"
_EXPIRED = "#expires <= :now"


def open_tables(
    registry: str, activity: str, *, endpoint: str | None = None, create: bool = False, clock: Clock = time.time
) -> Tables:
    client = DynamoClient.connect(endpoint)
    tables = DynamoTable(client, registry, clock), DynamoTable(client, activity, clock)
    if create:
        for table in tables:
            table.create()
    return Tables(*tables)


class DynamoTable:
    def __init__(self, client: DynamoClient, name: str, clock: Clock = time.time) -> None:
        self._client = client
        self._name = name
        self._clock = clock

    def create(self) -> None:
        """Make the table if it is missing."""
        made = True
        try:
            self._send(
                "CreateTable",
                TableName=self._name,
                KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}, {"AttributeName": "sk", "KeyType": "RANGE"}],
                AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in ("pk", "sk")],
                BillingMode="PAY_PER_REQUEST",
            )
        except RequestFailed as error:
            if error.code != "ResourceInUseException":
                raise TableError(f"Cannot make the table {self._name}: {error.__cause__}") from error
            made = False
        deadline = time.monotonic() + _CREATE_SECONDS
        while self._send("DescribeTable", TableName=self._name)["Table"]["TableStatus"] == "CREATING":
            if time.monotonic() > deadline:
                raise TableError(f"The table {self._name} is still being made. Try again.")
            time.sleep(1)
        if made:
            expiry = {"AttributeName": "expires", "Enabled": True}
            self._send("UpdateTimeToLive", TableName=self._name, TimeToLiveSpecification=expiry)

    def get(self, keys: Sequence[Key]) -> dict[Key, Item | None]:
        for key in keys:
            check_key(key)
        found: dict[Key, Item | None] = {}
        left = list(dict.fromkeys(keys))
        for _ in attempts():
            batches = _batches(left, _MAX_BATCH_GET)
            wanted = ({self._name: {"Keys": list(map(_encode_key, keys)), "ConsistentRead": True}} for keys in batches)
            replies = self._client.call_all([Request("BatchGetItem", {"RequestItems": each}) for each in wanted])
            for batch, reply in zip(batches, map(self._unless_failed, replies), strict=True):
                unread = {_key(key) for key in reply.get("UnprocessedKeys", {}).get(self._name, {}).get("Keys", ())}
                found |= dict.fromkeys(key for key in batch if key not in unread)
                found.update(self._live(reply["Responses"].get(self._name, ())))
            if not (left := [key for key in left if key not in found]):
                break
        return found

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
        check_key(Key(pk, prefix or "-"))
        condition, values = "pk = :pk", {":pk": pk}
        if prefix:
            condition, values[":prefix"] = f"{condition} AND begins_with(sk, :prefix)", prefix
        elif below:
            condition, values[":below"] = f"{condition} AND sk < :below", below
        request: dict[str, Any] = {
            "KeyConditionExpression": condition,
            "ExpressionAttributeValues": _encode(values),
            "ScanIndexForward": not reverse,
        }
        # DynamoDB refuses to start outside the range, where the answer is all of it or none.
        if after and (after.startswith(prefix) if prefix else not below or after < below):
            request["ExclusiveStartKey"] = _encode_key(Key(pk, after))
        elif after is not None and (after <= prefix) == reverse:
            return []
        found: list[tuple[Key, Item]] = []
        wanted = limit
        while limit is None or len(found) < limit:
            size: dict[str, Any] = {"Limit": wanted} if wanted else {}
            page = self._send("Query", TableName=self._name, ConsistentRead=True, **request, **size)
            found += (live := list(_live_rows(page["Items"], self._clock())))
            if "LastEvaluatedKey" not in page:
                break
            request["ExclusiveStartKey"] = page["LastEvaluatedKey"]
            if limit and wanted:  # Larger pages get past a run of expired items sooner.
                wanted = wanted * 4 if len(live) < len(page["Items"]) else limit - len(found)
        return found[:limit]

    def write(self, writes: Sequence[Write], *, wait: bool = True) -> list[Write]:
        valid, errors = split_valid(writes)
        single = [write for write in valid if isinstance(write, Add) or write.expect]
        plain = {write.key: write for write in valid if isinstance(write, Put) and not write.expect}
        batches = [
            {self._name: [{"PutRequest": {"Item": _stored(put.key, put.item, put.expires)}} for put in batch]}
            for batch in _batches(list(plain.values()), _MAX_BATCH_WRITE)
        ]
        requests = [*map(self._request, single), *(Request("BatchWriteItem", {"RequestItems": b}) for b in batches)]
        refused: list[Write] = []
        still_to_add: list[Add] = []
        for write, result in zip_longest(single, self._client.call_all(requests)):
            try:
                reply = self._unless_failed(result)
                if write is None:
                    self._put_unprocessed(reply)
                elif reply is not None or (isinstance(write, Add) and self._start_afresh(write)):
                    continue
                elif isinstance(write, Add) and not write.within:
                    self.add(write)  # Another writer has just started its item afresh.
                else:
                    refused.append(write)
            except TableError as error:
                errors.insert(0, error)
                if isinstance(write, Add) and isinstance(error, RequestFailed):
                    still_to_add += [write] if error.not_applied else write.in_doubt()
        if errors:
            errors[0].unapplied = still_to_add
            raise errors[0]
        return refused

    def add(self, add: Add, remove: Collection[str] = ()) -> Item:
        check_write(add)
        update = self._update_request(add, remove) | {"ReturnValues": "ALL_NEW"}
        for _ in attempts():
            if (reply := self._send("UpdateItem", once=True, **update)) is not None:
                return _decode(reply.get("Attributes", {}))
            if self._start_afresh(add):
                return {**add.fixed, **add.counts}
        raise TableError(f"An expired counter in {self._name} could not be started afresh.")

    def transact(self, puts: Sequence[Put]) -> bool:
        check_transaction(puts)
        items = [{"Put": self._put_request(put)} for put in puts]
        # The token makes DynamoDB apply the transaction once, however often it is sent.
        return not puts or self._apply("TransactWriteItems", TransactItems=items, ClientRequestToken=str(uuid.uuid4()))

    def _request(self, write: Write) -> Request:
        """Sent again after it had been applied, a put would fail its own condition, and an add would count twice."""
        if isinstance(write, Put):
            return Request("PutItem", self._put_request(write), once=True)
        return Request("UpdateItem", self._update_request(write), once=True)

    def _update_request(self, add: Add, remove: Collection[str] = ()) -> dict[str, Any]:
        fixed = add.fixed if add.expires is None else add.fixed | {"expires": add.expires}
        expression, names, placeholders = _update_expression(tuple(add.counts), tuple(fixed), tuple(remove))
        values = dict(zip(placeholders, [*add.counts.values(), *fixed.values()], strict=True))
        terms = [_LIVE]
        for n, (name, (low, high)) in enumerate(add.within.items()):
            absent = f" OR attribute_not_exists(#w{n})" if low <= 0 <= high else ""
            terms.append(f"#w{n} BETWEEN :low{n} AND :high{n}{absent}")
            names, values = names | {f"#w{n}": name}, values | {f":low{n}": low, f":high{n}": high}
        condition = " AND ".join(f"({term})" for term in terms) if add.within else _LIVE
        update = {"TableName": self._name, "Key": _encode_key(add.key), **self._condition(condition, names, values)}
        return update | {"UpdateExpression": expression} if expression else update

    def _start_afresh(self, add: Add) -> bool:
        """Replaces an item that has expired but is still there, if the add's condition allows an empty one."""
        put = {"TableName": self._name, "Item": _stored(add.key, {**add.fixed, **add.counts}, add.expires)}
        return add.allows({}) and self._apply("PutItem", once=True, **put, **self._condition(_EXPIRED, {}, {}))

    def _put_unprocessed(self, reply: dict[str, Any]) -> None:
        for attempt in attempts():
            if attempt:
                reply = self._send("BatchWriteItem", RequestItems=reply["UnprocessedItems"])
            if not (left := reply.get("UnprocessedItems", {}).get(self._name)):
                return
        raise TableError(f"DynamoDB left {len(left)} items of a batch unwritten in {self._name}.")

    def _put_request(self, put: Put) -> dict[str, Any]:
        request = {"TableName": self._name, "Item": _stored(put.key, put.item, put.expires)}
        if not put.expect:
            return request
        names, values, terms = {}, {}, []
        for n, (name, value) in enumerate(put.expect.items()):
            names[f"#a{n}"] = name
            terms.append(f"attribute_not_exists(#a{n})" if value is None else f"#a{n} = :a{n}")
            if value is not None:
                values[f":a{n}"] = value
        condition = " AND ".join(terms) + (f" AND ({_LIVE})" if values else f" OR {_EXPIRED}")
        return request | self._condition(condition, names, values)

    def _condition(self, expression: str, names: Mapping[str, str], values: Item) -> dict[str, Any]:
        return {
            "ConditionExpression": expression,
            "ExpressionAttributeNames": {**names, "#expires": "expires"},
            "ExpressionAttributeValues": _encode(values | {":now": int(self._clock())}),
        }

    def _apply(self, operation: str, **request: Any) -> bool:
        """Whether the write's condition was met."""
        return self._send(operation, **request) is not None

    def _send(self, operation: str, *, once: bool = False, **request: Any) -> Any:
        return self._unless_failed(*self._client.call_all([Request(operation, request, once)]))

    def _unless_failed(self, result: Any) -> Any:
        if isinstance(result, RequestFailed):
            result.args = (f"DynamoDB failed on the table {self._name}: {result}",)
            raise result
        return result

    def _live(self, stored: Sequence[dict[str, Any]]) -> list[tuple[Key, Item]]:
        now = self._clock()
        return [(_key(raw), _decode(raw)) for raw in stored if "expires" not in raw or int(raw["expires"]["N"]) > now]


def _live_rows(queried: list[dict[str, AttributeValue]], now: float) -> Iterator[tuple[Key, Item]]:
    for raw in queried:
        item: Item = {name: v.N if v.N is not None else v.S if v.B is None else v.B for name, v in raw.items()}
        if item.pop("expires", math.inf) > now:
            yield Key(item.pop("pk"), item.pop("sk")), item


@lru_cache(512)
def _update_expression(
    counters: tuple[str, ...], fixed: tuple[str, ...], removed: tuple[str, ...]
) -> tuple[str, dict[str, str], list[str]]:
    """With the names that it uses, and the placeholders of its values. Most updates have one of a few shapes."""
    names, valued = {f"#a{n}": name for n, name in enumerate(counters + fixed + removed)}, range(len(counters + fixed))
    clauses = {
        "ADD": [f"#a{n} :a{n}" for n in valued[: len(counters)]],
        "SET": [f"#a{n} = :a{n}" for n in valued[len(counters) :]],
        "REMOVE": list(names)[len(valued) :],
    }
    expression = " ".join(f"{verb} {', '.join(terms)}" for verb, terms in clauses.items() if terms)
    return expression, names, [f":a{n}" for n in valued]


def _batches(values: list[T], size: int) -> list[list[T]]:
    return [values[start : start + size] for start in range(0, len(values), size)]


def _stored(key: Key, item: Item, expires: int | None) -> dict[str, Any]:
    return _encode(item if expires is None else item | {"expires": expires}) | _encode_key(key)


def _encode_key(key: Key) -> dict[str, Any]:
    return {"pk": {"S": key.pk}, "sk": {"S": key.sk}}


def _encode(item: Mapping[str, Any]) -> dict[str, Any]:
    return {name: {_TYPES[type(value)]: str(value) if type(value) is int else value} for name, value in item.items()}


def _decode(raw: dict[str, Any]) -> Item:
    return {
        name: _READERS[kind](value)
        for name, typed in raw.items()
        if name not in RESERVED
        for kind, value in typed.items()
    }


def _key(raw: dict[str, Any]) -> Key:
    return Key(raw["pk"]["S"], raw["sk"]["S"])
