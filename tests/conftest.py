import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Set before any SDK is imported, and inherited by every process that a test starts: nothing can reach AWS.
for name in [name for name in os.environ if name.startswith(("AWS_", "ANTHROPIC_", "CACHEGATE_"))]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    CDK_DISABLE_CLI_TELEMETRY="true",
)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    default = Path(__file__).parents[2] / "shared"
    parser.addoption("--shared", type=Path, default=default, help="the folder of public data and cases")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A module stays on one worker, with its fixtures. So do all that need the synthesis, which is then made once."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("synthesis" if "assembly" in item.fixturenames else item.location[0]))


def pytest_collection_finish():
    """As the server does. Otherwise the collector keeps walking every module and every collected test."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def shared(request):
    folder = request.config.getoption("--shared")
    if not (folder / "data").is_dir():
        pytest.skip("the public data is not here: pass --shared=FOLDER to run this check")
    return folder
