"""Where a packed message sits in Flower's types, and the arithmetic that both ends share."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
from flwr.common import NDArrays
from threadpoolctl import ThreadpoolController

REPLY_KEY = "reply"  # Flower's evaluate phase returns no arrays, so there the reply is a metric


def to_arrays(message: bytes) -> NDArrays:
    return [np.frombuffer(message, np.uint8)]


def from_arrays(arrays: NDArrays) -> bytes:
    return arrays[0].tobytes()


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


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
