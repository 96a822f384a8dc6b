"""Writes a table as some program or person might, in a dialect drawn at random."""

import datetime as dt
import gzip
from dataclasses import dataclass

EPOCH = dt.datetime(1970, 1, 1)
TIME_FORMS = [
    *["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M:%S", "%d.%m.%Y %H:%M:%S"],
    *["%m/%d/%Y %I:%M:%S %p", "%m/%d/%y %I:%M:%S %p", "%d %b %Y %H:%M:%S", "%Y%m%d%H%M%S"],
    *["%B %d, %Y %I:%M:%S %p", "%a %b %d %H:%M:%S %Y", "%Y-%m-%d %H:%M:%S.000"],
    *["seconds", "milliseconds", "serial", "apart", "parts", "zone"],
]
GAPS = ["", "", "NA", "NaN", "null", "NULL", "#N/A", "n/a", "-"]


@dataclass
class Saved:
    content: bytes
    dialect: dict
    """What was drawn, to show when a test fails."""


def save(rng, names, rows, damage=()):
    """`rows` are a time and then labels (text) and values (numbers or None), as in `names`.

    `damage` holds pairs of a row's position and a function that spoils its list of cells.
    """
    separator = rng.choice([",", ",", ";", ";", "\t", "|", "  "])
    spaced = separator == "  "
    mark = rng.choice(".,")
    d = {
        "separator": separator,
        "mark": mark,
        "grouper": rng.choice(["", "", "", "'", "\xa0", "." if mark == "," else ","]),
        "time": rng.choice(TIME_FORMS),
        "gap": rng.choice(GAPS[2:] if spaced else GAPS),
        "quote_all": rng.random() < 0.2,
        "case": rng.choice([str, str.upper, str.title]),
        "padding": "" if spaced or separator == "\t" else rng.choice(["", "", " "]),
        "end": rng.choice(["\n", "\r\n", "\r"]),
        "encoding": rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"]),
        "gzip": rng.random() < 0.2,
    }
    extras = ["title", "details", "comments", "units", "dashes", "total", "footer", "repeat"]
    extras += ["blanks", "newest first", "no last end"]
    extras += [] if spaced else ["sep", "trailing", "empty column", "padded titles"]
    d["extras"] = extras = {extra for extra in extras if rng.random() < 0.25}

    clock = [d["case"](name) for name in _time_names(d["time"])]
    is_label = [isinstance(cell, str) for cell in rows[0][1:]]
    own = [d["case"](n) if label else n for n, label in zip(names[1:], is_label, strict=True)]
    order = list(range(len(clock) + len(own)))
    if rng.random() < 0.3:
        order = order[len(clock) :] + order[: len(clock)]

    def line(cells, spoil=None):
        cells = [cells[at] for at in order]
        if "empty column" in extras:
            cells.insert(1, "")
        cells = [_quoted(cell, d) for cell in cells] + [""] * ("trailing" in extras)
        return (separator + d["padding"]).join(spoil(cells) if spoil else cells)

    def aside(*cells):
        width = len(order) + ("empty column" in extras) + ("trailing" in extras)
        return separator.join([*cells, *[""] * (width - len(cells)) * ("padded titles" in extras)])

    spoilers = dict(damage)
    body = [
        line(_time_cells(time, d) + [_cell(cell, d) for cell in cells], spoilers.get(at))
        for at, (time, *cells) in enumerate(rows)
    ]
    if "newest first" in extras:
        body.reverse()
    header = line(clock + own)
    for extra, inserted in (("repeat", header), ("comments", "# paused"), ("blanks", "")):
        if extra in extras:
            body.insert(rng.randrange(1, len(body)), inserted)
    blank = "-" if spaced else ""
    parts = {
        "sep": [f"sep={separator}"],
        "comments": ["# Made by logger 7, version 2.1", "#"],
        "title": [aside("Monthly report"), aside("")],
        "details": [aside("Serial:", "10914497"), aside("Exported:", "2024-05-01 10:00")],
        "header": [header],
        "units": [line([blank] * len(clock) + [blank if own else "°C" for own in is_label])],
        "dashes": [line(["-----"] * len(order))],
        "body": body,
        "total": [
            line(["Total"] + [blank] * (len(clock) - 1) + [blank if o else "99" for o in is_label])
        ],
        "footer": ["", f"({len(rows)} rows affected)", aside("Confidential")],
    }
    lines = [
        text for name, part in parts.items() if name in extras | {"header", "body"} for text in part
    ]
    content = (d["end"].join(lines) + d["end"] * ("no last end" not in extras)).encode(
        d["encoding"]
    )
    return Saved(gzip.compress(content) if d["gzip"] else content, d)


def _time_names(form):
    return {
        "apart": ["date", "time"],
        "parts": ["year", "month", "day", "hour", "minute", "second"],
        "zone": ["Date Time, GMT-04:00"],
        "serial": ["date"],
    }.get(form, ["timestamp"])


def _time_cells(time, d):
    seconds = (time - EPOCH).total_seconds()
    return {
        "seconds": [f"{seconds:.0f}"],
        "milliseconds": [f"{seconds * 1000:.0f}"],
        "serial": [f"{25569 + seconds / 86400:.10f}".replace(".", d["mark"])],
        "apart": [f"{time:%d/%m/%Y}", f"{time:%H.%M.%S}"],
        "parts": [str(part) for part in time.timetuple()[:6]],
        "zone": [f"{time - dt.timedelta(hours=4):%Y-%m-%d %I:%M:%S %p}"],
    }.get(d["time"]) or [time.strftime(d["time"])]


def _cell(value, d):
    if value is None or isinstance(value, str):
        return d["gap"] if value is None else value
    return f"{value:,}".translate({ord(","): d["grouper"], ord("."): d["mark"]})


def _quoted(cell, d):
    if d["quote_all"] or any(each in cell for each in (d["separator"][0], '"', "\n")):
        return '"' + cell.replace('"', '""') + '"'
    return cell
