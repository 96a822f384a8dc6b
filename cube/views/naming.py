"""Detects when a table's series need new names: under `over`, a new series can rename others."""

from streamcube.cube.specs import parts_of
from streamcube.cube.store.snapshot import Snapshot
from streamcube.cube.tags import TAGS, TagIndex
from streamcube.cube.views import planner
from streamcube.cube.views.groups import Over
from streamcube.cube.views.spec import Rollup, ViewSpec


def naming_of(snapshot: Snapshot, query: object) -> str:
    """A text that stays the same for as long as the query's series keep their names."""
    for view in (part for part in parts_of(query) if isinstance(part, ViewSpec)):
        if any(isinstance(step, Rollup) and isinstance(step.by, Over) for step in view.steps):
            path = planner.outline(snapshot, view.variants()[0]).groups.path
            if not path.num_columns:
                return "total"
            tags = TagIndex(path[TAGS].combine_chunks()).names if TAGS in path.column_names else []
            if set(tags) & set(snapshot.schema.attributes):
                return "with attributes"
    return ""
