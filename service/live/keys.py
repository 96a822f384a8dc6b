"""A series' name and labels as bytes, which are quick to hash and only read when they are new.

Each name and each value is followed by the byte 0xFF, which UTF-8 never uses.
"""

from collections.abc import Mapping
from itertools import chain

from streamcube.service.live.samples import Labelled

_END = b"\xff"

Part = tuple[bytes, str, str, str]
"""A series of a histogram or summary: its key, a suffix, and the name and text of a label."""


def key_of(name: str, labels: Mapping[str, str]) -> bytes:
    texts = chain(("__name__", name), *labels.items(), ("",))
    return _END.join(map(str.encode, texts))


def read_labels(key: bytes | Part) -> Labelled:
    if isinstance(key, tuple):
        whole, suffix, label, text = key
        name, labels, _ = read_labels(whole)
        if label in labels and label:
            raise ValueError(f"the label {label!r} is given twice")
        return Labelled(name and name + suffix, labels | {label: text} if label else labels)
    texts = list(map(bytes.decode, key.split(_END)))
    labels = dict(zip(texts[:-1:2], texts[1::2], strict=True))
    if 2 * len(labels) < len(texts) - 1:
        raise ValueError("a label is given twice")
    return Labelled(labels.pop("__name__", ""), labels)
