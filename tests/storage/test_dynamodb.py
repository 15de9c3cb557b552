"""What only DynamoDB does: throttling, partial batches and lost replies."""

import uuid

import boto3
import pytest
from botocore.validate import validate_parameters

from cachegate.aws import ConnectFailed
from cachegate.storage.dynamodb import DynamoTable, open_tables
from cachegate.storage.dynamodb_client import ATTEMPTS
from cachegate.storage.table import Add, Key, Put, TableError
from tests.support.tables import dynamodb_error as error
from tests.support.tables import dynamodb_reply as reply
from tests.support.tables import moto_client

A, B = Key("a"), Key("b")


class Rig:
    """A table on moto. A fault answers in moto's place, once for each time that it is listed."""

    def __init__(self):
        self.name = uuid.uuid4().hex
        self.client = moto_client(self._intercept)
        self.table = DynamoTable(self.client, self.name)
        self.faults = {}
        self.sent = []
        self.table.create()

    def bodies(self, operation):
        return [body for name, body in self.sent if name == operation]

    def _intercept(self, operation, request):
        self.sent.append((operation, request))
        fault = self.faults[operation].pop(0) if self.faults.get(operation) else None
        if isinstance(fault, Exception):
            raise fault
        return fault() if callable(fault) else fault


@pytest.fixture
def rig():
    return Rig()


def test_tables_are_made_once_with_their_expiry(moto_url):
    names = uuid.uuid4().hex, uuid.uuid4().hex
    with pytest.raises(TableError, match=f"{names[0]}.*ResourceNotFound"):
        open_tables(*names, endpoint=moto_url).registry.get([A])
    open_tables(*names, endpoint=moto_url, create=True).activity.write([Put(A, {"n": 1})])
    assert open_tables(*names, endpoint=moto_url, create=True).activity.get([A]) == {A: {"n": 1}}
    expiry = boto3.client("dynamodb", endpoint_url=moto_url).describe_time_to_live(TableName=names[1])[
        "TimeToLiveDescription"
    ]
    assert expiry == {"TimeToLiveStatus": "ENABLED", "AttributeName": "expires"}


def test_requests_fit_the_service_model_and_reads_are_consistent(rig):
    rig.table.write([Put(A, {"b": b"x"}, 1), Put(B, {}, expect={"n": None}), Add(Key("c"), {"n": 1}, {"s": "x"}, 1)])
    rig.table.transact([Put(A, {}, expect={"n": 1})])
    rig.table.add(Add(A, {"n": 1}), ["b"])
    rig.table.get([A])
    rig.table.query("a", "-", after="-", limit=1)
    service = boto3.client("dynamodb").meta.service_model
    for operation, request in rig.sent:
        validate_parameters(request, service.operation_model(operation).input_shape)
    assert rig.bodies("BatchGetItem")[0]["RequestItems"][rig.name]["ConsistentRead"]
    assert rig.bodies("Query")[0]["ConsistentRead"]


def test_a_query_cut_short_by_its_size_asks_only_for_the_rest(rig):
    rig.table.write([Put(Key("p", str(n)), {"text": "x" * 350_000}) for n in range(6)])
    assert len(rig.table.query("p", limit=4)) == 4
    first, second = rig.bodies("Query")
    assert second["Limit"] == first["Limit"] - (int(second["ExclusiveStartKey"]["sk"]["S"]) + 1)


def test_plain_puts_share_a_request(rig):
    rig.sent.clear()
    puts = [Put(Key(str(n)), {}) for n in range(10)]
    assert rig.table.write([*puts, Add(A, {"n": 1}), Add(B, {"n": 1}), Put(Key("c"), {}, expect={"n": None})]) == []
    assert len(rig.sent) == 4


@pytest.mark.parametrize(
    "fault",
    [TimeoutError(), ConnectionError(), error(500, "InternalServerError")],
)
def test_only_what_is_harmless_to_repeat_is_sent_again_after_a_lost_reply(rig, fault):
    rig.faults = {name: [fault] for name in ("UpdateItem", "PutItem", "BatchWriteItem", "BatchGetItem")}
    with pytest.raises(TableError):
        rig.table.write([Add(A, {"n": 1}), Put(Key("c"), {}, expect={"n": None}), Put(B, {})])
    assert (len(rig.bodies("UpdateItem")), len(rig.bodies("PutItem"))) == (1, 1)
    assert rig.table.get([B]) == {B: {}}


