"""Padding and cropping."""

from collections.abc import Iterator
from functools import partial

from support.cases import INF, NAN, Array, Case, Dims
from support.forms import Given, Node, Results, aten, functional
from support.job import Job, Variants
from support.timing import Tensors, named

ONNX_MODES = {
    "pad_constant": "constant",
    "pad_reflect": "reflect",
    "pad_replicate": "edge",
}
NAMES = tuple(ONNX_MODES)
DIFFERENTIATED = ("x",)


def pytorch(op: str, given: Given) -> Results:
    mode = op.removeprefix("pad_")
    return {"y": functional.pad(given["x"], given["amounts"], mode, given.get("value"))}


def timed(job: Job, tensors: Tensors) -> Variants:
    [source], [target] = tensors.inputs, tensors.outputs
    amounts = job.integers("amounts")
    if job.op == "pad_constant":
        amounts = [-amount if job.is_backward else amount for amount in amounts]
        call = partial(aten.constant_pad_nd.default, source, amounts)
        return tensors.allocating(named(call))
    kind = "reflection" if job.op == "pad_reflect" else "replication"
    name = f"{kind}_pad{len(amounts) // 2}d"
    if job.is_backward:
        gradient = getattr(aten, f"{name}_backward").default
        call = partial(gradient, source, target, amounts)
    else:
        call = partial(getattr(aten, name).default, source, amounts)
    return tensors.allocating(named(call))


def onnx(job: Job) -> list[Node]:
    # ONNX has the axes in their order, with all amounts before them first.
    amounts = job.integers("amounts")
    pads = [0, 0, *amounts[-2::-2], 0, 0, *amounts[::-2]]
    return [Node("Pad", job.inputs, [pads], mode=ONNX_MODES[job.op])]


def cases() -> Iterator[Case]:
    table: list[tuple[str, Dims | Array, Dims]] = [
        ("1d", [2, 4], [3, 1]),
        ("2d", [1, 2, 2, 3], [1, 2, 1, 0]),
        ("3d", [1, 2, 2, 2], [1, 0, 0, 1, 1, 1]),
        ("nothing", [1, 3], [0, 0]),
        ("cropped", [1, 4, 5], [-1, 2, 1, -2]),
        ("non_finite", Array([1, 4], [NAN, 1, INF, -INF]), [2, 2]),
        ("empty_batch", [0, 2, 3], [1, 1]),
    ]
    for op in NAMES:
        for name, x, amounts in table:
            yield Case(op, name, {"x": x}, amounts=amounts)
    yield Case("pad_reflect", "reads_what_is_cropped", {"x": [1, 5]}, amounts=[-3, 4])
    yield Case("pad_replicate", "longer_than_x", {"x": [1, 2]}, amounts=[5, 3])
    for name, x, amounts in [
        ("every_axis", [1, 1, 2, 2], [1, 0, 0, 1, 1, 0, 0, 1]),
        ("of_nothing", [2, 0], [1, 2]),
        ("to_nothing", [2, 3], [-1, -2]),
    ]:
        yield Case("pad_constant", name, {"x": x}, amounts=amounts, value=-1.5)
