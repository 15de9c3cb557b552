"""Where a process of the gateway runs, and what follows from that. Each entry point names its own host."""

from typing import Literal, NamedTuple

MIB = 1024 * 1024


class Host(NamedTuple):
    name: Literal["lambda", "container", "local"]
    """Only on Lambda do headers give a request's id and deadline. Only locally may a token's issuer be on loopback."""
    max_body_bytes: int
    call_seconds: float
    silence_seconds: float
    """The longest wait for Bedrock's next byte. What is in front waits a little longer, so our error comes first."""
    finish_seconds: float
    """After SIGTERM, how long the calls under way may go on."""
    flush_seconds: float
    """And after them, how long the last counts may take to write."""
    memory_mb: int = 2048
    """The server takes no more calls than fit in this."""


# Lambda's limit on a body applies after API Gateway has escaped it, so about 5 MB gets through. API Gateway drops a
# call after five silent minutes. Lambda sends SIGTERM only between calls, and allows about half a second.
LAMBDA = Host("lambda", 6 * MIB, call_seconds=900, silence_seconds=285, finish_seconds=0, flush_seconds=0.4)

# ECS kills a task two minutes after SIGTERM.
CONTAINER = Host("container", 32 * MIB, call_seconds=3600, silence_seconds=3600, finish_seconds=100, flush_seconds=5)

LOCAL = CONTAINER._replace(name="local")

USE_THE_CONTAINER = f"The container, which the setting [container] adds, takes {CONTAINER.max_body_bytes // MIB} MiB."
