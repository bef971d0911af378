"""Reads the files of SPSS, Stata and SAS, whose values can have labels."""

from typing import Any

import pandas as pd

from ..cells import NO_ANSWER
from ..schema import column_key
from .compiled import isolated, labelled_columns
from .layout import Sheet
from .sources import Source


def read_labelled(program: str, format_: str, source: Source) -> Sheet:
    """A column holds its labels if each of its values has one. Otherwise it is a measurement."""
    content = source.read()
    catalogue = source.catalogue.read() if source.catalogue and format_ == "sas7bdat" else b""
    columns, labels = isolated(
        labelled_columns, len(content), content, source.name, format_, catalogue
    )
    sheet = Sheet(pd.DataFrame(columns), remarks=[f"{program}."])
    for name, values in sheet.frame.select_dtypes(float).items():  # these programs have no integers
        if ((values % 1 == 0) & (values.abs() < 2**53) | values.isna()).all():
            sheet.frame[name] = values.astype("Int64")
    for name, own in labels.items():
        _apply(sheet, name, own)
    return sheet


def _apply(sheet: Sheet, name: str, labels: dict[Any, str]) -> None:
    values = sheet.frame[name]
    texts = {code: label.strip() for code, label in labels.items() if label.strip()}
    answers = {code: text for code, text in texts.items() if text.lower() not in NO_ANSWER}
    if len(answers) > 1 and (values.isna() | values.astype(object).isin([*texts, ""])).all():
        sheet.frame[name] = values.astype(object).map(texts).astype("category")
        sheet.codes[column_key(name)] = {text: code for code, text in answers.items()}
    else:
        sheet.frame[name] = values.mask(values.astype(object).isin(texts.keys() - answers.keys()))
