import os
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import sync_playwright

from tests.admin.console.browser import Tab
from tests.support.gateway import Client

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


@pytest.fixture(scope="session", autouse=True)
def demo():
    """`cachegate demo --console`. It starts first, so that it makes its traffic while other tests run."""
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
