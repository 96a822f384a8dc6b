"""The decoder of remote write, against the protobuf library and against damaged bodies."""

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

import streamcube as sc
from naive.remote_write import STALE, message, samples_in
from streamcube.service.live import remote_write
from streamcube.service.live.remote_write import decode

LABELS = st.dictionaries(st.text(max_size=8) | st.just("__name__"), st.text(max_size=200))
SAMPLES = st.lists(st.tuples(st.integers(-(2**49), 2**49), st.floats()), max_size=4)


def assert_agrees(body):
    found, expected = decode(body), samples_in(body)
    assert found.time.tolist() == [max(-(2**50), min(t, 2**50)) * 1000 for _, t, _ in expected]
    np.testing.assert_array_equal(found.value, [value for *_, value in expected])
    for place, (pairs, *_) in zip(found.series, expected, strict=True):
        labels = dict(pairs)
        if len(labels) < len(pairs):
            with pytest.raises(ValueError, match="twice"):
                found.read_key(found.keys[place])
        else:
            assert found.read_key(found.keys[place]) == (labels.pop("__name__", ""), labels, None)


@settings(max_examples=150)
@given(st.lists(st.tuples(LABELS, SAMPLES), max_size=5))
def test_it_reads_what_the_protobuf_library_writes(series):
    assert_agrees(message(*series).SerializeToString())


def test_labels_may_come_between_samples_and_unknown_fields_are_passed_over():
    parts = [({"a": "1"}, [(5, 1.0)]), ({"__name__": "x"}, [(6, 2.0)])]
    inner = b"".join(message(part).timeseries[0].SerializeToString() for part in parts)
    inner += b"\x78\x01" + b"\x7d1234" + b"\x7912345678"
    assert_agrees(b"\x0a" + bytes([len(inner)]) + inner)


def test_stale_markers_end_a_series_and_other_nans_do_not():
    body = message(({"a": "1"}, [(1, STALE), (2, np.nan), (3, 1.0)])).SerializeToString()
    assert decode(body).ends.tolist() == [True, False, False]


def test_histograms_and_exemplars_are_counted_and_metadata_is_not():
    request = message(({"a": "1"}, [(1, 1.0)]), ({"a": "2"}, []))
    request.timeseries[0].exemplars.add(number=1)
    request.timeseries[1].histograms.add(number=1)
    request.metadata.add(number=1)
    samples = decode(request.SerializeToString())
    assert (len(samples), len(samples.keys), samples.skipped) == (1, 1, 2)


def test_too_many_samples_are_refused(monkeypatch):
    monkeypatch.setattr(remote_write, "MOST_SAMPLES", 2)
    assert len(decode(message(({}, [(0, 0)] * 2)).SerializeToString())) == 2
    with pytest.raises(sc.StreamCubeError, match="Send fewer"):
        decode(message(({}, [(0, 0)] * 3)).SerializeToString())


def damaged_bodies():
    random = np.random.default_rng(0)
    series = [({"__name__": "heat", "room": f"r{n}"}, [(10**12, n), (-1, 0.5)]) for n in range(3)]
    body = message(*series).SerializeToString()
    lengths = [b"\xff" * 9 + b"\x01", b"\xff" * 8 + b"\x7f", b"\xff\xff\xff\xff\x0f", b"\x80" * 11]
    for place in range(len(body)):
        yield body[:place]
        for length in lengths:
            yield body[:place] + length + body[place + 1 :]
    for _ in range(3000):
        changed = np.frombuffer(body, np.uint8).copy()
        changed[random.integers(len(body), size=2)] = random.integers(256, size=2)
        yield changed.tobytes()


def test_a_damaged_body_is_refused_or_read_as_the_library_reads_it():
    refused = compared = 0
    for body in damaged_bodies():
        try:
            samples = decode(body)
            for key in samples.keys:
                samples.read_key(key)
        except (sc.StreamCubeError, ValueError):
            refused += 1
            continue
        try:
            assert_agrees(body)
            compared += 1
        except DecodeError:  # the damage is in a part that holds no samples
            pass
    assert refused > 1000 and compared > 300


class Strict:
    """An array that also refuses the negative places that Python would count from the end."""

    def __init__(self, array):
        self.array = array

    def __len__(self):
        return len(self.array)

    def __getitem__(self, place):
        assert 0 <= place < len(self.array)
        return int(self.array[place])


def test_no_length_makes_the_kernel_leave_its_arrays(monkeypatch):
    """Compiled code checks no bounds, so this runs it as Python, with 64-bit lengths."""
    for name in ("_field", "_sample"):
        monkeypatch.setattr(remote_write, name, getattr(remote_write, name).py_func)
    scan, varint = remote_write._scan.py_func, remote_write._varint.py_func

    def wrapping_varint(data, at, end):
        value, stop = varint(data, int(at), end)
        return (int(value) + 2**63) % 2**64 - 2**63, stop

    def scan_strictly(data, keys, key_stops, columns):
        return scan(Strict(data), keys, key_stops, np.empty(columns.shape, object))

    monkeypatch.setattr(remote_write, "_varint", wrapping_varint)
    monkeypatch.setattr(remote_write, "_scan", scan_strictly)
    outcomes = set()
    for body in damaged_bodies():
        try:
            outcomes.add(len(decode(body)))
        except sc.StreamCubeError:
            outcomes.add("refused")
    assert {"refused", 0, 2, 4, 6} <= outcomes
