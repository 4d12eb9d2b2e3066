"""Sums, means, maxima and minima over axes."""

from collections.abc import Iterator
from functools import partial

from support.cases import INF, NAN, Array, Case, Dims, rows
from support.forms import Given, Node, Results, torch
from support.job import Job, Variants
from support.timing import Tensors, autograd, named

PYTORCH_NAMES = {
    "reduce_sum": "sum",
    "reduce_mean": "mean",
    "reduce_max": "amax",
    "reduce_min": "amin",
}
NAMES = tuple(PYTORCH_NAMES)
DIFFERENTIATED = ("x",)


def pytorch(op: str, given: Given) -> Results:
    function = getattr(torch, PYTORCH_NAMES[op])
    return {"y": function(given["x"], given["axes"], "keep_dims" in given)}


def timed(job: Job, tensors: Tensors) -> Variants:
    function = getattr(torch, PYTORCH_NAMES[job.op])
    if not job.is_backward:
        return named(partial(function, tensors["x"], job.axis, True, out=tensors["y"]))
    x, dx, dy = tensors["x"], tensors["dx"], tensors["dy"]
    if job.op == "reduce_sum":
        return named(partial(dx.copy_, dy))
    if job.op == "reduce_mean":
        return named(partial(torch.div, dy.expand_as(dx), dx.shape[job.axis], out=dx))
    return tensors.allocating(autograd(lambda x: function(x, job.axis, True), [x], dy))


def onnx(job: Job) -> list[Node]:
    return [Node(job.op.title().replace("_", ""), job.inputs, [[job.axis]])]


def cases() -> Iterator[Case]:
    non_finite = rows(
        [NAN, 1, 2],
        [1, 2, NAN],
        [1, INF, INF],
        [-INF, 1, 2],
        [INF, -INF, 0],
        [-INF] * 3,
        [INF] * 3,
    )
    table: list[tuple[str, Dims | Array, Dims]] = [
        ("last_axis", [2, 19], [-1]),
        ("first_axis", [3, 2, 2], [0]),
        ("middle_axis", [2, 3, 2], [-2]),
        ("apart_and_unordered", [2, 2, 2, 2], [-1, 1]),
        ("every_axis_named", [2, 3], [0, 1]),
        ("no_axis_named", [2, 3], []),
        ("axis_of_one", [2, 1, 2], [1]),
        ("scalar", [], []),
        ("scalar_axis", [], [-1]),
        ("ties", rows([2, 2, 2], [1, 3, 3], [1, 1, 3], [0.0, -0.0, 0.0]), [1]),
        ("non_finite", non_finite, [1]),
        ("non_finite_columns", rows([NAN, INF, -INF], [1, 2, -INF]), [0]),
        ("empty_batch", [0, 3], [1]),
    ]
    for op in NAMES:
        for name, x, axes in table:
            yield Case(op, name, {"x": x}, axes=axes)
        for name, axes in [("apart", [0, -1]), ("no_axis_named", [])]:
            yield Case(op, name, {"x": [2, 3, 2]}, axes=axes, keep_dims=1)
    for op in ("reduce_sum", "reduce_mean"):
        yield Case(op, "no_terms", {"x": [2, 0]}, axes=[1])
        yield Case(op, "no_terms_at_all", {"x": [2, 0]}, axes=[])
