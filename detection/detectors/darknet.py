"""Darknet's `.cfg` and `.weights` formats as a torch module, for YOLOv3 and its small relatives."""

import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from detection.detectors.convolve import convolve
from detection.errors import DetectionError

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "leaky": lambda x: functional.leaky_relu(x, 0.1, inplace=not x.requires_grad),
    "relu": functional.relu,
    "logistic": torch.sigmoid,
    "swish": functional.silu,
    "mish": functional.mish,
}
# Options that change what a layer computes. Ignoring one would give wrong boxes and no error.
UNSUPPORTED_OPTIONS = (
    *("new_coords", "antialiasing", "share_index", "weights_type", "maxpool_depth"),
    *("stride_x", "stride_y", "xnor", "binary", "flipped"),
)
UNSUPPORTED_FACTORS = ("dilation", "scale", "alpha", "beta")  # The same, unless they are 1.
MAX_PARAMETERS = 1_000_000_000  # Full-size YOLOv3 has 62 million.
MAX_WINDOW = 256  # Of a filter, a pool or the whole network's stride: images are padded by that much.


@dataclass(frozen=True)
class Section:
    """One `[kind]` block of a cfg."""

    kind: str
    line: int
    options: dict[str, str]

    def numbers(self, key: str, default: float | None = None) -> list[float]:
        if key not in self.options:
            if default is None:
                raise self.error(f"has no `{key}`")
            return [default]
        with suppress(ValueError):
            numbers = [float(part) for part in self.options[key].strip(",").split(",")]
            if all(abs(number) < 2**31 for number in numbers):
                return numbers
        raise self.error(f"has `{key}={self.options[key]}`, which is not a number")

    def integer(self, key: str, default: int | None = None) -> int:
        return int(self.numbers(key, default)[0])

    def check_window(self, size: int, stride: int, padding: int) -> None:
        """Boxes are decoded by stride, so a layer must shrink a map by exactly that. padding: both sides together."""
        if not (1 <= size <= MAX_WINDOW and 0 <= padding < size <= padding + stride):
            raise self.error(f"has a size of {size} that does not suit its stride and padding: is `pad=1` missing?")

    def activation(self, default: str) -> str:
        name = self.options.get("activation", default)
        if name not in ACTIVATIONS:
            raise self.error(f"uses the activation `{name}`; supported are {', '.join(ACTIVATIONS)}")
        return name

    def error(self, problem: str) -> DetectionError:
        return DetectionError(f"[{self.kind}] at line {self.line} of the cfg {problem}")


def parse_cfg(text: str) -> list[Section]:
    """The layers of a cfg, without its `[net]` block."""
    sections: list[Section] = []
    for number, written in enumerate(text.splitlines(), start=1):
        line = "".join(written.partition("#")[0].split()).lower()
        if not line or line.startswith(";"):
            continue
        if line.startswith("["):
            sections.append(Section(line.strip("[]"), number, {}))
        elif "=" in line and sections:
            key, _, value = line.partition("=")
            sections[-1].options.setdefault(key, value)  # Darknet takes the first of a repeated key.
        else:
            raise DetectionError(f"line {number} of the cfg is neither a [section] nor a key=value: {written[:60]!r}")
    if not sections or sections[0].kind not in ("net", "network"):
        raise DetectionError("a Darknet cfg starts with a [net] section")
    if sections[0].integer("channels", 3) != 3:
        raise sections[0].error("must have channels=3")
    return sections[1:]


