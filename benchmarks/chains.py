"""Rows that are several operators: each is written once for gridwarp and once for PyTorch."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch.nn import functional

import gridwarp as gw
from benchmarks import data
from benchmarks.data import Shape
from benchmarks.jobs import Job


@dataclass(frozen=True)
class Chain(Job):
    @abstractmethod
    def ours(self, *inputs):
        """The body of the fused function."""

    @abstractmethod
    def theirs(self, *inputs):
        """The same in PyTorch, as models write it."""

    def bind(self, *inputs) -> Callable:
        return partial(gw.fuse(self.ours), *inputs)

    def bytes_moved(self, inputs: tuple[torch.Tensor, ...]) -> int:
        result = self.theirs(*(tensor.to("meta") for tensor in inputs))
        return result.nbytes + sum(tensor.nbytes for tensor in inputs)

    def uniform(self, shape: Shape, device: str) -> torch.Tensor:
        return data.uniform(shape, self.dtype, self.channel_last, device)

    def resize(self, x, size: Shape):
        if isinstance(x, torch.Tensor):
            mode = "bilinear" if self.mode == "linear" else self.mode
            return functional.interpolate(x, size, mode=mode)
        return gw.resize(x, size, mode=self.mode, like="torch")


@dataclass(frozen=True)
class Decoder(Chain):
    """Double the size, and concatenate a skip connection of as many channels."""

    def operands(self, device: str) -> tuple[torch.Tensor, ...]:
        batch, channels, height, width = self.shape
        return (self.uniform((batch, channels, 2 * height, 2 * width), device),)

    def ours(self, x, skip):
        return gw.concat([self.resize(x, skip.shape[2:]), skip], axis=1)

    def theirs(self, x, skip):
        return torch.cat([self.resize(x, skip.shape[2:]), skip], dim=1)


@dataclass(frozen=True)
class BackwardWarp(Chain):
    """Scale a flow from pixels to grid units, add a base grid, and sample."""

    def operands(self, device: str) -> tuple[torch.Tensor, ...]:
        batch, size = self.shape[0], self.input_size
        flow = data.smooth_noise(batch, size, device) * data.pixels_per_unit(size, True, device)
        base = data.identity_grid(size, True, device)[None]
        return flow.movedim(-1, 1).contiguous(), base.movedim(-1, 1).contiguous()

    def scaled(self, flow) -> list:
        height, width = self.input_size
        return [flow[:, 0:1] / ((width - 1) / 2), flow[:, 1:2] / ((height - 1) / 2)]

    def ours(self, x, flow, base):
        grid = gw.permute_dims(base + gw.concat(self.scaled(flow), axis=1), (0, 2, 3, 1))
        return gw.grid_sample(x, grid, padding="border", align_corners=True)

    def theirs(self, x, flow, base):
        grid = (base + torch.cat(self.scaled(flow), dim=1)).permute(0, 2, 3, 1)
        return functional.grid_sample(x, grid, padding_mode="border", align_corners=True)


@dataclass(frozen=True)
class Attention(Chain):
    """Sample a few scattered points for each query, and sum them with weights."""

    points: Shape

    def operands(self, device: str) -> tuple[torch.Tensor, ...]:
        weights = torch.rand(self.shape[0], 1, *self.points, device=device).softmax(-1)
        return data.scattered_grid(self.shape[0], self.points, device), weights

    def ours(self, x, grid, weights):
        return gw.sum(gw.grid_sample(x, grid) * weights, axis=-1)

    def theirs(self, x, grid, weights):
        return (functional.grid_sample(x, grid, align_corners=False) * weights).sum(-1)


@dataclass(frozen=True)
class Mask(Chain):
    """Resize logits, and take the best class."""

    size: Shape

    @property
    def has_ties(self) -> bool:
        return True

    def ours(self, x):
        return gw.argmax(self.resize(x, self.size), axis=1)

    def theirs(self, x):
        return self.resize(x, self.size).argmax(1)


@dataclass(frozen=True)
class Pyramid(Chain):
    """Bring the input and three coarser levels to the input's size, and concatenate them."""

    def operands(self, device: str) -> tuple[torch.Tensor, ...]:
        batch, channels, height, width = self.shape
        sizes = ((height >> level, width >> level) for level in (1, 2, 3))
        return tuple(self.uniform((batch, channels, *size), device) for size in sizes)

    def ours(self, *levels):
        return gw.concat([self.resize(x, self.input_size) for x in levels[::-1]], axis=1)

    def theirs(self, *levels):
        return torch.cat([self.resize(x, self.input_size) for x in levels[::-1]], dim=1)


@dataclass(frozen=True)
class Integration(Chain):
    """Scaling and squaring of a smooth velocity field. PyTorch is also given the identity grid."""

    steps: int = 7

    def inputs(self, device: str) -> tuple[torch.Tensor, ...]:
        size = self.input_size
        total = data.smooth_noise(self.shape[0], size, device)
        velocity = total * data.pixels_per_unit(size, True, device) / 2**self.steps
        units = 1 / data.pixels_per_unit(size, True, device)
        identity = data.identity_grid(size, True, device)
        return velocity.flip(-1).movedim(-1, 1).contiguous(), identity, units

    def bytes_moved(self, inputs: tuple[torch.Tensor, ...]) -> int:
        return 2 * self.steps * inputs[0].nbytes

    def ours(self, v, identity, units):
        for _ in range(self.steps):
            v = v + gw.warp(v, flow=v, indexing="ij")
        return v

    def theirs(self, v, identity, units):
        for _ in range(self.steps):
            grid = torch.addcmul(identity, v.movedim(1, -1).flip(-1), units)
            v = v + functional.grid_sample(v, grid, align_corners=True)
        return v


@dataclass(frozen=True)
class PixelShuffle(Chain):
    def ours(self, x):
        batch, channels, height, width = x.shape
        blocks = gw.reshape(x, (batch, channels // 4, 2, 2, height, width))
        shuffled = gw.permute_dims(blocks, (0, 1, 4, 2, 5, 3))
        return gw.reshape(shuffled, (batch, channels // 4, 2 * height, 2 * width))

    def theirs(self, x):
        return functional.pixel_shuffle(x, 2)


@dataclass(frozen=True)
class ToChannelLast(Chain):
    def ours(self, x):
        return gw.permute_dims(x, (0, 2, 3, 1))

    def theirs(self, x):
        return x.permute(0, 2, 3, 1).contiguous()


@dataclass(frozen=True)
class WideConcat(Chain):
    """Concatenate along the width, and apply a ReLU."""

    other_widths: Shape

    def operands(self, device: str) -> tuple[torch.Tensor, ...]:
        shapes = ((*self.shape[:3], width) for width in self.other_widths)
        return tuple(self.uniform(shape, device) - 0.5 for shape in shapes)

    def ours(self, *parts):
        return gw.relu(gw.concat(parts, axis=3))

    def theirs(self, *parts):
        return torch.cat(parts, dim=3).relu_()
