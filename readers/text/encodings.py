"""Names the encoding of a file's text."""

_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_SAMPLE_BYTES = 1024


def detect(sample: bytes, candidates: list[str]) -> str | None:
    """None if no candidate makes sense of it. Given all encodings, the library misreads tables."""
    from charset_normalizer import from_bytes

    matches = from_bytes(sample[:_SAMPLE_BYTES], cp_isolation=candidates, chunk_size=_SAMPLE_BYTES)
    return best.encoding if (best := matches.best()) else None


def unicode_encoding(opening: bytes, given: str | None) -> str:
    """UTF-8, unless another is given or the file starts as only UTF-16 and UTF-32 do."""
    if opening.startswith((b"\xff\xfe", b"\xfe\xff")) or (not given and b"\0" in opening[:4]):
        given = detect(opening[: len(opening) // 4 * 4], _UNICODE) or given
    is_utf8 = given in (None, "utf-8", "utf_8") or opening.startswith(b"\xef\xbb\xbf")
    return "utf-8-sig" if is_utf8 else str(given)
