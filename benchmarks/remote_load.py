"""Remote write requests as Prometheus's shards send them, made quickly enough to load a server."""

import http.client
import time
from dataclasses import dataclass
from functools import lru_cache

import cramjam
import numpy as np

LEVELS = ["zone", "rack", "sensor"]
_SAMPLE_BYTES = 18
_GENERATION_DIGITS = 4
_HEADERS = {
    "Content-Type": "application/x-protobuf",
    "Content-Encoding": "snappy",
    "X-Prometheus-Remote-Write-Version": "0.1.0",
}


@dataclass(frozen=True)
class Fleet:
    series: int
    lifetime: int | None = None
    """So many seconds after the last time, a rack's sensors are replaced. Racks take turns."""

    def loads(self, second: int) -> np.ndarray:
        """Whole numbers, so that sums can be compared. Sensors 0 and 1 run hot."""
        return _loads(self.series, second)

    def generations(self, sensors: np.ndarray, second: int) -> np.ndarray:
        assert self.lifetime
        return (second + sensors // 20 * 7919) // self.lifetime % 10**_GENERATION_DIGITS


@lru_cache(maxsize=8)
def _loads(series: int, second: int) -> np.ndarray:
    values = np.random.default_rng(second).integers(0, 100, series).astype(np.float64)
    values[:2] += 1000
    return values


def _field(number: int, content: bytes) -> bytes:
    size = len(content)
    length = [size] if size < 128 else [size & 127 | 128, size >> 7]
    return bytes([number << 3 | 2, *length]) + content


def _series(number: int, suffix: str) -> bytes:
    """It ends in a sample whose value and time are yet to be filled in."""
    labels = {
        "__name__": "load",
        "instance": f"rack{number // 20}:9100",
        "job": "racks",
        "rack": f"r{number // 20}",
        "sensor": f"s{number}{suffix}",
        "zone": f"z{number // 1000}",
    }
    pairs = (_field(1, name.encode()) + _field(2, text.encode()) for name, text in labels.items())
    sample = _field(2, b"\x09" + bytes(8) + b"\x10" + bytes(6))
    return _field(1, b"".join(_field(1, pair) for pair in pairs) + sample)


class Shard:
    """Every `shards`-th series, on a connection of its own."""

    def __init__(self, fleet: Fleet, number: int, shards: int) -> None:
        self._fleet, self._series = fleet, np.arange(number, fleet.series, shards)
        blank = "-" + "#" * _GENERATION_DIGITS if fleet.lifetime else ""
        entries = [_series(series, blank) for series in self._series.tolist()]
        self._template = np.frombuffer(b"".join(entries), np.uint8)
        starts = np.cumsum([0, *map(len, entries[:-1])])
        self._generations = (starts + [entry.find(b"-#") + 1 for entry in entries])[:, None]
        self._samples = np.cumsum([len(entry) for entry in entries])[:, None] - _SAMPLE_BYTES
        self._connections: dict[int, http.client.HTTPConnection] = {}
        self.retries = 0

    def request(self, seconds: range) -> bytes:
        return bytes(cramjam.snappy.compress_raw(b"".join(map(self._tick, seconds))))

    def send(self, port: int, body: bytes) -> None:
        """Returns once it is acknowledged."""
        if port not in self._connections:
            self._connections[port] = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
        connection = self._connections[port]
        while True:
            connection.request("POST", "/api/v1/write", body, _HEADERS)
            answer = connection.getresponse()
            text = answer.read()
            if answer.status < 500:
                assert answer.status == 204, text
                return
            self.retries += 1
            time.sleep(0.1)

    def _tick(self, second: int) -> bytes:
        body, values = self._template.copy(), self._fleet.loads(second)[self._series]
        if self._fleet.lifetime:
            places = np.arange(_GENERATION_DIGITS)
            generations = self._fleet.generations(self._series, second)[:, None]
            body[self._generations + places] = generations // 10 ** places[::-1] % 10 + ord("0")
        body[self._samples + np.arange(3, 11)] = values.view(np.uint8).reshape(-1, 8)
        scraped_at = second * 1000 + self._series // 20 * 37 % 1000  # each rack at its own moment
        digits = scraped_at[:, None] >> 7 * np.arange(6) & 127
        body[self._samples + np.arange(12, 18)] = digits | [128, 128, 128, 128, 128, 0]
        return body.tobytes()
