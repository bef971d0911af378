"""Turns a file's bytes into text."""

import io
import re
from itertools import filterfalse, islice
from typing import NamedTuple

import chardet

from ...errors import BFSRError

# What spreadsheets save in. Each further one would take some files from these.
_ENCODINGS = {
    "utf-8": "UTF-8",
    "utf-8-sig": "UTF-8",
    "utf-16": "UTF-16",
    "utf-16-le": "UTF-16LE",
    "utf-16-be": "UTF-16BE",
    "utf-32": "UTF-32",
    "cp1250": "Windows-1250",
    "cp1251": "Windows-1251",
    "cp1252": "Windows-1252",
    "cp1253": "Windows-1253",
    "cp1254": "Windows-1254",
    "cp1255": "Windows-1255",
    "cp1256": "Windows-1256",
    "gb18030": "GB18030",
    "big5hkscs": "Big5-HKSCS",
    "cp932": "CP932",
    "cp949": "CP949",
}
_WORD = re.compile(rb"(?:[A-Za-z]|[\x80-\xff]+[0-9@-~]?)+")  # a second byte may look like ASCII
# Words that tell no language: ASCII, with at most a sign such as that of degrees, micro or euros.
_NEUTRAL = re.compile(rb"[ -~]*+(?:[\x80\x89\x92-\x97\xa0\xb0-\xb2\xb5\xbd\xd7][ -~]*)?")
_ENOUGH_LINES = 2000


class Text(NamedTuple):
    content: str
    encoding: str  # by a name that `--encoding` takes
    cautions: list[str]


def check_encoding(encoding: str | None) -> None:
    try:
        "a".encode("utf-8" if encoding is None else encoding)
    except (LookupError, ValueError):
        raise BFSRError(
            f"There is no encoding called {encoding!r}. Give one such as utf-8, windows-1250, "
            "gb18030 or shift_jis."
        ) from None


def decode(content: bytes, encoding: str | None, name: str) -> Text:
    """In the `encoding` that the user named, or else in the likeliest."""
    taken = encoding or _likeliest(content)
    try:
        text = content.decode(taken).removeprefix("\ufeff") if taken else "\0"
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise BFSRError(
            f"{name}, line {line}: the text is not in {taken}. Name its encoding with --encoding, "
            "or save it as 'CSV UTF-8'."
        ) from None
    if "\0" in text:
        raise BFSRError(f"{name} holds no table in a format that is read. Save it as 'CSV UTF-8'.")
    if encoding or taken == "UTF-8":
        return Text(text, taken, [])
    caution = f"The text was read as {taken}. If letters look wrong, name another with --encoding."
    return Text(text, taken, [caution])


def _likeliest(content: bytes) -> str:
    """Empty if the bytes are no text."""
    found = chardet.detect(
        _telling_words(content),
        include_encodings=_ENCODINGS,
        compat_names=False,
        prefer_superset=False,
        empty_input_encoding="utf-8" if content.isascii() else "cp1252",
    )
    return _ENCODINGS.get(found["encoding"] or "", "")


def _telling_words(content: bytes) -> bytes:
    """The library knows prose. Among a table's digits, it takes Spanish for Polish or Chinese."""
    if b"\0" in content:  # UTF-16 and UTF-32 are known by their zeros
        return content
    lines = islice(filterfalse(bytes.isascii, io.BytesIO(content)), _ENOUGH_LINES)
    words = dict.fromkeys(word for line in lines for word in _WORD.findall(line))
    return b" ".join(filterfalse(_NEUTRAL.fullmatch, words))
