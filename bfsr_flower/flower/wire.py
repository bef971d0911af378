"""Where a packed message sits in Flower's types, and the arithmetic that both ends share."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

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


def one_thread() -> AbstractContextManager[Any]:
    """BLAS rounds differently on more threads, and one seed must give one result everywhere."""
    return _thread_pools().limit(limits=1, user_api="blas")
