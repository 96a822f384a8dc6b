"""Regular expressions that choose labels and measures. Each must match the whole text."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.specs import specification

_FLAGS = {"i": re.IGNORECASE, "m": re.MULTILINE, "s": re.DOTALL, "x": re.VERBOSE, "a": re.ASCII}
_ESCAPE_OR_SET = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]", re.DOTALL)
_WORD = r"\pL\pN_"


@specification("regex")
@dataclass(frozen=True)
class Regex:
    text: str
    flags: str = ""

    @classmethod
    def of(cls, pattern: re.Pattern[str]) -> "Regex":
        if not isinstance(pattern.pattern, str):
            raise StreamCubeError(f"A pattern must be compiled from text, not {pattern.pattern!r}.")
        return cls(
            pattern.pattern, "".join(c for c, flag in _FLAGS.items() if pattern.flags & flag)
        )

    @classmethod
    def written(cls, text: object, flags: str = "") -> re.Pattern[str]:
        """One from a request, a file or a command. None of these can keep a service busy."""
        if not isinstance(text, str):
            raise StreamCubeError(f"A pattern is text such as 'eth.*', not {text!r}.")
        pattern = cls(text, flags)
        if not pattern.is_linear:
            raise StreamCubeError(
                f"Here a pattern must be in RE2's syntax, and {text!r} is not. That has no "
                "look-around and no back-references. To leave labels out, use exclude=."
            )
        try:
            return pattern.compiled()
        except (re.error, RecursionError, OverflowError) as error:
            raise StreamCubeError(f"Cannot read the pattern {text!r}: {error}.") from None

    def compiled(self) -> re.Pattern[str]:
        return re.compile(self.text, sum(_FLAGS[letter] for letter in set(self.flags)))

    @property
    def is_linear(self) -> bool:
        """Whether RE2 can run it, which no pattern can keep busy for long."""
        try:
            self._by_re2(pa.array([""]))
        except pa.ArrowInvalid:
            return False
        return True

    def matches(self, texts: pa.Array) -> np.ndarray:
        coded = texts.fill_null("").dictionary_encode()
        if self.is_linear:
            found = self._by_re2(coded.dictionary)
        else:
            match = self.compiled().fullmatch
            found = np.array([bool(match(text)) for text in coded.dictionary.to_pylist()], bool)
        return found[coded.indices.to_numpy()]

    def _by_re2(self, texts: pa.Array) -> np.ndarray:
        whole = rf"\A(?{self.flags}:{_ESCAPE_OR_SET.sub(_as_re2, self.text)})\z"
        return pc.match_substring_regex(texts, whole).to_numpy(zero_copy_only=False)

    def __repr__(self) -> str:
        return repr(self.compiled())


def _as_re2(found: re.Match[str]) -> str:
    """Its word characters are only those of ASCII, where Python's are those of any script."""
    if found[0].startswith("["):
        return re.sub(r"\\.", lambda part: _WORD if part[0] == r"\w" else part[0], found[0])
    return {r"\w": f"[{_WORD}]", r"\W": f"[^{_WORD}]"}.get(found[0], found[0])
