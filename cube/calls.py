"""Makes a misspelled or missing argument a `StreamCubeError`, like every other slip of a caller."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from streamcube.cube.errors import StreamCubeError, unknown

P = ParamSpec("P")
T = TypeVar("T")


class ArgumentError(StreamCubeError, TypeError):
    """Also the TypeError that Python would have raised."""


def checking_arguments(function: Callable[P, T]) -> Callable[P, T]:
    signature = inspect.signature(function)
    names = [name for name in signature.parameters if name != "self"]
    takes_any = any(p.kind == p.VAR_KEYWORD for p in signature.parameters.values())

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        for name in kwargs:
            if not takes_any and name not in names:
                raise ArgumentError(f"{function.__name__}(): {unknown('argument', name, names)}")
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            takes = ", ".join(names) or "no arguments"
            raise ArgumentError(f"{function.__name__}(): {error}. It takes {takes}.") from None
        return function(*args, **kwargs)

    return call


class Checked:
    """Every public method of a subclass checks its arguments."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, member in list(vars(cls).items()):
            if inspect.isfunction(member) and not name.startswith("_"):
                setattr(cls, name, checking_arguments(member))
