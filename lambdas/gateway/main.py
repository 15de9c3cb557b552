"""The gateway function, which `run.sh` starts."""

import os

from cachegate.deployment import from_environment
from cachegate.gateway.server import serve
from cachegate.hosts import LAMBDA

serve(from_environment(LAMBDA), "127.0.0.1", int(os.environ["AWS_LWA_PORT"]))
