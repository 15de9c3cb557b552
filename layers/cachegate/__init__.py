"""A prompt-caching gateway for Amazon Bedrock. Its public surface is HTTP, the command line and `attach`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from boto3 import Session
    from botocore.client import BaseClient

    from cachegate.plugin import Attachment


def attach(client: "BaseClient | Session", **options: str | int | None) -> "Attachment":
    """Places cache points in the calls of a `bedrock-runtime` client, or of every client that a session makes later.

    The options are the gateway's, without their prefix: `cache`, `ttl`, `split`, `hold`, `normalize` and `workload`.
    """
    from cachegate.plugin import Attachment  # Only a program that attaches pays for this import.

    return Attachment(client, options)
