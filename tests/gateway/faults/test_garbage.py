"""A failed call's request is freed at once. Left to the cycle collector, dozens of large ones would pile up."""

import gc

import pytest

from cachegate.gateway.model_call import ModelCall
from cachegate.local.emulator import Fault
from tests.support.bodies import request
from tests.support.gateway import running
from tests.support.teams import eventually


@pytest.fixture(scope="module")
def gateway():
    with running() as gateway:
        yield gateway


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("operation", ["converse", "converse-stream"])
@pytest.mark.parametrize("fault", ["throttle", "cut", "stream-error", "refuse-points"])
def test_a_failed_call_leaves_no_cycle_that_holds_its_request(gateway, no_collector, operation, fault):
    gateway.bedrock.inject(Fault(fault))
    response = gateway.converse(request(), operation=operation, workload=f"{operation}-{fault}")
    call = response.headers["x-cachegate-request-id"]
    eventually(lambda: not any(type(it) is ModelCall and it.http.id == call for it in gc.get_objects(0)))
