"""Warnings that follow from the sites' descriptions of their rows."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ...cautions import Caution
from ...families.family import Family
from ...formulas.parsing import columns_of
from ...protocol.answers import Description
from ...results.rounding import share
from ...tables.encoding import Encoding

_FEWEST_ROWS = 10  # at a site, for its figures to mean anything


def missing_values(sites: Mapping[str, Description], encoding: Encoding) -> Iterator[Caution]:
    for name, site in sites.items():
        if site.rows_dropped:
            total = site.rows_dropped + site.rows + site.rows_held_out
            text = f"Site {name!r}: {site.rows_dropped} of {total} rows dropped for missing values."
            yield Caution("rows_dropped", text)
    yield from _imputation(sites, encoding, {x.name for x in encoding.inputs})
    unknown = by_column(encoding, np.sum([site.unknown for site in sites.values()], axis=0))
    for name, count in unknown.items():
        text = f"{count} rows have a rare level of {name!r}, which gets no input of its own."
        yield Caution("rare_level", text, name)


def with_imputation_of(
    formula: str, warnings: Sequence[Caution], sites: Mapping[str, Description], encoding: Encoding
) -> list[Caution]:
    """The handshake warned of every input. Once there is a formula, only its own matter."""
    others = (own for own in warnings if own.code != "values_imputed")
    return [*_imputation(sites, encoding, {*columns_of(formula)}, True), *others]


def _imputation(
    sites: Mapping[str, Description], encoding: Encoding, inputs: set[str], is_fitted: bool = False
) -> Iterator[Caution]:
    totals = np.sum([site.imputed for site in sites.values()], axis=0)[: len(encoding.inputs)]
    counts = by_column(encoding, totals * [x.name in inputs for x in encoding.inputs])
    rows = sum(site.rows for site in sites.values())
    if names := sorted(counts, key=lambda name: -counts[name]):
        listed = ", ".join(f"{name!r} ({share(counts[name] / rows)} of rows)" for name in names)
        how = "from the other columns, which assumes that those explain why a value is missing"
        if is_fitted and not encoding.imputation:
            how = "by the mean"
        yield Caution("values_imputed", f"Missing values in {listed} were imputed {how}.")


def by_column(encoding: Encoding, counts: np.ndarray) -> dict[str, int]:
    """Counts that are given for each input, for each column that has any."""
    return {x.column: round(n) for x, n in zip(encoding.inputs, counts, strict=False) if n}


def constant_columns(sites: Mapping[str, Description], encoding: Encoding) -> Iterator[Caution]:
    """Columns that are constant at one site, and vary at others."""
    sites = {name: site for name, site in sites.items() if site.rows >= _FEWEST_ROWS}
    columns: dict[str, list[int]] = {}
    for i, x in enumerate(encoding.inputs):
        columns.setdefault(x.column, []).extend([i] * (x.level != "missing"))
    for column, places in {**columns, encoding.target.name: [-1]}.items():
        varying = {name for name, site in sites.items() if site.spreads[places].any()}
        for name in sorted(sites.keys() - varying) if varying else ():
            if set(places).intersection((site := sites[name]).refused):
                continue
            is_empty = site.imputed[places[0]] >= site.rows
            if is_empty and any(v.may_be_absent for v in encoding.variables if v.name == column):
                continue
            what = "no value" if is_empty else "the same value in every row"
            text = f"Site {name!r} has {what} of {column!r}, which varies at other sites."
            yield Caution("constant_column", text, column)


def refused_inputs(sites: Mapping[str, Description], encoding: Encoding) -> Iterator[Caution]:
    for name, site in sites.items():
        if refused := ", ".join(repr(encoding.inputs[i].name) for i in site.refused):
            yield Caution(
                "policy_refuses_input",
                f"The policy of site {name!r} refuses {refused} as a term, since a few rows carry "
                "nearly all the variation there (min_term_rows). That holds for the whole study.",
            )


def one_class_sites(sites: Mapping[str, Description], family: Family) -> Iterator[Caution]:
    """For a study with site intercepts."""
    what = "class" if family.classes else "outcome"
    for name, site in sites.items():
        if family.can_separate and not site.spreads[-1]:
            yield Caution(
                "one_class_site",
                f"Site {name!r} has one {what} only, so its rows set no limit on its offset. That "
                "rests on how far the other sites spread.",
            )
