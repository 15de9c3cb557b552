from tests.support.teams import logged, shared_gateway, team  # noqa: F401
