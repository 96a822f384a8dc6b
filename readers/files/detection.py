"""Tells a file's format from its first bytes, whatever its name."""

import re

from streamcube.cube.errors import StreamCubeError
from streamcube.readers.files.request import encoding_of
from streamcube.readers.options import Options
from streamcube.readers.tagged import influx_csv, influx_text

OPENING_BYTES = 1 << 16

_SIGNATURES = {
    rb"\x1f\x8b": "gzip",
    rb"BZh[1-9](?:1AY&SY|\x17rE8P)": "bzip2",
    rb"\xfd7zXZ\x00": "xz",
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": "zstd",
    rb"PK(?:\x03\x04|\x05\x06|\x07\x08)": "zip",
    rb".{257}ustar(?:\x00|  \x00)": "tar",
    rb"\xd0\xcf\x11\xe0": "workbook",
    rb"PAR1(?![\w ]*[,;\t|])": "parquet",
    rb"ARROW1\x00\x00|\xff\xff\xff\xff...\x00": "arrow",
    rb"CDF[\x01\x02\x05]|\x89HDF": "netcdf",
}
_CONVERT = "Export its data as CSV."
_UNPACK = "Unpack it first."
_REFUSED = {
    rb"%PDF-": f"a PDF document. {_CONVERT}",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "a picture. Pass a file of data.",
    rb"SQLite format 3\x00|.{8}DUCK": f"a database. {_CONVERT}",
    rb"7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18": f"packed with 7-Zip, RAR or LZ4. {_UNPACK}",
    rb"PARE\W|Salted__|age-encryption|-----BEGIN PGP": "encrypted. Decrypt it first.",
    rb"version https://git-lfs": "a Git LFS pointer, not the data. Run `git lfs pull`.",
}
_MARKUP = re.compile(r"(?i)<(?:!doctype|!--|\?xml|(?:html|head|body|table|h1|title|div)[\s>])")
_WEB_PAGE = re.compile(r"(?i)<(?:!doctype html|html|body|title|h1)")
_TITLE = re.compile(r"(?is)<title[^>]*>\s*([^<]{1,100})")
_JSON = re.compile(
    r"(?:(?:#|//|```).*\n\s*)*+"  # No JSON, but the JSON reader can best say so.
    r'(?:\{\s*(?:"(?:[^"\\\n]|\\.)*"\s*:|\})|\[\s*[\[{\]])'
)
_CONTROL = re.compile(r"[\x01-\x08\x0e-\x19\x1c-\x1e]")
_NAME = r'(?:[^\\\s,="]|\\.)++'
_POINT = re.compile(
    rf"{_NAME}(?:,{_NAME}=(?:[^\\\s,=]|\\.)++)*+ +{_NAME}="
    r'(?:"|(?:-?[\d.][-+\deE.]*[iu]?|(?i:t|f|true|false))(?:,[^\s,=]+[=\\]|(?: +-?\d+)?\s*$))'
)
_LINES_LOOKED_AT = 20
_JUNK_SHARE = 0.03


def format_of(opening: bytes, name: str, options: Options) -> str:
    """The name of a format, or of a way of packing. Text of no other kind is "delimited"."""
    if signed := _matching(_SIGNATURES, opening):
        return signed
    if refusal := _matching(_REFUSED, opening):
        raise StreamCubeError(f"{name} is {refusal}")
    text = opening.decode(encoding_of(opening, options), errors="replace").lstrip()
    if not text and len(opening) < OPENING_BYTES:
        raise StreamCubeError(f"{name} is empty. Export or download it again.")
    if _MARKUP.match(text):
        raise StreamCubeError(f"{name} is {_markup(text)}")
    if text and _is_junk(text):
        raise StreamCubeError(
            f"{name} is no text, nor in any format that can be read: it may be encrypted or "
            "damaged. Save it as CSV, Excel, JSON, Parquet, Arrow or NetCDF."
        )
    if _JSON.match(text):
        return "json"
    lines = text.splitlines()
    if _is_line_protocol(lines):
        return "line protocol"
    if influx_text.is_export(lines[:_LINES_LOOKED_AT]):
        return "influx text"
    return "influx csv" if influx_csv.is_export(lines[:_LINES_LOOKED_AT]) else "delimited"


def _matching(patterns: dict[bytes, str], opening: bytes) -> str | None:
    return next((v for pattern, v in patterns.items() if re.match(pattern, opening, re.S)), None)


def _markup(text: str) -> str:
    if not _WEB_PAGE.search(text):
        return f"XML or HTML, which cannot be read. {_CONVERT}"
    titled = f" titled {title[1].strip()!r}" if (title := _TITLE.search(text)) else ""
    return f"a web page{titled}. If a download failed, try it again; else export the data as CSV."


def _is_junk(text: str) -> bool:
    # Zero bytes alone may be UTF-16 without its mark, or a logger's padding.
    return not text.strip("\0") or len(_CONTROL.findall(text)) > _JUNK_SHARE * len(text)


def _is_line_protocol(lines: list[str]) -> bool:
    filled = [line for line in map(str.strip, lines) if line]
    if any(line in ("# DDL", "# DML") for line in filled[:_LINES_LOOKED_AT]):
        return True
    points = [line for line in filled if line[0] != "#"][:_LINES_LOOKED_AT]
    matching = [_POINT.match(line) is not None for line in points]
    return any(matching) and (matching[0] + sum(matching)) * 2 > len(points)
