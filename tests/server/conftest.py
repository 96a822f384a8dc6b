from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest

import streamcube as sc
from streamcube.service.server.running import serving
from streamcube.service.server.settings import Settings
from support import regular


@pytest.fixture
def serve(tmp_path):
    """Starts a service on a cube of 16 sensors in two racks, for two hours."""
    with ExitStack() as stack:

        def start(**settings):
            path = tmp_path / "served.cube"
            cube = sc.create(path, levels=["rack", "sensor"], unit="1min", timezone="Asia/Kolkata")
            stack.enter_context(cube).ingest(regular(16, 120))
            url = stack.enter_context(serving(cube, Settings(port=0, **settings)))
            http = stack.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=60))
            remote = stack.enter_context(sc.open(url, token=settings.get("token")))
            return SimpleNamespace(cube=cube, url=url, http=http, remote=remote, path=path)

        yield start


@pytest.fixture
def service(serve):
    return serve()
