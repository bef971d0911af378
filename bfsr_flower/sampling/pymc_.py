"""PyMC, imported quietly and run without a compiler. Importing this module takes seconds."""

import warnings
from typing import Any

with warnings.catch_warnings():
    warnings.simplefilter("ignore", FutureWarning)  # ArviZ 0.23 announces its successor on import
    import pymc
    import pytensor
    from pymc.smc.kernels import SMC_KERNEL

__all__ = ["SMC_KERNEL", "pymc", "pytensor", "uncompiled"]


def uncompiled() -> Any:
    """A context in which PyTensor runs its graphs in Python. The arithmetic is all in NumPy."""
    return pytensor.config.change_flags(mode="FAST_COMPILE", cxx="")
