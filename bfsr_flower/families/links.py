"""Links between an expected outcome and the predictor.

The predictor is the part of a model in which terms, the intercept and site effects add up. Fitting
and searching work on it alone, and the link says how it is written as the formula that users see.
"""

import numpy as np

from ..formulas.evaluation import Array
from ..formulas.tree import MINUS_ONE, ONE, Node, branch, inputs, is_scalar, join, operands


class Link:
    """The identity, and the interface of the others."""

    name = "identity"
    multiplies = False  # whether the predictor's terms are factors of the formula

    def __call__(self, mean: float) -> float:
        return mean

    def inverse(self, predictor: Array) -> Array:
        return predictor

    def slope(self, mean: Array) -> Array | float:
        """The derivative of the mean by the predictor."""
        return 1.0

    def spread(self, mean: float, sd: float) -> float:
        """How far a predictor may typically vary, for an outcome of this mean and SD."""
        return sd

    def formula(self, predictor: Node) -> Node:
        return predictor

    def predictor(self, formula: Node) -> Node:
        """The reverse of `formula`."""
        return formula

    def shows_in(self, formula: Node) -> bool:
        """Whether a formula that a user wrote has this link's form."""
        return True

    def shifted_text(self, formula: str, shift: float) -> str:
        """A formula's text, with a number added to its predictor."""
        return f"{formula} {'-' if shift < 0 else '+'} {abs(shift)!r}"


def power_of(addend: Node) -> tuple[Node, ...] | None:
    """The base and exponent of exp(addend), if that is c*log(x), log(c)*x or a plain logarithm."""
    if addend.op == "log":
        return addend.args[0], ONE
    if addend.op == "mul" and len(addend.args) == 2:
        for log, other in addend.args, addend.args[::-1]:
            if log.op == "log" and (is_scalar(other) or log.args[0].op == "constant"):
                return log.args[0], other
    return None


def _logarithm(factor: Node) -> Node:
    """A fixed power stays whole, since its base may be negative."""
    if factor.op == "pow" and any(arg.op == "constant" for arg in factor.args):
        return branch("mul", factor.args[1], branch("log", factor.args[0]))
    return factor.args[0] if factor.op == "exp" else branch("log", factor)


class _Log(Link):
    name = "log"
    multiplies = True

    def __call__(self, mean: float) -> float:
        return float(np.log(mean))

    @np.errstate(over="ignore")
    def inverse(self, predictor: Array) -> Array:
        return np.exp(predictor)

    def slope(self, mean: Array) -> Array:
        return mean

    def spread(self, mean: float, sd: float) -> float:
        return float(np.sqrt(np.log1p((sd / mean) ** 2)))  # that of a log-normal outcome

    def formula(self, predictor: Node) -> Node:
        """With an intercept of the form log(c0) it is a product, as c0*x**c1*exp(c2*z)."""
        addends = operands(predictor, "add")
        if not any(own.op == "log" and own.args[0].op == "constant" for own in addends):
            return branch("exp", predictor)
        powers = [power for own in addends if (power := power_of(own))]
        factors = [base if by == ONE else branch("pow", base, by) for base, by in powers]
        rest = [own for own in addends if not power_of(own)]
        return join("mul", factors + [branch("exp", join("add", rest))] * bool(rest))

    def predictor(self, formula: Node) -> Node:
        """Printing may have made a product of it, as x*exp(c0) of exp(c0 + log(x))."""
        return join("add", map(_logarithm, operands(formula, "mul")))

    def shows_in(self, formula: Node) -> bool:
        """As exp(...) does, and a product of such and of positive numbers."""
        factors = operands(formula, "mul")
        others = [f for f in factors if f.op != "exp"]
        return len(others) < len(factors) and all(not (f.free or inputs(f)) for f in others)

    def shifted_text(self, formula: str, shift: float) -> str:
        return f"{formula}*exp({shift!r})"


class _Logit(Link):
    """The formula gives the log odds, as a clinical score does."""

    name = "logit"

    def __call__(self, mean: float) -> float:
        return float(np.log(np.divide(mean, 1 - mean)))

    @np.errstate(over="ignore")
    def inverse(self, predictor: Array) -> Array:
        return 1 / (1 + np.exp(-predictor))

    def slope(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def spread(self, mean: float, sd: float) -> float:
        return float(np.pi / np.sqrt(3))  # that of the logistic distribution

    def inverse_formula(self, predictor: Node) -> Node:
        odds_against = branch("exp", branch("mul", MINUS_ONE, predictor))
        return branch("pow", branch("add", ONE, odds_against), MINUS_ONE)


class _LogHazard(Link):
    """The formula gives the log hazard ratio, as Cox's linear predictor does."""

    name = "log_hazard"

    def spread(self, mean: float, sd: float) -> float:
        return float(np.pi / np.sqrt(6))  # that of the logarithm of an exponential time


IDENTITY, LOG, LOGIT, LOG_HAZARD = Link(), _Log(), _Logit(), _LogHazard()
LINKS = {link.name: link for link in (IDENTITY, LOG, LOGIT, LOG_HAZARD)}
