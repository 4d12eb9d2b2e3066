"""Transposed convolutions."""

from collections.abc import Iterator
from functools import partial

import fusion
from support.cases import INF, NAN, Array, Case, Dims, Setting
from support.forms import Given, Node, Results, aten, onnx_window, torch
from support.job import Job, Variants
from support.timing import Tensors, named

OP = "transposed_convolution"
NAMES = (OP,)
DIFFERENTIATED = ("x", "w", "bias")


def pytorch(op: str, given: Given) -> Results:
    names = "bias", "stride", "padding", "output_padding", "dilation", "groups"
    settings = {name: given[name] for name in names if name in given}
    function = getattr(torch, f"conv_transpose{given['w'].dim() - 2}d")
    return fusion.pytorch(function(given["x"], given["w"], **settings), given)


def output_padding(job: Job) -> list[int]:
    return job.integers("output_padding") or [0] * len(job.kernel)


def timed(job: Job, tensors: Tensors) -> Variants:
    # A gradient stands in for the tensor of which the pass needs only the layout.
    x, w = (tensors[role if role in tensors else f"d{role}"] for role in "xw")
    if job.is_packed and "channels-last" in job.formats:
        w = w.movedim(1, -1).contiguous().movedim(-1, 1)
    window = (
        job.stride,
        job.padding,
        job.dilation,
        True,
        output_padding(job),
        job.groups,
    )
    if job.is_backward:
        wanted = [role in tensors for role in ("dx", "dw", "dbias")]
        gradient, dy = aten.convolution_backward.default, tensors["dy"]
        call = partial(gradient, dy, x, w, [dy.shape[1]], *window, wanted)
        return tensors.allocating(named(call))
    call = partial(torch.convolution, x, w, tensors.get("bias"), *window)
    way = fusion.followed("convolution", call, tensors.get("residual"), job.activation)
    return tensors.allocating(way)


def onnx(job: Job) -> list[Node]:
    node = Node(
        "ConvTranspose", job.slots("x"), job.slots("w", "bias"), group=job.groups
    )
    node.attributes |= onnx_window(job) | {"dilations": job.dilation}
    node.attributes["output_padding"] = output_padding(job)
    return [node, *fusion.onnx(job)]


def cases() -> Iterator[Case]:
    doubling: dict[str, Setting] = {
        "stride": [2],
        "padding": [1],
        "output_padding": [1],
    }
    each_axis: dict[str, Setting] = {
        "stride": [2, 1, 3],
        "padding": [1, 0, 2],
        "dilation": [1, 2, 2],
        "output_padding": [1, 0, 2],
    }
    table: list[tuple[str, Dims, Dims, dict[str, Setting]]] = [
        ("1d", [2, 3, 4], [3, 2, 3], {}),
        ("2d", [1, 3, 2, 2], [3, 2, 2, 2], {"stride": [2]}),
        ("2d_overlapping", [1, 2, 2, 3], [2, 2, 3, 3], doubling),
        ("each_axis_its_own", [1, 2, 2, 1, 2], [2, 1, 2, 2, 2], each_axis),
        ("unbatched", [2, 2, 2], [2, 1, 2, 3], {}),
        ("gaps", [1, 2, 3], [2, 2, 1], {"stride": [3], "output_padding": [2]}),
        ("padding_above_kernel", [1, 2, 8], [2, 2, 2], {"padding": [3]}),
        (
            "past_the_stride",
            [1, 2, 3],
            [2, 2, 2],
            {"dilation": [3], "output_padding": [2]},
        ),
        ("groups", [1, 4, 3], [4, 3, 2], {"groups": 2, "stride": [2]}),
        ("depthwise", [1, 3, 2, 2], [3, 1, 3, 3], {"groups": 3, **doubling}),
        ("empty_batch", [0, 2, 3], [2, 3, 2], {"stride": [2]}),
    ]
    for name, x, w, settings in table:
        groups = settings.get("groups", 1)
        assert isinstance(groups, int)
        yield Case(OP, name, {"x": x, "w": w, "bias": [w[1] * groups]}, **settings)
    yield Case(OP, "residual", {"x": [1, 2, 3], "w": [2, 3, 2], "residual": [1, 3, 4]})


def forward_cases() -> Iterator[Case]:
    tensors = fusion.fine(x=[1, 2, 3], w=[2, 2, 3], bias=[2], residual=[1, 2, 7])
    for name in ("relu", "hardswish"):
        yield Case(f"{OP}+{name}", "dense", tensors, stride=[2])
    x, w = Array([1, 1, 4], [1, NAN, 2, INF]), Array([1, 1, 3], [1, -2, 3])
    yield Case(OP, "non_finite", {"x": x, "w": w}, stride=[2], output_padding=[1])