class Convolution(nn.Module):
    def __init__(self, section: Section, channels: int) -> None:
        super().__init__()
        filters, size = section.integer("filters"), section.integer("size", 1)
        normalised = bool(section.integer("batch_normalize", 0))
        padding = size // 2 if section.integer("pad", 0) else section.integer("padding", 0)
        stride, groups = section.integer("stride", 1), section.integer("groups", 1)
        section.check_window(size, stride, 2 * padding)
        self.conv = nn.Conv2d(channels, filters, size, stride, padding, groups=groups, bias=not normalised)
        self.norm = nn.BatchNorm2d(filters) if normalised else None
        self.activation = section.activation("logistic")

    def forward(self, x: Tensor, rows: Tensor | None = None) -> Tensor:
        """rows: compute only these filters."""
        conv, norm = self.conv, self.norm
        weight: Tensor
        bias: Tensor
        if norm is None:
            weight, bias = conv.weight, conv.get_parameter("bias")
        else:  # Folding the norm into the filters saves a pass over the map, and still has gradients.
            gain = norm.weight * torch.rsqrt(norm.get_buffer("running_var") + norm.eps)
            weight, bias = conv.weight * gain[:, None, None, None], norm.bias - norm.get_buffer("running_mean") * gain
        if rows is not None:
            weight, bias = weight[rows], bias[rows]
        return ACTIVATIONS[self.activation](convolve(x, conv, weight, bias))

    def stored(self) -> list[Tensor]:
        """The tensors in the order of a weights file."""
        if self.norm is None:
            return [self.conv.get_parameter("bias"), self.conv.weight]
        statistics = [self.norm.get_buffer("running_mean"), self.norm.get_buffer("running_var")]
        return [self.norm.bias, self.norm.weight, *statistics, self.conv.weight]


class MaxPool(nn.Module):
    def __init__(self, section: Section) -> None:
        super().__init__()
        self.stride = section.integer("stride", 1)
        self.size = section.integer("size", self.stride)
        self.padding = section.integer("padding", self.size - 1)
        section.check_window(self.size, self.stride, self.padding)

    def forward(self, x: Tensor) -> Tensor:
        before, after = self.padding // 2, self.padding - self.padding // 2  # An odd padding favours the far side.
        x = functional.pad(x, (before, after, before, after), value=-torch.inf)
        # A square maximum is a row's and then a column's, which is cheaper for the wide windows of SPP.
        x = functional.max_pool2d(x, (1, self.size), (1, self.stride))
        return functional.max_pool2d(x, (self.size, 1), (self.stride, 1))


class Route(nn.Module):
    def __init__(self, section: Section) -> None:
        super().__init__()
        self.groups, self.group = section.integer("groups", 1), section.integer("group_id", 0)
        if not 0 <= self.group < self.groups:
            raise section.error("must have a `group_id` from 0 to below its `groups`")

    def forward(self, *maps: Tensor) -> Tensor:
        parts = [x.chunk(self.groups, dim=1)[self.group] for x in maps]
        return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]


class Shortcut(nn.Module):
    def __init__(self, section: Section) -> None:
        super().__init__()
        self.activation = section.activation("linear")

    def forward(self, x: Tensor, skipped: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation](x + skipped)


