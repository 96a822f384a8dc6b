"""Where a result goes.

`output_options` gives a command its argument `output`, to write a frame with. `result_options`
gives it `result`, which runs a view or query, and adds --explain, --materialize and --schedule.
"""

import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click

from streamcube.service.cli.flags import bundled
from streamcube.service.cli.program import progress, tell
from streamcube.service.files import replacing

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from streamcube.queries import Query

_FORMATS = ("table", "csv", "json", "parquet", "xlsx")


@dataclass(frozen=True)
class Output:
    given_format: str | None
    file: Path | None

    def __post_init__(self) -> None:
        """Refuse now what would otherwise fail after the work."""
        if self.file is not None and not self.file.parent.is_dir():
            raise click.UsageError(f"--output: there is no folder {self.file.parent}.")
        if self.format in ("parquet", "xlsx") and self.file is None and sys.stdout.isatty():
            name = self.format.capitalize()
            raise click.UsageError(f"{name} is binary. Add --output FILE, or redirect it.")

    @property
    def format(self) -> str:
        suffix = self.file.suffix[1:].lower() if self.file else ""
        return self.given_format or (suffix if suffix in _FORMATS else "table")

    def write(self, frame: "pd.DataFrame") -> None:
        from streamcube.service import formats, workbooks

        if self.format == "parquet":
            self.write_parquet(formats.arrow_table(frame))
        elif self.format == "xlsx":
            with self._opened() as stream:
                stream.write(workbooks.workbook(frame))
        else:
            self.write_text(formats.TEXT_FORMATS[self.format](frame))
        if self.format == "csv" and (formula := workbooks.first_formula(frame)):
            tell(
                f"Warning: a spreadsheet would take {formula[:40]!r} for a formula. "
                "To open this result in one, use --format xlsx."
            )
        if self.format == "table" and frame.empty:
            tell("No rows.")

    def write_record(self, record: dict[str, Any], text: str) -> None:
        """One set of facts: `text` for people, one object in JSON, and otherwise one row."""
        from streamcube.service import formats

        if self.format == "table":
            self.write_text([text, "\n"])
        elif self.format == "json":
            self.write_text([formats.json_text(record, indent=2), "\n"])
        else:
            self.write(formats.one_row(record))

    def write_text(self, pieces: Iterable[str]) -> None:
        is_for_screen = self.format == "table" and self.file is None
        encoding = sys.stdout.encoding if is_for_screen else "utf-8"
        with self._opened() as stream:
            for piece in pieces:
                stream.write(piece.encode(encoding, "backslashreplace"))

    def write_parquet(self, table: "pa.Table") -> None:
        import pyarrow.parquet as pq

        with self._opened() as stream:
            pq.write_table(table, stream, compression="zstd")

    def _opened(self) -> AbstractContextManager[IO[bytes]]:
        """A link, pipe or device is written through, and a plain file is replaced."""
        if self.file is None:
            return nullcontext(sys.stdout.buffer)
        if self.file.is_symlink() or (self.file.exists() and not self.file.is_file()):
            return self.file.open("wb")
        return replacing(self.file)


@dataclass(frozen=True)
class QueryOutput(Output):
    explain: bool
    materialize: str | None
    schedule: str | None
    every: str | None
    fallback_accuracy: int | None

    def __post_init__(self) -> None:
        if self.schedule is not None and (self.every is None or self.materialize is not None):
            raise click.UsageError(
                "--schedule needs --every, and takes the place of --materialize."
            )
        if self.schedule is None and (self.every, self.fallback_accuracy) != (None, None):
            raise click.UsageError("--every and --fallback-accuracy go with --schedule NAME.")
        if not self.gives_rows and (self.given_format or self.file):
            kept = "--materialize" if self.schedule is None else "--schedule"
            flag = "--explain" if self.explain else kept
            raise click.UsageError(f"{flag} gives no rows, so leave out --format and --output.")
        super().__post_init__()

    @property
    def keeps(self) -> bool:
        return self.materialize is not None or self.schedule is not None

    @property
    def gives_rows(self) -> bool:
        return not self.explain and not self.keeps

    def deliver(self, query: "Query[Any]", **options: Any) -> None:
        """Explain the query, keep it or write its rows. `options` go to `to_pandas`."""
        if self.explain:
            with progress():
                plan = query.explain()
            self.write_text([plan, "\n"])
        elif self.materialize is not None:
            with progress():
                query.materialize(self.materialize)
            tell(f"Materialized {self.materialize!r}.")
        elif self.schedule is not None:
            with progress():
                query.schedule(
                    self.schedule, every=self.every, fallback_accuracy=self.fallback_accuracy
                )
            tell(f"Scheduled {self.schedule!r}. `streamcube schedule run` keeps it current.")
        elif self.format == "parquet":
            with progress():
                table = query.to_arrow(**options)
            self.write_parquet(table)
        else:
            with progress():
                frame = query.to_pandas(**options)
            self.write(frame)


_OUTPUT = (
    click.option(
        "--format",
        "given_format",
        type=click.Choice(_FORMATS),
        help="By default a table, or what the suffix of --output says.",
    ),
    click.option(
        "-o",
        "--output",
        "file",
        type=click.Path(dir_okay=False, writable=True, path_type=Path),
        callback=lambda _, __, path: None if path == Path("-") else path,
        help="Write to this file in place of standard output.",
    ),
)
_RESULT = (
    click.option("--explain", is_flag=True, help="Show the plan, and run nothing."),
    click.option("--materialize", metavar="NAME", help="Keep the result in the cube as a table."),
    click.option("--schedule", metavar="NAME", help="Keep it as a table that is kept current."),
    click.option("--every", metavar="DURATION", help="How often the schedule falls due."),
    click.option(
        "--fallback-accuracy",
        type=int,
        metavar="K",
        help="For a view: the accuracy to use while the schedule is behind.",
    ),
)

output_options = bundled("output", Output, *_OUTPUT)
result_options = bundled("result", QueryOutput, *_RESULT, *_OUTPUT)
