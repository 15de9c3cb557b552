"""The client's connections, against a server that says exactly what each test wants."""

import socket
import ssl
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from botocore.credentials import Credentials

from cachegate.bedrock.call_errors import CallError
from cachegate.bedrock.client import BedrockClient, Endpoints
from cachegate.local.emulator.transport import RawHttpServer
from cachegate.local.tls import certificates

WHOLE = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n1\r\n}\r\n0\r\n\r\n"
CLOSING = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\n{}"
UNTIL_CLOSED = b"HTTP/1.1 200 OK\r\n\r\n{}"


@contextmanager
def answering(reply, *, hang_up=False, tls=None):
    """The server's `seen` has the connection of each request."""

    def respond(connection, body):
        server.seen.append(connection)
        connection.send(reply, last=True)
        connection.close_connection = hang_up

    with RawHttpServer(respond) as server:
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls.server)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.seen, server.url = [], f"{'https' if tls else 'http'}://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def client(url, ca_bundle=None):
    return BedrockClient(Endpoints("us-east-1", url, url, ca_bundle), Credentials("local", "local"))


def call(bedrock, body=b"{}", seconds=20):
    return bedrock.invoke("a:b/c", "converse", body, {}, time.monotonic() + seconds)


@pytest.mark.parametrize(
    ("reply", "kept"), [(WHOLE, True), (CHUNKED, True), (CLOSING, False), (UNTIL_CLOSED, False)], ids=str
)
def test_a_connection_is_used_again_if_the_server_keeps_it(reply, kept):
    with answering(reply, hang_up=not kept) as server:
        bedrock = client(server.url)
        assert [call(bedrock).read() for _ in range(3)] == [b"{}"] * 3
        assert len(set(server.seen)) == (1 if kept else 3)


@pytest.mark.parametrize("reply", [b"", b"Not HTTP\r\n\r\n", WHOLE[:-1], CHUNKED[:-5], CHUNKED[:-8]], ids=str)
def test_a_reply_that_is_cut_is_a_failure(reply):
    with answering(reply, hang_up=True) as server, pytest.raises(CallError) as failure:
        call(client(server.url)).read()
    assert failure.value.status == 503


@pytest.mark.parametrize(("reply", "seconds"), [(WHOLE, 0), (b"", 0.05), (WHOLE[:-1], 0.05)], ids=str)
def test_a_reply_that_is_late_is_a_timeout(reply, seconds):
    with answering(reply) as server, pytest.raises(CallError) as failure:
        call(client(server.url), seconds=seconds).read()
    assert failure.value.status == 408


@pytest.mark.parametrize("reply", [WHOLE[:-1], CLOSING[:-1]], ids=str)
def test_each_read_gets_only_the_time_that_is_left(reply, monkeypatch):
    """The call has 200 seconds, and all but a moment of them have passed when the body stalls."""
    with answering(reply) as server:
        began = time.monotonic()
        response = client(server.url).invoke("any", "converse", b"{}", {}, began + 200)
        monkeypatch.setattr("cachegate.bedrock.client.time", SimpleNamespace(monotonic=lambda: began + 199.95))
        with pytest.raises(CallError) as failure:
            response.read()
    assert (failure.value.status, time.monotonic() - began < 100) == (408, True)


@pytest.mark.parametrize("first", [CHUNKED[:-11], WHOLE + WHOLE.replace(b"{}", b"[]")], ids=["unread", "doubled"])
def test_the_rest_of_one_reply_never_reaches_the_next_call(first):
    with answering(first) as server:
        bedrock = client(server.url)
        for _ in range(2):
            chunks = call(bedrock).chunks()
            assert next(chunks) in (b"{", b"{}")
            chunks.close()
        assert len(set(server.seen)) == 2


def test_an_interim_reply_is_passed_over():
    with answering(b"HTTP/1.1 100 Continue\r\n\r\n" + WHOLE) as server:
        response = call(client(server.url))
        assert (response.status, response.read()) == (200, b"{}")


def test_a_new_connection_that_is_dropped_is_not_tried_again_and_may_have_been_billed():
    with answering(b"", hang_up=True) as server, pytest.raises(CallError) as failure:
        call(client(server.url))
    assert (failure.value.status, failure.value.unknown_attempts, len(server.seen)) == (503, 1, 1)


@pytest.mark.parametrize("cause", ["closed", "old"])
def test_an_idle_connection_that_may_be_dead_is_left(cause, monkeypatch):
    with answering(WHOLE) as server:
        if cause == "old":
            monkeypatch.setattr("cachegate.bedrock.client.IDLE_SECONDS", 0)
        bedrock = client(server.url)
        call(bedrock).read()
        if cause == "closed":
            server.hang_up(idle_only=True)
        assert call(bedrock).read() == b"{}"
        assert len(set(server.seen)) == 2


def test_a_refusal_that_comes_before_the_whole_request_is_heard():
    def refuse():
        with listener.accept()[0] as connection:
            connection.recv(100)
            connection.sendall(WHOLE.replace(b"200 OK", b"413 Too Large"))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=refuse, daemon=True).start()
        reply = call(client(f"http://127.0.0.1:{listener.getsockname()[1]}"), b" " * 20_000_000)
        assert (reply.status, reply.read()) == (413, b"{}")


def test_tls_is_verified_and_an_endpoint_may_have_a_path(tmp_path):
    tls = certificates(tmp_path)
    with answering(CHUNKED, tls=tls) as server:
        bedrock = client(f"{server.url}/stage", str(tls.authority))
        assert [call(bedrock).read() for _ in range(2)] == [b"{}"] * 2
        assert [connection.path for connection in set(server.seen)] == ["/stage/model/a%3Ab%2Fc/converse"]
        with pytest.raises(CallError) as failure:
            call(client(server.url))
        assert isinstance(failure.value.__cause__.__cause__, ssl.SSLCertVerificationError)
