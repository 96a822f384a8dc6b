"""The working state that the stages of inference share."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from streamcube.readers.inference.profiles import Profile
from streamcube.readers.inference.recipe import Choices, CubeRecipe
from streamcube.readers.inference.sample import Sample


@dataclass
class Draft:
    choices: Choices
    recipe: CubeRecipe
    files: list[Profile]
    """Those that are to be read. The first stands for the layout of all."""
    others: list[Profile]
    """Those that are laid out otherwise."""
    sample: Sample = field(default_factory=Sample)
    candidates: list[str] = field(default_factory=list)
    """The columns that may be labels."""
    keys: list[str] = field(default_factory=list)
    """The labels that identify a series."""
    tags: list[str] = field(default_factory=list)
    constants: dict[str, list[str]] = field(default_factory=dict)
    """Labels that are the same throughout a file: a value for each of `paths`."""
    lookup: pd.DataFrame | None = None
    """Further labels, by the key in its first column."""

    @property
    def first(self) -> Profile:
        return self.files[0]

    @property
    def paths(self) -> list[Path]:
        return [path for file in self.files for path in file.members]

    def set_options(self, **options: Any) -> None:
        for file in self.files:
            file.options |= options
