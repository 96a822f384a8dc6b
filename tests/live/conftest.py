from contextlib import ExitStack

import pytest

from streamcube.service.live.intake import Intake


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
