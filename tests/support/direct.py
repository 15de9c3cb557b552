"""boto3 straight to an emulated Bedrock, as a program that uses the plug-in has it."""

import boto3
from botocore.config import Config

_SESSION = boto3.Session()


def client_of(bedrock, session=_SESSION, region="us-east-1"):
    config = Config(retries={"total_max_attempts": 1}, max_pool_connections=20)
    return session.client("bedrock-runtime", region, endpoint_url=bedrock.url, config=config)
