import pytest

from tests.support.gateway import running


@pytest.fixture(scope="session")
def gateway():
    """Shared by the tests that do not depend on what it remembers."""
    with running() as gateway:
        yield gateway


@pytest.fixture
def fresh():
    with running() as gateway:
        yield gateway
