"""Tables for tests. Import the fixtures that you use: `from tests.support.tables import tables  # noqa: F401`.

moto applies an update as a read and then a write, with no lock, so concurrent counts and conditions go wrong on it.
DynamoDB applies each request atomically, so moto is given one request at a time here.
"""

import functools
import json
import logging
import subprocess
import sys
import threading
import time
import uuid
from types import SimpleNamespace

import pytest

from cachegate.local import sqlite
from cachegate.storage.table import TableError, Tables

STORES = ("sqlite", "moto", "moto-server")


class FakeClock:
    def __init__(self, now=1_798_200_000.0):  # 2026-12-25 12:00 UTC
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


class Watched:
    """A table that notes its calls, fails while `down`, and hangs while `open` is clear."""

    def __init__(self, table):
        self.table = table
        self.calls = []
        self.down = False
        self.open = threading.Event()
        self.open.set()

    def __getattr__(self, method):
        def call(*args, **kwargs):
            self.calls.append((method, *args))
            assert self.open.wait(20), "the table was left hanging"
            if self.down:
                raise TableError("The table is down.")
            return getattr(self.table, method)(*args, **kwargs)

        return call


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture(params=STORES)
def tables(request, tmp_path):
    """Empty tables on each store, which follow the test's `clock` fixture if it has one."""
    clock = request.getfixturevalue("clock") if "clock" in request.fixturenames else time.time
    return open_store(request.param, tmp_path, clock)


@pytest.fixture(scope="session")
def moto_url():
    """A moto server in a process of its own. It is shared by the whole run, so use table or team names of your own."""
    return moto_server().url


def open_store(store, folder, clock=time.time):
    if store == "sqlite":
        return sqlite.open_tables(folder, clock)
    from cachegate.storage import dynamodb

    client = moto_client() if store == "moto" else client_for(moto_server().url)
    made = [dynamodb.DynamoTable(client, f"{name}-{uuid.uuid4().hex}", clock) for name in Tables._fields]
    for table in made:
        table.create()
    return Tables(*made)


def client_for(url):
    from cachegate.storage.dynamodb_client import DynamoClient

    return DynamoClient.connect(url)


def dynamodb_reply(status, body):
    return _whole_reply(status, json.dumps(body).encode())


def _whole_reply(status, body):
    return SimpleNamespace(status=status, complete=True, take_body=lambda: body, close=lambda: None)


def dynamodb_error(status, code, **fields):
    return dynamodb_reply(status, {"__type": f"com.amazonaws.dynamodb.v20120810#{code}", "message": code, **fields})


def moto_client(intercept=lambda operation, request: None):
    """A DynamoClient whose requests go to moto in this process, and never to a socket.

    `intercept` sees each request first, and may raise an OSError, as AwsEndpoint does, or answer in moto's place.
    """
    from werkzeug.test import Client

    from cachegate.storage.dynamodb_client import DynamoClient

    def send(method, path, body, headers, *seconds):
        if (response := intercept(headers["x-amz-target"].split(".")[1], json.loads(body))) is not None:
            return response
        reply = Client(_dynamodb_app()).post(path, data=body, headers=headers)
        return _whole_reply(reply.status_code, reply.data)

    return DynamoClient(SimpleNamespace(send=send))


@functools.cache
def moto_server():
    return new_moto_server()


def new_moto_server():
    """moto's state belongs to a process, so only a new one is sure to be empty."""
    process = subprocess.Popen(
        [sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    return SimpleNamespace(url=f"http://127.0.0.1:{int(process.stdout.readline())}", process=process)


@functools.cache
def _dynamodb_app():
    from moto.moto_server.werkzeug_app import create_backend_app

    return _one_at_a_time(create_backend_app("dynamodb"))


def _one_at_a_time(app):
    lock = threading.Lock()

    def serial(environ, start_response):
        with lock:
            return app(environ, start_response)

    return serial


def _serve():
    from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    app = DomainDispatcherApplication(create_backend_app)
    _dynamodb_app()  # Loaded now, so that the first request does not time out on a busy machine.
    server = make_server("127.0.0.1", 0, _one_at_a_time(app), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.port, flush=True)
    sys.stdin.read()  # Ends when the test run does, however that ends.


if __name__ == "__main__":
    _serve()
