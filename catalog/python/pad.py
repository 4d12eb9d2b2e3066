"""Padding and cropping. A timed job shares out what y has more than x between the two ends."""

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


def ends(job: Job) -> list[tuple[int, int]]:
    """The amounts before and after each axis."""
    x, y = job.slots("x", "dx", "y", "dy")
    added = [new - old for old, new in zip(x.dims, y.dims)]
    return [(both // 2, both - both // 2) for both in added]


def timed(job: Job, tensors: Tensors) -> Variants:
    [source], [target] = tensors.inputs, tensors.outputs
    if job.op == "pad_constant":
        sign = -1 if job.is_backward else 1
        amounts = [sign * amount for pair in ends(job)[::-1] for amount in pair]
        call = partial(aten.constant_pad_nd.default, source, amounts)
        return tensors.allocating(named(call))
    amounts = [amount for pair in ends(job)[:1:-1] for amount in pair]
    kind = "reflection" if job.op == "pad_reflect" else "replication"
    name = f"{kind}_pad{len(amounts) // 2}d"
    if job.is_backward:
        gradient = getattr(aten, f"{name}_backward").default
        call = partial(gradient, source, target, amounts)
    else:
        call = partial(getattr(aten, name).default, source, amounts)
    return tensors.allocating(named(call))


def onnx(job: Job) -> list[Node]:
    before, after = zip(*ends(job))
    return [Node("Pad", job.inputs, [[*before, *after]], mode=ONNX_MODES[job.op])]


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
