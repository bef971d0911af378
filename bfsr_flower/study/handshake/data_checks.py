"""What looks wrong in the sites' descriptions of their rows, in plain words."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ...cautions import Caution
from ...families.family import Family
from ...formulas.parsing import columns_of
from ...protocol.answers import Description, Suspicion
from ...results.rounding import share
from ...tables.encoding import Encoding
from ...tables.schema import Schema

_FEWEST_ROWS = 10  # at a site, for its figures to mean anything
_NEARLY_EQUAL = 0.98  # a correlation
_UNIT_FACTOR = 1.8  # pounds to kilograms is 2.2
_SUSPICIONS: dict[Suspicion, str] = {
    "missing_code": "Site {site!r} seems to have a code for missing values in {column!r}, which "
    "counts as a measurement. `bfsr check` shows the site its rows. List the code in "
    "data.missing_codes.",
    "lone_value": "Site {site!r} has one value of {column!r}, or very few, that stands far apart "
    "from all others. `bfsr check` shows the site the row, which it can correct.",
}


def suspect_values(sites: Mapping[str, Description]) -> Iterator[Caution]:
    for name, site in sites.items():
        for own in site.suspects:
            yield Caution(own.kind, _SUSPICIONS[own.kind].format(site=name, column=own.column))


def _suspected(site: Description) -> set[str]:
    """The columns whose figures a few wrong values explain, so that they get no second warning."""
    return {own.column for own in site.suspects}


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
        yield Caution("rare_level", text)


def with_imputation_of(
    formula: str, warnings: Sequence[Caution], sites: Mapping[str, Description], encoding: Encoding
) -> list[Caution]:
    """The handshake warned of every input. Once there is a formula, only its own matter."""
    others = (own for own in warnings if own.code != "values_imputed")
    return [*_imputation(sites, encoding, {*columns_of(formula)}), *others]


def _imputation(
    sites: Mapping[str, Description], encoding: Encoding, inputs: set[str]
) -> Iterator[Caution]:
    totals = np.sum([site.imputed for site in sites.values()], axis=0)[: len(encoding.inputs)]
    counts = by_column(encoding, totals * [x.name in inputs for x in encoding.inputs])
    rows = sum(site.rows for site in sites.values())
    if names := sorted(counts, key=lambda name: -counts[name]):
        listed = ", ".join(f"{name!r} ({share(counts[name] / rows)} of rows)" for name in names)
        yield Caution(
            "values_imputed",
            f"Missing values were imputed by the mean over all sites, in {listed}. The intervals "
            "treat them as known.",
        )


def by_column(encoding: Encoding, counts: np.ndarray) -> dict[str, int]:
    """Counts that are given for each input, for each column that has any."""
    return {x.column: round(n) for x, n in zip(encoding.inputs, counts, strict=False) if n}


def differences(sites: Mapping[str, Description], encoding: Encoding) -> Iterator[Caution]:
    """Columns that are constant at one site, or that seem to be in another unit there."""
    sites = {name: site for name, site in sites.items() if site.rows >= _FEWEST_ROWS}
    kinds = {variable.name: variable.kind for variable in encoding.variables}
    columns: dict[str, list[int]] = {}
    for i, x in enumerate(encoding.inputs):
        columns.setdefault(x.column, []).extend([i] * (x.level != "missing"))
    for column, own in {**columns, encoding.target.name: [-1]}.items():
        varying = {name: site for name, site in sites.items() if site.spreads[own].any()}
        for name in sorted(sites.keys() - varying.keys()) if varying else ():
            if set(own).intersection((site := sites[name]).refused):
                continue
            what = (
                "no value" if site.imputed[own[0]] >= site.rows else "the same value in every row"
            )
            text = f"Site {name!r} has {what} of {column!r}, which varies at other sites."
            yield Caution("constant_column", text)
        varying = {name: site for name, site in varying.items() if column not in _suspected(site)}
        is_number = kinds.get(column, encoding.target.kind) == "number"
        if own == [-1]:  # counts over unlike times at risk differ in size, whatever their rate
            is_number &= len({site.exposure for site in varying.values()}) == 1
        if is_number and own and varying and (own == [-1] or not encoding.inputs[own[0]].level):
            yield from _other_units(column, own[0], varying)


def _other_units(column: str, i: int, sites: Mapping[str, Description]) -> Iterator[Caution]:
    """Each site is compared with the one that holds the middle row, by typical size."""
    names = sorted(sites, key=lambda name: np.hypot(sites[name].means[i], sites[name].spreads[i]))
    totals = np.cumsum([sites[name].rows for name in names])
    middle = names[int(np.searchsorted(totals, totals[-1] / 2))]
    for name in sorted(set(names) - {middle}):
        small, large = sorted((sites[name], sites[middle]), key=lambda site: site.spreads[i])
        wider, gap = large.spreads[i] / small.spreads[i], abs(large.means[i] - small.means[i])
        error = np.hypot(*(site.spreads[i] / site.rows**0.5 for site in (small, large)))
        factor = large.means[i] / small.means[i] if small.means[i] else 0.0
        # A change of unit scales the mean and the SD alike, up to the SDs' sampling error.
        slack = 2.0 if factor > 5 else 1.15 + (2 / small.rows + 2 / large.rows) ** 0.5
        scaled = (
            factor > _UNIT_FACTOR and factor / slack < wider < factor * slack and gap > 4 * error
        )
        measured = all(site.imputed[i] < site.rows / 2 for site in (small, large))
        if measured and (scaled or wider > 8 or gap > 8 * large.spreads[i]):
            own, other = (
                f"{s.means[i]:.4g} ± {s.spreads[i]:.2g}" for s in (sites[name], sites[middle])
            )
            yield Caution(
                "unit_differs",
                f"Site {name!r} may have {column!r} in another unit: it is {own} there, and "
                f"{other} at {middle!r}.",
            )


def refused_inputs(sites: Mapping[str, Description], encoding: Encoding) -> Iterator[Caution]:
    for name, site in sites.items():
        own = [encoding.inputs[i] for i in site.refused]
        if refused := ", ".join(repr(x.name) for x in own):
            cause = "a few rows carry nearly all the variation there"
            if _suspected(site) >= {x.column for x in own}:
                cause = "a value that stands apart carries nearly all the variation there"
            yield Caution(
                "policy_refuses_input",
                f"The policy of site {name!r} refuses {refused} as a term, since {cause} "
                "(min_term_rows). That holds for the whole study.",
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


def giveaways(sites: Mapping[str, Description], schema: Schema) -> Iterator[Caution]:
    """Inputs that nearly equal the outcome, in some unit."""
    if schema.rows < _FEWEST_ROWS:
        return
    means = np.append(schema.means, schema.target_mean)
    products = [
        site.patients * (site.covariances + (site.means - means) * (site.means[-1] - means[-1]))
        for site in sites.values()
    ]
    covariances = np.sum(products, axis=0)[:-1] / schema.rows
    for name, covariance, spread in zip(schema.inputs, covariances, schema.spreads, strict=True):
        if spread and abs(r := covariance / spread / schema.target_spread) > _NEARLY_EQUAL:
            yield Caution(
                "input_equals_outcome",
                f"The input {name!r} nearly equals the outcome (their correlation is {r:.3f}). If "
                "one was computed from the other, leave it out with --exclude.",
            )
