"""Reads the files of SPSS, Stata and SAS, whose values can have labels."""

import re

import pandas as pd

from ..schema import column_key
from .compiled import Variables, isolated, labelled_columns
from .dates import as_dates
from .decoding import decode
from .layout import Sheet
from .sources import Source
from .value_labels import with_labels

# SAS transport files, and those of Stata 13 and before, do not state their encoding.
_UNSTATED = re.compile(rb"HEADER RECORD|[h-s]|<stata_dta><header><release>117")
_BYTES = "ISO-8859-1"  # has a letter for each byte


def read_labelled(program: str, format_: str, source: Source) -> Sheet:
    content = source.read()
    catalogue = source.catalogue.read() if source.catalogue and format_ == "sas7bdat" else b""
    encoding = _BYTES if _UNSTATED.match(content) else None
    found = isolated(
        labelled_columns, len(content), content, source.name, format_, catalogue, encoding
    )
    found, cautions = _decoded(found, source) if encoding else (found, [])
    sheet = Sheet(pd.DataFrame(found.values), remarks=[f"{program}."], cautions=cautions)
    for name, values in sheet.frame.select_dtypes(float).items():
        if (dates := as_dates(values, format_, found.formats.get(name) or "")) is not None:
            sheet.frame[name] = dates
        elif ((values % 1 == 0) & (values.abs() < 2**53) | values.isna()).all():
            sheet.frame[name] = values.astype("Int64")  # these programs have no integers
    for name, own in found.labels.items():
        sheet.frame[name], sheet.codes[column_key(name)] = with_labels(sheet.frame[name], own)
    return sheet


def _decoded(found: Variables, source: Source) -> tuple[Variables, list[str]]:
    """From texts that were read byte for byte. Also what to say about their encoding."""
    groups = [found.values, *found.values.values(), *(x.values() for x in found.labels.values())]
    raw = [*{x: None for own in groups for x in own if isinstance(x, str) and not x.isascii()}]
    content = "\n".join(text.replace("\n", " ") for text in raw).encode(_BYTES)
    decoded = decode(content, source.encoding, source.name)
    texts = dict(zip(raw, decoded.content.split("\n"), strict=False))
    values = {texts.get(n, n): [texts.get(x, x) for x in own] for n, own in found.values.items()}
    labels = {
        texts.get(name, name): {code: texts.get(text, text) for code, text in own.items()}
        for name, own in found.labels.items()
    }
    formats = {texts.get(name, name): own for name, own in found.formats.items()}
    return Variables(values, labels, formats), decoded.cautions
