"""The networks of the autoencoder methods: g(f(x)) in Li et al. 2023. None has a skip from encoder to decoder."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from unspeck.data.errors import InputError

BLOCKS = (8, 16)  # the sides of the square that one convolutional code may describe
HALO = 32  # no output depends on a pixel further away than this
LONGEST_UNDAMPED = 64
MAX_WEIGHTS = 2**28


class Layer(nn.Module):
    """A dense layer on rows, or a convolution on pictures. The weights are a matrix, which the optimiser can rotate."""

    def __init__(self, inputs: int, outputs: int, size: int = 1, stride: int = 1, gain: float = 1, bias: bool = True):
        super().__init__()
        self.size, self.stride, self.gain = size, stride, gain
        self.weight = nn.Parameter(torch.zeros(outputs, size * size * inputs))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 2:
            return functional.linear(x, self.weight, self.bias)
        kernel = self.weight.view(len(self.weight), self.size, self.size, -1).permute(0, 3, 1, 2)
        # A stride over a single column changes no output, but in bfloat16 PyTorch 2.13 then gives wrong gradients.
        strides = [min(self.stride, length) for length in x.shape[2:]] if torch.is_grad_enabled() else self.stride
        return functional.conv2d(x, kernel, self.bias, strides, (self.size - 1) // 2)


@torch.no_grad()
def initialise(network: nn.Module, generator: torch.Generator) -> None:
    for layer in network.modules():
        if isinstance(layer, Layer):
            layer.weight.normal_(generator=generator).mul_(layer.gain / layer.weight.shape[1] ** 0.5)


class Residual(nn.Module):
    """x + B relu(A x), which starts as the identity."""

    def __init__(self, width: int, size: int = 1) -> None:
        super().__init__()
        self.inner, self.outer = Layer(width, width, size, gain=2**0.5), Layer(width, width, gain=0)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.outer(self.inner(x).relu_())


class Transposed(nn.Module):
    """A dense layer whose weights are the transpose of another's."""

    def __init__(self, original: Layer) -> None:
        super().__init__()
        self.originals = [original]  # in a list, so that a model file holds the weights once
        self.bias = nn.Parameter(torch.zeros(original.weight.shape[1]))

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.originals[0].weight.T, self.bias)


class Sigmoid(nn.Module):
    """The logistic function, moved and stretched to be the identity near 0, which trains far faster."""

    def forward(self, x: Tensor) -> Tensor:
        return 2 * torch.tanh(x / 2)


class Damper(nn.Module):
    """Scales a long row down. A step on every weight at once would otherwise saturate the next layer."""

    def forward(self, x: Tensor) -> Tensor:
        return x * min(1, LONGEST_UNDAMPED / x.shape[1])


