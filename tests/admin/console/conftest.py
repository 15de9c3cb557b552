import os
import shutil
import subprocess
import sys
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import sync_playwright

from cachegate.local import sqlite
from tests.admin.console.browser import Tab
from tests.admin.events import Api, proxy_event
from tests.support.gateway import Client, Clock, running

# Chromium would otherwise call its maker's hosts.
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="session")
def browser():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not path:
        pytest.exit("Install Chromium, or set CHROMIUM to the path of it or of Chrome.", returncode=1)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*OFFLINE, "--disable-gpu"])


@pytest.fixture
def tab(browser):
    """Far from UTC, so that a day or a time in the browser's own zone would show."""
    with browser.new_context(timezone_id="Pacific/Auckland") as context:
        context.set_default_timeout(15_000)
        tab = Tab(context)
        yield tab
    assert tab.faults == []
    for request in tab.requests:
        assert (request.method, request.url.startswith(f"{tab.url}/"), "cg_" in request.url) == ("GET", True, False)


@pytest.fixture
def clock():
    clock = Clock()
    clock.now = datetime(2027, 3, 16, 12, tzinfo=UTC).timestamp()
    return clock


@pytest.fixture
def site(clock):
    """The whole gateway, for calls that are really made. `new_key` makes its team too, if need be."""
    with running(clock=clock, fixed_keys={}) as gateway:
        gateway.new_key = Api(gateway.services.tables, clock).new_key
        yield gateway


@pytest.fixture
def stage(clock):
    """The admin function's handler, with API Gateway's events for a stage called prod."""
    api, one_at_a_time = Api(sqlite.open_tables(None, clock), clock), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            event = proxy_event("GET", self.path.removeprefix("/prod"), dict(self.headers), None)
            with one_at_a_time:
                answer = api.handler(event, None)
            self.send_response_only(answer["statusCode"])
            for name, [value] in answer["multiValueHeaders"].items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer["body"].encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        api.url = f"http://127.0.0.1:{server.server_port}/prod"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield api
        server.shutdown()


@pytest.fixture(scope="session")
def demo():
    """`cachegate demo --console`."""
    command = [sys.executable, "-m", "cachegate", "demo", "--console"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield process
        process.terminate()


@pytest.fixture(scope="session")
def week(demo):
    """A client with the address and the key that the demo prints."""
    notice, _, address, key = (demo.stdout.readline().strip() for _ in range(4))
    assert "simulated" in notice
    return Client(address.split()[-1].removesuffix("/console"), key.split()[-1])
