"""A SELECT as a query like any other, which can be kept as a table."""

from dataclasses import dataclass

from streamcube.cube.specs import specification
from streamcube.cube.sql.syntax import check_text, parse_select, tables_in


@specification("sql")
@dataclass(frozen=True)
class SqlSpec:
    text: str
    tables: tuple[str, ...]
    """The names that it reads from, in lower case."""
    confined: bool = False
    """Whether it came over HTTP, and so is limited each time that it runs."""

    @classmethod
    def checked(cls, text: str, *, confined: bool = False) -> "SqlSpec":
        check_text(text, confined=confined)
        return cls(text, tuple(sorted(tables_in(parse_select(text)))), confined)

    def __str__(self) -> str:
        return f"cube.query({self.text!r})"
