"""The decoder of remote write, against the protobuf library and against damaged bodies."""

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

import streamcube as sc
from naive.remote_write import (
    COUNTER,
    GAUGE,
    GAUGE_HISTOGRAM,
    HISTOGRAM,
    SUMMARY,
    message,
    message_2,
    native_histogram,
    samples_in,
)
from streamcube.service.live import remote_write, remote_write_scanner
from streamcube.service.live.remote_write import decode

LABELS = st.dictionaries(st.text(max_size=8) | st.just("__name__"), st.text(max_size=200))
SAMPLES = st.lists(st.tuples(st.integers(-(2**49), 2**49), st.floats()), max_size=4)
MESSAGES = {1: message, 2: message_2}
both_versions = pytest.mark.parametrize("version", MESSAGES)


def assert_agrees(body, version=1):
    found, expected = decode(body, version=version), samples_in(body, version)
    times = [max(-(2**50), min(t, 2**50)) * 1000 for _, t, _ in expected]
    assert found.time[: found.plain].tolist() == times
    np.testing.assert_array_equal(found.value[: found.plain], [value for *_, value in expected])
    for place, (pairs, *_) in zip(found.series[: found.plain], expected, strict=True):
        labels = dict(pairs)
        if len(labels) < len(pairs):
            with pytest.raises(ValueError, match="twice"):
                found.read_key(found.keys[place])
        else:
            assert found.read_key(found.keys[place]) == (labels.pop("__name__", ""), labels, None)


def declared(request, **options):
    found = decode(request.SerializeToString(), **options).declared
    return {name: (each.kind, each.unit) for name, each in found.items()}


@both_versions
@settings(max_examples=100)
@given(st.lists(st.tuples(LABELS, SAMPLES), max_size=5))
def test_it_reads_what_the_protobuf_library_writes(version, series):
    assert_agrees(MESSAGES[version](*series).SerializeToString(), version)


def test_labels_may_come_between_samples_and_unknown_fields_are_passed_over():
    parts = [({"a": "1"}, [(5, 1.0)]), ({"__name__": "x"}, [(6, 2.0)])]
    inner = b"".join(message(part).timeseries[0].SerializeToString() for part in parts)
    inner += b"\x78\x01" + b"\x7d1234" + b"\x7912345678"
    assert_agrees(b"\x0a" + bytes([len(inner)]) + inner)


def test_symbols_may_come_last_and_references_one_by_one():
    series = b"\x08\x01\x08\x02" + b"\x12\x02\x10\x07"
    body = b"\x2a\x08" + series + b"\x22\x00\x22\x08__name__\x22\x01x"
    assert samples_in(body, 2) == [([("__name__", "x")], 7, 0)]
    assert_agrees(body, 2)


def test_bytes_that_are_no_text_spoil_only_their_own_series():
    body = message(({"a": "1?b?2"}, [(1, 1)]), ({"a": "1"}, [(1, 1)])).SerializeToString()
    found = decode(body.replace(b"?", b"\xff"))
    with pytest.raises(ValueError, match="decode"):
        found.read_key(found.keys[0])
    assert found.read_key(found.keys[1]).labels == {"a": "1"}


@both_versions
def test_exemplars_are_counted_as_skipped(version):
    request = MESSAGES[version](({"a": "1"}, [(1, 1.0)]), ({"a": "2"}, []))
    request.timeseries[1].exemplars.add(value=1)
    samples = decode(request.SerializeToString(), version=version)
    assert (len(samples), len(samples.keys), samples.skipped) == (1, 1, 1)


@both_versions
def test_one_version_sent_as_the_other_is_refused_and_not_taken_for_empty(version):
    body = MESSAGES[version](({"a": "1"}, [(1, 1.0)])).SerializeToString()
    with pytest.raises(sc.StreamCubeError, match=f"no remote write {3 - version}"):
        decode(body, version=3 - version)


def test_the_metadata_of_a_family_describes_each_of_its_measures():
    request = message()
    for name, kind, unit in [
        ("queue_count", GAUGE, ""),
        ("sent_bytes_total", COUNTER, "bytes"),
        ("cpu_seconds", COUNTER, "seconds"),
        ("wait", HISTOGRAM, "seconds"),
        ("pause", SUMMARY, "seconds"),
        ("untyped_total", 0, ""),
        ("heat", 0, "celsius"),
    ]:
        request.metadata.add(metric_family_name=name, type=kind, unit=unit, help="Some help.")
    assert declared(request) == {
        "queue_count": ("gauge", None),
        "sent_bytes_total": ("counter", "bytes"),
        "cpu_seconds": ("counter", "seconds"),
        "cpu_seconds_total": ("counter", "seconds"),
        "wait_bucket": ("counter", None),
        "wait_count": ("counter", None),
        "wait_sum": ("counter", "seconds"),
        "pause": ("gauge", "seconds"),
        "pause_count": ("counter", None),
        "pause_sum": ("counter", "seconds"),
        "heat": (None, "celsius"),
    }


