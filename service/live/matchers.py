"""Reads a series selector of PromQL, such as `node_load1{job="node", instance=~"web.*"}`."""

import re
from typing import NamedTuple

from streamcube.cube.errors import StreamCubeError

OPERATORS = ("=", "!=", "=~", "!~")
"""In the order in which remote read numbers them."""
_ESCAPE = r"""\\(?:[abfnrtv\\"']|[0-3][0-7]{2}|x\w{2}|u\w{4}|U\w{8})"""
_TEXT = rf"""(?:"(?:[^"\\\n]|{_ESCAPE})*+"|'(?:[^'\\\n]|{_ESCAPE})*+'|`[^`]*+`)"""
_SELECTOR = re.compile(r"\s*([a-zA-Z_:][\w:]*)?\s*(?:\{(.*)\}\s*)?", re.ASCII | re.DOTALL)
_MATCHER = re.compile(
    rf"\s*(?:([a-zA-Z_]\w*|{_TEXT})\s*(=~|!~|!=|=)\s*)?({_TEXT})\s*(?:,\s*|$)", re.ASCII
)


class Matcher(NamedTuple):
    name: str
    operator: str
    value: str


def parse(selector: str) -> list[Matcher]:
    try:
        matchers = _matchers(selector)
    except ValueError:
        raise StreamCubeError(
            f"{selector!r} is no series selector. Give a metric's name, labels in braces, or "
            """both, as in 'node_load1{job="node"}', and no function or range. """
            "Within quotes, write a backslash twice."
        ) from None
    if not matchers:
        raise StreamCubeError("""The selector is empty. For all series, give '{__name__=~".+"}'.""")
    return matchers


def _matchers(selector: str) -> list[Matcher]:
    selector.encode()  # a command line may hold bytes that are no text
    if not (whole := _SELECTOR.fullmatch(selector)):
        raise ValueError(selector)
    matchers = [Matcher("__name__", "=", whole[1])] if whole[1] else []
    inner, at = (whole[2] or "").strip(), 0
    while at < len(inner):
        if not (found := _MATCHER.match(inner, at)):
            raise ValueError(selector)
        name = _unquoted(found[1] or "__name__")  # a text on its own is the metric's name
        matchers.append(Matcher(name, found[2] or "=", _unquoted(found[3])))
        at = found.end()
    return matchers


def _unquoted(text: str) -> str:
    if text[0] == "`":
        return text[1:-1]
    if text[0] not in "\"'":
        return text
    return re.sub(_ESCAPE.encode(), _unescaped, text[1:-1].encode()).decode()


def _unescaped(escape: re.Match[bytes]) -> bytes:
    """As in Go: a hexadecimal or octal escape is a byte, and the others are characters."""
    is_character = escape[0].startswith((b"\\u", b"\\U"))
    return escape[0].decode("unicode_escape").encode("utf-8" if is_character else "latin-1")
