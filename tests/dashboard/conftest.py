import asyncio
import base64
from contextlib import ExitStack

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

import streamcube as sc
from streamcube.service.demo.data_centre import LEVELS, UNIT, DataCentre
from streamcube.service.server.app import create_app
from streamcube.service.server.running import serving
from streamcube.service.server.settings import Settings

PATIENCE = 120_000  # the first query may have kernels to compile


@pytest.fixture(scope="package")
def demo_readings():
    return DataCentre(next_stage="zone2/rack1").readings()


@pytest.fixture(scope="package")
def demo(demo_readings, tmp_path_factory):
    with sc.create(tmp_path_factory.mktemp("demo") / "demo.cube", levels=LEVELS, unit=UNIT) as cube:
        cube.ingest(demo_readings)
        yield cube


class Routes:
    """The dashboard's data routes, without a socket."""

    def __init__(self, cube):
        self._transport = httpx.ASGITransport(create_app(cube, Settings()))

    def fetch(self, path, **parameters):
        async def ask():
            async with httpx.AsyncClient(transport=self._transport) as client:
                return await client.get(f"http://127.0.0.1{path}", params=parameters)

        return asyncio.run(ask())

    def get(self, route, **question):
        return self.fetch(f"/api/v1/dashboard/{route}", **question)

    def __call__(self, route, **question):
        response = self.get(route, **question)
        assert response.status_code == 200, response.text
        return response.json()

    @staticmethod
    def floats(packed, rows=None):
        values = np.frombuffer(base64.b64decode(packed["data"]), f"<f{packed['bytes']}")
        return values if rows is None else values.reshape(len(rows), -1)


@pytest.fixture
def routes():
    return Routes


@pytest.fixture
def serve(new_cube):
    """Asks for `new_cube` so that services stop before their cubes close."""
    with ExitStack() as services:
        yield lambda cube, **settings: services.enter_context(
            serving(cube, Settings(port=0, **settings))
        )


@pytest.fixture
def page(browser, serve):
    """Its clock is in a zone of its own. Script errors and outside requests fail the test."""
    expect.set_options(timeout=PATIENCE)
    context = browser.new_context(
        viewport={"width": 1440, "height": 900}, timezone_id="Asia/Tokyo", reduced_motion="reduce"
    )
    context.set_default_timeout(PATIENCE)
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
    yield page
    context.close()
    assert faults == []
