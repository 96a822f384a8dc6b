"""For type checkers, which cannot see the methods that steps become as the package is imported.

A class names its built-in steps with these. Any other step works the same, and is just untyped.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
Q = TypeVar("Q")

if TYPE_CHECKING:
    Build = Callable[Concatenate[Any, Any, P], Any]

    def giving(result: type[Q], build: Build[P]) -> Callable[Concatenate[Any, P], Q]: ...

    def giving_self(build: Build[P]) -> Callable[Concatenate[Q, P], Q]: ...

    def transforming(transform: Callable[P, Any]) -> Callable[Concatenate[Q, P], Q]: ...
