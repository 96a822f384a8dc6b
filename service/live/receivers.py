"""Where a backfill goes: to a cube's intake, in this process or behind a service's routes."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from streamcube.backends.http import HttpBackend
from streamcube.cube.store.store import Store
from streamcube.cube.timeline.spans import Span, union
from streamcube.cubes import Cube, backend_of
from streamcube.service.live import remote_write
from streamcube.service.live.families import declaration
from streamcube.service.live.intake import Intake
from streamcube.service.live.ledger import Ledger

Kinds = Mapping[str, tuple[str | None, str | None]]
"""The kind and unit of measures."""


class InProcess:
    most_bytes = 2**62

    def __init__(self, intake: Intake, store: Store) -> None:
        self._intake, self._store = intake, store
        self._lock = threading.Lock()

    def store(self, body: bytes) -> dict[str, Any]:
        """Takes a request of remote write 1.0."""
        receipt = self._intake.submit(remote_write.decode(body)).result()
        return {
            "accepted": receipt.accepted,
            "reasons": {reason.text: count for reason, count in receipt.rejected.items()},
            "is_done": all(reason.routine for reason in receipt.rejected),
        }

    def declare(self, kinds: Kinds) -> None:
        declared = {name: declaration(kind, unit or "") for name, (kind, unit) in kinds.items()}
        self._intake.submit(replace(remote_write.decode(b""), declared=declared)).result()

    def loaded(self, key: str, more: Sequence[Span]) -> list[Span]:
        """Adds to the times that are done for a source and selector, and gives them all."""
        with self._lock:
            ledger = Ledger(self._store, "loaded")
            before = [Span(*each) for each in ledger.get(key) or []]
            if (spans := union([*before, *more])) != before:
                ledger.set(key, spans)
        return spans


class AtService:
    """Makes the same calls on the `InProcess` of a service."""

    def __init__(self, backend: HttpBackend) -> None:
        self._call = backend.request
        self.most_bytes = self._call("GET", "/schema")["max_body_bytes"]

    def store(self, body: bytes) -> dict[str, Any]:
        return self._call("POST", "/load/samples", content=body)

    def declare(self, kinds: Kinds) -> None:
        self._call("POST", "/load/kinds", {"kinds": [[name, *own] for name, own in kinds.items()]})

    def loaded(self, key: str, more: Sequence[Span]) -> list[Span]:
        answer = self._call("POST", "/load/times", {"key": key, "more": list(map(list, more))})
        return [Span(*each) for each in answer["spans"]]


@contextmanager
def receiving(cube: Cube) -> Iterator[InProcess | AtService]:
    if isinstance(backend := backend_of(cube), HttpBackend):
        yield AtService(backend)
        return
    with closing(Intake(cube)) as intake:
        intake.start()
        yield InProcess(intake, backend.engine.store)
