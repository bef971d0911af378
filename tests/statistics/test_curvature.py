import numpy as np

from bfsr_flower.statistics.curvature import compressed


def test_compressed_rows_keep_their_cross_products_and_nothing_else():
    """A rotation changes every row and no cross-product, even where a column is redundant."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(9, 4)) * [1e-80, 0, 1, 1e90]
    rotation, unit = np.linalg.qr(rng.normal(size=(9, 9)))[0], np.array([1e-80, 1, 1, 1e90])
    root = compressed(rows) / unit
    np.testing.assert_allclose(root.T @ root, (rows / unit).T @ (rows / unit), atol=1e-12)
    np.testing.assert_allclose(compressed(rotation @ rows) / unit, root, atol=1e-12)
