"""A few named regions over time, for the chart beside a finding."""

from pydantic import Field

from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cubes import Cube
from streamcube.service.dashboard.encoding import Json, packed
from streamcube.service.dashboard.viewport import ViewParams, Viewport


class LinesParams(ViewParams):
    name: list[str] = Field(min_length=1, max_length=12, description="Regions of one level.")


def lines(cube: Cube, params: LinesParams) -> Json:
    port = Viewport(cube, params)
    paths = port.regions.by_name
    if params.level is not None:
        paths = {port.regions.name(row): row for row in port.rows()}
    for name in params.name:
        if name not in paths:
            raise unknown("region", name, paths)
    rows = [paths[name] for name in params.name]
    if len(set(map(len, rows))) > 1:
        raise StreamCubeError("Lines are drawn for regions of one level at a time.")
    columns = port.columns(400, 2000)
    values = port.cells(rows, columns)[0]
    named = zip(params.name, values, strict=True)
    return columns.described() | {"lines": [{"name": n, "values": packed(v)} for n, v in named]}