class Darknet(nn.Module):
    """The layers of a cfg. Layer i reads the outputs `inputs[i]`; the image is output -1."""

    def __init__(self, cfg: str) -> None:
        super().__init__()
        self.sections = parse_cfg(cfg)
        self.inputs: list[list[int]] = []
        self.channels, self.strides = {-1: 3}, {-1: 1}
        with torch.device("meta"):  # Nothing is allocated until the size is known to be sane.
            self.layers = nn.ModuleList([self._build(index, section) for index, section in enumerate(self.sections)])
        if sum(parameter.numel() for parameter in self.parameters()) > MAX_PARAMETERS:
            raise DetectionError(f"the cfg describes more than {MAX_PARAMETERS:,} parameters")
        self.to_empty(device="cpu")
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.reset_parameters()
        self._last_reader = {source: index for index, sources in enumerate(self.inputs) for source in sources}

    def _build(self, index: int, section: Section) -> nn.Module:
        for option in UNSUPPORTED_OPTIONS:
            if section.options.get(option, "0") not in ("0", "none"):
                raise section.error(f"uses `{option}`, which is not supported")
        for option in UNSUPPORTED_FACTORS:
            if section.numbers(option, 1) != [1]:
                raise section.error(f"uses `{option}`, which is not supported")
        sources = self._sources(index, section)
        channels, stride = self.channels[sources[0]], self.strides[sources[0]]
        layer: nn.Module
        match section.kind:
            case "convolutional" | "conv":
                try:
                    layer = Convolution(section, channels)
                except (ValueError, RuntimeError) as error:
                    raise error if isinstance(error, DetectionError) else section.error(f"is wrong: {error}") from None
                channels, stride = layer.conv.out_channels, stride * layer.conv.stride[0]
            case "maxpool" | "max":
                layer = MaxPool(section)
                stride *= layer.stride
            case "upsample":
                layer = nn.Upsample(scale_factor=(factor := section.integer("stride", 2)))
                stride = stride // factor if factor > 0 and stride % factor == 0 else 0
            case "route":
                layer = Route(section)
                channels = sum(self.channels[source] for source in sources) // layer.groups
            case "shortcut":
                layer = Shortcut(section)
                if len(sources) != 2 or self.channels[sources[1]] != channels:
                    raise section.error("must add exactly one layer with as many channels")
            case "dropout" | "yolo":
                layer = nn.Identity()
            case _:
                raise section.error("is not a layer of YOLOv3 or its small relatives")
        if not 1 <= stride <= MAX_WINDOW or len({self.strides[source] for source in sources}) > 1:
            raise section.error("joins or makes maps of sizes that do not fit")
        self.inputs.append(sources)
        self.channels[index], self.strides[index] = channels, stride
        return layer

    @staticmethod
    def _sources(index: int, section: Section) -> list[int]:
        key = {"route": "layers", "shortcut": "from"}.get(section.kind)
        if key is None:
            return [index - 1]
        named = [int(number) + index if number < 0 else int(number) for number in section.numbers(key)]
        if not all(0 <= source < index for source in named):
            raise section.error(f"has `{key}={section.options[key]}`, which names no earlier layer")
        return named if section.kind == "route" else [index - 1, *named]

    def run(self, known: dict[int, Tensor], layers: Iterable[int], wanted: list[int]) -> list[Tensor]:
        """Run some layers in order, from the outputs that are known, and return the wanted outputs."""
        outputs = dict(known)
        for index in layers:
            outputs[index] = self.layers[index](*(outputs[source] for source in self.inputs[index]))
            for source in self.inputs[index]:
                if self._last_reader[source] == index and source not in wanted:
                    outputs.pop(source, None)
        return [outputs[index] for index in wanted]

    def _stored(self) -> Iterator[Tensor]:
        for layer in self.layers:
            if isinstance(layer, Convolution):
                yield from layer.stored()

    @torch.no_grad()
    def read_weights(self, data: bytes) -> None:
        major, minor = struct.unpack("<2i", data[:8].ljust(8, b"\0"))
        header = 20 if major * 10 + minor >= 2 else 16  # The count of images seen grew to 64 bits in version 0.2.
        sizes = [tensor.numel() for tensor in self._stored()]
        if len(data) != header + 4 * sum(sizes):
            raise DetectionError(
                f"the weights have {len(data):,} bytes but the cfg needs {header + 4 * sum(sizes):,}: "
                "the file is cut short or belongs to another cfg"
            )
        values = torch.from_numpy(np.frombuffer(data, dtype="<f4", offset=header).copy())
        if values.isnan().any():  # Such a network finds nothing, which would pass for an empty scene.
            raise DetectionError("the weights hold NaN: their training diverged, or the file is damaged")
        for tensor, part in zip(self._stored(), values.split(sizes), strict=True):
            tensor.copy_(part.view(tensor.shape))

    def write_weights(self) -> bytes:
        parts = (tensor.detach().cpu().numpy().astype("<f4").tobytes() for tensor in self._stored())
        return struct.pack("<3iq", 0, 2, 0, 0) + b"".join(parts)
