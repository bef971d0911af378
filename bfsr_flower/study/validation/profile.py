"""The pooled moments of the formula's inputs and terms, by which `predict` knows an unusual row."""

from collections.abc import Sequence

import numpy as np

from ...fitting.problem import Problem
from ...formulas import symbolic
from ...formulas.linear import linear_parts, with_free_weights
from ...formulas.parsing import parse
from ...formulas.tree import constant_names, input_, inputs, with_constants
from ...protocol.dialogue import Dialogue
from ...protocol.questions import Measure, Terms
from ...results.records import FormulaRecord, ProfileRecord
from ...statistics.moments import Moments, pool


def profile_columns(problem: Problem, formulas: Sequence[FormulaRecord]) -> list[str]:
    """The numeric inputs, and the chosen formula's terms of several inputs.

    The rivals' inputs are among them, since an update may choose a rival.
    """
    schema, encoding = problem.schema, problem.federation.encoding
    trees = [problem.family.link.predictor(parse(f.template, schema.column)) for f in formulas]
    numbers = {variable.name for variable in encoding.variables if variable.kind == "number"}
    columns = [
        input_(i)
        for i in sorted(set().union(*map(inputs, trees)))
        if encoding.inputs[i].level is None and encoding.inputs[i].column in numbers
    ]
    chosen = with_constants(trees[0], map(formulas[0].values.__getitem__, constant_names(trees[0])))
    terms = linear_parts(with_free_weights(chosen)).terms
    columns += [term for term in terms if len(inputs(term)) > 1]
    return [symbolic.text(column, schema.inputs) for column in columns]


def pooled_profile(
    problem: Problem, columns: Sequence[str], old: ProfileRecord | None
) -> Dialogue[ProfileRecord | None]:
    """Without the columns that are undefined at some site, or that its policy refuses."""
    if len(columns) < 2:
        return None
    trees = tuple(parse(text, problem.schema.column) for text in columns)
    terms = Terms(trees, base=tuple(range(len(trees))))
    (new,) = (yield from problem.federation.total(Measure((terms,), False), "evaluate")).parts
    total = pool([new.moments, *([_moments(old)] if old else [])], terms.layout)
    if not len(kept := np.flatnonzero(total.defined[:-1])):
        return None
    return ProfileRecord(
        columns=[columns[i] for i in kept.tolist()],
        rows=total.rows,
        means=total.means[kept].tolist(),
        covariances=(total.crossed[np.ix_(kept, kept)] / total.rows).tolist(),
        thirds=(total.cubes[kept] / total.rows).tolist(),
        fourths=(total.fourths[kept] / total.rows).tolist(),
    )


def _moments(old: ProfileRecord) -> Moments:
    """With zeros for the outcome, which a profile does not keep."""
    crossed = old.rows * np.pad(old.covariances, (0, 1))
    return Moments(
        rows=old.rows,
        defined=np.full(len(crossed), True),
        means=np.append(old.means, 0),
        crossed=crossed,
        paired=crossed.diagonal(),
        cubes=old.rows * np.array(old.thirds),
        fourths=old.rows * np.array(old.fourths),
    )
