"""Gives tagged series their labels and measures, so that none overwrites another unseen."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.readers.files.request import File, Request
from streamcube.cube.schema import RESULT_COLUMNS

Tags = tuple[tuple[str, str], ...]

_MEASUREMENT_LABELS = ("measurement", "_measurement")
_MOST_CLASHING = 0.02
_MOST_MIXING = 0.9
_MOST_QUALIFIED = 100


class Series(NamedTuple):
    measurement: str
    field: str
    tags: Tags


@dataclass(frozen=True)
class Naming:
    measures: list[str]
    labels: dict[str, list[str | None]]
    replaced: np.ndarray
    """The readings that a later one of the same measure, labels and time would replace."""


def name_series(series: list[Series], readings: np.ndarray, file: File, request: Request) -> Naming:
    """`readings` has the fields `series`, a position in that list, and `time` and `value`."""
    labels, others = _split_tags(series, request)
    measures = _measures(series, bool(_measurement_labels(series, request)), file, request)
    shared = {key: own for key, own in _sharing(measures, labels).items() if len(own) > 1}
    beside, replaced = _overlaps(shared, len(series), readings)
    varying: dict[str, set[str]] = defaultdict(set)
    for (measure, _), numbers in shared.items():
        varying[measure] |= _differing(others[number] for number in numbers)
    _report(varying, beside, {name for own in others for name in own}, request)
    replaced = replaced[np.array([m not in beside for m in measures])[readings["series"][replaced]]]
    for row in replaced.tolist():
        place = f"{file.name}, row {readings['row'][row]}, {measures[readings['series'][row]]!r}"
        request.reject(place, "replaced by a series that differs only in a tag the cube lacks")
    measures = _kept_apart(measures, others, {name: varying[name] for name in beside}, file)
    _refuse_overwriting(_sharing(measures, labels), series, readings, file, request)
    names = dict.fromkeys(name for own in labels for name in own)
    return Naming(measures, {name: [own.get(name) for own in labels] for name in names}, replaced)


def _sharing(
    measures: list[str], labels: list[dict[str, str]]
) -> dict[tuple[str, Tags], list[int]]:
    """The series that have each measure and set of labels."""
    sharing: dict[tuple[str, Tags], list[int]] = defaultdict(list)
    for number, (measure, own) in enumerate(zip(measures, labels, strict=True)):
        sharing[measure, tuple(sorted(own.items()))].append(number)
    return sharing


def _measurement_labels(series: list[Series], request: Request) -> set[str]:
    asked = set(_MEASUREMENT_LABELS).intersection(request.label_names)
    return asked and asked - {name for each in series for name, _ in each.tags}


def _split_tags(
    series: list[Series], request: Request
) -> tuple[list[dict[str, str]], list[dict[str, str]]]:
    """Each series' labels, and its other tags."""
    names = {name for each in series for name, _ in each.tags}
    label_of = {name: request.label_named(name) for name in names - set(RESULT_COLUMNS)}
    label_of = {name: to for name, to in label_of.items() if to == name or to not in names}
    used = request.used_of(set(filter(None, label_of.values())))
    label_of = {name: to for name, to in label_of.items() if to in used}
    asked = _measurement_labels(series, request)
    labels = [
        {label: text for name, text in each.tags if (label := label_of.get(name))}
        | dict.fromkeys(asked, each.measurement)
        for each in series
    ]
    others = [{name: text for name, text in each.tags if not label_of.get(name)} for each in series]
    return labels, others


def _measures(series: list[Series], as_label: bool, file: File, request: Request) -> list[str]:
    """The field's name; the measurement's for a field called "value"; both where two share one."""

    def plain(measurement: str, field: str) -> str:
        return measurement if field == "value" and measurement and not as_label else field

    owners = defaultdict(set)
    for measurement, field, _ in series:
        owners[plain(measurement, field)].add(("" if as_label else measurement, field))
    for name, own in owners.items():
        if len(own) > 1:
            request.tally.note(
                f"Several measurements have the field {name!r}, so its measures are named "
                f"like {'_'.join(min(own))!r}."
            )
    names = {
        pair: name if len(own) == 1 else "_".join(pair)
        for name, own in owners.items()
        for pair in own
    }
    if len(set(names.values())) < len(names):
        raise StreamCubeError(
            f"In {file.name}, the fields of different measurements would get the same name. "
            "Give the cube a level called 'measurement'."
        )
    return [names["" if as_label else measurement, field] for measurement, field, _ in series]


def _differing(tags: Iterable[dict[str, str]]) -> set[str]:
    pairs = [set(own.items()) for own in tags]
    return {name for name, _ in set.union(*pairs) - set.intersection(*pairs)}


