"""Finds what the files of a package declare, so that adding a capability edits no list."""

import pkgutil
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import TypeVar

T = TypeVar("T")


class Registry(Mapping[str, T]):
    """Declarations by name. The modules of `package` are imported when it is first read."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._declared: dict[str, T] = {}

    def add(self, name: str, declaration: T) -> T:
        if self._declared.setdefault(name, declaration) is not declaration:
            raise ValueError(f"{name!r} is declared twice in {self._package}.")
        return declaration

    def __getitem__(self, name: str) -> T:
        return self._all()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._all())

    def __len__(self) -> int:
        return len(self._all())

    def _all(self) -> dict[str, T]:
        _import_modules(self._package)
        return self._declared


@cache
def _import_modules(package: str) -> None:
    for module in pkgutil.iter_modules(import_module(package).__path__, f"{package}."):
        import_module(module.name)
