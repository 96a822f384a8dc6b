"""A few named regions over time, for the chart beside a finding."""

from pydantic import Field

from streamcube.cube.errors import StreamCubeError, unknown
from streamcube.cubes import Cube
from streamcube.service.dashboard.scope import Question, Scope
from streamcube.service.dashboard.wire import Answer, packed


class LinesQuestion(Question):
    name: list[str] = Field(min_length=1, max_length=12, description="Regions of one level.")


def lines(cube: Cube, question: LinesQuestion) -> Answer:
    scope = Scope(cube, question)
    paths = scope.members.by_name
    if question.level is not None:
        paths = {scope.members.name(row): row for row in scope.rows()}
    for name in question.name:
        if name not in paths:
            raise unknown("region", name, paths)
    rows = [paths[name] for name in question.name]
    if len(set(map(len, rows))) > 1:
        raise StreamCubeError("Lines are drawn for regions of one level at a time.")
    columns = scope.columns(400, 2000)
    values = scope.cells(rows, columns)[0]
    named = zip(question.name, values, strict=True)
    return columns.described() | {"lines": [{"name": n, "values": packed(v)} for n, v in named]}
