"""Work on a large matrix in runs of rows that stay in the cache, on every core."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import NamedTuple, TypeVar

from threadpoolctl import ThreadpoolController

CACHE_VALUES = 2**16
THREADED_ROWS = 768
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


class Team(NamedTuple):
    """Threads that each take whole parts of a job, since NumPy's own loops use one core."""

    size: int
    pool: ThreadPoolExecutor

    def map(self, function: Callable[[Part], Result], parts: Sequence[Part]) -> Iterable[Result]:
        return (map if min(self.size, len(parts)) < 2 else self.pool.map)(function, parts)

    def lent_to_blas(self, rows: int) -> AbstractContextManager:
        """For factoring one matrix with this many rows. A small one is not worth waking BLAS's threads for."""
        return blas().limit(limits=self.size if rows >= THREADED_ROWS else 1)


@contextmanager
def team() -> Iterator[Team]:
    """Meanwhile BLAS keeps to one thread: its others would spin after each call, on the cores that the team needs."""
    size = threads()
    with blas().limit(limits=1), ThreadPoolExecutor(size) as pool:
        yield Team(size, pool)


def in_parallel(function: Callable[[Part], Result], parts: Sequence[Part]) -> list[Result]:
    """`function` of each part."""
    if len(parts) < 2 or threads() == 1:
        return [function(part) for part in parts]
    with team() as workers:
        return list(workers.map(function, parts))
