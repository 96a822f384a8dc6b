"""The options that both pair miners take."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamcube.cube.arguments import listed, one_of, whole_number
from streamcube.cube.errors import StreamCubeError
from streamcube.cube.specs import specification
from streamcube.cube.views.selection import label_text

SIDES = {"positive": (1,), "negative": (-1,), "both": (1, -1)}
LEAST_OVERLAP = 4


@specification("pair_options")
@dataclass(frozen=True)
class PairOptions:
    method: str = "pearson"
    sign: str = "positive"
    min_overlap: int | None = None
    of: str | tuple[tuple[str, str], ...] | None = None
    """A series' name, or its labels."""
    same: tuple[str, ...] = ()
    top: int | None = None

    @classmethod
    def checked(
        cls,
        *,
        method: Any,
        sign: Any,
        min_overlap: Any,
        of: Any,
        same: Any,
        top: Any,
        methods: Collection[str] = ("pearson", "spearman"),
        least_overlap: int = LEAST_OVERLAP,
    ) -> "PairOptions":
        """`of` and `same` are checked against the view later, by `MinedSeries`."""
        if min_overlap is not None:
            min_overlap = whole_number("min_overlap", min_overlap, least=least_overlap)
        return cls(
            one_of("method", method, methods),
            one_of("sign", sign, SIDES),
            min_overlap,
            _series(of),
            () if same is None else _label_names(same),
            None if top is None else whole_number("top", top, least=1),
        )

    @property
    def sides(self) -> tuple[int, ...]:
        return SIDES[self.sign]

    def overlap_for(self, length: int) -> int:
        """The fewest cells that a pair must share."""
        return self.min_overlap or max(LEAST_OVERLAP, length // 2)

    def strength(self, r: np.ndarray) -> np.ndarray:
        """What is held against a threshold, and ranked."""
        return np.abs(r) if self.sign == "both" else r * self.sides[0]

    def arguments(self, *, default_sign: str) -> list[str]:
        """`name=value` for each option that was set."""
        given = vars(self) | {
            "of": dict(self.of) if isinstance(self.of, tuple) else self.of,
            "same": self.same[0] if len(self.same) == 1 else list(self.same) or None,
        }
        defaults = {"method": "pearson", "sign": default_sign}
        return [f"{name}={value!r}" for name, value in given.items() if value != defaults.get(name)]


def _series(given: Any) -> str | tuple[tuple[str, str], ...] | None:
    if given is None:
        return None
    if isinstance(given, Mapping) and given:
        return tuple((str(label), _text(str(label), value)) for label, value in given.items())
    return _text("of", given)


def _text(name: str, given: Any) -> str:
    try:
        return label_text(name, given)
    except StreamCubeError:
        raise StreamCubeError(
            f"of takes one series, by its name or a dict with one value per label, not {given!r}."
        ) from None


def _label_names(given: Any) -> tuple[str, ...]:
    names = listed(given)
    if not names or not all(isinstance(name, str) for name in names):
        raise StreamCubeError(f"same must be a label's name or a list of them, not {given!r}.")
    return tuple(names)
