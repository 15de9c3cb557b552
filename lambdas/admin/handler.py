"""The admin function."""

from cachegate.admin.app import build
from cachegate.deployment import from_environment
from cachegate.hosts import LAMBDA

services = from_environment(LAMBDA)
handler = build(services.tables, services.authenticator, services.dry_run)
