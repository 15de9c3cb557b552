"""`doctor`'s check of the container, against real servers."""

from functools import partial

import pytest

from cachegate.cli.client import Client
from cachegate.cli.doctor_container import check_container
from cachegate.cli.doctor_results import run_check
from cachegate.hosts import CONTAINER, LAMBDA, MIB
from tests.support.gateway import KEY, SONNET, running


@pytest.mark.parametrize(
    ("host", "same_tables", "status", "words"),
    [
        (CONTAINER, True, "ok", "7 MiB"),
        (CONTAINER, False, "failed", "no record"),
        (CONTAINER._replace(max_body_bytes=MIB), True, "failed", "413"),
        (LAMBDA, True, "failed", "is not the container"),
    ],
)
def test_it_passes_only_a_container_on_the_same_tables_and_calls_no_model(host, same_tables, status, words):
    with running() as api, running(host=host, tables=api.services.tables if same_tables else None) as container:
        result = run_check("container", partial(check_container, Client(api.url, KEY), container.url, KEY, SONNET))
    assert (result.status, words in result.detail) == (status, True), result
    assert container.bedrock.received == []
