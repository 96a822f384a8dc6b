"""Results and refusals as responses, in the form that the request accepts."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
import pyarrow as pa
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from streamcube.cluster.engine import to_frame
from streamcube.cube.errors import StreamCubeError
from streamcube.queries import gathering_warnings
from streamcube.remote.connection import TYPED_JSON
from streamcube.remote.tables import ARROW, to_stream
from streamcube.remote.values import encode
from streamcube.service.formats import _batches as batches_of_cells
from streamcube.service.formats import json_text

JSON = "application/json"
TABLE: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "`columns`, `rows` and `warnings`; or an Arrow stream, if Accept asks.",
        "content": {JSON: {}, ARROW: {}},
    }
}
"""How OpenAPI describes a route that answers with `table`."""
_MOST_JSON_CELLS = 10_000_000


def record(request: Request, compute: Callable[[], Mapping[str, Any] | None]) -> Response:
    with gathering_warnings() as warnings:
        facts = dict(compute() or {})
    facts |= {"warnings": warnings} if warnings else {}
    if TYPED_JSON in request.headers.get("Accept", ""):
        return Response(json.dumps(encode(facts)), media_type=TYPED_JSON)
    return Response(json_text(facts).encode(errors="backslashreplace"), media_type=JSON)


def table(request: Request, compute: Callable[[], pa.Table | pd.DataFrame]) -> Response:
    with gathering_warnings() as warnings:
        rows = compute()
    if isinstance(rows, pd.DataFrame):
        rows = pa.Table.from_pandas(rows)
    if ARROW in request.headers.get("Accept", ""):
        return Response(to_stream(rows, warnings), media_type=ARROW)
    return Response(_as_json(rows, warnings), media_type=JSON)


def refusal(error: HTTPException, **facts: str) -> Response:
    body = json.dumps({"error": error.detail, **facts})
    return Response(body, error.status_code, error.headers, media_type=JSON)


def _as_json(rows: pa.Table, warnings: list[str]) -> str:
    if rows.num_rows * rows.num_columns > _MOST_JSON_CELLS:
        raise StreamCubeError(
            f"{rows.num_rows:,} rows are too many for JSON. Select less, or send 'Accept: {ARROW}'."
        )
    columns = json_text([{"name": field.name, "type": str(field.type)} for field in rows.schema])
    # SQL can repeat a name; and Python's own integers stay exact beside nulls.
    numbered = pa.table(rows.columns, [str(place) for place in range(rows.num_columns)])
    frame = to_frame(numbered)
    for name, column in zip(numbered.column_names, numbered.columns, strict=True):
        if pa.types.is_integer(column.type) and column.null_count:
            frame[name] = pd.Series(column.to_pylist(), dtype=object)
    batches = batches_of_cells(frame, json_text)
    lines = ",".join(f"[{','.join(row)}]" for batch in batches for row in batch)
    return f'{{"columns":{columns},"rows":[{lines}],"warnings":{json_text(warnings)}}}'
