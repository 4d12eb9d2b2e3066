"""PReLU, whose slopes are learned."""

from collections.abc import Iterator
from functools import partial

from support.cases import SPECIAL_VALUES, Case, coarse, vector
from support.forms import Given, Node, Results, Tensor, aten, torch
from support.job import Job, Variants
from support.timing import Tensors, named

NAMES = ("prelu",)
DIFFERENTIATED = ("x", "slope")


def pytorch(op: str, given: Given) -> Results:
    x, slope = given["x"], given["slope"]
    # PyTorch has slopes per channel only, so for one slope each, elements become channels.
    channels = x.reshape(1, -1) if slope.shape == x.shape else x
    return {"y": torch.prelu(channels, slope.flatten()).reshape(x.shape)}


def timed(job: Job, tensors: Tensors) -> Variants:
    if not job.is_backward:
        return tensors.allocating(named(partial(torch.prelu, *tensors.inputs)))
    x, slopes, dy = tensors.inputs
    slopes = slopes.view(1, -1, *[1] * (x.dim() - 2))
    kernel, shared_axes = aten._prelu_kernel_backward.default, [0, *range(2, x.dim())]

    def gradients() -> tuple[Tensor, Tensor]:
        dx, d_slopes = kernel(dy, x, slopes)
        return dx, d_slopes.sum(shared_axes)

    return tensors.allocating({"_prelu_kernel_backward + sum": gradients})


def onnx(job: Job) -> list[Node]:
    x, slopes = job.inputs
    # ONNX broadcasts the slopes from the last axis on.
    slopes.dims += [1] * (len(x.dims) - 2)
    return [Node("PRelu", [x, slopes])]


def cases() -> Iterator[Case]:
    dims = [2, 3, 4]
    x, dy = coarse(dims, 1), coarse(dims, 3)
    for name, slope in {"shared": [1], "per_channel": [3], "per_element": dims}.items():
        yield Case("prelu", name, {"x": x, "slope": coarse(slope, 2), "dy": dy})
    for name, values in SPECIAL_VALUES.items():
        slopes, dy = vector(*[0.25] * len(values)), vector(*[0.5] * len(values))
        yield Case("prelu", name, {"x": vector(*values), "slope": slopes, "dy": dy})
