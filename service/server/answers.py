"""Results as responses, in the form that the request accepts."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from streamcube.backends.encoding import ARROW, TYPED_JSON, encode, stream_pieces
from streamcube.cluster.frames import to_frame
from streamcube.cluster.user_warnings import gathering_warnings
from streamcube.cube.errors import StreamCubeError
from streamcube.export.formats import batches_of_cells, csv_lines, json_lines, json_text

JSON, CSV = "application/json", "text/csv"
TABLE: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "`columns`, `rows` and `warnings`; or an Arrow stream, if Accept asks.",
        "content": {JSON: {}, ARROW: {}},
    }
}
"""How OpenAPI describes a route that answers with `table`."""
_MOST_JSON_CELLS = 10_000_000
_PIECE_BYTES = 1 << 22


def is_from_client(request: Request) -> bool:
    """Whether a cube that was opened by its URL asks, which takes JSON with tagged values."""
    return TYPED_JSON in request.headers.get("Accept", "")


def record(request: Request, compute: Callable[[], Mapping[str, Any] | None]) -> Response:
    with gathering_warnings() as warnings:
        facts = dict(compute() or {})
    facts |= {"warnings": warnings} if warnings else {}
    if is_from_client(request):
        return Response(json.dumps(encode(facts)), media_type=TYPED_JSON)
    return Response(json_text(facts).encode(errors="backslashreplace"), media_type=JSON)


def table(request: Request, compute: Callable[[], pa.Table | pd.DataFrame]) -> Response:
    with gathering_warnings() as warnings:
        rows = compute()
    if isinstance(rows, pd.DataFrame):
        rows = pa.Table.from_pandas(rows)
    if ARROW in request.headers.get("Accept", ""):
        pieces = stream_pieces(rows, warnings)
        return _sent(pieces if rows.nbytes > _PIECE_BYTES else list(pieces), ARROW)
    try:
        return _sent(_as_json(rows, warnings), JSON)
    except (ValueError, OverflowError, NotImplementedError) as error:
        raise StreamCubeError(
            f"JSON cannot hold this result ({error}). "
            f"Cast that column to text, or send 'Accept: {ARROW}'."
        ) from None


def as_objects(rows: pa.Table) -> Response:
    """A JSON array with an object for each row."""
    names = rows.column_names
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise StreamCubeError(f"Two columns are called {repeated[0]!r}. Rename one with AS.")
    return _as_text(rows, json_lines, JSON)


def as_csv(rows: pa.Table) -> Response:
    """CSV in which a spreadsheet finds nothing to run."""
    return _as_text(rows, partial(csv_lines, for_spreadsheets=True), CSV)


def _as_text(
    rows: pa.Table, lines: Callable[[pd.DataFrame], Iterable[str]], media_type: str
) -> Response:
    if rows.num_rows * rows.num_columns > _MOST_JSON_CELLS:
        raise StreamCubeError(f"{rows.num_rows:,} rows are too many. Select less, or aggregate.")
    try:
        frame = _exact_frame(rows).set_axis(rows.column_names, axis="columns")
        return _sent([piece.encode() for piece in lines(frame)], media_type)
    except (ValueError, OverflowError, NotImplementedError) as error:
        raise StreamCubeError(
            f"This result cannot be written ({error}). Cast that column to text."
        ) from None


def _sent(pieces: Iterable[bytes], media_type: str) -> Response:
    """A large body goes piece by piece, as the client takes it, and so is not copied whole."""
    if isinstance(pieces, list) and sum(map(len, pieces)) <= _PIECE_BYTES:
        return Response(b"".join(pieces), media_type=media_type)
    return StreamingResponse(pieces, media_type=media_type)


def _as_json(rows: pa.Table, warnings: list[str]) -> list[bytes]:
    if rows.num_rows * rows.num_columns > _MOST_JSON_CELLS:
        raise StreamCubeError(
            f"{rows.num_rows:,} rows are too many for JSON. Select less, or send 'Accept: {ARROW}'."
        )
    columns = json_text([{"name": field.name, "type": str(field.type)} for field in rows.schema])
    pieces = [f'{{"columns":{columns},"rows":['.encode()]
    for place, batch in enumerate(batches_of_cells(_exact_frame(rows), json_text)):
        lines = ",".join(f"[{','.join(row)}]" for row in batch)
        pieces.append(f"{',' if place else ''}{lines}".encode())
    return [*pieces, f'],"warnings":{json_text(warnings)}}}'.encode()]


def _exact_frame(rows: pa.Table) -> pd.DataFrame:
    # SQL can repeat a name; and Python's own integers stay exact beside nulls.
    numbered = pa.table(rows.columns, [str(place) for place in range(rows.num_columns)])
    frame = to_frame(numbered)
    for name, column in zip(numbered.column_names, numbered.columns, strict=True):
        if pa.types.is_integer(column.type) and column.null_count:
            frame[name] = pd.Series(column.to_pylist(), dtype=object)
        elif pa.types.is_interval(column.type):
            frame[name] = pd.Series([gap and _iso_duration(*gap) for gap in column.to_pylist()])
    return frame


def _iso_duration(months: int, days: int, nanoseconds: int) -> str:
    return f"P{months}M{days}DT{Decimal(nanoseconds).scaleb(-9).normalize():f}S"
