"""Signed HTTP, against real sockets: signatures, TLS, proxies, and what a freeze does to connections."""

import datetime
import itertools
import select
import socket
import ssl
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest
from botocore import auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from cachegate import aws, background
from cachegate.local.emulator.transport import Connection
from cachegate.local.tls import certificates
from cachegate.storage import dynamodb_client
from cachegate.storage.dynamodb import DynamoTable
from cachegate.storage.dynamodb_client import DynamoClient
from cachegate.storage.table import Add, Key, TableError
from tests.bedrock.test_client import WHOLE, answering
from tests.support.tables import clock  # noqa: F401

ADDS = [Add(Key(name), {"n": 1}) for name in "abcd"]


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return certificates(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def server(tls):
    with answering(WHOLE, tls=tls) as server:
        yield server


@pytest.fixture
def wall_clock(monkeypatch, clock):  # noqa: F811
    fake = SimpleNamespace(**vars(time) | {"time": clock, "sleep": lambda _: None})
    for module in (aws, dynamodb_client):
        monkeypatch.setattr(module, "time", fake)
    return clock


def table_at(url, tls):
    keys, idle = Credentials("local", "local"), dynamodb_client.IDLE_SECONDS
    return DynamoTable(DynamoClient(aws.AwsEndpoint("dynamodb", url, "us-east-1", keys, str(tls.authority), idle)), "t")


@pytest.mark.parametrize("token", [None, "a/token+="])
@pytest.mark.parametrize(
    ("method", "path", "body", "headers"),
    [
        ("POST", "/", b'{"a":1}', {"Content-Type": "application/x-amz-json-1.0", "x-amz-target": "A.B"}),
        ("POST", "/model/arn%3Aaws%3Ab%2Fc~d%20e/invoke", "é".encode(), {"X-Amzn-Bedrock-Trace": "two  spaces "}),
        ("POST", "/guardrail/../version//apply", b"{}", {"x-a": "1", "x-a-b": "2", "accept": ""}),
        ("GET", "/inference-profiles/us.a%3A0", b"", {}),
    ],
)
def test_the_signature_is_botocores(monkeypatch, token, method, path, body, headers):
    keys = Credentials("id", "se/cret", token)
    with answering(WHOLE) as server:
        url = f"{server.url}/stage"
        reply = aws.AwsEndpoint("bedrock", url, "eu-west-1", keys, None, 0).send(method, path, body, headers, 20, 20)
        reply.receive(20)
        sent = server.seen[0].headers
    monkeypatch.setattr(auth, "get_current_datetime", lambda: datetime.datetime.fromisoformat(sent["x-amz-date"]))
    expected = AWSRequest(method, url + path, headers, body)
    auth.SigV4Auth(keys, "bedrock", "eu-west-1").add_auth(expected)
    assert (sent["authorization"], sent["x-amz-security-token"]) == (expected.headers["authorization"], token)


@pytest.mark.parametrize("value", ["a\r\nx-forged: 1", "a\nb", "a\rb"])
def test_a_header_cannot_start_another(server, tls, value):
    endpoint = aws.AwsEndpoint("bedrock", server.url, "eu-west-1", Credentials("a", "b"), str(tls.authority), 0)
    with pytest.raises(ValueError, match="line break"):
        endpoint.send("POST", "/", b"", {"x-a": value}, 20, 20)


def test_certificates_are_loaded_once_and_before_the_first_request(tmp_path, monkeypatch, wall_clock):
    tls, loads, load = certificates(tmp_path), [], ssl.SSLContext.load_verify_locations
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *given: loads.append(given) or load(*given))
    with answering(WHOLE, tls=tls) as server:
        table = table_at(server.url, tls)
        assert len(loads) == 1
        for each in (table, table, table_at(server.url, tls)):
            wall_clock.advance(70)
            each.write(ADDS)
    assert len(loads) == 1


