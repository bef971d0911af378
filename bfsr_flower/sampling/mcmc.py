"""PyMC's NUTS, Hamiltonian and Metropolis samplers, on any log density.

They run where a normal approximation of the density is standard, so tuning is short. Chains give
no evidence of their own: it comes from importance sampling with a Student-t fitted to the draws.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..formulas.evaluation import Array
from .proposals import SamplingError, StudentT
from .pymc_ import pymc, pytensor, uncompiled

_TUNING = {"nuts": 300, "hmc": 300, "metropolis": 1000}
_NUDGE = 1e-4  # in posterior standard deviations
_EVIDENCE_DRAWS = 2000


class _Density(pytensor.graph.Op):  # type: ignore[misc]
    """A log density and, if wanted, its gradient by central differences in the same call.

    An error in the gradient would cost acceptance, and leave the target as it is.
    """

    def __init__(self, log_density: Callable[[Array], Array], size: int, slopes: bool) -> None:
        nudges = _NUDGE * np.eye(size)[: size * slopes]
        self._log_density, self._offsets = log_density, np.vstack([np.zeros(size), nudges, -nudges])

    def make_node(self, point: Any) -> Any:
        return pytensor.graph.Apply(self, [point], [pytensor.tensor.dscalar(), point.type()])

    def perform(self, node: Any, inputs: list[Array], outputs: list[list[Any]]) -> None:
        heights = self._log_density(inputs[0] + self._offsets)
        gradient = np.zeros(len(inputs[0]))
        if len(heights) > 1 and np.isfinite(heights).all():
            above, below = heights[1:].reshape(2, -1)
            gradient = (above - below) / (2 * _NUDGE)
        outputs[0][0], outputs[1][0] = np.asarray(heights[0]), gradient

    def L_op(self, inputs: list[Any], outputs: list[Any], cotangents: list[Any]) -> list[Any]:
        return [cotangents[0] * outputs[1]]

    pullback = L_op  # its name from PyTensor 3 on


def run_chain(
    sampler: str,
    draws: int,
    start: StudentT,
    log_joint: Callable[[Array], Array],
    rng: np.random.Generator,
) -> tuple[Array, float, int]:
    """One chain's points after tuning, the joint's log integral, and the number of divergences."""
    normal, size = start.normal, len(start.normal.mean)
    firsts = np.vstack([start.draw(20, rng), normal.mean])
    firsts = normal.standardise(firsts[np.isfinite(log_joint(firsts))])
    if not len(firsts):
        raise SamplingError
    density = _Density(lambda u: log_joint(normal.points(u)), size, sampler != "metropolis")
    with uncompiled(), pymc.Model():
        pymc.Potential("joint", density(pymc.Flat("u", shape=size))[0])
        step = _step(sampler, size, rng)
    point, chain, divergences = {"u": firsts[0]}, np.empty((draws, size)), 0
    with np.errstate(all="ignore"):
        for _ in range(_TUNING[sampler]):
            point, _ = step.step(point)
        step.stop_tuning()
        for i in range(draws):
            point, (statistics,) = step.step(point)
            chain[i] = point["u"]
            divergences += bool(statistics.get("diverging"))
    points = normal.points(chain)
    proposal = StudentT.fit(points)
    proposed = proposal.draw(_EVIDENCE_DRAWS, rng)
    total = np.logaddexp.reduce(log_joint(proposed) - proposal.log_density(proposed))
    if not np.isfinite(total) or not np.ptp(chain, axis=0).all():
        raise SamplingError
    return points, float(total) - math.log(_EVIDENCE_DRAWS), divergences


def _step(sampler: str, size: int, rng: np.random.Generator) -> Any:
    if sampler == "metropolis":
        return pymc.Metropolis(S=np.ones(size), scaling=2.4, rng=rng)
    if sampler == "nuts":
        return pymc.NUTS(target_accept=0.85, max_treedepth=8, rng=rng)
    # A path of fixed length can return to its start, so PyMC jitters the step size.
    return pymc.HamiltonianMC(target_accept=0.8, path_length=2.0, max_steps=256, rng=rng)
