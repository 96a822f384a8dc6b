import pytest


@pytest.fixture(autouse=True)
def always_compiled(monkeypatch):
    """Small inputs would otherwise be spared the kernels, which are what is tested here."""
    monkeypatch.setattr("streamcube.reduction.compiling.MOST_SECONDS_UNCOMPILED", -1.0)
