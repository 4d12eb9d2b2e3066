"""Sums, means, extremes, norms and log-sum-exp over axes."""

from collections.abc import Iterator
from functools import partial

from support.cases import INF, NAN, Array, Case, Dims, rows
from support.forms import Given, Node, Results, Tensor, torch
from support.job import Job, Variants
from support.timing import Bound, Tensors, autograd, named

PYTORCH_NAMES = {
    "reduce_sum": "sum",
    "reduce_mean": "mean",
    "reduce_max": "amax",
    "reduce_min": "amin",
    "reduce_log_sum_exp": "logsumexp",
}
ORDERS = {"reduce_l1": 1, "reduce_l2": 2}
NAMES = (*PYTORCH_NAMES, *ORDERS)
DIFFERENTIATED = ("x",)


def bound(op: str, x: Tensor, axes: list[int], keep_dims: bool) -> Bound:
    if op in ORDERS:
        return partial(torch.linalg.vector_norm, x, ORDERS[op], axes, keep_dims)
    return partial(getattr(torch, PYTORCH_NAMES[op]), x, axes, keep_dims)


def pytorch(op: str, given: Given) -> Results:
    x = given["x"]
    # Of these functions, logsumexp alone does not take an empty list for all axes.
    axes = given["axes"] or list(range(x.dim()))
    return {"y": bound(op, x, axes, "keep_dims" in given)()}


def timed(job: Job, tensors: Tensors) -> Variants:
    def reduce(x: Tensor) -> Bound:
        return bound(job.op, x, [job.axis], True)

    if not job.is_backward:
        return named(partial(reduce(tensors["x"]), out=tensors["y"]))
    x, dx, dy = tensors["x"], tensors["dx"], tensors["dy"]
    if job.op == "reduce_sum":
        return named(partial(dx.copy_, dy))
    if job.op == "reduce_mean":
        return named(partial(torch.div, dy.expand_as(dx), dx.shape[job.axis], out=dx))
    return tensors.allocating(autograd(lambda x: reduce(x)(), [x], dy))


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
    for op in ORDERS:
        yield Case(op, "zeros", {"x": rows([0, 0], [0, -3])}, axes=[1])
    far_apart = rows([1000, 1000, 998], [-1000, -1000, 0], [-1000, -1002, -INF])
    yield Case("reduce_log_sum_exp", "far_from_zero", {"x": far_apart}, axes=[1])
    for op in ("reduce_sum", "reduce_mean", "reduce_log_sum_exp", *ORDERS):
        yield Case(op, "no_terms", {"x": [2, 0]}, axes=[1])
        yield Case(op, "no_terms_at_all", {"x": [2, 0]}, axes=[])