class Bound(torch.autograd.Function):
    """A clamp that passes on any gradient which leads back inside, so that no output is stuck at a bound."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
        bounded = x.clamp(lower, upper)
        ctx.save_for_backward(x - bounded)
        return bounded

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return gradients[0] * (ctx.saved_tensors[0] * gradients[0] >= 0), None, None


Halves = tuple[list[nn.Module], list[nn.Module]]


def convolutional(channels: int, width: int, code: int, block: int = 8) -> Halves:
    """Strided convolutions down to one code for each block, and sub-pixel convolutions up.

    The first blocks work at full size, where they can fill a corrupt value before it is mixed with its neighbours.
    """
    encoder = [
        *(Layer(channels, width), Residual(width), Residual(width, 3)),
        *(Layer(width, 2 * width, 4, 2), Residual(2 * width, 3)),
        *(Layer(2 * width, 4 * width, 2, 2), Residual(4 * width, 3)),
        Layer(4 * width, 8 * width, 2, 2),
    ]
    decoder = [
        *(Layer(8 * width, 16 * width), nn.PixelShuffle(2), Residual(4 * width, 3)),
        *(Layer(4 * width, 8 * width), nn.PixelShuffle(2), Residual(2 * width, 3)),
        *(Layer(2 * width, 4 * channels, 3, gain=0.3), nn.PixelShuffle(2)),
    ]
    top = block * width
    if block == 16:
        encoder += [Residual(8 * width), Layer(8 * width, top, 2, 2), Residual(top)]
        decoder[:0] = [Residual(top), Layer(top, 2 * top), nn.PixelShuffle(2), Residual(8 * width)]
    return [*encoder, Layer(top, code)], [Layer(code, top), *decoder]


def dense(features: int, width: int, code: int) -> Halves:
    encoder = [Damper(), Layer(features, width), Residual(width), Residual(width), Layer(width, code)]
    return encoder, [Layer(code, width), Residual(width), Layer(width, features, gain=0.3)]


def linear(features: int, _width: int, code: int) -> Halves:
    """B A x, in eqs. 5 and 9."""
    return [Layer(features, code, bias=False)], [Layer(code, features, gain=0.3, bias=False)]


def shallow(features: int, _width: int, code: int) -> Halves:
    """B sigmoid(A x), in eq. 3, with biases."""
    return [Damper(), Layer(features, code), Sigmoid()], [Layer(code, features, gain=0.1)]


def tied(features: int, width: int, code: int) -> Halves:
    """Zhou and Paffenroth's: sigmoid layers, and a decoder with the encoder's weights."""
    first, second = Layer(features, width), Layer(width, code)
    return [Damper(), first, Sigmoid(), second, Sigmoid()], [Transposed(second), Sigmoid(), Transposed(first)]


NETWORKS: dict[str, Callable[[int, int, int], Halves]] = {
    network.__name__: network for network in (convolutional, dense, linear, shallow, tied)
}


class Design(NamedTuple):
    network: str
    inputs: int  # a pixel's channels for the convolutional network, and a sample's values for the others
    width: int
    code: int
    block: int = 8


class Autoencoder(nn.Module):
    """Maps scaled (n, height, width, channels) frames to the same shape. It reads NaN as the centre of the data.

    `bounds` holds the least and greatest value of each input. What lies beyond is cut off, going in and coming out.
    """

    bounds: Tensor

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design, self.pictorial = design, design.network == "convolutional"
        halves = convolutional(*design[1:]) if self.pictorial else NETWORKS[design.network](*design[1:4])
        self.encoder, self.decoder = (nn.Sequential(*half) for half in halves)
        self.open: float = design.code  # how many of the code's channels pass. The last may pass in part.
        self.register_buffer("bounds", torch.zeros(2, design.inputs))

    def gate(self) -> Tensor:
        return (self.open - torch.arange(self.design.code, device=self.bounds.device)).clamp(0, 1)

    def pruned(self) -> "Autoencoder":
        """The same function, without the channels of a convolutional code that are shut."""
        size, weights, last = math.ceil(self.open), self.state_dict(), f"encoder.{len(self.encoder) - 1}"
        weights |= {name: weights[name][:size] for name in (f"{last}.weight", f"{last}.bias")}
        weights["decoder.0.weight"] = (weights["decoder.0.weight"] * self.gate())[:, :size]
        smaller = Autoencoder(self.design._replace(code=size))
        smaller.load_state_dict(weights)
        return smaller

    def within_bounds(self, frames: Tensor) -> Tensor:
        return frames.reshape(-1, self.design.inputs).clamp(self.bounds[0], self.bounds[1]).view(frames.shape)

    def encode(self, frames: Tensor) -> Tensor:
        """(n, code), or (n, code, blocks down, blocks across) from the convolutional network."""
        x = self.within_bounds(frames).nan_to_num()
        if not self.pictorial:
            return self.encoder(x.flatten(1))
        block = self.design.block
        x = functional.pad(x, (0, 0, 0, -x.shape[2] % block, 0, -x.shape[1] % block))
        return self.encoder(x.permute(0, 3, 1, 2))

    def decode(self, code: Tensor, shape: torch.Size) -> Tensor:
        if self.open < self.design.code:
            code = code * self.gate().to(code.dtype)[:, None, None]
        output = self.decoder(code)
        if self.pictorial:
            output = output.permute(0, 2, 3, 1)[:, : shape[1], : shape[2]]
        output = output.float().reshape(-1, self.design.inputs)
        return Bound.apply(output, self.bounds[0], self.bounds[1]).view(shape)

    def forward(self, frames: Tensor) -> Tensor:
        return self.decode(self.encode(frames), frames.shape)


def check_size(design: Design) -> Design:
    """Refuse a network that is too large to train, before any memory is taken."""
    with torch.device("meta"):
        weights = sum(parameter.numel() for parameter in Autoencoder(design).parameters())
    if weights > MAX_WEIGHTS:
        raise InputError(
            f"This {design.network} network would have {weights:,} weights, over the limit of {MAX_WEIGHTS:,}. "
            "Lower width or n_components, or for large pictures choose the convolutional network."
        )
    return design
