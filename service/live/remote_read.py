"""Fetches the raw samples that a series selector matches from a Prometheus, by remote read.

Unlike the query API, that gives each series its external labels and native histograms their own
buckets, just as remote write does. So what is fetched joins what arrives live.
"""

import json
import re
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import cramjam
import httpx

from streamcube.backends.hosts import is_loopback
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.timeline.spans import Span
from streamcube.service.live.messages import message_class, parsed
from streamcube.service.live.samples import TooLarge

_HEADERS = {
    "Content-Type": "application/x-protobuf",
    "Content-Encoding": "snappy",
    "Accept-Encoding": "snappy",
    "X-Prometheus-Remote-Read-Version": "0.1.0",
}
_TIMEOUT = httpx.Timeout(300, connect=10)
_MOST_JSON_BYTES = 64 << 20
_PAUSES = (1, 4)
_WORTH_A_RETRY = (429, 502, 503, 504)
_OPERATORS = ("=", "!=", "=~", "!~")
"""In the order in which remote read numbers them."""
_ESCAPE = r"""\\(?:[abfnrtv\\"']|[0-3][0-7]{2}|x\w{2}|u\w{4}|U\w{8})"""
_TEXT = rf"""(?:"(?:[^"\\\n]|{_ESCAPE})*+"|'(?:[^'\\\n]|{_ESCAPE})*+'|`[^`]*+`)"""
_SELECTOR = re.compile(r"\s*([a-zA-Z_:][\w:]*)?\s*(?:\{(.*)\}\s*)?", re.ASCII | re.DOTALL)
_MATCHER = re.compile(
    rf"\s*(?:([a-zA-Z_]\w*|{_TEXT})\s*(=~|!~|!=|=)\s*)?({_TEXT})\s*(?:,\s*|$)", re.ASCII
)


class Matcher(NamedTuple):
    name: str
    operator: str
    value: str


def parse_selector(selector: str) -> list[Matcher]:
    """Reads one of PromQL's, such as `node_load1{job="node", instance=~"web.*"}`."""
    try:
        matchers = _matchers(selector)
    except ValueError:
        raise StreamCubeError(
            f"{selector!r} is no series selector. Give a metric's name, labels in braces, or "
            """both, as in 'node_load1{job="node"}', and no function or range. """
            "Within quotes, write a backslash twice."
        ) from None
    if not matchers:
        raise StreamCubeError("""The selector is empty. For all series, give '{__name__=~".+"}'.""")
    return matchers


def _matchers(selector: str) -> list[Matcher]:
    selector.encode()  # a command line may hold bytes that are no text
    if not (whole := _SELECTOR.fullmatch(selector)):
        raise ValueError(selector)
    matchers = [Matcher("__name__", "=", whole[1])] if whole[1] else []
    inner, at = (whole[2] or "").strip(), 0
    while at < len(inner):
        if not (found := _MATCHER.match(inner, at)):
            raise ValueError(selector)
        name = _unquoted(found[1] or "__name__")  # a text on its own is the metric's name
        matchers.append(Matcher(name, found[2] or "=", _unquoted(found[3])))
        at = found.end()
    return matchers


def _unquoted(text: str) -> str:
    if text[0] == "`":
        return text[1:-1]
    if text[0] not in "\"'":
        return text
    return re.sub(_ESCAPE.encode(), _unescaped, text[1:-1].encode()).decode()


def _unescaped(escape: re.Match[bytes]) -> bytes:
    """As in Go: a hexadecimal or octal escape is a byte, and the others are characters."""
    is_character = escape[0].startswith((b"\\u", b"\\U"))
    return escape[0].decode("unicode_escape").encode("utf-8" if is_character else "latin-1")


