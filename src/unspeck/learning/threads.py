"""Sharing whole pieces of work among the cores. Torch's own threads gain little on operations this small."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import count
from typing import TypeVar

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

Part = TypeVar("Part")
Result = TypeVar("Result")


@cache
def openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


@cache
def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system until it has seen a larger one freed, and each reuse then faults."""
    np.empty(2**25 - 2**16, np.uint8)


def keep_apart(numbers: Iterator[int], workers: int) -> None:
    """Give this thread its own share of the cores. Linux may leave threads that often wake each other on one."""
    if hasattr(os, "sched_setaffinity") and len(allowed := sorted(os.sched_getaffinity(0))) >= workers:
        number = next(numbers)
        os.sched_setaffinity(0, allowed[number * len(allowed) // workers : (number + 1) * len(allowed) // workers])


def on_cores(function: Callable[[Part], Result], parts: Sequence[Part]) -> list[Result]:
    """`function` of each part, on as many threads in all as torch would use."""
    keep_freed_memory()
    cores = torch.get_num_threads()
    workers = min(cores, len(parts))
    if workers < 2:
        return [function(part) for part in parts]

    def on_share(part: Part) -> Result:
        torch.get_num_threads()  # a new thread takes its count at the first call, which would undo the limit
        with openmp().limit(limits=cores // workers):  # unlike torch's own setting, this is the thread's alone
            return function(part)

    pool = ThreadPoolExecutor(workers, initializer=partial(keep_apart, count(), workers))
    try:
        return list(pool.map(on_share, parts))
    finally:
        pool.shutdown(cancel_futures=True)
