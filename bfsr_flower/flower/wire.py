"""Where a packed message sits in Flower's types, and the arithmetic that both ends share."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
from flwr.common import NDArrays, Parameters, ndarrays_to_parameters, parameters_to_ndarrays
from threadpoolctl import ThreadpoolController

REPLY_KEY = "reply"  # Flower's evaluate phase returns no arrays, so there the reply is a metric
_thread_pools = cache(ThreadpoolController)


def to_arrays(message: bytes) -> NDArrays:
    return [np.frombuffer(message, np.uint8)]


def from_arrays(arrays: NDArrays) -> bytes:
    return arrays[0].tobytes()


def to_parameters(message: bytes) -> Parameters:
    return ndarrays_to_parameters(to_arrays(message))


def from_parameters(parameters: Parameters) -> bytes:
    return from_arrays(parameters_to_ndarrays(parameters))


@contextmanager
def computing() -> Iterator[None]:
    """One BLAS thread, and no cycle collection.

    BLAS rounds differently on more threads, and one seed must give one result everywhere. Trees
    hold no cycles, yet making them in numbers sets off collections that take a fifth of the time.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        with _thread_pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        if collecting:
            gc.enable()
