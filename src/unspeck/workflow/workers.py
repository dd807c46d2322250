"""Where units are cleaned: on a thread here, or on a Dask cluster. Reading and writing go on meanwhile."""

import logging
import pickle
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from numpy.typing import NDArray

from unspeck.data.bands import Band
from unspeck.data.errors import InputError, UnspeckError
from unspeck.data.extras import require
from unspeck.data.patches import Patch
from unspeck.data.repair import Repairs, repair_unit
from unspeck.data.units import Beyond

logger = logging.getLogger(__name__)
CONNECT_SECONDS = 10


@dataclass
class Work:
    blocks: Sequence[NDArray]
    beyond: Beyond
    band: Band | None

    def patches(self, cleaner: Repairs) -> list[Patch]:
        return list(map(Patch.of, repair_unit(cleaner, self.blocks, self.beyond, self.band)))


class Here:
    def __init__(self, thread: ThreadPoolExecutor) -> None:
        self.thread = thread

    def room(self) -> int:
        """How many units keep it busy while the one before them is written."""
        return 1

    def submit(self, cleaner: Repairs, work: Work) -> Future:
        return self.thread.submit(work.patches, cleaner)

    def result(self, future: Future) -> list[Patch]:
        return future.result()


class Cluster:
    """Each task carries its values and its model, so workers need no shared disk, and can replace each other."""

    def __init__(self, client: Any) -> None:
        from distributed.protocol.pickle import dumps

        self.client = client
        self.pack: Callable[..., bytes] = cache(lambda cleaner: zlib.compress(dumps(cleaner), 1))

    def room(self) -> int:
        with self._in_touch():
            return 2 * max(len(self.client.nthreads()), 1)

    def submit(self, cleaner: Repairs, work: Work) -> Future:
        packed = self.pack(cleaner)
        with self._in_touch():
            return self.client.submit(clean_unit, packed, work, pure=False)

    def result(self, future: Future) -> list[Patch]:
        with self._in_touch():
            return future.result()

    @contextmanager
    def _in_touch(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise UnspeckError(
                f"The cluster failed ({type(error).__name__}: {error}). Check that its scheduler runs, and that its "
                "workers have this version of unspeck and enough memory."
            ) from error


def clean_unit(packed: bytes, work: Work) -> list[Patch]:
    return work.patches(unpacked(packed))


@lru_cache(maxsize=1)
def unpacked(packed: bytes) -> Repairs:
    return pickle.loads(zlib.decompress(packed))


Workers = Here | Cluster


@contextmanager
def workers_at(scheduler: str | None) -> Iterator[Workers]:
    if scheduler is None:
        thread = ThreadPoolExecutor(1)
        try:
            yield Here(thread)
        finally:
            thread.shutdown(cancel_futures=True)
        return
    if not isinstance(scheduler, str) or not scheduler.strip():
        raise InputError(f"scheduler is {scheduler!r}. Give its address, such as tcp://host:8786.")
    require("dask", "distributed", job="A scheduler")
    import dask.config
    import distributed

    try:
        client = distributed.Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {scheduler} ({error}). Check that it runs, and give its address as "
            "tcp://host:port."
        ) from error
    # Not `with client`, which would make it the default for the caller's own Dask arrays.
    with closing(client), dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        if not client.nthreads():
            logger.warning("The scheduler at %s has no workers yet. The cleaning will wait for one.", scheduler)
        yield Cluster(client)
