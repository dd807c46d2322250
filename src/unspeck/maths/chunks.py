"""Work on a large matrix in runs of rows that stay in the cache, on every core."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

CACHE_VALUES = 2**16
Part = TypeVar("Part")
Result = TypeVar("Result")


def chunks(rows: int, row_size: int, values: int = CACHE_VALUES) -> list[slice]:
    step = max(1, values // max(row_size, 1))
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


@cache
def blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def threads() -> int:
    """As many as BLAS would use, so that the usual limits, such as OMP_NUM_THREADS, hold here too."""
    return max((library["num_threads"] for library in blas().info()), default=1)


def in_parallel(function: Callable[[Part], Result], parts: Sequence[Part]) -> list[Result]:
    """`function` of each part. Each thread takes whole parts, since NumPy's own loops use one core."""
    workers = min(len(parts), threads()) if len(parts) > 1 else 1
    if workers == 1:
        return [function(part) for part in parts]
    with blas().limit(limits=1), ThreadPoolExecutor(workers) as pool:
        return list(pool.map(function, parts))
