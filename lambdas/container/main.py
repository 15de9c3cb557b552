"""The container, which the Dockerfile starts."""

import os

from cachegate.deployment import from_environment
from cachegate.gateway.server import serve
from cachegate.hosts import CONTAINER

host = CONTAINER._replace(memory_mb=int(os.environ["CACHEGATE_MEMORY_MB"]))
serve(from_environment(host), os.environ["CACHEGATE_ADDRESS"], int(os.environ["CACHEGATE_PORT"]))