def test_after_a_long_pause_one_new_connection_replaces_the_old_ones(server, tls, wall_clock, monkeypatch):
    monkeypatch.setattr(dynamodb_client, "_TURN_SECONDS", 20)
    table, connections = table_at(server.url, tls), []
    for pause in (50, 50, 60, 1):
        wall_clock.advance(pause)
        table.write(ADDS)
        connections.append(len(set(server.seen)))
    assert connections == [1, 1, 2, 2]


def test_an_instance_that_stays_busy_sends_its_writes_together(server, tls, monkeypatch):
    monkeypatch.setattr(dynamodb_client, "_TURN_SECONDS", 20)
    table = table_at(server.url, tls)
    table.write(ADDS[:1] * dynamodb_client.SHARED_REQUESTS)
    together, respond = threading.Barrier(len(ADDS), timeout=4), server.respond
    server.respond = lambda *request: (together.wait(), respond(*request))
    table.write(ADDS)
    assert len(set(server.seen)) == len(ADDS)


@pytest.mark.parametrize("handshake", ["closed", "silent"])
def test_an_add_whose_handshake_failed_is_known_not_to_have_landed(tls, monkeypatch, handshake):
    monkeypatch.setattr(dynamodb_client, "_CONNECT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        if handshake == "closed":
            background.start(lambda: [listener.accept()[0].close() for _ in range(dynamodb_client.ATTEMPTS)])
        with pytest.raises(TableError, match="handshake") as failure:
            table_at(f"https://127.0.0.1:{listener.getsockname()[1]}", tls).write(ADDS[:1])
    assert failure.value.unapplied == ADDS[:1]


def test_a_connection_that_was_made_across_a_freeze_is_not_used(server, tls, wall_clock, monkeypatch):
    pauses, shake = itertools.chain([300], itertools.repeat(0)), ssl.SSLSocket.do_handshake
    made = []

    def frozen(self):
        shake(self)
        if not self.server_side:
            made.append(self.getsockname())
            wall_clock.advance(next(pauses))

    monkeypatch.setattr(ssl.SSLSocket, "do_handshake", frozen)
    table_at(server.url, tls).write(ADDS[:1])
    assert [connection.client_address for connection in server.seen] == made[1:] != []


def test_a_proxy_is_used_as_the_aws_sdk_would_use_it(server, tls, monkeypatch):
    def refuse():
        with proxy.accept()[0] as connection:
            asked = connection.recv(1000)
            connection.sendall(b"HTTP/1.1 403 No\r\n\r\n")
        return asked

    monkeypatch.setattr(dynamodb_client, "ATTEMPTS", 1)
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("https_proxy", f"http://me:secret@127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "elsewhere")
        asked = background.start(refuse)
        with pytest.raises(TableError) as failure:
            table_at(server.url, tls).write(ADDS[:1])
    assert asked.result().startswith(f"CONNECT {server.url.removeprefix('https://')} ".encode())
    assert b"Basic bWU6c2VjcmV0" in asked.result()
    assert (failure.value.unapplied, server.seen) == (ADDS[:1], [])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert table_at(server.url, tls).write(ADDS[:1]) == []


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_requests_go_through_a_proxys_tunnel(server, tls, monkeypatch, scheme):
    def tunnel(connection):
        connection.send(b"HTTP/1.1 200 OK\r\n\r\n")
        with socket.create_connection(server.server_address) as far, suppress(OSError):
            ends = {far: connection.connection, connection.connection: far}
            while data := (ready := select.select(list(ends), [], [])[0][0]).recv(65536):
                ends[ready].sendall(data)
        connection.close_connection = True

    monkeypatch.setattr(Connection, "do_CONNECT", tunnel, raising=False)
    with answering(b"", tls=tls if scheme == "https" else None) as proxy:
        monkeypatch.setenv("https_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "elsewhere")
        table = table_at(server.url, tls)
        assert table.write(ADDS[:1]) == table.write(ADDS[:1]) == []
        assert (len(server.seen), len(set(server.seen)), len(proxy.connections)) == (2, 1, 1)
