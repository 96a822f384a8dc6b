"""Arrays that one task leaves in a scratch file for others to map."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class SharedArray:
    """Not `.npy`: NumPy parses its header with `ast`, which is not thread-safe in Python 3.11."""

    path: Path
    dtype: np.dtype
    shape: tuple[int, ...]

    @classmethod
    def write(cls, path: Path, array: np.ndarray) -> "SharedArray":
        array.tofile(path)
        return cls(path, array.dtype, array.shape)

    def read(self) -> np.ndarray:
        """Writing to the result changes only this process's copy."""
        if 0 in self.shape:  # an empty file cannot be mapped
            return np.empty(self.shape, self.dtype)
        return np.asarray(np.memmap(self.path, self.dtype, "c", shape=self.shape))
