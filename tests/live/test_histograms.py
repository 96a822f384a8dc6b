"""Native histograms as `le` buckets, against counting the observations themselves."""

import math
from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamcube as sc
from naive.remote_write import HISTOGRAM, STALE, message, message_2, native_histogram
from streamcube.service.live.remote_write import decode

# Powers of two lie on the bounds, where a negative bucket is open and a positive one closed.
SIZES = st.integers(-80, 80).map(lambda n: 2.0**n) | st.integers(1, 10**7).map(lambda n: n / 997)
OBSERVATIONS = st.lists(SIZES | SIZES.map(lambda size: -size) | st.just(0.0), max_size=12)


def decoded(*histograms, name="wait"):
    request = message(*(({"__name__": name, "pod": str(n)}, []) for n in range(len(histograms))))
    for series, fields in zip(request.timeseries, histograms, strict=True):
        series.histograms.add(**fields)
    return decode(request.SerializeToString())


def summed(samples):
    """By measure and `le`."""
    sums = defaultdict(Counter)
    for place, value in zip(samples.series, samples.value.tolist(), strict=True):
        name, labels, _ = samples.read_key(samples.keys[place])
        sums[name][labels.get("le")] += value
    return sums


def assert_counts(buckets, observations):
    assert buckets == {le: sum(each <= float(le) for each in observations) for le in buckets}
    assert "+Inf" in buckets


@settings(max_examples=150)
@given(OBSERVATIONS, st.integers(-4, 8), st.sampled_from([0, 2.0**-128, 0.3, 2]), st.booleans())
def test_each_bucket_counts_the_observations_up_to_its_bound(seen, schema, threshold, as_floats):
    samples = decoded(native_histogram(seen, schema, 7, threshold, as_floats))
    found = summed(samples)
    assert_counts(found.pop("wait_bucket"), seen)
    assert found == {"wait_count": {None: len(seen)}, "wait_sum": {None: math.fsum(seen)}}
    assert set(samples.time) == {7000} and len(samples) <= 1030 and not samples.skipped


def test_every_filled_bucket_keeps_both_its_bounds():
    seen = [-3, 1e-5, 1.1, 1e12]
    bounds = [float(le) for le in summed(decoded(native_histogram(seen, 2, 7)))["wait_bucket"]]
    for each in seen:
        below, above = max(b for b in bounds if b < each), min(b for b in bounds if b >= each)
        assert abs(math.log2(above / below)) == pytest.approx(0.25)


@pytest.mark.parametrize("name", ["wait_seconds", "size_bytes"])
def test_a_sum_by_le_is_right_though_series_fill_different_buckets_at_different_scales(name):
    seen = {8: [0.002, 0.003], 3: [0, 40, 9000], 2: [-5, 0.7], 5: []}
    samples = decoded(*(native_histogram(own, n, 7) for n, own in seen.items()), name=name)
    assert_counts(summed(samples)[f"{name}_bucket"], [x for own in seen.values() for x in own])


def test_custom_buckets_keep_their_bounds_empty_ones_too():
    spans = [{"offset": 0, "length": 1}, {"offset": 2, "length": 2}]
    fields = {"schema": -53, "custom_values": [-1, 0.005, 1, 2.5], "count_int": 6}
    found = summed(decoded(fields | {"positive_spans": spans, "positive_deltas": [2, 1, -2]}))
    assert found["wait_bucket"] == {"-1": 2, "0.005": 2, "1": 2, "2.5": 5, "+Inf": 6}


@pytest.mark.parametrize(
    "fault",
    [
        {"schema": 99},
        {"schema": -53},
        {"schema": -53, "custom_values": [3, 2, 1]},
        {"count_int": 1},
        {"positive_deltas": [1, -2]},
        {"positive_deltas": [1]},
        {"positive_spans": [{"offset": 0, "length": 2**32 - 1}]},
        {"positive_spans": [{"offset": 5, "length": 1}, {"offset": -3, "length": 1}]},
        {"zero_threshold": math.nan},
    ],
)
def test_what_cannot_be_exact_is_counted_as_skipped(fault):
    sound = native_histogram([1, 2], 0, 7)
    samples = decoded(sound | fault, sound)
    assert (samples.skipped, samples.histograms) == (1, 1)
    assert_counts(summed(samples)["wait_bucket"], [1, 2])


def test_observed_nans_count_only_in_the_last_bucket_and_a_stale_marker_is_nothing():
    found = summed(decoded(native_histogram([1], 0, 7) | {"count_int": 3, "sum": math.nan}))
    assert (found["wait_bucket"]["1024"], found["wait_bucket"]["+Inf"]) == (1, 3)
    ended = decoded({"sum": STALE, "timestamp": 7})
    assert (len(ended), ended.skipped, ended.histograms) == (0, 0, 1)


@pytest.mark.parametrize(("hint", "kind"), [(0, "counter"), (3, "gauge")])
def test_the_parts_get_kinds_and_the_sum_the_unit(hint, kind):
    request = message_2(({"__name__": "wait"}, [], HISTOGRAM, "seconds"))
    request.timeseries[0].histograms.add(**native_histogram([1], 0, 7), reset_hint=hint)
    found = decode(request.SerializeToString(), version=2).declared
    assert {name: (each.kind, each.unit) for name, each in found.items()} == {
        "wait_bucket": (kind, None),
        "wait_count": (kind, None),
        "wait_sum": (kind, "seconds"),
    }


def test_a_small_request_cannot_become_a_huge_one(monkeypatch):
    spans = [{"offset": -(2**31), "length": 1}, *[{"offset": 2**31 - 1, "length": 1}] * 2]
    far = {"schema": 8, "count_int": 3, "positive_spans": spans, "positive_deltas": [1, 0, 0]}
    assert len(decoded(far)) < 520
    monkeypatch.setattr("streamcube.service.live.samples.MOST_SAMPLES", 5000)
    with pytest.raises(sc.StreamCubeError, match="each bucket"):
        decoded(*[far] * 10)
