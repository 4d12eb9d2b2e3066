"""Resizing the last axes. A timed job takes the size from y."""

from collections.abc import Iterator
from functools import partial

from support.cases import INF, NAN, Array, Case, Dims
from support.forms import Given, Node, Results, aten, functional
from support.job import Job, Variants
from support.timing import Tensors, named

# The mode of ONNX's Resize, and how it maps the positions.
ONNX_MODES = {
    "resize_nearest": ("nearest", "asymmetric"),
    "resize_nearest_exact": ("nearest", "half_pixel"),
    "resize_linear": ("linear", "half_pixel"),
    "resize_linear_aligned": ("linear", "align_corners"),
}
NAMES = tuple(ONNX_MODES)
DIFFERENTIATED = ("x",)
LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}


def pytorch(op: str, given: Given) -> Results:
    x, size = given["x"], given["size"]
    leading = x.shape[: -len(size)]
    planes = x.reshape(leading.numel(), 1, *x.shape[-len(size) :])
    if "linear" in op:
        mode, aligns = LINEAR[len(size)], op.endswith("aligned")
    else:
        mode, aligns = op.removeprefix("resize_").replace("_", "-"), None
        # In f64, PyTorch would round the positions in another way.
        planes = planes.float()
    y = functional.interpolate(planes, size, mode=mode, align_corners=aligns)
    return {"y": y.reshape(*leading, *size).to(x.dtype)}


def timed(job: Job, tensors: Tensors) -> Variants:
    [source], [target] = tensors.inputs, tensors.outputs
    axes, aligns = (
        source.dim() - 2,
        [job.op.endswith("aligned")] if "linear" in job.op else [],
    )
    name = {
        "resize_nearest": f"upsample_nearest{axes}d",
        "resize_nearest_exact": f"_upsample_nearest_exact{axes}d",
    }.get(job.op, f"upsample_{LINEAR[axes]}{axes}d")
    if job.is_backward:
        gradient = getattr(aten, f"{name}_backward").grad_input
        sizes = source.shape[2:], target.shape
        return named(partial(gradient, source, *sizes, *aligns, grad_input=target))
    forward = getattr(aten, name).out
    return named(partial(forward, source, target.shape[2:], *aligns, out=target))


def onnx(job: Job) -> list[Node]:
    mode, positions = ONNX_MODES[job.op]
    rounding = "round_prefer_ceil" if job.op.endswith("exact") else "floor"
    node = Node("Resize", job.inputs, [None, None, job.outputs[0].dims], mode=mode)
    node.attributes["coordinate_transformation_mode"] = positions
    node.attributes["nearest_mode"] = rounding
    return [node]


def cases() -> Iterator[Case]:
    table: list[tuple[str, Dims | Array, Dims]] = [
        ("doubled", [1, 2, 2, 3], [4, 6]),
        ("halved", [1, 1, 4, 6], [2, 3]),
        ("up_and_down", [1, 1, 3, 7], [5, 4]),
        ("vector", [5], [8]),
        ("3d", [1, 1, 2, 3, 2], [3, 2, 3]),
        ("to_one", [2, 3, 4], [1, 1]),
        ("from_one", [2, 1], [3]),
        ("empty_batch", [0, 2, 3], [4]),
    ]
    for op in NAMES:
        for name, x, size in table:
            yield Case(op, name, {"x": x}, size=size)
    for op in NAMES[:2]:
        # In exact arithmetic, each of these would take another element somewhere.
        for old, new in [(14, 46), (2, 61), (26, 22)]:
            ramp = Array([old], [*range(old)])
            yield Case(op, f"rounded_{old}_{new}", {"x": ramp}, size=[new])
        yield Case(op, "non_finite", {"x": Array([4], [NAN, 1, INF, -INF])}, size=[8])
