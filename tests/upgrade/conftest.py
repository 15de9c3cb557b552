"""Each fixture's tables on each store, laid out as its release laid them out and without the current code's help."""

import base64
import json
import sqlite3
import time
from contextlib import ExitStack, closing
from pathlib import Path

import boto3
import msgspec
import pytest
import time_machine

from cachegate.local import sqlite
from cachegate.storage import dynamodb
from tests.support.gateway import Client, running
from tests.support.tables import new_moto_server
from tests.support.terminal import Terminal

RELEASES = ("d54f780", "4b798a4")
TABLES = ("registry", "activity")
SQLITE_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE items (pk TEXT NOT NULL, sk TEXT NOT NULL, expires INTEGER, item BLOB NOT NULL, PRIMARY KEY (pk, sk));
CREATE INDEX expiry ON items (expires) WHERE expires IS NOT NULL;
"""


def _rows(release, table):
    def as_bytes(value):
        if "utf8" in value:
            return value["utf8"].encode()
        return base64.b64decode(value["base64"]) if "base64" in value else value

    lines = (Path(__file__).parent / release / f"{table}.jsonl").read_bytes().splitlines()
    return [json.loads(line, object_hook=as_bytes) for line in lines]


def _load_dynamodb(release, url, stack):
    resource = boto3.resource("dynamodb", endpoint_url=url)
    for name in TABLES:
        table = resource.create_table(
            TableName=f"cachegate-{name}",
            KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}, {"AttributeName": "sk", "KeyType": "RANGE"}],
            AttributeDefinitions=[{"AttributeName": key, "AttributeType": "S"} for key in ("pk", "sk")],
            BillingMode="PAY_PER_REQUEST",
        )
        stack.callback(table.delete)
        with table.batch_writer() as batch:
            for row in _rows(release, name):
                batch.put_item(row.pop("item") | {key: value for key, value in row.items() if value is not None})


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def released(release):
    """What the release answered, with the time at which it did and the secrets of its keys."""
    return json.loads((Path(__file__).parent / release / "answers.json").read_bytes())


@pytest.fixture
def old_folder(release, tmp_path):
    for name in TABLES:
        stored = _rows(release, name)
        rows = [(row["pk"], row["sk"], row["expires"], msgspec.msgpack.encode(row["item"])) for row in stored]
        with closing(sqlite3.connect(tmp_path / f"{name}.sqlite")) as db, db:
            db.executescript(SQLITE_SCHEMA)
            db.executemany("INSERT INTO items VALUES (?, ?, ?, ?)", rows)
    return tmp_path


@pytest.fixture(scope="module")
def own_moto_url():
    """The commands use fixed names for the tables, so these tests cannot share a moto with others."""
    server = new_moto_server()
    yield server.url
    server.process.communicate()


class Upgraded:
    """The current code, on the old tables."""

    def __init__(self, gateway, keys, store_option, clock):
        self._gateway, self._keys, self._store_option, self.clock = gateway, keys, store_option, clock

    def sent(self):
        return self._gateway.sent

    def client(self, key="active"):
        return Client(self._gateway.url, self._keys[key])

    def command(self, line):
        return json.loads(self.output(f"{line} --json"))

    def output(self, line):
        return Terminal("", "")(line, self._store_option)


@pytest.fixture(params=["sqlite", "dynamodb"])
def upgraded(request, release, released):
    with ExitStack() as stack:
        clock = stack.enter_context(time_machine.travel(released["time"], tick=False))
        if request.param == "sqlite":
            folder = request.getfixturevalue("old_folder")
            tables, option = sqlite.open_tables(folder), f"--data={folder}"
        else:
            url = request.getfixturevalue("own_moto_url")
            _load_dynamodb(release, url, stack)
            tables = dynamodb.open_tables("cachegate-registry", "cachegate-activity", endpoint=url)
            option = f"--dynamodb={url}"
        wiring = {"remote_tables": request.param == "dynamodb", "fixed_keys": {}}
        gateway = stack.enter_context(running(tables=tables, clock=time.time, **wiring))
        yield Upgraded(gateway, released["keys"], option, clock)
