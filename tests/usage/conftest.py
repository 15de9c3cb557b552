import pytest

from tests.admin.conftest import api  # noqa: F401
from tests.support.gateway import gateway  # noqa: F401
from tests.support.tables import clock, open_store  # noqa: F401
from tests.support.teams import shared_gateway, team  # noqa: F401


@pytest.fixture(params=["sqlite", "moto-server"])
def tables(request, tmp_path, clock):  # noqa: F811
    """moto in this process would show nothing here that its server does not, and is slow."""
    return open_store(request.param, tmp_path, clock)
