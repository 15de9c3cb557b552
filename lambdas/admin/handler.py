"""The admin function."""

from functools import partial

from cachegate.admin.app import build
from cachegate.deployment import from_environment
from cachegate.gateway.dry_run import dry_run
from cachegate.hosts import LAMBDA

services = from_environment(LAMBDA)
handler = build(services.tables, services.authenticator, partial(dry_run, services))
