"""Opens a file of any format as sources, unpacking it first if need be."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from streamcube.cube.errors import StreamCubeError
from streamcube.readers.files import detection, paths, unpacking
from streamcube.readers.files.request import File, Request
from streamcube.readers.files.unpacking import DECOMPRESSORS, Member
from streamcube.readers.formats import columnar, json_files, netcdf, workbooks
from streamcube.readers.source import Source
from streamcube.readers.tagged import influx_csv, influx_text, line_files
from streamcube.readers.text import delimited

Shares = Iterator[tuple[Source, float]]

_MOST_LAYERS = 4


_READERS: dict[str, Callable[[File, Request], list[Source]]] = {
    "delimited": delimited.sources_in,
    "parquet": columnar.parquet_sources,
    "arrow": columnar.arrow_sources,
    "workbook": workbooks.sources_in,
    "netcdf": netcdf.sources_in,
    "json": json_files.sources_in,
    "line protocol": line_files.sources_in,
    "influx csv": influx_csv.sources_in,
    "influx text": influx_text.sources_in,
}


def sources_in(file: File, request: Request, members: str | None = None, layers: int = 0) -> Shares:
    """Each table with its share of the file. `members` is a pattern for those of an archive."""
    if layers > _MOST_LAYERS:
        raise StreamCubeError(f"{file.name} is packed too many times over. Unpack it first.")
    kind = detection.format_of(_opening(file), file.name, request.options)
    if kind == "gzip" and members is None and _can_be_streamed(file, request):
        kind = "delimited"
    if kind in DECOMPRESSORS:
        opener = partial(DECOMPRESSORS[kind], file.stored)
        scratch = unpacking.unpacked(opener, file.name, kind, request.allowance)
        yield from sources_in(file.kept_in(scratch), request, members, layers + 1)
    elif kind in ("zip", "tar"):
        yield from _in_archive(file, kind, request, members, layers)
    elif members is not None:
        raise StreamCubeError(f"{file.name} is no folder or archive, so it has no {members!r}.")
    else:
        yield from _evenly(_READERS[kind](file, request))


def _evenly(sources: list[Source]) -> Shares:
    return ((source, 1 / len(sources)) for source in sources)


def _opening(file: File) -> bytes:
    try:
        with file.stored.open("rb") as opened:
            return opened.read(detection.OPENING_BYTES)
    except OSError as error:
        raise StreamCubeError(f"Cannot read {file.name}: {error.strerror}.") from error


def _can_be_streamed(file: File, request: Request) -> bool:
    """Delimited text is read straight from gzip, which spares a large file's room on disk."""
    if request.allowance.is_bounded:
        return False
    with unpacking.intact(file.name, "gzip"), DECOMPRESSORS["gzip"](file.stored) as stream:
        opening = stream.read(detection.OPENING_BYTES)
    return detection.format_of(opening, file.name, request.options) == "delimited"


def _in_archive(
    file: File, kind: str, request: Request, pattern: str | None, layers: int
) -> Shares:
    with unpacking.members(file.stored, file.name, kind, request.allowance) as members:
        if kind == "zip" and workbooks.is_workbook([each.name for each in members]):
            if request.allowance.is_bounded:
                for member in members:
                    unpacking.unpacked(member.open, file.name, kind, request.allowance)
            yield from _evenly(workbooks.sources_in(file, request))
            return
        chosen = _chosen(members, pattern, file, request)
        total = sum(max(1, member.size) for member, _ in chosen)
        for member, labels in chosen:
            inner = replace(file.part(member.name), labels=file.labels | labels)
            scratch = unpacking.unpacked(member.open, inner.name, kind, request.allowance)
            for source, share in sources_in(inner.kept_in(scratch), request, None, layers + 1):
                yield source, share * max(1, member.size) / total


def _chosen(
    members: list[Member], pattern: str | None, file: File, request: Request
) -> list[tuple[Member, dict[str, str]]]:
    members = sorted(members, key=lambda member: paths.natural(member.name))
    if pattern is None:
        names = set(paths.data_among([each.name for each in members], file.name, request.tally))
        return [(member, {}) for member in members if member.name in names]
    matches = [(each, paths.match(pattern, each.name.removeprefix("./"))) for each in members]
    found = [
        (m, labels) for m, labels in matches if labels is not None and not paths.is_litter(m.name)
    ]
    if not found:
        listed = ", ".join(repr(each.name) for each in members[:5])
        raise StreamCubeError(
            f"No member of {file.name} matches {pattern!r}. It starts with {listed}."
        )
    return found
