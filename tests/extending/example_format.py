"""GPS tracks in GPX, as watches and vehicle trackers save them."""

import re
from xml.etree import ElementTree

import pyarrow as pa

from streamcube.readers.errors import reading
from streamcube.readers.files.file import File
from streamcube.readers.files.format import Format, ReadRequest, declare
from streamcube.readers.frames.arrow_tables import table_source
from streamcube.readers.source import Source


def recognises(file: File) -> bool:
    return bool(re.match(r"(<\?xml[^>]*>\s*)?<gpx\b", file.opening_text or ""))


def read(file: File, request: ReadRequest) -> list[Source]:
    """A row for each point. The cells may stay text: later stages read times and numbers."""
    with file.open() as opened, reading(file.name, "GPX", ElementTree.ParseError):
        root = ElementTree.parse(opened).getroot()
    points = [
        {
            "time": point.findtext("{*}time"),
            "track": track.findtext("{*}name", "unnamed"),
            "latitude": point.get("lat"),
            "longitude": point.get("lon"),
            "elevation": point.findtext("{*}ele"),
        }
        for track in root.iterfind("{*}trk")
        for point in track.iterfind("{*}trkseg/{*}trkpt")
    ]
    return [table_source(pa.Table.from_pylist(points), file.name)]


declare(Format("GPX", recognises, read, suffixes=(".gpx",)))