def test_an_add_that_surely_was_not_applied_is_sent_again(rig):
    throttle = error(400, "ProvisionedThroughputExceededException")
    rig.faults = {"UpdateItem": [throttle, ConnectFailed()]}
    rig.table.write([Add(A, {"n": 1})])
    rig.faults = {"UpdateItem": [throttle] * ATTEMPTS}
    with pytest.raises(TableError, match="ProvisionedThroughputExceeded"):
        rig.table.write([Add(A, {"n": 1})])
    assert rig.table.get([A]) == {A: {"n": 1}}


@pytest.mark.parametrize("code", ["InvalidSignatureException", "ExpiredTokenException", "RequestExpired"])
def test_an_add_that_was_signed_before_a_freeze_is_signed_and_sent_again(rig, code):
    rig.faults = {"UpdateItem": [error(400, code)]}
    rig.table.write([Add(A, {"n": 1})])
    assert rig.table.get([A]) == {A: {"n": 1}}


@pytest.mark.parametrize(
    ("fault", "kept"),
    [
        (error(400, "AccessDeniedException"), True),
        (error(400, "ResourceNotFoundException"), True),
        (reply(403, "Forbidden by a proxy"), True),
        (error(400, "ValidationException"), False),
        (error(500, "InternalServerError"), False),
        (reply(200, "Not an object"), False),
    ],
)
def test_an_add_is_handed_back_if_it_had_no_effect_and_may_succeed_later(rig, fault, kept):
    rig.faults = {"UpdateItem": [fault]}
    with pytest.raises(TableError) as failure:
        rig.table.write([Add(A, {"n": 1})])
    assert (failure.value.unapplied, len(rig.bodies("UpdateItem"))) == ([Add(A, {"n": 1})] * kept, 1)


@pytest.mark.parametrize("fault", [TimeoutError(), error(500, "InternalServerError")])
def test_an_add_that_may_have_landed_is_replaced_by_its_doubt_until_that_lands(rig, fault):
    pending = [Add(A, {"n": 1}, {"v": 1}, if_in_doubt={"unknown": 1})]
    rig.faults = {"UpdateItem": [fault, fault]}
    for _ in range(2):
        with pytest.raises(TableError) as failure:
            rig.table.write(pending)
        pending = failure.value.unapplied
    rig.table.write(pending)
    assert rig.table.get([A]) == {A: {"unknown": 1, "v": 1}}


def test_a_transaction_is_repeated_under_one_token(rig):
    conflict = error(400, "TransactionCanceledException", CancellationReasons=[{"Code": "TransactionConflict"}])
    rig.faults = {"TransactWriteItems": [conflict, TimeoutError()]}
    assert rig.table.transact([Put(A, {"n": 1}, expect={"n": None})])
    first, second, third = (body["ClientRequestToken"] for body in rig.bodies("TransactWriteItems"))
    assert first == second == third


def test_keys_that_stay_unprocessed_are_unknown_rather_than_absent(rig):
    rig.table.write([Put(B, {"n": 1})])
    left = {rig.name: {"Keys": [{"pk": {"S": "b"}, "sk": {"S": "-"}}]}}
    part = reply(200, {"Responses": {rig.name: []}, "UnprocessedKeys": left})
    rig.faults = {"BatchGetItem": [part]}
    assert rig.table.get([A, B]) == {A: None, B: {"n": 1}}
    rig.faults = {"BatchGetItem": [part] * ATTEMPTS}
    assert rig.table.get([A, B]) == {A: None}


def test_unprocessed_puts_are_sent_again_and_then_reported(rig):
    item = {"pk": {"S": "b"}, "sk": {"S": "-"}, "data": {"B": "AP8="}}
    part = reply(200, {"UnprocessedItems": {rig.name: [{"PutRequest": {"Item": item}}]}})
    puts = [Put(A, {}), Put(B, {"data": b"\x00\xff"})]
    rig.faults = {"BatchWriteItem": [part]}
    rig.table.write(puts)
    assert rig.table.get([A, B]) == {A: None, B: {"data": b"\x00\xff"}}
    rig.faults = {"BatchWriteItem": [part] * ATTEMPTS}
    with pytest.raises(TableError, match="unwritten"):
        rig.table.write(puts)
