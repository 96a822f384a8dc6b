from contextlib import ExitStack

import httpx
import pytest

from streamcube.service.live.intake import Intake
from streamcube.service.server.running import serving
from streamcube.service.server.settings import Settings


@pytest.fixture
def started():
    """Starts intakes that are closed after the test."""
    with ExitStack() as intakes:

        def start(cube, **options):
            intake = Intake(cube, **options)
            intake.start()
            intakes.callback(intake.close)
            return intake

        yield start


@pytest.fixture
def client(cube):
    """Speaks to a service of the test's `cube`."""
    with (
        serving(cube, Settings(port=0)) as url,
        httpx.Client(base_url=url, timeout=120, trust_env=False) as client,
    ):
        yield client
