"""Logs why requests were refused, without letting a client flood the log."""

import json
import logging
import re
from collections import Counter
from collections.abc import Hashable

_PERIOD_SECONDS = 60
_MOST_LINES = 30
_log = logging.getLogger("streamcube.service")


class RequestLog:
    """In each period it gives a kind of refusal one line, and counts the rest."""

    def __init__(self) -> None:
        self._began = -float("inf")
        self._kinds: set[Hashable] = set()
        self._unlogged: Counter[int] = Counter()

    def add(self, now: float, request: str, route: str, status: int, body: bytes) -> None:
        if now - self._began >= _PERIOD_SECONDS:
            self._begin_period(now)
        if status < 400:
            return _log.debug("%s", request)
        why = _reason(body)
        kind = route, status, re.sub(r"[\d,]+|'[^']*'", "", why)
        # Clients cannot crowd out the service's own faults.
        is_full = len(self._kinds) >= _MOST_LINES * (1 if status < 500 else 2)
        if (kind in self._kinds or is_full) and not _log.isEnabledFor(logging.DEBUG):
            self._unlogged[status] += 1
            return
        self._kinds.add(kind)
        _log.log(logging.INFO if status < 500 else logging.WARNING, "%s. %s", request, why)

    def _begin_period(self, now: float) -> None:
        if self._unlogged:
            counts = (f"{n:,} with status {status}" for status, n in sorted(self._unlogged.items()))
            _log.info("Further requests were refused: %s", ", ".join(counts))
        self._began, self._kinds, self._unlogged = now, set(), Counter()


def _reason(body: bytes) -> str:
    """On one line, since it may quote the client."""
    try:
        text = str(json.loads(body)["error"])[:400]
    except (ValueError, KeyError, TypeError):
        text = body[:400].decode(errors="ignore")  # such as the Status message of OTLP
    return "".join(letter if letter.isprintable() else " " for letter in text)
