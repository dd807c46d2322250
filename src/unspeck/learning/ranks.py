"""Training in several processes, or ranks, as `torchrun` starts them.

All ranks draw the same batch, each runs the network on its share, and the outputs are joined. So every rank takes the
loss of the whole batch, whatever its form, and keeps the same counts and suspects as one process would.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import is_dataclass
from importlib import import_module
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

# Only `joined` raises this. A process group that the caller made for their own work is left alone.
COUNT = ContextVar("ranks", default=1)

Output = TypeVar("Output")


@contextmanager
def counting(count: int) -> Iterator[None]:
    token = COUNT.set(count)
    try:
        yield
    finally:
        COUNT.reset(token)


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Within this block, the processes that `torchrun` started train together."""
    # Imported later, as DistributedDataParallel would, it holds on to the group, whose threads can then abort the exit.
    import_module("torch.distributed.nn.functional")
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    # Decisions go through gloo, so that they do not wait for the GPU.
    distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        with counting(distributed.get_world_size()):
            yield
    finally:
        distributed.destroy_process_group()


def is_alone() -> bool:
    return COUNT.get() == 1


def is_first() -> bool:
    return is_alone() or distributed.get_rank() == 0


def agreed(number: float) -> float:
    """The first rank's `number`. Ranks that decided by their own clocks or roundings would part ways, and hang."""
    if is_alone():
        return number
    shared = torch.tensor(number, dtype=torch.float64)
    distributed.broadcast(shared, 0)
    return shared.item()


def all_have(digest: str) -> bool:
    """Whether every rank gave the same hexadecimal digest."""
    if is_alone():
        return True
    own = torch.tensor(list(bytes.fromhex(digest)))
    return bool(Summed.apply(own.ne(Summed.apply(own) / COUNT.get()).sum()) == 0)


class Summed(torch.autograd.Function):
    """The sum over ranks. Its gradient is one too, and DistributedDataParallel then divides by their number."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        total = x.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return Summed.apply(gradients[0])


def shared_out(function: Callable[[slice], Output], size: int, axis: int = 0) -> Output:
    """`function(slice(0, size))`, with each rank working on its own part of that batch.

    It gives a tensor, or a dataclass of tensors and of such dataclasses, with the batch along `axis`.
    """
    count = COUNT.get()
    if count == 1 or size < count:
        with counting(1):
            return function(slice(0, size))
    start, stop = (size * rank // count for rank in (distributed.get_rank(), distributed.get_rank() + 1))
    box = {"output": function(slice(start, stop))}
    places = list(tensors_in(box))
    parts = [owner[name].movedim(axis, 0) for owner, name in places]
    # One message for all. With zeros for the other ranks' rows, a sum joins parts of any lengths exactly.
    own = torch.cat([part.reshape(len(part), -1).float() for part in parts], dim=1)
    whole = Summed.apply(nn.functional.pad(own, (0, 0, start, size - stop)))
    for (owner, name), part, columns in zip(places, parts, whole.split([p[0].numel() for p in parts], 1), strict=True):
        columns = (columns if part.requires_grad else columns.detach()).reshape(size, *part.shape[1:])
        owner[name] = columns.movedim(0, axis).to(part.dtype, copy=True, memory_format=torch.contiguous_format)
    return box["output"]


def tensors_in(owner: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    for name, value in owner.items():
        if is_dataclass(value):
            yield from tensors_in(vars(value))
        elif isinstance(value, Tensor):
            yield owner, name


class Step(nn.Module):
    """An objective as a forward pass, which is what DistributedDataParallel wraps."""

    def __init__(self, network: nn.Module, objective: Callable[[int], Tensor]) -> None:
        super().__init__()
        self.network, self.forward = network, objective


def in_parallel(network: nn.Module, objective: Callable[[int], Tensor]) -> Callable[[int], Tensor]:
    """The objective, with gradients averaged over the ranks. Each step starts from the first rank's buffers."""
    return objective if is_alone() else nn.parallel.DistributedDataParallel(Step(network, objective))


class BatchNorm(nn.BatchNorm2d):
    """Normalises by the whole batch, on all ranks. PyTorch's SyncBatchNorm does not run on a CPU."""

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor
    momentum: float

    def forward(self, x: Tensor) -> Tensor:
        if is_alone() or not self.training:
            return super().forward(x)
        exact, axes = x.float(), (0, 2, 3)
        sums = exact.sum(axes)
        count, total = Summed.apply(torch.stack([torch.full_like(sums, x[:, 0].numel()), sums]))
        centred = exact - (total / count)[:, None, None]
        squares = Summed.apply(centred.square().sum(axes))
        with torch.no_grad():
            self.running_mean.lerp_(total / count, self.momentum)
            self.running_var.lerp_(squares / (count - 1), self.momentum)
            self.num_batches_tracked += 1
        gain = self.weight * (squares / count + self.eps).rsqrt()
        return (centred * gain[:, None, None] + self.bias[:, None, None]).to(x.dtype)