class Prometheus:
    def __init__(self, url: str) -> None:
        """Its user, password and parameters are sent, and never shown."""
        try:
            address = httpx.URL(url)
        except (httpx.InvalidURL, ValueError):
            address = httpx.URL()
        # An @ after the host is part of a password that has a / or ? in it.
        is_cut = b"@" in address.raw_path or "@" in address.fragment
        if address.scheme not in ("http", "https") or not address.host or is_cut:
            raise StreamCubeError(
                "Give Prometheus's URL as http://HOST:9090 or https://USER:PASSWORD@HOST/PATH, "
                "with any / ? # or @ in a password percent-encoded."
            )
        self.url = str(address.copy_with(userinfo=b"", query=None, fragment=None)).rstrip("/")
        self._client = httpx.Client(
            base_url=f"{self.url}/api/v1",
            auth=(address.username, address.password) if address.userinfo else None,
            params=address.params,
            timeout=_TIMEOUT,
            trust_env=not is_loopback(address.host),  # a proxy cannot reach our loopback
        )

    def close(self) -> None:
        self._client.close()

    def names(self) -> list[str]:
        """Of all its metrics."""
        return self._data("/label/__name__/values", list)

    def families(self) -> list[tuple[str, str, str]]:
        """The name, type and unit of each metric that its targets have at present."""
        try:
            return [
                (family, each["type"].lower(), str(each.get("unit", "")))
                for family, entries in self._data("/metadata", dict).items()
                for each in entries
            ]
        except (LookupError, TypeError, AttributeError):
            raise self._not_prometheus("/metadata") from None

    def withholds_histograms(self) -> bool:
        """Versions 2.40 to 2.43 may hold native histograms, and leave them out of remote read."""
        try:
            version = str(self._data("/status/buildinfo", dict).get("version"))
            is_early = version.startswith(("2.40.", "2.41.", "2.42.", "2.43."))
            return is_early and "native-histograms" in str(self._data("/status/flags", dict))
        except StreamCubeError:  # other servers offer remote read, and not these
            return False

    def series(self, matchers: Sequence[Matcher], span: Span, most_bytes: int) -> bytes:
        """The samples in a span of milliseconds, encoded as remote write 1.0 would send them."""
        request = message_class("ReadRequest")()
        query = request.queries.add(start=span.start, end=span.stop - 1)
        for name, operator, value in matchers:
            query.matchers.add(type=_OPERATORS.index(operator), name=name, value=value)
        content = bytes(cramjam.snappy.compress_raw(request.SerializeToString()))
        body = self._fetch("POST", "/read", most_bytes, content=content, headers=_HEADERS)
        try:
            if cramjam.snappy.decompress_raw_len(body) > most_bytes:
                raise TooLarge
            (result,) = parsed("ReadResponse", bytes(cramjam.snappy.decompress_raw(body))).results
        except (cramjam.DecompressionError, ValueError):
            raise self._not_prometheus("/read") from None
        return result

    def _data(self, path: str, kind: type) -> Any:
        try:
            data = json.loads(self._fetch("GET", path, _MOST_JSON_BYTES))
            if isinstance(found := data.get("data") or kind(), kind) and "status" in data:
                return found
        except (ValueError, AttributeError, TooLarge):
            pass
        raise self._not_prometheus(path)

    def _fetch(self, method: str, path: str, most_bytes: int, **request: Any) -> bytes:
        for pause in (*_PAUSES, None):
            try:
                with self._client.stream(method, path, **request) as response:
                    body = _body(response, most_bytes)
            except httpx.HTTPError as error:
                if pause is None or isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
                    raise StreamCubeError(
                        f"Cannot reach Prometheus at {self.url}: {error}"
                    ) from None
            else:
                if response.status_code not in _WORTH_A_RETRY or pause is None:
                    break
            time.sleep(pause)
        if response.status_code != 200:
            raise self._refusal(path, response.status_code, body)
        return body

    def _refusal(self, path: str, status: int, body: bytes) -> StreamCubeError:
        if b"exceeded sample limit" in body:
            return TooLarge()
        if status in (401, 403):
            return StreamCubeError(
                f"{self.url} refuses access (status {status}). "
                "Give a user and password in the URL, as in https://USER:PASSWORD@HOST."
            )
        if status < 400 or status in (404, 405):
            return self._not_prometheus(path, f", but with status {status}")
        text = body[:300].decode(errors="replace").strip()
        return StreamCubeError(f"Prometheus at {self.url} answers with status {status}: {text!r}")

    def _not_prometheus(self, path: str, how: str = "") -> StreamCubeError:
        return StreamCubeError(
            f"{self.url}/api/v1{path} does not answer as Prometheus does{how}. "
            "Give the address of its web page, such as http://localhost:9090."
        )


def _body(response: httpx.Response, most_bytes: int) -> bytes:
    body = bytearray()
    for piece in response.iter_bytes():
        body += piece
        if len(body) > most_bytes:
            raise TooLarge
    return bytes(body)
