"""Requests to a service, with its refusals turned back into the errors that it caught."""

import json
import os
from typing import Any

import httpx
import pyarrow as pa

from streamcube.backends.hosts import is_loopback
from streamcube.backends.tables import ARROW, from_stream
from streamcube.backends.values import decode, encode
from streamcube.cluster.user_warnings import warn
from streamcube.cube.calls import ArgumentError
from streamcube.cube.errors import StreamCubeError

TYPED_JSON = "application/vnd.streamcube+json"
"""JSON in which times and the like are tagged, so that they come back as what they were."""
_CONNECT_SECONDS = 10


class Connection:
    def __init__(self, url: str, token: str | None) -> None:
        token = os.environ.get("STREAMCUBE_TOKEN") if token is None else token
        if token and not (isinstance(token, str) and token.isascii() and token.isprintable()):
            raise StreamCubeError("A token is text of printable ASCII characters.")
        try:
            address = httpx.URL(url).copy_with(userinfo=b"", query=None, fragment=None)
        except httpx.InvalidURL as error:
            raise StreamCubeError(f"{url!r} is not the URL of a service: {error}") from None
        self.url = str(address).rstrip("/")
        self._client = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers={"Authorization": f"Bearer {token.strip()}"} if token else {},
            timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx.Limits(keepalive_expiry=2),  # less than the service's, so never stale
            trust_env=not is_loopback(address.host),  # a proxy cannot reach our loopback
        )

    def close(self) -> None:
        self._client.close()

    def call(self, method: str, path: str, body: Any = None, **request: Any) -> dict[str, Any]:
        response = self._send(method, path, body, TYPED_JSON, request)
        answer = decode(response.json())
        warn(answer.pop("warnings", []))
        return answer

    def table(self, method: str, path: str, body: Any = None) -> pa.Table:
        table, warnings = from_stream(self._send(method, path, body, ARROW, {}).content)
        warn(warnings)
        return table

    def _send(
        self, method: str, path: str, body: Any, accept: str, request: dict[str, Any]
    ) -> httpx.Response:
        if self._client.is_closed:
            raise StreamCubeError(f"The cube {self.url} is closed. Open it again.")
        headers = {"Accept": accept, "Content-Type": ARROW if body is None else "application/json"}
        if body is not None:
            request["content"] = json.dumps(encode(body))
        try:
            response = self._client.request(method, path, headers=headers, **request)
        except httpx.HTTPError as error:
            raise StreamCubeError(
                f"Cannot reach a service at {self.url} ({error}). "
                "Check the address, and that `streamcube serve` is running there."
            ) from None
        if not response.is_success or response.headers.get("Content-Type") != accept:
            raise self._refusal(response)
        return response

    def _refusal(self, response: httpx.Response) -> StreamCubeError:
        try:
            answer = response.json()
            kind = ArgumentError if answer.get("kind") == "argument" else StreamCubeError
            return kind(answer["error"])
        except (ValueError, KeyError, AttributeError):
            return StreamCubeError(
                f"{self.url} does not answer as a streamcube service "
                f"(status {response.status_code}). Check the address."
            )
