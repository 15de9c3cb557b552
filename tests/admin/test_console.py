"""How the admin function serves the console's files. tests/admin/console has the pages, in a browser."""

import re
from pathlib import Path
from urllib.parse import urljoin

import pytest

from cachegate.admin import console
from tests.admin.events import proxy_event

STATIC = Path(console.__file__).parent / "static"


def test_the_page_needs_no_key_and_may_use_only_its_own_files(api):
    page = api("GET /console", headers={})
    assert (page.status, page.headers["content-type"]) == (200, "text/html; charset=utf-8")
    policy = dict(directive.split(" ", 1) for directive in page.headers["content-security-policy"].split("; "))
    assert policy["default-src"] == policy["form-action"] == policy["frame-ancestors"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'", "'script'"}


def test_every_file_is_served_and_every_link_between_them_holds(api):
    pages = {f"/console/pages/{file.name}" for file in (STATIC / "pages").iterdir()}
    waiting, served = {"/console", *pages}, set()
    while waiting - served:
        served.add(path := min(waiting - served))
        reply = api(f"GET {path}", headers={})
        assert reply.status == 200, path
        waiting |= {
            urljoin(path, link) for link in re.findall(r'(?:href=|src=|\} from |import )"([^"#]+)"', reply.text)
        }
    assert len(served) == sum(file.is_file() for file in STATIC.rglob("*"))


@pytest.mark.parametrize("name", ["nothing.js", "pages", "index.html", "../__init__.py", "..%2F__init__.py", "a%00.js"])
def test_nothing_else_is_served(api, name):
    assert api(f"GET /console/{name}", headers={}).status == 404


def test_it_only_answers_get(api):
    assert api("POST /console").status == api("PUT /console/main.js").status == 405


@pytest.mark.parametrize("path", ["/console", "/console/"])
def test_a_trailing_slash_leads_back_to_the_page_within_the_stage(api, path):
    event = proxy_event("GET", path, {}, None)
    event["requestContext"]["path"] = "/prod/console/"
    [location] = api.handler(event, None)["multiValueHeaders"]["Location"]
    assert urljoin("https://example.com/prod/console/", location) == "https://example.com/prod/console"
