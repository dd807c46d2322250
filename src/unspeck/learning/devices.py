"""Choosing where, and in what precision, to compute."""

import torch

from unspeck.data.errors import InputError


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    usable = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
    usable += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name not in usable:
        raise InputError(f"There is no device {name!r} here. Choose auto or one of: {', '.join(usable)}.")
    return torch.device(name)


def has_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 is native. Emulated, it is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("amx_bf16") or capabilities.get("avx512_bf16"))


def generator_on(device: torch.device, generator: torch.Generator) -> torch.Generator:
    """`generator` itself on a CPU, and one with its seed elsewhere, so that no step waits for a copy of its draws."""
    return generator if device.type == "cpu" else torch.Generator(device).manual_seed(generator.initial_seed())