def test_a_gauge_is_not_taken_for_the_counter_whose_family_has_its_name():
    request = message()
    request.metadata.add(metric_family_name="alloc_bytes", type=COUNTER)
    known = {"alloc_bytes", "alloc_bytes_total"}
    assert declared(request, measures=lambda: known) == {"alloc_bytes_total": ("counter", None)}
    request.metadata.insert(0, type(request.metadata[0])(metric_family_name="alloc_bytes", type=2))
    assert declared(request)["alloc_bytes"] == ("gauge", None)


def test_in_version_2_each_series_is_described_by_its_family():
    about = {
        "queue_count": (GAUGE, "", "gauge", None),
        "sent": (COUNTER, "bytes", "counter", "bytes"),
        "wait_bucket": (HISTOGRAM, "seconds", "counter", None),
        "wait_sum": (HISTOGRAM, "seconds", "counter", "seconds"),
        "age_bucket": (GAUGE_HISTOGRAM, "", "gauge", None),
        "pause": (SUMMARY, "seconds", "gauge", "seconds"),
        "pause_count": (SUMMARY, "seconds", "counter", None),
    }
    series = [({"__name__": n, "A": "__name__"}, [(1, 1)], *own[:2]) for n, own in about.items()]
    request = message_2(*series, ({"__name__": "silent"}, [(1, 1)]))
    assert declared(request, version=2) == {name: own[2:] for name, own in about.items()}


def test_too_many_samples_are_refused(monkeypatch):
    monkeypatch.setattr(remote_write, "MOST_SAMPLES", 2)
    assert len(decode(message(({}, [(0, 0)] * 2)).SerializeToString())) == 2
    with pytest.raises(sc.StreamCubeError, match="Send fewer"):
        decode(message(({}, [(0, 0)] * 3)).SerializeToString())


def test_symbols_may_make_labels_much_longer_than_the_body_but_not_without_end(monkeypatch):
    body = message_2(*[({"a": "x" * 4000}, [(1, 1)])] * 100).SerializeToString()
    assert_agrees(body, 2)
    monkeypatch.setattr(remote_write_scanner, "MOST_KEY_BYTES", 300_000)
    with pytest.raises(sc.StreamCubeError, match="Send fewer"):
        decode(body, version=2)


def damaged_bodies(version, count):
    random = np.random.default_rng(0)
    series = [({"__name__": "heat", "room": f"r{n}"}, [(10**12, n), (-1, 0.5)]) for n in range(3)]
    request = MESSAGES[version](*(each + (GAUGE, "K") * (version - 1) for each in series))
    request.timeseries[2].histograms.add(**native_histogram([1, 9, -3], 0, 5))
    body = request.SerializeToString()
    lengths = [b"\xff" * 9 + b"\x01", b"\xff" * 8 + b"\x7f", b"\xff\xff\xff\xff\x0f", b"\x80" * 11]
    for place in range(len(body)):
        yield body[:place]
        for length in lengths:
            yield body[:place] + length + body[place + 1 :]
    for _ in range(count):
        changed = np.frombuffer(body, np.uint8).copy()
        changed[random.integers(len(body), size=2)] = random.integers(256, size=2)
        yield changed.tobytes()


@both_versions
def test_a_damaged_body_is_refused_or_read_as_the_library_reads_it(version):
    refused = compared = 0
    for body in damaged_bodies(version, 2000):
        try:
            decode(body, version=version)
        except sc.StreamCubeError:
            refused += 1
            continue
        try:
            assert_agrees(body, version)
            compared += 1
        except DecodeError:  # the damage is in a text, or in a part that holds no samples
            pass
    assert refused > 1000 and compared > 200


class Strict:
    """An array that also refuses the negative places that Python would count from the end."""

    def __init__(self, array):
        self.array, self.shape = array, array.shape

    def __len__(self):
        return len(self.array)

    def __getitem__(self, place):
        assert min(place if isinstance(place, tuple) else [place]) >= 0
        return int(self.array[place])

    def __setitem__(self, place, value):
        self[place]
        self.array[place] = wrapped(value)


def wrapped(number):
    return (int(number) + 2**63) % 2**64 - 2**63


@both_versions
def test_no_length_makes_the_kernel_leave_its_arrays(monkeypatch, version):
    """Compiled code checks no bounds, so this runs it as Python, with 64-bit lengths."""
    scanner = remote_write_scanner
    varint = scanner._varint

    def wrapping_varint(data, at, end):
        value, stop = varint(data, int(at), end)
        return wrapped(value), stop

    def strictly(kernel):
        return lambda *given: kernel(*(Strict(a) if np.ndim(a) else a for a in given))

    monkeypatch.setattr(scanner, "_varint", wrapping_varint)
    for name in ("_find_symbols", "_scan"):
        monkeypatch.setattr(scanner, name, strictly(getattr(scanner, name).py_func))
    outcomes = set()
    for body in damaged_bodies(version, 1000):
        try:
            outcomes.add(scanner.scan(body, version=version, most=100).samples.shape[1])
        except sc.StreamCubeError:
            outcomes.add("refused")
    assert {"refused", 0, 2, 4, 6} <= outcomes
