"""What the name of a time column says beyond that: its zone, and the order of its dates."""

import datetime as dt
import re
import zoneinfo

from streamcube.cube.errors import StreamCubeError
from streamcube.cube.readers.batch import Tally
from streamcube.cube.readers.dates import HOURS_AHEAD
from streamcube.cube.timeline.zones import parse_zone

_OFFSET = re.compile(
    r"(?i)(?<![a-z])(?:utc|gmt)(?![a-z])\s*(?:([+-])\s*([01]?\d)(?::?([0-5]\d))?)?"
    r"|[(\[]([+-])([01]\d):?([0-5]\d)[)\]]"
)
_REGION = re.compile(
    r"\b(?:Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific|US)(?:/[A-Z][\w-]+)+"
)
_WITH_SUMMER_TIME = {
    frozenset(names.split()): region
    for names, region in {
        "EST EDT": "America/New_York",
        "CST CDT": "America/Chicago",
        "MST MDT": "America/Denver",
        "PST PDT": "America/Los_Angeles",
        "GMT BST": "Europe/London",
        "CET CEST": "Europe/Berlin",
        "MEZ MESZ": "Europe/Berlin",
        "EET EEST": "Europe/Athens",
        "AEST AEDT": "Australia/Sydney",
    }.items()
}
_OF_SEVERAL_PLACES = {"CST", "IST", "BST", "AST"}
_WINTER_NAMES = {"EST", "MST", "PST", "CET", "EET", "WET", "AEST", "NZST"}


def zone_of(header: str, stated: str, default: dt.tzinfo, tally: Tally) -> dt.tzinfo:
    """The zone in the `header`, else the one `stated` above it, else the cube's `default`."""
    zone = _zone_in(header, default, tally) or _zone_in(stated, default, tally)
    if zone is None and stated:
        tally.note(f"The zone {stated!r} is unknown, so the cube's was used. Or give timezone=.")
    return zone or default


def _zone_in(text: str, default: dt.tzinfo, tally: Tally) -> dt.tzinfo | None:
    words = set(re.findall(r"(?<![A-Za-z])[A-Z]{3,4}(?![A-Za-z])", text))
    for pair, region in _WITH_SUMMER_TIME.items():
        if pair <= words:
            return zoneinfo.ZoneInfo(region)
    if found := _REGION.search(text):
        return parse_zone(found[0])
    if found := _OFFSET.search(text.replace("\N{MINUS SIGN}", "-")):
        sign, hours, minutes = found.groups()[:3] if found[1] else found.groups()[3:]
        return parse_zone(f"{sign}{hours}:{minutes or '00'}" if sign else "UTC")
    for name in sorted(words & {*HOURS_AHEAD, *_OF_SEVERAL_PLACES}):
        return _abbreviated(name, default, tally)
    return None


def dayfirst_in(text: str) -> bool | None:
    """As in "Date (dd/mm/yyyy)"."""
    found = re.search(r"(?i)(?<!y[-/.])\b(?:(dd|tt|jj)[-/.]mm|mm[-/.]dd)[-/.][yja]", text)
    return None if found is None else bool(found[1])


def _abbreviated(name: str, default: dt.tzinfo, tally: Tally) -> dt.tzinfo:
    own_names = {dt.datetime(2024, month, 1, tzinfo=default).tzname() for month in (1, 7)}
    # People write CET for the local time all year round.
    if name in own_names and name in _WINTER_NAMES | _OF_SEVERAL_PLACES:
        tally.note(f"{name} in the header was taken for the cube's zone. If not, give timezone=.")
        return default
    if name in _OF_SEVERAL_PLACES:
        raise StreamCubeError(
            f"The header says {name}, which several places call their time. Give timezone=."
        )
    zone = dt.timezone(dt.timedelta(hours=HOURS_AHEAD[name]))
    tally.note(f"{name} in the header was taken for {zone} all year. If not, give timezone=.")
    return zone
