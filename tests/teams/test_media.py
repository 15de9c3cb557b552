"""Places in S3 that belong to one team."""

import json

import pytest

from tests.support.bodies import user
from tests.support.gateway import KEY, OTHER_KEY, Client, running

NOVA = "amazon.nova-pro-v1:0"


@pytest.fixture(scope="module")
def gateway():
    places = {"acme": ["s3://media/teams/"], "globex": ["s3://media/teams/globex/"], "acme~1": ["s3://later/"]}
    with running(team_media=places) as gateway:
        yield gateway


def image(uri):
    return {"image": {"format": "png", "source": {"s3Location": {"uri": uri}}}}


@pytest.mark.parametrize(
    ("uri", "readers"),
    [
        ("s3://media/shared/a.png", [KEY, OTHER_KEY]),
        ("s3://media/teams/a.png", [KEY]),
        ("s3://media/teams/globex/a.png", [OTHER_KEY]),
        ("s3://media/shared/../teams/a.png", [KEY]),
        ("s3://media/%74eams/a.png", [KEY]),
        ("s3://later/a.png", []),
    ],
)
def test_only_its_team_may_name_a_place(gateway, uri, readers):
    body = {"messages": [user({"toolResult": {"toolUseId": "a", "content": [image(uri)]}})]}
    escaped = json.dumps({"messages": [user(image(uri))]}).replace("s3", r"\u0073\u0033").replace("/", r"\/")
    for key in (KEY, OTHER_KEY):
        client = Client(gateway.url, key)
        for reply in (client.converse(body, NOVA), client.http.post(f"/model/{NOVA}/invoke", content=escaped)):
            assert (reply.status_code == 403, "another team" in reply.text) == (key not in readers,) * 2


def test_a_place_may_be_spoken_of(gateway):
    uri = "s3://media/teams/globex/a.png"
    used = {"role": "assistant", "content": [{"toolUse": {"toolUseId": "a", "name": "look", "input": image(uri)}}]}
    assert gateway.converse({"messages": [user(uri), used, user("Go on.")]}, NOVA).status_code != 403
