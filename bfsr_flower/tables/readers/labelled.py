"""Reads the files of SPSS, Stata and SAS, whose values can have labels."""

import pandas as pd

from ..schema import column_key
from .compiled import isolated, labelled_columns
from .layout import Sheet
from .sources import Source
from .value_labels import with_labels


def read_labelled(program: str, format_: str, source: Source) -> Sheet:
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
        sheet.frame[name], sheet.codes[column_key(name)] = with_labels(sheet.frame[name], own)
    return sheet
