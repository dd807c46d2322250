"""What changes during training, as JSON and a list of tensors.

An object's state is all its attributes, but for those that its class lists in `FIXED`. So an attribute that nobody
thought of makes a checkpoint larger, and never wrong. No class is named: state goes back into objects that exist.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

PLAIN = bool | int | float | str | None


def record(thing: Any, tensors: list[Tensor]) -> Any:
    """JSON for `thing`. Its tensors are added to `tensors`, and referred to by their place there."""
    match thing:
        case _ if isinstance(thing, PLAIN):
            return thing
        case np.generic():
            return thing.item()
        case Tensor():
            tensors.append(thing.detach())
            # A product's rounding depends on how its factors lie in memory.
            return ["tensor", len(tensors) - 1, thing.is_cpu, torch.empty_like(thing, device="meta").stride()]
        case np.ndarray():
            return ["array", record(torch.from_numpy(thing), tensors)]
        case torch.Generator():
            return ["generator", record(thing.get_state(), tensors)]
        case np.random.Generator():
            return ["rng", thing.bit_generator.state]
        case nn.Module():
            return ["module", record(thing.state_dict(), tensors), list(map(switches_of, thing.modules()))]
        case list() | tuple():
            return ["list" if isinstance(thing, list) else "tuple", [record(item, tensors) for item in thing]]
        case dict():
            return ["dict", [[key, record(value, tensors)] for key, value in thing.items()]]
    fixed = getattr(thing, "FIXED", ())
    return ["object", {name: record(value, tensors) for name, value in vars(thing).items() if name not in fixed}]


def switches_of(module: nn.Module) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if isinstance(value, PLAIN)}


def restore(thing: Any, state: Any, tensors: list[Tensor], device: torch.device) -> Any:
    """`thing` as it was recorded. Values are made anew, and objects, modules and generators are changed in place."""

    def back(part: Any, state: Any) -> Any:
        return restore(part, state, tensors, device)

    match state:
        case ["tensor", place, is_cpu, strides]:
            saved = tensors[place]
            return saved.new_empty_strided(saved.shape, strides, device="cpu" if is_cpu else device).copy_(saved)
        case ["array", tensor]:
            return back(None, tensor).numpy()
        case ["generator", tensor]:
            thing.set_state(back(None, tensor))
        case ["rng", numbers]:
            thing.bit_generator.state = numbers
        case ["module", weights, switches]:
            thing.load_state_dict(back(None, weights))
            for module, own in zip(thing.modules(), switches, strict=True):
                vars(module).update(own)
        case ["list" | "tuple" as kind, items]:
            present = dict(enumerate(thing or ()))
            parts = [back(present.get(place), item) for place, item in enumerate(items)]
            return parts if kind == "list" else getattr(thing, "_make", tuple)(parts)
        case ["dict", items]:
            return {key: back((thing or {}).get(key), value) for key, value in items}
        case ["object", attributes]:
            for name, value in attributes.items():
                setattr(thing, name, back(getattr(thing, name, None), value))
        case _:
            return state
    return thing
