"""Transforms: steps that turn a view's cells into other cells, each declared in one file here.

A declaration is a frozen dataclass. Its fields are the arguments, and its docstring is their help.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

from streamcube.cube.registry import Registry
from streamcube.cube.specs import specification
from streamcube.cube.views.cells import Axis, Cells


class Transform(ABC):
    name: ClassVar[str]
    example: ClassVar[Mapping[str, Any]] = {}
    """Arguments that work, if some have no default."""
    needs_previous: ClassVar[bool] = False
    """Whether `cells.previous` gives each series' last earlier cell, however far back that is."""
    skips_empty_times: ClassVar[bool] = False
    """Whether later steps count only the times at which some series has a value."""

    def checked(self) -> "Transform":
        """This step with its arguments in their stored form. Raises if one is wrong."""
        return self

    def reach(self, axis: Axis) -> tuple[int, int]:
        """How many cells before a cell, and after it, its result depends on."""
        return 0, 0

    @property
    def spread(self) -> int:
        """At most how many cells it makes of one."""
        return 1

    @property
    def keeps_unit(self) -> bool:
        return True

    @abstractmethod
    def apply(self, cells: Cells, axis: Axis) -> Cells:
        """The new cells, from cells without gaps. Extra ones at either end are dropped.

        If `cells` have error bounds and the result has none, its bounds are infinite.
        """


T = TypeVar("T", bound=type[Transform])
TRANSFORMS = Registry[type[Transform]](__name__)


def transform(name: str) -> Callable[[T], T]:
    """Declare a transform. `name` is that of its method, its flag and its stored form."""

    def declare(cls: T) -> T:
        cls.name = name
        TRANSFORMS.add(name, cls)
        return specification(name)(cls)

    return declare
