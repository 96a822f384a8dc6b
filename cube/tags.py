"""Tags: the labels of a series that no schema declares.

A series' tags are packed into one text, sorted by name, so that a series costs only the tags that
it has, and equal sets are equal texts. The separators are control characters, which lets Arrow
take the texts apart; a label that holds one has it escaped.
"""

from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TAGS = "\x1ftags"
"""In a table of labels, the column of packed tags."""

_IS, _AND = "\x1f", "\x1e"
_ESCAPES = (("\x1d", "\x1d0"), (_IS, "\x1d1"), (_AND, "\x1d2"))
_UNESCAPES = tuple((escaped, plain) for plain, escaped in reversed(_ESCAPES))
_ESCAPING = str.maketrans(dict(_ESCAPES))
_AS_SHOWN = (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), (_IS, '="'), (_AND, '",'))


def packed(tags: Mapping[str, str | None]) -> str:
    """An empty value is no tag, as in Prometheus."""
    return _AND.join(
        name.translate(_ESCAPING) + _IS + value.translate(_ESCAPING)
        for name, value in sorted(tags.items())
        if value
    )


def unpacked(text: str) -> dict[str, str]:
    pairs = (pair.split(_IS) for pair in text.split(_AND) if pair)
    return {_unescaped(name): _unescaped(value) for name, value in pairs}


def packed_columns(columns: pa.Table) -> pa.Array:
    """`packed` of each row of a table with a text column for each tag."""
    pairs = [pa.repeat("", len(columns))]
    for name in sorted(columns.column_names):
        values = _replaced(columns[name].cast(pa.string()).combine_chunks(), _ESCAPES)
        pair = pc.binary_join_element_wise(_AND + name.translate(_ESCAPING), values, _IS)
        pairs.append(pc.if_else(pc.equal(values, ""), "", pair).fill_null(""))
    return pc.utf8_ltrim(pc.binary_join_element_wise(*pairs, ""), _AND)


def shown(tags: pa.Array) -> pa.Array:
    """Such as {cpu="0",mode="idle"}, and nothing for no tags."""
    text = _replaced(_replaced(tags, _AS_SHOWN), _UNESCAPES)
    return pc.if_else(pc.equal(tags, ""), "", pc.binary_join_element_wise("{", text, '"}', ""))


def without_values(tags: pa.Array) -> pa.Array:
    """Texts that are equal where the tags have the same names."""
    coded = tags.dictionary_encode()
    return pc.replace_substring_regex(coded.dictionary, f"{_IS}[^{_AND}]*", _IS).take(coded.indices)


def tag_column(name: str, taken: Collection[str]) -> str:
    """What a tag is called beside these other columns, which are in lower case."""
    while name.casefold() in taken:
        name = "tag_" + name
    return name


class TagIndex:
    """The packed tags of many series, taken apart. Each distinct set is handled once."""

    def __init__(self, tags: pa.Array) -> None:
        coded = tags.dictionary_encode()
        self._set_of, self._sets = coded.indices.to_numpy(), len(coded.dictionary)
        lists = pc.split_pattern(coded.dictionary, _AND)
        pairs, owners = lists.flatten(), pc.list_parent_indices(lists)
        is_pair = pc.not_equal(pairs, "")
        self._pairs, self._owner = pairs.filter(is_pair), owners.filter(is_pair).to_numpy()
        halves = pc.split_pattern(self._pairs, _IS).flatten()
        halves = _replaced(halves, _UNESCAPES)
        names = halves[0::2].dictionary_encode()
        self._name_of, self.values = names.indices.to_numpy(), halves[1::2]
        self.names: list[str] = names.dictionary.to_pylist()
        """In the order in which they first occur."""

    def names_among(self, series: np.ndarray) -> list[str]:
        is_used = np.zeros(self._sets, bool)
        is_used[self._set_of[series]] = True
        counts = np.bincount(self._name_of[is_used[self._owner]])
        return sorted(self.names[code] for code in np.flatnonzero(counts))

    def column(self, name: str, series: np.ndarray | slice) -> pa.Array:
        """Null where a series lacks the tag."""
        pairs = self._pairs_by_name.get(name, np.empty(0, np.int64))
        pair_of_set = np.full(self._sets, -1)
        pair_of_set[self._owner[pairs]] = pairs
        places = pair_of_set[self._set_of[series]]
        return self.values.take(pa.array(places, mask=places < 0))

    def without(self, names: Collection[str]) -> pa.Array:
        """Each series' packed tags, less these."""
        stays = np.array([name not in names for name in self.names], bool)[self._name_of]
        offsets = np.searchsorted(self._owner[stays], np.arange(self._sets + 1))
        lists = pa.ListArray.from_arrays(offsets, self._pairs.filter(stays))
        return pc.binary_join(lists, _AND).take(self._set_of)

    @cached_property
    def _pairs_by_name(self) -> dict[str, np.ndarray]:
        order = np.argsort(self._name_of, kind="stable")
        ends = np.cumsum(np.bincount(self._name_of))
        return dict(zip(self.names, np.split(order, ends), strict=False))


def _replaced(texts: pa.Array, replacements: Collection[tuple[str, ...]]) -> pa.Array:
    for old, new in replacements:
        texts = pc.replace_substring(texts, old, new)
    return texts


def _unescaped(text: str) -> str:
    for escaped, plain in _UNESCAPES:
        text = text.replace(escaped, plain)
    return text
