"""Event logs for the tests of the report and the dashboard."""

import numpy as np
import pandas as pd


def busy_log():
    """Three days of unrelated codes on twenty hosts."""
    random = np.random.default_rng(0)
    drawn = [random.integers(most, size=4000) for most in (3 * 86_400, 20, 30)]
    return _log(zip(*drawn, strict=True))


def planted_events():
    """Codes 1, 2 and 3 within seconds, on one host after another."""
    return _log((90_000 + 200 * n + 5 * code, n, code) for n in range(8) for code in (1, 2, 3))


def _log(events):
    start = pd.Timestamp("2024-03-01")
    rows = [(start + pd.Timedelta(at, "s"), f"h{host}", f"e{code}") for at, host, code in events]
    return pd.DataFrame(rows, columns=["time", "host", "code"])
