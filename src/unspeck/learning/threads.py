"""Sharing whole pieces of work among the cores. Torch's own threads gain little on operations this small."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch
from threadpoolctl import ThreadpoolController

Part = TypeVar("Part")
Result = TypeVar("Result")


@cache
def openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def on_cores(function: Callable[[Part], Result], parts: Sequence[Part]) -> list[Result]:
    """`function` of each part, on as many threads in all as torch would use."""
    cores = torch.get_num_threads()
    workers = min(cores, len(parts))
    if workers < 2:
        return [function(part) for part in parts]

    def on_share(part: Part) -> Result:
        torch.get_num_threads()  # a new thread takes its count at the first call, which would undo the limit
        with openmp().limit(limits=cores // workers):  # unlike torch's own setting, this is the thread's alone
            return function(part)

    pool = ThreadPoolExecutor(workers)
    try:
        return list(pool.map(on_share, parts))
    finally:
        pool.shutdown(cancel_futures=True)
