import numpy as np
import pytest

from bfsr_flower.statistics.curvature import Curvature, compressed
from bfsr_flower.statistics.site_curvatures import SiteCurvatures


def curvature(rows, centred=False):
    means = rows.mean(axis=0)
    root = compressed(rows - centred * means)
    return Curvature(len(rows), len(rows), root, means, 0.0, np.ones(2))


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e8, 1), (0, 1e-100)])
def test_what_is_left_gives_least_squares_on_the_other_rows(offset, scale):
    x, noise = np.random.default_rng(0).normal(size=(2, 90))
    y = 2.5 * x + noise
    rows = np.column_stack([np.ones(90), scale * (offset + x), y])
    rest = curvature(rows).less(curvature(rows[:60]))
    slope = rest.spectrum().solve(rest.residuals)[1] * scale
    assert slope == pytest.approx(np.polyfit(x[60:], y[60:], 1)[0], rel=1e-5)
    assert rest.means[-1] == pytest.approx(y[60:].mean())


@pytest.mark.parametrize("taken", [10, 30])
def test_some_or_all_rows_of_a_site_are_taken_from_within_it(taken):
    rows = np.random.default_rng(0).normal(size=(90, 3)) + np.repeat([0, 2, 5], 30)[:, None]

    def by_site(sites):
        parts = {i: curvature(own, centred=True) for i, own in enumerate(sites) if len(own)}
        levels = np.vstack([own.level for own in parts.values()])
        return SiteCurvatures.of(Curvature.total([*parts.values()]), levels, [*parts], 3)

    first, *others = np.split(rows, 3)
    found = by_site([first, *others]).less(curvature(first[:taken], centred=True), 0)
    wanted = by_site([first[taken:], *others])
    np.testing.assert_allclose(found.within.root, wanted.within.root, atol=1e-9)
    np.testing.assert_allclose(found.means, wanted.means, atol=1e-12)
    assert found.weights.tolist() == [30 - taken, 30, 30]
