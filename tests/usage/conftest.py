from tests.admin.conftest import api  # noqa: F401
from tests.support.gateway import gateway  # noqa: F401
from tests.support.tables import clock, tables  # noqa: F401
from tests.support.teams import shared_gateway, team  # noqa: F401