def _kept_apart(
    measures: list[str], tags: list[dict[str, str]], by: dict[str, set[str]], file: File
) -> list[str]:
    names = [
        _qualified(name, own, by.get(name, set())) for name, own in zip(measures, tags, strict=True)
    ]
    distinct = dict.fromkeys(zip(measures, names, strict=True))
    [(measure, count)] = Counter(name for name, _ in distinct).most_common(1)
    if count > _MOST_QUALIFIED:
        raise StreamCubeError(
            f"In {file.name}, {count:,} series of {measure!r} differ only in "
            f"{sorted(by[measure])}, which the cube lacks, and would merge. "
            "Create the cube with a level for each."
        )
    return names


def _qualified(measure: str, tags: dict[str, str], names: set[str]) -> str:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    pairs = [f"{name}={quoted(text)}" for name, text in tags.items() if name in names]
    return f"{measure}{{{','.join(pairs)}}}" if pairs else measure


def _overlaps(
    shared: dict[tuple[str, Tags], list[int]], count: int, readings: np.ndarray
) -> tuple[set[str], np.ndarray]:
    """The measures with series that run side by side, and the readings that clash.

    A tag that changes over time, such as a version or a map cell, cuts one series into several
    that take turns. Those seldom share a time, and alternate less often than chance would have it.
    """
    if not shared:
        return set(), np.zeros(0, np.int64)
    group_of = np.full(count, -1, np.int32)
    for group, numbers in enumerate(shared.values()):
        group_of[numbers] = group
    rows = np.flatnonzero((group_of[readings["series"]] >= 0) & ~np.isnan(readings["value"]))
    rows = rows[np.lexsort((readings["time"][rows], group_of[readings["series"][rows]]))]
    series = readings["series"][rows]
    group = group_of[series]
    turn = (np.diff(series) != 0) & (np.diff(group) == 0)
    clash = turn & (np.diff(readings["time"][rows]) == 0)

    def per_group(groups: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(groups, weights, minlength=len(shared))

    sizes = per_group(group)
    by_chance = sizes - per_group(group, np.bincount(series)[series]) / np.maximum(1, sizes)
    beside = per_group(group[1:], clash) > _MOST_CLASHING * sizes
    turns = per_group(group[1:], turn)
    measure, names = pd.factorize(np.array([name for name, _ in shared], dtype=object))
    mixed = np.bincount(measure, turns) > _MOST_MIXING * np.bincount(measure, by_chance)
    beside |= (turns > by_chance) | mixed[measure]
    return set(names[measure[beside]]), rows[:-1][clash]


def _report(
    varying: dict[str, set[str]], beside: set[str], others: set[str], request: Request
) -> None:
    for measure, names in varying.items():
        listed = ", ".join(map(repr, sorted(names)))
        if measure in beside:
            outcome = f'were kept apart, as measures named like name{{{min(names)}="..."}}'
        else:
            outcome = "take turns, and were joined"
        request.tally.note(
            f"Series that differ only in {listed}, which the cube lacks, {outcome}. "
            "For a series each, create the cube with a level for every tag."
        )
    if unused := others.difference(*varying.values()):
        listed = ", ".join(map(repr, sorted(unused)))
        request.tally.note(f"Passed over tags that are no labels of the cube: {listed}.")


def _refuse_overwriting(
    sharing: dict[tuple[str, Tags], list[int]],
    series: list[Series],
    readings: np.ndarray,
    file: File,
    request: Request,
) -> None:
    """Each file names its own measures, so two files may give unlike series the same name."""
    if callable(request.options.labels) or not request.label_names:
        return
    first, last = (np.full(len(series), end) for end in (2**63 - 1, -(2**63)))
    np.minimum.at(first, readings["series"], readings["time"])
    np.maximum.at(last, readings["series"], readings["time"])
    for key, numbers in sharing.items():
        own = {series[number] for number in numbers}
        begin, end = first[numbers].min(), last[numbers].max()
        earlier = request.earlier_series.setdefault((key, *sorted(file.labels.items())), [])
        for name, theirs, their_begin, their_end in earlier:
            one, other = series[numbers[0]], next(iter(theirs))
            at_once = begin <= their_end and their_begin <= end and len(own) == len(theirs) == 1
            if one != other and (at_once or one.measurement != other.measurement):
                raise _overwriting(name, file.name, key[0], one, other)
        earlier.append((file.name, own, begin, end))


def _overwriting(first: str, second: str, measure: str, *both: Series) -> StreamCubeError:
    names = _differing({"measurement": each.measurement, **dict(each.tags)} for each in both)
    return StreamCubeError(
        f"{first} and {second} have series of {measure!r} that differ only in "
        f"{', '.join(map(repr, sorted(names)))}, and would merge. Create the cube with such a "
        "level, or tell the files apart with labels= or a path such as 'logs/{room}.json'."
    )
